"""Replay batches on their way to the agent's device."""
