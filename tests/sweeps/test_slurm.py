import json
import os
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import submitit

from drqv2 import cli
from drqv2.errors import UserError
from drqv2.runs.status import read_status
from drqv2.sweeps import slurm_queue
from drqv2.sweeps.slurm_queue import Site, read_ticket
from tests.sweeps.parts import attempts
from tests.sweeps.sweeping import SLURM, command, rows, run_folder, sweep
from tests.training.runs import ROOT, assert_same_weights, wait_until

CLIENTS = ("sbatch", "squeue", "scontrol", "scancel")


@pytest.fixture(scope="module")
def cluster_environment(tmp_path_factory):
    """Starts a cluster. It has a network of its own, which the clients on this PATH enter."""
    script = [ROOT / "scripts" / "with-slurm", "sh", "-c", 'echo "$$ $SLURM_CONF"; cat']
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    environment = os.environ | {"EXTRA_CONF": "MaxArraySize=2"}
    with subprocess.Popen(script, text=True, env=environment, **pipes) as cluster:
        if not (line := cluster.stdout.readline()):
            reason = cluster.stderr.read()
            assert cluster.wait() == 77, reason
            pytest.skip(reason.strip())
        pid, _, conf = line.strip().partition(" ")
        folder = tmp_path_factory.mktemp("clients")
        for client in CLIENTS:
            (folder / client).write_text(
                f'#!/bin/sh\nPATH="${{PATH#*:}}" exec nsenter --net --target {pid} {client} "$@"\n'
            )
            (folder / client).chmod(0o755)
        yield {"PATH": f"{folder}:{os.environ['PATH']}", "SLURM_CONF": conf}
        cluster.communicate()


@pytest.fixture
def cluster(cluster_environment, monkeypatch):
    for name, value in cluster_environment.items():
        monkeypatch.setenv(name, value)


def slurm(*arguments):
    return subprocess.run(arguments, capture_output=True, text=True, check=True).stdout


def has_left_the_queue(folder):
    return read_ticket(folder)["id"] not in slurm("squeue", "--array", "--format=%i").split()


@pytest.mark.slurm
@pytest.mark.slow
def test_requeued_and_timed_out_jobs_end_as_if_left_alone(cluster, tmp_path, monkeypatch, alone):
    root = tmp_path / "it's a $(sweep)"
    monkeypatch.setenv("UPSETS", json.dumps({1: "dawdle", 2: "dawdle"}))
    monkeypatch.setenv("SUBMITIT_PREEMPT_SIGNAL", "USR1")
    monkeypatch.setattr(submitit.JobEnvironment, "USR_SIG", "USR1")  # it read the variable when imported
    upsets = {1: ("scontrol", "requeue"), 2: ("scancel", "--signal=USR1")}

    def upset(seed):
        folder = run_folder(root, seed)
        wait_until(lambda: (folder / "dawdling").exists() or launch.done())
        slurm(*upsets[seed], read_ticket(folder)["id"])

    with ThreadPoolExecutor() as pool:
        launch = pool.submit(sweep, root, "seed=1,2", *SLURM, "hydra.launcher.max_num_timeout=0")
        list(pool.map(upset, upsets))
    assert launch.result() == 0
    assert "--signal=USR1@120" in next(root.glob(".launches/*/slurm/*.sh")).read_text()
    for seed, name in ((1, "SIGTERM"), (2, "SIGUSR1")):
        folder = run_folder(root, seed)
        assert f"stopped by {name}" in (folder / "job.log").read_text()
        assert len(attempts(folder)) == 2 and not (folder / ".attempt-1").exists()
        assert all(path.startswith(str(root)) for path in attempts(folder)[1]["code"])
        assert_same_weights(folder, alone(seed))


