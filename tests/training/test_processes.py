"""Real processes, real signals and a real memory limit."""

import os
import re
import signal
import subprocess
import sys

import psutil
import pytest

from drqv2.errors import UserError
from drqv2.runs.status import read_status
from tests.cgroups import memory_cgroup
from tests.training.runs import (
    ROOT,
    assert_same_run,
    command,
    results,
    resume,
    run,
    snapshot,
    start,
    wait_until,
)

ENDLESS = ("num_train_frames=null", "replay_buffer_num_workers=2", "eval_every_frames=1000")


@pytest.fixture
def running(tmp_path):
    processes = []

    def begin(*overrides):
        processes.append(start(tmp_path, *ENDLESS, *overrides, start_new_session=True))
        wait_until(lambda: processes[0].poll() is not None or len(results(tmp_path, "train")) > 2)
        return processes[0], psutil.Process(processes[0].pid).children()

    yield begin
    for process in processes:
        process.kill()
        process.wait()


def assert_saved_where_it_stopped(folder):
    frame = snapshot(folder)["progress"]["frame"]
    assert frame == read_status(folder)["frame"]
    assert frame // 20 * 20 == results(folder, "train")[-1]["frame"]


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
def test_a_signal_to_the_whole_job_saves_and_stops(running, tmp_path):
    trainer, children = running("eval_process=true")
    with pytest.raises(UserError, match="another process is training"):
        run(tmp_path)
    os.killpg(trainer.pid, signal.SIGTERM)
    output = trainer.communicate()[0]
    assert trainer.returncode == 128 + signal.SIGTERM and "Traceback" not in output
    assert len(children) == 3 and all(gone(child) for child in children)
    assert_saved_where_it_stopped(tmp_path)
    assert read_status(tmp_path)["reason"] == "stopped by SIGTERM"


@pytest.mark.parametrize("name", ["replay worker 1", "evaluation worker 0"])
@pytest.mark.slow
def test_a_killed_child_fails_the_run_by_name(running, tmp_path, name):
    trainer, children = running("eval_process=true")
    victim = next(child for child in children if name in child.cmdline())
    victim.kill()
    last_line = trainer.communicate()[0].splitlines()[-1]
    assert re.fullmatch(rf"error: {name} \(pid {victim.pid}\) was killed by SIGKILL", last_line)
    assert trainer.returncode == 1 and read_status(tmp_path)["state"] == "failed"


@pytest.mark.slow
def test_a_killed_trainer_takes_its_children_and_its_lock_with_it(running, tmp_path):
    trainer, children = running("eval_process=true")
    trainer.kill()
    wait_until(lambda: all(gone(child) for child in children), seconds=30)
    frames = snapshot(tmp_path)["progress"]["frame"] + 40
    resume(tmp_path, f"num_train_frames={frames}", "eval_process=false")
    assert_same_run(tmp_path, run(tmp_path / "straight", *ENDLESS, f"num_train_frames={frames}"))


@pytest.mark.slow
def test_a_leak_is_stopped_before_the_kernel_stops_it(tmp_path):
    with memory_cgroup(4e9) as cgroup:
        arguments = cgroup.command(command(tmp_path, *ENDLESS))
        environment = os.environ | {"MISHAP": "leak@35", "LEAK_WHEN": str(limited := tmp_path / "limited")}
        trainer = subprocess.Popen(arguments, cwd=ROOT, env=environment, stderr=subprocess.PIPE, text=True)
        wait_until(lambda: trainer.poll() is not None or results(tmp_path, "train"))
        memory = psutil.Process(trainer.pid).memory_info()
        cgroup.set_limit(memory.rss - memory.shared + 200e6)
        limited.touch()  # the run waits for this before it leaks, however busy the machine is
        error = trainer.communicate()[1]
    assert (
        trainer.returncode == 1 and "stopped before the kernel would have killed the run: the cgroup" in error
    )
    assert_saved_where_it_stopped(tmp_path)


@pytest.mark.slow
def test_a_few_seeded_kills_change_nothing(tmp_path):
    script = [sys.executable, ROOT / "scripts/benchmarks/crash_test.py", "--kills", "4", "--folder", tmp_path]
    result = subprocess.run(script, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "4 kills" in result.stdout
    assert_same_run(tmp_path / "straight", tmp_path / "killed-1")


@pytest.mark.slow
def test_a_stuck_worker_does_not_keep_a_signal_from_stopping_the_run(running, tmp_path):
    trainer, children = running()
    children[0].suspend()
    wait_until(lambda: psutil.Process(trainer.pid).cpu_percent(0.3) < 20)
    trainer.terminate()
    trainer.communicate(timeout=60)
    assert trainer.returncode == 128 + signal.SIGTERM and read_status(tmp_path)["state"] == "interrupted"
    assert all(gone(child) for child in children)
