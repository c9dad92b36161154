"""Training, evaluating and exporting as functions. The commands call these."""
