"""Training: the plan, the loop, snapshots and interruption. `drqv2.training.run.train` starts it all."""
