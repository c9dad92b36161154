"""One contender in a process of its own, measured on request."""

import os
import sys
import time
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import redirect_stdout
from importlib import import_module
from itertools import islice
from multiprocessing import get_context
from typing import Any

import numpy as np
from recording import record
from replay_peers.roster import ROSTER
from replay_peers.workload import EPISODE_STEPS, STACK_SHAPE, Workload, replayed_steps

from replay import MemoryMonitor

RECORDED_EPISODES = 2
ADD_INTERVAL = 0.002


class Trial:
    def __init__(self, name: str, workload: Workload) -> None:
        entry, self._workload = ROSTER[name], workload
        with redirect_stdout(sys.stderr):  # greetings stay out of the tables
            for module in entry.modules:
                import_module(module)
        self._steps = replayed_steps(record(workload.task, RECORDED_EPISODES, EPISODE_STEPS))
        first = next(self._steps)  # the recording is in memory from here on
        self._empty_mb = MemoryMonitor().measure().pss_mb
        self._contender = entry.make(workload)
        self._contender.add(first)
        for step in islice(self._steps, workload.capacity - 1):
            self._contender.add(step)
        for _ in range(3):
            for pixels in self._contender.sample():
                assert pixels.dtype == np.uint8 and pixels.size == workload.batch_size * np.prod(STACK_SHAPE)

    def memory(self) -> tuple[float, float]:
        """The tree's PSS per transition, and the most private memory of any child, in MB."""
        report = MemoryMonitor().measure()
        private_mb = max((child.private_mb for child in report.processes[1:]), default=0)
        return (report.pss_mb - self._empty_mb) * 1e6 / self._workload.capacity, private_mb

    def batches_per_second(self, seconds: float) -> float:
        for _ in range(5):  # more than anyone has prefetched
            self._contender.sample()
        started, batches = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - started) < seconds:
            self._contender.sample()
            batches += 1
        time.sleep(0.1)  # prefetching ends before the next contender's turn
        return batches / elapsed

    def add_seconds(self) -> list[float]:
        """Each `add` of one episode. The last follows a `sample`, so that it meets a prefetch under way."""
        seconds = []
        for step in islice(self._steps, EPISODE_STEPS):
            if step.last:
                self._contender.sample()
            started = time.perf_counter()
            self._contender.add(step)
            seconds.append(time.perf_counter() - started)
            time.sleep(max(0, ADD_INTERVAL - seconds[-1]))
        time.sleep(0.1)
        return seconds


class TrialProcess:
    """Starts filling at once."""

    def __init__(self, name: str, workload: Workload) -> None:
        # Freed memory is kept, which spares the contenders that allocate every batch its page faults.
        os.environ.update(MALLOC_MMAP_MAX_="0", MALLOC_TRIM_THRESHOLD_=str(2**30))
        self._process = ProcessPoolExecutor(1, get_context("spawn"))
        self.filled: Future[None] = self._process.submit(_start, name, workload)

    def ask(self, method: str, *arguments: Any) -> Any:
        self.filled.result()
        return self._process.submit(_call, method, *arguments).result()

    def close(self) -> None:
        self._process.submit(_end)
        self._process.shutdown()


_trials: list[Trial] = []


def _start(name: str, workload: Workload) -> None:
    _trials.append(Trial(name, workload))


def _call(method: str, *arguments: Any) -> Any:
    return getattr(_trials[0], method)(*arguments)


def _end() -> None:
    _trials.clear()
