"""Environments other than DeepMind Control's tasks: Gymnasium's, and those of a user's factory."""
