import os
import shutil
import subprocess
import sys

import pytest
import torch

from drqv2 import cli
from tests.training.runs import ROOT


@pytest.mark.parametrize("script", ["train.py", "scripts/evaluate.py"])
@pytest.mark.slow
def test_help_loads_neither_gl_nor_torch(script):
    arguments = [sys.executable, "-X", "importtime", ROOT / script, "--help"]
    result = subprocess.run(arguments, capture_output=True, text=True, env=os.environ | {"MUJOCO_GL": "none"})
    assert result.returncode == 0 and "key=value" in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "drqv2.cli" in imported and not imported & {"torch", "mujoco", "dm_control", "OpenGL"}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("task=wlaker_walk", "did you mean walker_walk"),
        ("nstep=0", "nstep must be"),
        ("image_size=4", "an image_size of at least 15"),
        ("camera=nowhere", "not one of this task's cameras"),
        ("agent._target_=nowhere.Agent", "cannot import _target_ nowhere.Agent"),
        ("agent._target_=os.system", "does not name a class"),
        ("+agent.encoder.depth=3", "no setting agent.encoder.depth"),
        ("train_wrappers=[{_target_:subprocess.Popen}]", "has no state_dict"),
        ("replay.extra_fields=[qpos]", "there are only ['physics_state']"),
        ("replay.memory_gb=1e-6", "too small for the index and one episode"),
        ("hydra.run.dir=/dev/null/run", "cannot make the run folder /dev/null/run"),
        ("resume=nowhere", "resume=nowhere is not a run folder"),
        pytest.param(
            "device=cuda",
            "device=cuda",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="has CUDA"),
        ),
    ],
)
@pytest.mark.slow
def test_bad_input_is_one_line_and_leaves_nothing(override, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="1"):
        cli.train(["preset=smoke", override])
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ") and message in line
    assert not list(tmp_path.iterdir())


def test_a_dry_run_prints_the_plan_and_makes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="0"):
        cli.train(["task=cartpole_swingup", "device=cpu", "dry_run=true"])
    output = capsys.readouterr()
    for part in (
        "replay",
        "550,000 transitions",
        "batch slots",
        "trainer",
        "workers",
        "total",
        "allowed",
        "Disk",
    ):
        assert part in output.out
    assert "preset=quick" in output.err and not list(tmp_path.iterdir())


def test_the_command_does_not_load_a_runs_rows(straight, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("drqv2.api.training.read_later", lambda path: pytest.fail(f"{path} was loaded"))
    with pytest.raises(SystemExit, match="0"):
        cli.train([f"resume={shutil.copytree(straight, tmp_path / 'run')}"])
    assert "has finished" in capsys.readouterr().out