@pytest.mark.slurm
@pytest.mark.slow
def test_a_sweep_left_in_the_queue_is_not_submitted_twice(cluster, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("SBATCH_TIMELIMIT", "7")  # which sbatch would prefer to timeout_min
    comment = 'a "b" $(touch c); #d'
    held = (
        *("seed=1,2", *SLURM, "hydra.launcher.wait=false", "+hydra.launcher.additional_parameters.hold=true"),
        *("hydra.launcher.array_parallelism=1", "hydra.launcher.timeout_min=90", "device=cuda"),
        f"hydra.launcher.comment='{comment}'",
    )
    assert sweep(tmp_path, *held) == 0
    first, second = rows(capsys, tmp_path)
    job = slurm("scontrol", "show", "job", first["slurm_job"])
    for field in (f"Comment={comment}", "TimeLimit=01:30:00", "ArrayTaskThrottle=1", "MinMemoryNode=5G"):
        assert field in job
    assert sweep(tmp_path, *held) == 0
    assert rows(capsys, tmp_path) == [first, second] and first["state"] == "pending"
    with pytest.raises(UserError, match=r"is queued with discount=0\.99, not 0\.5"):
        sweep(tmp_path, *held, "discount=0.5")

    slurm("scancel", second["slurm_job"])
    slurm("scontrol", "release", first["slurm_job"])
    wait_until(lambda: has_left_the_queue(run_folder(tmp_path, 1)))
    first, second = rows(capsys, tmp_path)
    assert second["state"] == "interrupted"
    assert first["state"] == "failed" and "device=cuda was asked for" in first["reason"]  # it has no GPU
    assert "JobState=FAILED" in slurm("scontrol", "show", "job", first["slurm_job"])


@pytest.mark.slurm
@pytest.mark.slow
def test_a_job_that_makes_no_progress_is_not_requeued_for_ever(cluster, tmp_path):
    assert sweep(tmp_path, *SLURM, "hydra.launcher.wait=false", "hydra.launcher.max_num_timeout=0") == 0
    folder = run_folder(tmp_path, 1)
    wait_until(lambda: read_status(folder)["reason"] == "starting")
    slurm("scancel", "--signal=USR2", read_ticket(folder)["id"])
    wait_until(lambda: has_left_the_queue(folder))
    assert read_status(folder)["state"] == "failed"
    assert "without saving any progress" in read_status(folder)["reason"]


@pytest.mark.slurm
def test_slurms_refusal_is_passed_on(cluster, tmp_path):
    with pytest.raises(UserError, match=r"Slurm refused.*nvalid partition"):
        sweep(tmp_path, *SLURM, "hydra.launcher.partition=absent")


def test_without_sbatch_there_is_one_line(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystemExit, match="1"):
        cli.train(command(tmp_path / "sweep", *SLURM)[2:])
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: sbatch is not on the PATH") and not (tmp_path / "sweep").exists()


@pytest.fixture
def no_scontrol(monkeypatch):
    monkeypatch.setattr(slurm_queue, "_ask", lambda *command: None)


@pytest.mark.parametrize(
    ("overrides", "asked", "not_asked"),
    [
        ([], "cpus_per_task=8", "cpus_per_gpu"),
        (["num_envs=1,4"], "cpus_per_task=11", "cpus_per_gpu"),
        (["num_envs=4", "seed=1,2", "hydra.launcher.runs_per_gpu=2"], "cpus_per_task=14", "cpus_per_gpu"),
        (["num_envs=4", "hydra.launcher.cpus_per_task=8"], "cpus_per_task=8", "cpus_per_gpu"),
        (["hydra.launcher.cpus_per_gpu=6"], "cpus_per_gpu=6", "cpus_per_task"),
        (["hydra.launcher.mem_per_cpu=4000"], "mem_per_cpu=4000", "mem="),
    ],
)
def test_a_job_asks_for_what_was_typed_or_what_its_runs_need(
    no_scontrol, tmp_path, caplog, overrides, asked, not_asked
):
    sweep(tmp_path, "hydra/launcher=slurm", "dry_run=true", *overrides)
    request = caplog.text.partition("each job with")[2].splitlines()[0]
    assert asked in request.split() and not_asked not in request


@pytest.mark.parametrize("launcher", ["slurm", "submitit_slurm"])
@pytest.mark.slow
def test_a_dry_run_asks_for_the_largest_plan_with_cudas_share(tmp_path, monkeypatch, caplog, launcher):
    monkeypatch.setenv("PATH", str(tmp_path))
    sizes = ("replay_buffer_size=1000,5000000", "num_train_frames=1e7", "device=auto", "dry_run=true")
    sizes += ("replay.codec=raw",)
    largest = {}
    for gpus in (0, 1):
        caplog.clear()
        sweep(
            tmp_path / "sweep", f"hydra/launcher={launcher}", f"hydra.launcher.gpus_per_node={gpus}", *sizes
        )
        small, largest[gpus] = map(float, re.findall(r"start +10,000,000 +(\S+)", caplog.text))
        request = int(re.search(r"mem=(\d+)G", caplog.text)[1]) * 2**30 / 1e9
        assert small + 3 < largest[gpus] < request < largest[gpus] * 1.1 + 2.1
        assert "Disk, at most" in caplog.text and ("gpus_per_node=1" in caplog.text) == bool(gpus)
    assert largest[1] > largest[0] + 2
    assert not (tmp_path / "sweep").exists()


@pytest.mark.parametrize("key", ["hydra.launcher.gres", "+hydra.launcher.additional_parameters.gres"])
def test_a_gpu_asked_for_as_a_gres_is_planned_for_and_asked_for_once(no_scontrol, tmp_path, caplog, key):
    sweep(tmp_path, "hydra/launcher=slurm", f"{key}=gpu:1", "device=auto", "dry_run=true")
    assert "mem=5G" in caplog.text and "gpus_per_node" not in caplog.text


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("hydra.launcher.comment='a\nrm b'", "one line of text"),
        ("hydra.launcher.timeout_min=1", "no time to train"),
        ("hydra.launcher.timeout_min=soon", "timeout_min"),
        ("hydra.launcher.timeout_min=null", "timeout_min"),
        ("hydra.launcher.array_parallelism=0", "array_parallelism must be"),
        ("hydra.launcher.partiton=a", "partiton; try hydra.launcher.partition"),
        ("+hydra.launcher.nodes=2", "must be 1"),
        (
            "hydra.launcher.cpus_per_gpu=2 hydra.launcher.cpus_per_task=8",
            "cpus_per_gpu and hydra.launcher.cpus_per_task ask for the same",
        ),
        ("hydra.launcher.cpus_per_gpu=2 hydra.launcher.gpus_per_node=0", "no effect without a GPU"),
        ("hydra.launcher.gpus_per_node=1 hydra.launcher.gres=gpu:a100:2", "gpus_per_node has no effect"),
        ("hydra.launcher.timeout_min=9 hydra.launcher.additional_parameters.time=5", "ask for the same"),
        ("hydra.launcher.qos=a hydra.launcher.additional_parameters.qos=b", "ask for the same"),
        ("hydra.launcher.additional_parameters.signal=USR1", "use hydra.launcher.signal_delay_s"),
    ],
)
def test_bad_settings_name_the_cause(tmp_path, override, cause):
    with pytest.raises(UserError, match=cause):
        sweep(tmp_path, "hydra/launcher=slurm", *re.split(r" (?=hydra)", override))


