import itertools
import os
import random
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from replay.system.memory import MemoryMonitor, Trend

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

CHILD = """
import mmap, sys
held = []
for line in sys.stdin:
    kind, megabytes = line.split()
    held.append(mmap.mmap(-1, int(megabytes) * 10**6, flags=getattr(mmap, kind)))
    for _ in range(int(megabytes) * 100):
        held[-1].write(bytes(10_000))
    print(flush=True)
"""


@pytest.fixture
def child():
    with subprocess.Popen(
        [sys.executable, "-c", CHILD], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        allocate(process, 1)
        yield process


def allocate(child, megabytes, kind="MAP_PRIVATE"):
    print(kind, megabytes, file=child.stdin, flush=True)
    child.stdout.readline()


def figures(monitor, child):
    return next(process for process in monitor.measure().processes if process.pid == child.pid)


def warnings_about(caplog, child):
    return [message for message in caplog.messages if f"(pid {child.pid})" in message]


@linux_only
def test_shared_memory_is_resident_but_not_private(child):
    monitor = MemoryMonitor()
    before = figures(monitor, child)
    allocate(child, 30, "MAP_SHARED")
    allocate(child, 10)
    after = figures(monitor, child)
    assert after.rss_mb - before.rss_mb == pytest.approx(40, abs=2)
    assert after.private_mb - before.private_mb == pytest.approx(10, abs=2)


def test_totals(child):
    report = MemoryMonitor({os.getpid(): "trainer"}).measure()
    this, *children = report.processes
    assert (this.pid, this.name) == (os.getpid(), "trainer")
    assert report.as_dict() == pytest.approx(
        {
            "rss_mb": this.rss_mb,
            "pss_mb": this.pss_mb + sum(process.pss_mb for process in children),
            "tree_rss_mb": this.rss_mb + sum(process.rss_mb for process in children),
            "children_private_mb": sum(process.private_mb for process in children),
        }
    )
    assert f"(pid {child.pid})" in str(report)


@pytest.mark.slow
def test_a_growing_child_is_named_once(child, caplog):
    monitor = MemoryMonitor(clock=itertools.count(0, 60).__next__)
    monitor.name(child.pid, "game engine")
    for _ in range(50):
        allocate(child, 2)
        monitor.measure()
    [warning] = warnings_about(caplog, child)
    assert "game engine" in warning
    assert float(warning.split("by ")[1].split()[0]) == pytest.approx(120, rel=0.1)


@pytest.mark.slow
def test_growth_during_a_restarted_warm_up_is_ignored(child, caplog):
    monitor = MemoryMonitor(warm_up_seconds=1800, growth_mb=5, clock=itertools.count(0, 60).__next__)
    for _ in range(2):
        for _ in range(30):
            allocate(child, 1)
            monitor.measure()
        monitor.restart_warm_up()
    assert not warnings_about(caplog, child)


@pytest.mark.parametrize("reaped", [False, True])
def test_a_child_that_ends_in_mid_read_is_left_out(child, monkeypatch, reaped):
    read = psutil.Process.memory_full_info

    def end_then_read(process):
        if process.pid == child.pid:
            child.kill()
            child.wait() if reaped else os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        return read(process)

    monkeypatch.setattr(psutil.Process, "memory_full_info", end_then_read)
    assert child.pid not in [process.pid for process in MemoryMonitor().measure().processes]


def test_without_proc_every_figure_is_the_rss(child, monkeypatch):
    rss = psutil.Process(child.pid).memory_info().rss
    monkeypatch.setattr(psutil, "LINUX", False)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=rss, vms=0))
    found = figures(MemoryMonitor(), child)
    assert found.rss_mb == found.pss_mb == found.private_mb == rss / 1e6


def first_rate(size_at, noise_mb, hours=10):
    """The rate in MB an hour that is reported first, with a measurement every 20 s."""
    trend, rng = Trend(0, growth_mb=50, growth_seconds=120), random.Random(0)
    for now in range(0, hours * 3600, 20):
        if rate := trend.observe(now, size_at(now / 3600) + rng.uniform(0, noise_mb)):
            return rate * 3600
        assert len(trend.samples) <= Trend.MAX_SAMPLES
    return None


@pytest.mark.parametrize(
    ("size_at", "noise_mb"),
    [
        (lambda hour: 500, 300),
        (lambda hour: 500 + 2000 * (hour > 1), 20),
        (lambda hour: 500 + 200 * (hour > 1) + 200 * (hour > 1.1) + 200 * (hour > 5), 5),
        (lambda hour: 500 + 2 * hour, 1),
    ],
    ids=["noise", "one step", "three steps", "negligible"],
)
def test_steps_and_noise_are_not_growth(size_at, noise_mb):
    assert first_rate(size_at, noise_mb) is None


@pytest.mark.parametrize(
    ("size_at", "noise_mb", "rate"),
    [
        (lambda hour: 20 * hour, 5, 20),
        (lambda hour: 1000 * hour, 200, 1000),
        (lambda hour: 1000 * max(0, hour - 9.5), 5, 1000),
        (lambda hour: 64 * int(hour * 4), 0, 256),
    ],
    ids=["slow", "noisy", "late", "in chunks"],
)
def test_leaks_are_found_with_their_rate(size_at, noise_mb, rate):
    assert first_rate(size_at, noise_mb) == pytest.approx(rate, rel=0.35)


def test_bad_settings_are_refused():
    with pytest.raises(ValueError, match="growth_mb"):
        MemoryMonitor(growth_mb=float("nan"))
