import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from drqv2.resources import allocator
from tests.training import runs

NO_CACHE = "glibc.malloc.tcache_count=0"
SCRIPT = """\
import os, sys
from drqv2.resources.allocator import restart_with_steady_heap
restart_with_steady_heap()
print(os.environ.get("GLIBC_TUNABLES"), sys.argv[1:], file=sys.stderr)
"""


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    monkeypatch.delenv("GLIBC_TUNABLES", raising=False)
    if not allocator.steady_heap_variables():
        pytest.skip("needs glibc, on a machine without a GPU")


@pytest.mark.parametrize(
    ("flags", "before", "after"),
    [
        ([], None, NO_CACHE),
        (["-u"], "glibc.malloc.arena_max=2", f"glibc.malloc.arena_max=2:{NO_CACHE}"),
        ([], "glibc.malloc.tcache_count=7", "glibc.malloc.tcache_count=7"),
        (["-m", "cProfile"], None, None),
    ],
)
def test_only_a_plain_script_restarts_and_the_users_tunables_stand(flags, before, after, tmp_path):
    script, arguments = tmp_path / "script.py", ["a b", "'$HOME'"]
    script.write_text(SCRIPT)
    environment = os.environ | ({"GLIBC_TUNABLES": before} if before else {})
    command = [sys.executable, *flags, script, *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert done.stderr == f"{after} {arguments}\n"


def test_a_machine_with_a_gpu_keeps_the_cache(monkeypatch):
    monkeypatch.setattr(allocator, "_NVIDIA_DRIVER", Path(os.devnull))
    assert allocator.steady_heap_variables() == {}


@pytest.mark.parametrize("sweep", [False, True])
def test_the_trainer_runs_without_the_cache(sweep, tmp_path):
    more = ["-m", f"hydra.sweep.dir='{tmp_path}'"] if sweep else [f"hydra.run.dir='{tmp_path}'"]
    command = [sys.executable, runs.ROOT / "train.py", *runs.TINY, "num_train_frames=1e6", *more]
    process = psutil.Popen(command, cwd=runs.ROOT)
    try:
        runs.wait_until(lambda: any(tmp_path.glob("*/train.csv" if sweep else "train.csv")))
        (trainer,) = process.children() if sweep else [process]
        assert trainer.environ()["GLIBC_TUNABLES"] == NO_CACHE
    finally:
        process.terminate()
        process.wait()
