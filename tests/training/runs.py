"""Small real runs, in this process or in one of their own."""

import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from drqv2.api.run import train
from drqv2.config import compose
from drqv2.errors import Stopped
from drqv2.runs.csv_reading import read_table
from drqv2.runs.state_copy import tensors_in

ROOT = Path(__file__).resolve().parents[2]
PARTS = "tests.training.parts"

# Episodes of 10 steps; 80 steps in all, through a buffer of 30.
RENDERED = [
    *("preset=smoke", "image_size=16", "batch_size=4", "feature_dim=8", "agent.hidden_dim=16"),
    *("episode_frames=20", "num_seed_frames=40", "num_train_frames=160", "agent.num_expl_steps=10"),
    *(
        "replay_buffer_size=30",
        "replay_buffer_num_workers=0",
        "eval_every_frames=60",
        "snapshot.every_frames=40",
    ),
    *("save_video=false", "save_train_video=false", "device=cpu", "threads=1", "eval_process=false"),
]
TINY = [
    *RENDERED,
    f"train_wrappers=[{{_target_:{PARTS}.Sketch}},{{_target_:{PARTS}.Mishap}}]",
    f"eval_wrappers=[{{_target_:{PARTS}.Sketch}},{{_target_:{PARTS}.EvalMishap}}]",
]


def wrapped_in(*names):
    """The override that gives the tiny run these training wrappers, from env_parts.py."""
    nodes = (f"{{_target_:tests.training.env_parts.{name}}}" for name in ("Sketch", *names))
    return f"train_wrappers=[{','.join(nodes)}]"


@contextmanager
def stopped_at(step, how="SIGTERM", variable="MISHAP"):
    """The run in the block gets a signal in its environment's `step`th step, and must stop."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Stopped, match=how):
        patch.setenv(variable, f"{how}@{step}")
        yield


def run(folder, *overrides, base=TINY):
    overrides = [*base, *overrides]
    return train(compose(overrides), folder, overrides)


def resume(folder, *overrides):
    return run(folder, f"resume='{folder}'", *overrides, base=[])


def command(folder, *overrides, base=TINY):
    return [sys.executable, str(ROOT / "train.py"), *base, f"hydra.run.dir='{folder}'", *overrides]


def start(folder, *overrides, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command(folder, *overrides), cwd=ROOT, **pipes, **options)


def wait_until(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def snapshot(folder, name="snapshot.pt"):
    return torch.load(folder / name, weights_only=True)


def results(folder, name, without=()):
    """A table without its times and memory."""
    varying = ("fps", "_time", "_mb", *without)
    rows = read_table(folder / f"{name}.csv")
    return [{key: value for key, value in row.items() if not key.endswith(varying)} for row in rows]


def assert_same_weights(one, other):
    ours, theirs = (list(tensors_in(snapshot(folder)["agent"])) for folder in (one, other))
    assert ours and all(torch.equal(a, b) for a, b in zip(ours, theirs, strict=True))


def assert_same_training(one, other):
    """For runs that were evaluated at different frames, which `value_gap` shows."""
    assert results(one, "train", ["value_gap"]) == results(other, "train", ["value_gap"]) != []


def assert_same_run(one, other):
    assert_same_weights(one, other)
    for name in ("train", "eval"):
        assert results(one, name) == results(other, name) != []
