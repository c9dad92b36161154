"""The worked example of docs/extending.md, through the real commands."""

import csv
import math
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from drqv2 import DrQV2Agent, cli

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ["--config-dir", str(ROOT / "examples" / "auxiliary_loss"), "--config-name", "state_prediction"]
TINY = [
    "preset=smoke",
    "device=cpu",
    "threads=1",
    "image_size=32",
    "episode_frames=20",
    "num_seed_frames=40",
    "num_train_frames=120",
    "eval_every_frames=60",
    "replay_buffer_num_workers=0",
    "eval_process=false",
    "save_video=false",
    "save_train_video=false",
    "use_tb=false",
]


def run(command, *arguments, exit_code=0):
    with pytest.raises(SystemExit) as end:
        getattr(cli, command)(arguments)
    assert end.value.code == exit_code


def update_or_terminate(agent, batch, step, update=DrQV2Agent.update):
    if step == 44:
        signal.raise_signal(signal.SIGTERM)
    return update(agent, batch, step)


def columns(path, *names):
    with path.open() as file:
        return [tuple(row[name] for name in names) for row in csv.DictReader(file)]


@pytest.mark.slow
def test_it_trains_resumes_exactly_evaluates_and_is_reported_against_the_baseline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    whole, stopped = tmp_path / "runs" / "idea", tmp_path / "stopped"
    run("train", *EXAMPLE, *TINY, "experiment=idea", "hydra.run.dir=runs/idea")
    losses = [float(loss) for (loss,) in columns(whole / "train.csv", "state_loss")]
    assert losses[-1] < losses[0]

    arguments = [*EXAMPLE, *TINY, "experiment=idea", "hydra.run.dir=stopped"]
    with monkeypatch.context() as patch:
        patch.setattr(DrQV2Agent, "update", update_or_terminate)
        run("train", *arguments, exit_code=128 + signal.SIGTERM)
    assert 0 < len(columns(stopped / "train.csv", "frame")) < len(losses)
    # A new process has only the run's record of where the example's code is.
    subprocess.run([sys.executable, ROOT / "train.py", "resume=stopped"], check=True)
    logged = "frame", "episode_reward", "critic_loss", "actor_loss", "state_loss"
    assert columns(stopped / "train.csv", *logged) == columns(whole / "train.csv", *logged)
    expected, actual = (torch.load(folder / "snapshot.pt")["agent"] for folder in (whole, stopped))
    assert expected["predictor_opt.steps"] == 20
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)

    run("evaluate", "snapshot=stopped", "episodes=2", "out=scores.csv")
    assert columns(tmp_path / "scores.csv", "frame", "episode") == [("120", "0"), ("120", "1")]

    run("train", *TINY, "experiment=baseline", "hydra.run.dir=runs/baseline")
    run("report", "runs", "--baseline", "baseline", "--frames", "120")
    rows = columns(tmp_path / "report" / "aggregate.csv", "group", "changes_from_paper", "difference")
    groups = {group: (changes, difference) for group, changes, difference in rows}
    assert groups.keys() == {"baseline", "idea"}
    changes, difference = groups["idea"]
    assert "StatePredictionAgent" in changes
    assert math.isfinite(float(difference))
