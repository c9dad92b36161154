"""The check command: whether this machine computes a run correctly, and what limits its speed."""
