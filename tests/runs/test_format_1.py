"""A run folder of format 1, which every later version must open. Never write it anew.

It was stopped at frame 80 of 120, after its buffer had wrapped.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

from drqv2 import load_policy
from drqv2.analysis.command import main as report
from drqv2.export.command import export_replay
from drqv2.runs.folder import RunFolder
from tests.training.runs import results, resume, snapshot

STORED = Path(__file__).with_name("format_1")


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(STORED, tmp_path / "run", symlinks=True)


@pytest.mark.slow
def test_it_resumes_with_its_replay_and_its_rows(folder):
    resume(folder)
    rows = results(folder, "train")
    assert rows[:2] == results(STORED, "train") and [row["frame"] for row in rows] == [60, 80, 100, 120]
    assert rows[2]["buffer_size"] == 30 and snapshot(folder)["progress"]["updates"] == 20
    assert rows[2]["critic_loss"] == pytest.approx(56.0646, rel=1e-2)


@pytest.mark.parametrize(
    ("name", "action"),
    [("snapshot.pt", 0.08705), ("snapshot.previous.pt", -0.01946), ("policies/60.pt", 0.03774)],
)
def test_its_policies_act_as_they_did(name, action):
    obs = (np.arange(9 * 16 * 16) % 251).astype(np.uint8).reshape(9, 16, 16)
    assert load_policy(STORED / name)(obs) == pytest.approx([action], abs=1e-4)


@pytest.mark.slow
def test_it_exports_and_reports(folder, tmp_path):
    assert export_replay(RunFolder(folder), tmp_path / "npz") == 3
    last = np.load(next((tmp_path / "npz").glob("*_3_10.npz")))
    assert last["reward"].sum() == pytest.approx(results(STORED, "train")[-1]["episode_reward"])
    assert int(last["observation"].sum()) == 1_986_378
    assert report([str(folder), "--out", str(tmp_path / "report")]) == 0
