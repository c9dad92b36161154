"""The memory figures that stand beside every return."""

import os
from collections.abc import Sequence

import torch

from drqv2.resources.plan import at_least_gb
from replay import MemoryMonitor, ReplayBuffer

MB = 1e6


class MemoryColumns:
    def __init__(
        self,
        buffer: ReplayBuffer,
        device: torch.device,
        evaluator_pids: Sequence[int],
        env_pids: Sequence[int],
    ) -> None:
        self.buffer, self.device = buffer, device
        self._evaluator_pids, self._env_pids = evaluator_pids, env_pids
        self._was_shrunken = False
        self.monitor = MemoryMonitor({os.getpid(): "the trainer"})

    def measure(self) -> dict[str, float]:
        children = self.buffer.worker_pids, self._evaluator_pids, self._env_pids
        for name, pids in zip(("replay worker", "evaluation worker", "environment"), children, strict=True):
            for number, pid in enumerate(pids):
                self.monitor.name(pid, f"{name} {number}")
        report, stats = self.monitor.measure(), self.buffer.stats()
        workers, evaluators, envs = ([p for p in report.processes if p.pid in pids] for pids in children)
        columns = {
            "rss_mb": report.rss_mb,
            "pss_mb": report.pss_mb,
            "tree_rss_mb": report.tree_rss_mb,
            "workers_private_mb": sum(process.private_mb for process in workers),
            "replay_reserved_mb": stats.reserved_bytes / MB,
            "replay_used_mb": stats.used_bytes / MB,
        }
        if self._evaluator_pids:
            columns["evaluator_private_mb"] = sum(process.private_mb for process in evaluators)
        if self._env_pids:
            columns["envs_rss_mb"] = sum(process.rss_mb for process in envs)
        if self.device.type == "cuda":
            free, total = torch.cuda.mem_get_info(self.device)
            columns["gpu_mb"] = torch.cuda.memory_reserved(self.device) / MB
            columns["gpu_used_mb"] = (total - free) / MB
        return {name: round(size, 2) for name, size in columns.items()}

    def shrunken_warning(self) -> str | None:
        """A message the first time that the replay's bytes run out before its transitions do."""
        if self._was_shrunken or not self.buffer.overflowed:
            return None
        self._was_shrunken, stats = True, self.buffer.stats()
        return (
            f"the replay is full at {stats.transitions:,} of {self.buffer.settings.capacity:,} transitions, "
            f"so the oldest episodes leave early; replay.memory_gb={at_least_gb(stats.needed_bytes)} "
            "would hold them all, as would replay.memory_gb=null"
        )
