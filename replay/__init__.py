"""A preallocated, worker-sharded replay buffer for pixels, and the probes that watch its memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from replay import _moved  # noqa: F401 (installs the old import paths)

if TYPE_CHECKING:
    from replay.buffer import ReplayBuffer, ReplayShrunkWarning, Stats
    from replay.core.layout import Layout
    from replay.core.sampling import Batch, Draw, NothingToSampleError
    from replay.persistence.journal import SavedReplayError
    from replay.settings import Settings
    from replay.system.memory import MemoryMonitor
    from replay.workers.pool import WorkerError

__all__ = [
    "Batch",
    "Draw",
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
    "Batch": "core.sampling",
    "Draw": "core.sampling",
    "Layout": "core.layout",
    "MemoryMonitor": "system.memory",
    "NothingToSampleError": "core.sampling",
    "ReplayBuffer": "buffer",
    "ReplayShrunkWarning": "buffer",
    "SavedReplayError": "persistence.journal",
    "Settings": "settings",
    "Stats": "buffer",
    "WorkerError": "workers.pool",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'replay' has no attribute {name!r}")
    return getattr(import_module(f"replay.{_MODULES[name]}"), name)
