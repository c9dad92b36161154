"""Playing a policy, for the trainer and the evaluate command alike."""
