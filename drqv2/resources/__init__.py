"""Devices, threads, the memory plan, and the checks that stop a run in time."""
