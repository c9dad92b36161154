"""Replay batches on their way to the agent's device."""

from drqv2.data.cache import cache_bytes
from drqv2.data.device_replay import DeviceReplay

__all__ = ["DeviceReplay", "cache_bytes"]
