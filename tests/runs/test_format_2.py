"""A run folder of format 2, which every later version must open. Never write it anew.

It has two environments and priorities. It was stopped at frame 86 of 120, with both episodes open.
"""

import shutil
from pathlib import Path

import pytest

from drqv2.runs.status import read_status
from tests.training.runs import results, resume, snapshot

STORED = Path(__file__).with_name("format_2")


@pytest.mark.slow
def test_it_resumes_within_its_episodes(tmp_path):
    folder = resume(shutil.copytree(STORED, tmp_path / "run", symlinks=True))
    rows, progress = results(folder, "train"), snapshot(folder)["progress"]
    assert rows[:2] == results(STORED, "train") and (progress["frame"], progress["updates"]) == (120, 20)
    if not read_status(folder).get("exact", True):
        pytest.skip("this machine renders other pixels, so the open episodes were dropped")
    assert [row["frame"] for row in rows] == [78, 80, 118, 120]
    assert rows[2]["critic_loss"] == pytest.approx(52.4516, rel=1e-2)
