"""Shared memory, limits, memory probes, child processes and signals."""
