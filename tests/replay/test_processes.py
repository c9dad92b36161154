"""Workers and memory under real kills, mounts and limits."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from replay import MemoryMonitor, WorkerError
from tests.cgroups import memory_cgroup
from tests.replay.model import Writer, small_buffer

ROOT = Path(__file__).resolve().parents[2]
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

PREAMBLE = "import os, sys, time\nfrom tests.replay.model import Writer, small_buffer\n"


def python(script, *arguments):
    return [sys.executable, "-c", PREAMBLE + script, *map(str, arguments)]


def succeed(command):
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout


def with_tmpfs(folder, size, command):
    mount = ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o size={size} tmpfs "$0" && exec "$@"', folder]
    if not shutil.which("unshare") or subprocess.run([*mount, "true"], capture_output=True).returncode:
        pytest.skip("cannot mount a private tmpfs here")
    return [*mount, *command]


def exercise(buffer):
    writer = Writer(buffer)
    for _ in range(10):
        writer.episode(10)
        writer.check(buffer.sample(), writer.starts(writer.newest(len(buffer))))
    return writer


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_until_ended(processes):
    deadline = time.monotonic() + 60
    while not all(map(has_ended, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return all(map(has_ended, processes))


def test_a_dead_worker_is_named_by_sample_and_by_the_next_episode():
    with small_buffer(num_workers=2) as buffer:
        writer, pid = exercise(buffer), buffer.worker_pids[1]
        os.kill(pid, signal.SIGKILL)
        named = rf"worker 1 \(pid {pid}\) was killed by SIGKILL"
        with pytest.raises(WorkerError, match=named):
            buffer.sample()  # which it may have filled already
            buffer.sample()
        with pytest.raises(WorkerError, match=named):
            writer.step()


def test_workers_ignore_the_signals_of_a_job_and_text_printed_at_their_start(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('Welcome to the cluster.', flush=True)")
    monkeypatch.syspath_prepend(tmp_path)
    with small_buffer(num_workers=1) as buffer:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
            os.kill(buffer.worker_pids[0], number)
        exercise(buffer)


@linux
@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.slow
def test_a_killed_trainer_takes_its_workers_and_leaves_nothing(on_disk, tmp_path):
    script = """
buffer = small_buffer(num_workers=2, directory=sys.argv[1] or None)
Writer(buffer).episode(10)
buffer.sample()
print(*buffer.worker_pids, flush=True)
time.sleep(300)
"""
    with subprocess.Popen(
        python(script, tmp_path if on_disk else ""), cwd=ROOT, stdout=subprocess.PIPE
    ) as trainer:
        try:
            workers = [psutil.Process(int(pid)) for pid in trainer.stdout.readline().split()]
            maps = Path(f"/proc/{trainer.pid}/maps").read_text().splitlines()
        finally:
            trainer.kill()
    assert len(workers) == 2 and wait_until_ended(workers)
    # What has no name is freed with the last process that maps it.
    shared = [line for line in maps if " rw-s " in line]
    assert len(shared) == 4 and all(line.endswith("(deleted)") for line in shared)
    assert any(str(tmp_path) in line for line in shared) == on_disk and not list(tmp_path.iterdir())


@linux
def test_memory_is_taken_at_the_start_and_given_back_by_close():
    def shared_mb():
        status = Path("/proc/self/status").read_text()
        return int(status.partition("RssShmem:")[2].split()[0]) * 1024 / 1e6

    before = shared_mb()
    options = {"frame_shape": (84, 84, 3), "capacity": 3000, "memory_bytes": 50e6, "codec": "compressed"}
    with small_buffer(**options, num_workers=1) as buffer:
        assert shared_mb() - before == pytest.approx(50, abs=3)
        exercise(buffer)
        worker = psutil.Process(buffer.worker_pids[0])
        (private,) = [p.private_mb for p in MemoryMonitor().measure().processes if p.pid == worker.pid]
        assert private < 60
    assert shared_mb() - before < 1 and has_ended(worker)


def test_the_replay_loads_only_numpy_psutil_and_the_codec():
    script = """
import sys
before = set(sys.modules)
from replay import *
new = [module for name, module in sys.modules.items() if name not in before]
names = {module.__name__.partition('.')[0] for module in new if getattr(module, '__file__', None)}
print(*sorted(name for name in names - sys.stdlib_module_names if not name.startswith('_')))
"""
    assert succeed([sys.executable, "-c", script]) == "numpy psutil replay zstandard\n"


@pytest.mark.slow
def test_a_small_dev_shm_is_no_limit():
    script = """
with small_buffer(frame_shape=(84, 84, 3), capacity=2500, num_workers=1, memory_bytes=None) as buffer:
    writer = Writer(buffer)
    writer.episode(10)
    writer.check(buffer.sample(), writer.starts(writer.finished))
    print(buffer.stats().reserved_bytes, *os.listdir('/dev/shm'))
"""
    assert int(succeed(with_tmpfs("/dev/shm", "64m", python(script)))) > 100e6


@pytest.mark.parametrize("missing", [["memfd_create"], ["memfd_create", "posix_fallocate"]])
def test_without_the_facilities_of_linux(missing, monkeypatch, tmp_path):
    for name in missing:
        monkeypatch.delattr(os, name, raising=False)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with small_buffer(num_workers=1, codec="compressed") as buffer:
        exercise(buffer)
        assert not list(tmp_path.iterdir())


def test_a_full_disk_is_refused_at_the_start(tmp_path):
    script = """
try:
    small_buffer(capacity=10_000, directory=sys.argv[1])
except OSError as error:
    print(error.errno, error.strerror, os.listdir(sys.argv[1]))
"""
    said = succeed(with_tmpfs(tmp_path, "1m", python(script, tmp_path)))
    assert said.startswith(f"{errno.ENOSPC} the replay needs") and f"{tmp_path}, which has" in said
    assert said.endswith("free []\n")


def test_a_quota_is_refused_at_the_start(tmp_path):
    script = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))
try:
    small_buffer(capacity=10_000, directory=sys.argv[1])
except OSError as error:
    print(error.strerror)
"""
    assert f"for the replay in {tmp_path}: File too large" in succeed(python(script, tmp_path))


@pytest.mark.slow
def test_a_disk_backed_buffer_twice_the_memory_limit_keeps_sampling(tmp_path):
    with suppress(FileNotFoundError):
        if subprocess.run(["stat", "-fc%T", tmp_path], capture_output=True).stdout.strip() == b"tmpfs":
            pytest.skip("the temporary folder is itself in memory")
    script = """
import numpy as np
options = dict(frame_shape=(128, 128, 3), capacity=5000, min_episode_steps=10, memory_bytes=None, nstep=1)
try:
    small_buffer(**options)
except MemoryError as error:
    print(error)
with small_buffer(**options, num_workers=1, directory=sys.argv[1]) as buffer:
    for step in range(5500):
        if step % 10 == 0:
            buffer.start_episode(np.zeros(options['frame_shape'], np.uint8))
        buffer.add(np.full(options['frame_shape'], step % 251, np.uint8), [step % 251], 0, 1, step % 10 == 9)
        if step % 100 == 99:
            batch = buffer.sample()
            assert (batch.next_obs[:, -1].reshape(8, -1) == batch.action).all()
    print(buffer.stats().used_bytes)
"""
    with memory_cgroup(130e6) as cgroup:
        refusal, used = succeed(cgroup.command(python(script, tmp_path))).splitlines()
    assert "the cgroup has" in refusal and int(used) > 2 * 130e6
