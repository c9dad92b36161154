"""Writes a run's policy as ONNX or as a torch program, and its replay as episodes."""
