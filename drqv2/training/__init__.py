"""The training loop: its collector, learner, schedule and checkpoints."""
