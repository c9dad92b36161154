"""Saving the replay as it fills, and reading it back."""