@pytest.mark.slurm
@pytest.mark.slow
def test_runs_that_share_a_job_launched_from_a_job_outlive_a_grace_time(
    cluster, tmp_path, monkeypatch, alone
):
    monkeypatch.setenv("UPSETS", json.dumps({1: "dawdle"}))
    root, (paused, finished) = tmp_path / "sweep", (run_folder(tmp_path / "sweep", seed) for seed in (1, 2))
    shared = ("hydra.launcher.runs_per_gpu=2", "hydra.launcher.cpus_per_task=2", "hydra.launcher.wait=false")
    line = shlex.join(command(root, "seed=1,2", *SLURM, *shared))
    slurm("sbatch", "--wait", "--mem=100", f"--output={tmp_path / 'launch.log'}", f"--wrap={line}")
    wait_until(lambda: read_status(finished).get("state") == "done" and (paused / "dawdling").exists())
    slurm("sbatch", "--partition=high", "--cpus-per-task=8", "--mem=100", "--output=/dev/null", "--wrap=true")
    wait_until(lambda: has_left_the_queue(paused))
    assert read_ticket(paused)["id"] == read_ticket(finished)["id"]
    assert [len(attempts(folder)) for folder in (paused, finished)] == [2, 1]
    assert read_status(paused)["state"] == "done"
    assert_same_weights(paused, alone(1))


@pytest.mark.slurm
@pytest.mark.slow
def test_a_sweep_past_the_largest_array_is_split_and_keeps_its_limit(cluster, tmp_path, capsys):
    held = ("hydra.launcher.wait=false", "+hydra.launcher.additional_parameters.hold=true")
    upstreams = [each.replace("=slurm", "=submitit_slurm") for each in SLURM]
    assert sweep(tmp_path, "seed=1,2,3,4,5", *upstreams, *held, "hydra.launcher.array_parallelism=2") == 0
    arrays = list(dict.fromkeys(row["slurm_job"].partition("_")[0] for row in rows(capsys, tmp_path)))
    first, second, third = (slurm("scontrol", "show", "job", array) for array in arrays)
    slurm("scancel", *arrays)
    assert "ArrayTaskThrottle=1" in first and "ArrayTaskThrottle=1" in second
    assert f"afterany:{arrays[0]}" in third and "TimeLimit=1-00:00:00" in third


@pytest.mark.parametrize(
    ("gathering", "is_summed"),
    [("OverMemoryKill", True), ("UsePss,OverMemoryKill", False), ("(null)", False)],
)
def test_a_site_that_kills_by_summed_rss_gets_a_larger_request(
    tmp_path, monkeypatch, caplog, gathering, is_summed
):
    answer = f"JobAcctGatherType = jobacct_gather/linux\nJobAcctGatherParams = {gathering}\nMaxArraySize = 7"
    monkeypatch.setattr(slurm_queue, "_ask", lambda *command: answer)
    assert Site.ask() == Site(7, is_summed)
    sweep(tmp_path, "task=walker_walk", "hydra/launcher=submitit_slurm", "dry_run=true", base=[])
    assert "gpus_per_node=1" in caplog.text
    assert ("summed RSS" in caplog.text) == is_summed
