import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import psutil
import pytest

from drqv2.errors import Stopped, UserError
from drqv2.runs.folder import RunFolder
from drqv2.runs.status import RunStatus, read_status
from drqv2.runs.stored_config import read_run_config
from drqv2.sweeps import job, local, planning
from drqv2.sweeps.state import this_process
from replay.system.limits import MemoryLimit
from tests.cgroups import memory_cgroup
from tests.sweeps.parts import attempts
from tests.sweeps.sweeping import SMALL, rows, run_folder, sweep
from tests.training.runs import assert_same_weights, wait_until


def live_jobs():
    jobs = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            jobs += [child] * ("drqv2.sweeps.job" in child.cmdline())
    return jobs


@pytest.mark.slow
def test_jobs_run_two_at_once_and_a_second_launch_finishes_the_killed_one(
    tmp_path, monkeypatch, capsys, caplog, alone
):
    root = tmp_path / "it's a sweep"
    monkeypatch.setenv("UPSETS", json.dumps({1: "kill"}))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    monkeypatch.setattr(local.torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(local, "usable_cpus", lambda: 2)
    three = partial(sweep, root, "seed=range(1,4)", base=[key for key in SMALL if key != "threads=1"])
    folders = [run_folder(root, seed) for seed in (1, 2, 3)]
    RunFolder.create(folders[2]).table("train").write_text("frame\n20\n")  # killed before its first snapshot
    alive, ended = [], threading.Event()

    def count_jobs():
        while not ended.wait(0.2):
            alive.append(len(live_jobs()))

    with ThreadPoolExecutor() as pool, pytest.raises(UserError, match=r"\(2 done, 1 failed\)"):
        pool.submit(count_jobs)
        try:
            three("hydra/launcher=submitit_local", "hydra.launcher.max_jobs=2", "+hydra.job.env_set.FLAG=on")
        finally:
            ended.set()
    assert max(alive) == 2
    assert (folders[2] / ".attempt-1" / "train.csv").read_text() == "frame\n20\n"
    assert {attempts(folder)[0]["gpu"] for folder in folders[:2]} == {"5", "7"}
    assert {attempts(folder)[0]["flag"] for folder in folders} == {"on"}
    assert {read_run_config(folder)["threads"] for folder in folders} == {1}
    assert all(path.startswith(str(root)) for path in attempts(folders[0])[0]["code"])
    states = [(row["state"], row["reason"]) for row in rows(capsys, root)]
    assert states == [("failed", "killed by SIGKILL"), ("done", ""), ("done", "")]
    assert f"{folders[0] / 'job.log'} ends:" in caplog.text

    me = psutil.Process()
    before = me.num_fds(), me.children(recursive=True)
    assert three() == 0  # plain -m, in which the run keeps its one thread
    assert (me.num_fds(), me.children(recursive=True)) == before
    assert [len(attempts(folder)) for folder in folders] == [2, 1, 1]
    assert_same_weights(folders[0], alone(1))
    assert three() == 0 and len(list((root / ".launches").iterdir())) == 2


class InThisProcess(local.Local):
    """A launcher of the user's own."""

    def start(self, schedule, job_files, launch_folder):
        assert [job.run(job.Job.read(path)) for path in job_files] == [0]


@pytest.mark.slow
def test_a_second_launch_also_applies_what_is_no_longer_typed(tmp_path):
    untyped = [override for override in SMALL if not override.startswith("num_train_frames")]
    untyped += [f"hydra.launcher._target_={__name__}.InThisProcess"]
    assert sweep(tmp_path, "num_train_frames=60", "replay.codec=raw", base=untyped) == 0
    assert sweep(tmp_path, base=untyped) == 0
    folder = run_folder(tmp_path, 1)
    assert (read_status(folder)["frame"], read_run_config(folder)["replay"]["codec"]) == (400, "compressed")


@pytest.mark.slow
def test_jobs_do_not_inherit_the_renderer_that_planned_them(tmp_path):
    program = (
        "import os, sys; from tests.sweeps.sweeping import sweep; "
        "sweep(sys.argv[1], 'replay.extra_fields=[physics_state]', 'dry_run=true'); "
        "print('dm_control' in sys.modules, [name for name in os.environ if name.startswith('MUJOCO')])"
    )
    clean = {name: value for name, value in os.environ.items() if not name.startswith(("MUJOCO", "PYOPENGL"))}
    output = subprocess.check_output([sys.executable, "-c", program, tmp_path], env=clean, text=True)
    assert output.splitlines()[-1] == "True []"


@pytest.mark.slow
def test_a_signal_saves_the_running_job_and_starts_no_other(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("UPSETS", json.dumps({1: "dawdle"}))

    def interrupt():
        wait_until((run_folder(tmp_path, 1) / "dawdling").exists)
        try:
            assert read_status(run_folder(tmp_path, 2))["state"] == "pending"
            with pytest.raises(UserError, match="another process"):
                sweep(tmp_path, "seed=1,2")
        finally:
            psutil.Process().send_signal(signal.SIGTERM)

    with ThreadPoolExecutor() as pool, pytest.raises(Stopped):
        interrupter = pool.submit(interrupt)
        sweep(tmp_path, "seed=1,2")
    interrupter.result()
    first, second = rows(capsys, tmp_path)
    assert (first["state"], second["state"]) == ("interrupted", "interrupted")
    assert first["snapshot_frame"] == first["frame"] >= 70 and not attempts(run_folder(tmp_path, 2))


def test_a_run_is_left_alone_only_while_its_trainer_lives(tmp_path, caplog):
    folder = RunFolder.create(run_folder(tmp_path, 1))
    RunStatus(folder.path).mark("running", **this_process())
    with folder.locked(), pytest.raises(UserError, match=r"not finished \(1 running\)"):
        sweep(tmp_path)
    sweep(tmp_path, "dry_run=true")
    assert "0 already running or queued, 1 to run" in caplog.text


@pytest.mark.slow
def test_a_job_that_the_kernel_kills_for_memory_says_so(tmp_path):
    program = (
        "import sys, pathlib; from drqv2.sweeps.supervisor import Supervisor, Job; "
        "folder = pathlib.Path(sys.argv[1]); Supervisor().run(Job(folder, {}, []).write(folder / 'job'), {})"
    )
    with memory_cgroup(110e6) as cgroup:  # enough for the supervisor, and not for torch
        result = cgroup.run([sys.executable, "-c", program, tmp_path])
    assert result.returncode == 0, result.stderr
    status = read_status(tmp_path)
    assert (status["state"], status["reason"]) == ("failed", "killed by the kernel: out of memory")


def test_the_memory_of_jobs_at_once_is_counted_together(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(local, "memory_limit", lambda: MemoryLimit(2 * 10**9, 14 * 10**8, "the cgroup"))
    monkeypatch.setattr(local, "usable_cpus", lambda: 12)
    with pytest.raises(UserError, match=r"4 jobs at once need .* hydra.launcher.max_jobs=2 would fit"):
        sweep(tmp_path / "sweep", "seed=1,2,3,4", "hydra/launcher=local", "hydra.launcher.max_jobs=4")
    assert sweep(tmp_path / "sweep", "seed=1,2,3,4", "hydra/launcher=local", "dry_run=true") == 0
    assert "2 at once on 0 GPU(s), each with 6 CPU(s)" in caplog.text
    assert not (tmp_path / "sweep").exists()


def test_each_environment_of_a_job_gets_a_core(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(local, "usable_cpus", lambda: 8)
    monkeypatch.setattr(local, "memory_limit", lambda: MemoryLimit(10**12, 10**12, "the cgroup"))
    sweep(tmp_path, "seed=1,2,3,4", "num_envs=3", "hydra/launcher=local", "dry_run=true")
    assert "2 at once on 0 GPU(s), each with 4 CPU(s)" in caplog.text


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["+agent.no_such_key=1", "seed=1,2"], "no_such_key.*in the job cartpole_balance_seed1"),
        (["camera=0,nowhere"], "not one of this task's cameras"),
        (["hydra/launcher=local", "hydra.launcher.max_jobs=0"], "max_jobs must be"),
        (["hydra/launcher=submitit_local", "hydra.launcher.mem_gb=3"], "hydra.launcher.mem_gb"),
        (["hydra.launcher._target_=pathlib.Path"], "has no schedule method"),
    ],
)
def test_nothing_starts_if_anything_is_wrong(tmp_path, overrides, cause):
    with pytest.raises(UserError, match=cause):
        sweep(tmp_path / "sweep", *overrides)
    assert not (tmp_path / "sweep").exists()


@pytest.mark.slow
def test_a_camera_is_checked_once_for_each_task(tmp_path, monkeypatch):
    checked = []
    monkeypatch.setattr(
        planning, "check_environments", lambda run: checked.append((run.task_name, run.camera))
    )
    sweep(tmp_path, "task_name=cheetah_run,walker_run", "camera=0,1", "nstep=1,2", "dry_run=true")
    assert checked == [(task, camera) for task in ("cheetah_run", "walker_run") for camera in (0, 1)]
