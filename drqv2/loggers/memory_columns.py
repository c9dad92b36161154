"""The memory figures that stand beside every return."""

import os

import torch

from replay import MemoryMonitor, ReplayBuffer

MB = 1e6


class MemoryColumns:
    def __init__(self, buffer: ReplayBuffer, device: torch.device) -> None:
        self._buffer, self._device = buffer, device
        self._evaluator: int | None = None
        names = {pid: f"replay worker {number}" for number, pid in enumerate(buffer.worker_pids)}
        self.monitor = MemoryMonitor({os.getpid(): "the trainer", **names})

    def include_evaluator(self, pid: int) -> None:
        self._evaluator = pid
        self.monitor.name(pid, "the evaluation process")

    def __call__(self) -> dict[str, float]:
        report, stats = self.monitor.measure(), self._buffer.stats()
        private = {process.pid: process.private_mb for process in report.processes}
        columns = {
            "rss_mb": report.rss_mb,
            "pss_mb": report.pss_mb,
            "tree_rss_mb": report.tree_rss_mb,
            "workers_private_mb": sum(private.get(pid, 0) for pid in self._buffer.worker_pids),
            "replay_reserved_mb": stats.reserved_bytes / MB,
            "replay_used_mb": stats.used_bytes / MB,
        }
        if self._evaluator:
            columns["evaluator_private_mb"] = private.get(self._evaluator, 0)
        if self._device.type == "cuda":
            columns["gpu_mb"] = torch.cuda.memory_reserved(self._device) / MB
        return {name: round(size, 2) for name, size in columns.items()}
