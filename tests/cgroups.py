"""Real memory limits for tests: a cgroup beneath the test's own, so it can only tighten what applies.

with memory_cgroup(300_000_000) as cgroup:
    result = cgroup.run([sys.executable, "train.py"])
"""

import subprocess
import time
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from replay.system.limits import cgroup_folders


@dataclass(frozen=True)
class Cgroup:
    folder: Path

    def command(self, arguments):
        """The command line that runs `arguments` in this cgroup, for `subprocess.Popen`."""
        script = 'echo $$ > "$0" && exec "$@"'
        return ["sh", "-c", script, str(self.folder / "cgroup.procs"), *map(str, arguments)]

    def run(self, arguments, **options):
        return subprocess.run(self.command(arguments), **{"capture_output": True, "text": True, **options})

    def set_limit(self, limit_bytes):
        v2 = self.folder / "memory.max"
        (v2 if v2.exists() else self.folder / "memory.limit_in_bytes").write_text(str(int(limit_bytes)))


@contextmanager
def memory_cgroup(limit_bytes):
    """Yields a `Cgroup` and removes it afterwards. Skips the test where none can be made."""
    own = next(cgroup_folders("memory"), None)
    if own is None:
        pytest.skip("no memory cgroups here")
    cgroup = Cgroup(own / f"test-{uuid.uuid4().hex}")
    try:
        try:
            cgroup.folder.mkdir()
            cgroup.set_limit(limit_bytes)
            cgroup.run(["true"], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"cannot make a memory cgroup: {error}")
        yield cgroup
    finally:
        _remove(cgroup.folder)


def _remove(folder):
    deadline = time.monotonic() + 10
    while folder.exists():
        for pid in (folder / "cgroup.procs").read_text().split():  # left behind by the test's command
            with suppress(psutil.NoSuchProcess):
                psutil.Process(int(pid)).kill()
        try:
            folder.rmdir()
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)
