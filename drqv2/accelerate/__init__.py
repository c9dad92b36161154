"""Capture, compilation and precision, wrapped round an agent; torch's process-wide settings."""
