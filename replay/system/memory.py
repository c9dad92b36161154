"""Memory of a process and its children, and a warning that names the one that keeps growing.

monitor = MemoryMonitor()
...
print(monitor.measure())  # now and then, from any loop
"""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise

import psutil

MB = 1e6

log = logging.getLogger("replay.memory")


@dataclass(frozen=True)
class ProcessMemory:
    pid: int
    name: str
    rss_mb: float  # resident pages, shared ones in full
    pss_mb: float  # resident pages, each divided by the number of processes that share it
    private_mb: float  # anonymous memory: neither the shared replay nor mapped files


@dataclass(frozen=True)
class MemoryReport:
    processes: tuple[ProcessMemory, ...]  # this process, then its descendants

    @property
    def rss_mb(self) -> float:
        """This process alone."""
        return self.processes[0].rss_mb

    @property
    def pss_mb(self) -> float:
        """The whole tree, shared pages once: what it really takes."""
        return sum(process.pss_mb for process in self.processes)

    @property
    def tree_rss_mb(self) -> float:
        """The whole tree, shared pages once per process: what some schedulers charge."""
        return sum(process.rss_mb for process in self.processes)

    @property
    def children_private_mb(self) -> float:
        return sum((process.private_mb for process in self.processes[1:]), 0.0)

    def as_dict(self) -> dict[str, float]:
        """The totals, ready for a logger."""
        return {key: getattr(self, key) for key in ("rss_mb", "pss_mb", "tree_rss_mb", "children_private_mb")}

    def __str__(self) -> str:
        each = ", ".join(f"{p.name} (pid {p.pid}) {p.pss_mb:,.0f} MB" for p in self.processes)
        return f"{self.pss_mb:,.0f} MB in all: {each}"


class MemoryMonitor:
    """Measures this process and its descendants, and warns once about each that keeps growing.

    A process is ignored for `warm_up_seconds` after it is first seen. From then on it is reported if its
    private memory climbs steadily, by `growth_mb` or more, over `growth_seconds` or any longer span.
    `names` labels processes by pid. Without /proc every figure is the plain RSS.
    """

    def __init__(
        self,
        names: Mapping[int, str] | None = None,
        warm_up_seconds: float = 120.0,
        growth_mb: float = 50.0,
        growth_seconds: float = 120.0,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        if not (warm_up_seconds >= 0 and growth_mb > 0 and growth_seconds > 0):
            raise ValueError("growth_mb and growth_seconds must be positive, and warm_up_seconds at least 0")
        self._names = dict(names or {})
        self._new_trend = lambda now: Trend(now + warm_up_seconds, growth_mb, growth_seconds)
        self._clock = clock
        self._trends: dict[int, Trend] = {}
        self._reported: set[int] = set()

    def name(self, pid: int, label: str) -> None:
        """Call this process `label` in reports and warnings."""
        self._names[pid] = label

    def restart_warm_up(self) -> None:
        """Forget the growth so far, at the start of a phase that is expected to allocate."""
        self._trends.clear()

    def measure(self) -> MemoryReport:
        """Read every process's memory. This walks page tables: too slow for every step of a loop."""
        this = psutil.Process()
        processes = [self._read(this)]
        for child in this.children(recursive=True):
            try:
                processes.append(self._read(child))
            except psutil.Error:  # it has ended, or runs as another user
                continue
        self._watch(processes)
        return MemoryReport(tuple(processes))

    def _read(self, process: psutil.Process) -> ProcessMemory:
        name = self._names.get(process.pid) or process.name()
        info = process.memory_full_info() if psutil.LINUX else process.memory_info()
        if not info.rss:
            raise psutil.ZombieProcess(process.pid)
        pss, anonymous = getattr(info, "pss", info.rss), info.rss - getattr(info, "shared", 0)
        # A forked child is not charged in full for the pages that it has not copied.
        private = min(anonymous, pss) + getattr(info, "swap", 0)
        return ProcessMemory(process.pid, name, info.rss / MB, pss / MB, private / MB)

    def _watch(self, processes: list[ProcessMemory]) -> None:
        now = self._clock()
        self._trends = {p.pid: self._trends.get(p.pid) or self._new_trend(now) for p in processes}
        self._reported.intersection_update(self._trends)
        for process in processes:
            if process.pid in self._reported:
                continue
            if rate := self._trends[process.pid].observe(now, process.private_mb):
                self._reported.add(process.pid)
                log.warning(
                    f"The memory of {process.name} (pid {process.pid}) keeps growing, "
                    f"by {rate * 3600:,.0f} MB an hour. It now holds {process.private_mb:,.0f} MB."
                )


class Trend:
    """Tells steady growth from steps and noise, in a bounded history that thins out with age."""

    PARTS = 6
    SAMPLES_PER_PART = 3
    MAX_SAMPLES = 256

    def __init__(self, start: float, growth_mb: float, growth_seconds: float) -> None:
        self.samples: list[tuple[float, float]] = []
        self._next_time = start
        self._growth_mb = growth_mb
        self._growth_seconds = growth_seconds

    def observe(self, now: float, mb: float) -> float | None:
        """Record a size. Returns the rate in MB a second if growth is steady."""
        if now < self._next_time:
            return None
        self._next_time = now + self._growth_seconds / 32  # frequent calls must not crowd out the past
        self.samples.append((now, mb))
        if len(self.samples) > self.MAX_SAMPLES:
            self._thin()
        for per_part in range(self.SAMPLES_PER_PART, len(self.samples) // self.PARTS + 1):
            if rate := self._steady_rate(per_part):
                return rate
        return None

    def _thin(self) -> None:
        """Drop the sample whose absence leaves the smallest gap for its age."""
        times = [when for when, _ in self.samples]
        inner = range(1, len(times) - 1)
        del self.samples[min(inner, key=lambda i: (times[i + 1] - times[i - 1]) / (times[-1] - times[i]))]

    def _steady_rate(self, per_part: int) -> float | None:
        recent = self.samples[-per_part * self.PARTS :]
        (start, first), (end, last) = recent[0], recent[-1]
        if end - start < self._growth_seconds or last - first < self._growth_mb:
            return None
        sizes = [mb for _, mb in recent]
        parts = [sizes[i : i + per_part] for i in range(0, len(sizes), per_part)]
        # A step lifts the floor only once, and noise lets later parts overlap earlier ones.
        least_rise = self._growth_mb / self.PARTS / 4
        floor_rises = all(min(b) - min(a) >= least_rise for a, b in pairwise(parts))
        clears_noise = all(min(c) > max(a) for a, c in zip(parts, parts[2:], strict=False))
        return (last - first) / (end - start) if floor_rises and clears_noise else None
