"""A preallocated, worker-sharded replay buffer for pixels, and the probes that watch its memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from replay.buffer import ReplayBuffer, ReplayShrunkWarning, Stats
    from replay.journal import SavedReplayError
    from replay.layout import Layout
    from replay.memory import MemoryMonitor
    from replay.pool import WorkerError
    from replay.sampling import Batch, NothingToSampleError
    from replay.settings import Settings

__all__ = [
    "Batch",
    "Layout",
    "MemoryMonitor",
    "NothingToSampleError",
    "ReplayBuffer",
    "ReplayShrunkWarning",
    "SavedReplayError",
    "Settings",
    "Stats",
    "WorkerError",
]

# Resolved on first use, so that a worker process loads NumPy and the codec and nothing else.
_MODULES = {
    "Batch": "sampling",
    "Layout": "layout",
    "MemoryMonitor": "memory",
    "NothingToSampleError": "sampling",
    "ReplayBuffer": "buffer",
    "ReplayShrunkWarning": "buffer",
    "SavedReplayError": "journal",
    "Settings": "settings",
    "Stats": "buffer",
    "WorkerError": "pool",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'replay' has no attribute {name!r}")
    return getattr(import_module(f"replay.{_MODULES[name]}"), name)
