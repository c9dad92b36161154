"""Playing a policy under named conditions, for the trainer and the evaluate command alike."""
