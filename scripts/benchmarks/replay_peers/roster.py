"""The contenders."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from replay_peers.episode_dicts import EpisodeDicts
from replay_peers.libraries import Cpprb, StableBaselines3, TorchRLSlices, TorchRLStacks
from replay_peers.ours import Ours
from replay_peers.workload import Contender, Workload


class Entry(NamedTuple):
    make: Callable[[Workload], Contender]
    frames: int  # stored per transition at most, to choose a capacity that fits in memory
    modules: tuple[str, ...] = ()  # imported before the memory is first read


_SB3 = "stable_baselines3"
ROSTER = {
    **{
        f"ours, {codec}, workers={workers}": Entry(partial(Ours, codec=codec, workers=workers), 1)
        for codec in ("raw", "compressed")
        for workers in (0, 1, 2)
    },
    "ours, compressed and saved, workers=2": Entry(
        partial(Ours, codec="compressed", workers=2, saved=True), 1
    ),
    "Stable-Baselines3, n-step": Entry(partial(StableBaselines3, kind="n-step"), 6, (_SB3,)),
    "Stable-Baselines3, optimize_memory_usage": Entry(
        partial(StableBaselines3, kind="optimize_memory_usage"), 3, (_SB3,)
    ),
    **{
        f"sb3-extra-buffers, {method}": Entry(
            partial(StableBaselines3, kind=method), 3, ("sb3_extra_buffers.compressed",)
        )
        for method in ("zstd3", "lz4-block/1")
    },
    "cpprb, next_of and stack_compress": Entry(Cpprb, 1, ("cpprb",)),
    "TorchRL, stacks": Entry(TorchRLStacks, 6, ("torchrl.data",)),
    "TorchRL, frames and SliceSampler": Entry(TorchRLSlices, 1, ("torchrl.data",)),
    **{
        f"episode dicts (our stand-in), workers={workers}": Entry(
            partial(EpisodeDicts, workers=workers), 3, ("torch",)
        )
        for workers in (0, 2)
    },
}
