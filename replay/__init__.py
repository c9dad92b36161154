"""A preallocated, worker-sharded replay buffer for pixels, and the probes that watch its memory."""

from replay.buffer import ReplayBuffer
from replay.core.layout import Layout
from replay.core.sampling import Batch, Draw, NothingToSampleError, split_frames
from replay.core.sizing import ReplayFullError, ReplayShrunkWarning, Stats
from replay.persistence.journal import SavedReplayError
from replay.settings import Settings
from replay.system.child import WorkerError
from replay.system.memory import MemoryMonitor

__all__ = [
    "Batch",
    "Draw",
    "Layout",
    "MemoryMonitor",
    "NothingToSampleError",
    "ReplayBuffer",
    "ReplayFullError",
    "ReplayShrunkWarning",
    "SavedReplayError",
    "Settings",
    "Stats",
    "WorkerError",
    "split_frames",
]
