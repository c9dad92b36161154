"""Snapshots and updates follow the frame count, wherever the episodes end."""

import pytest

from drqv2.runs.status import read_status
from tests.training.parts import Counting
from tests.training.runs import PARTS, assert_same_run, results, resume, run, snapshot, stopped_at, wrapped_in

pytestmark = pytest.mark.slow


def test_snapshots_fall_on_their_frames_and_a_stop_loses_no_step(tmp_path):
    settings = wrapped_in("Uneven", "Tally", "Mishap"), "replay.priority_exponent=0.6"
    straight = run(tmp_path / "straight", *settings)
    assert len({row["episode_length"] for row in results(straight, "train")}) > 2
    with stopped_at(47):
        run(tmp_path / "stopped", *settings)
    stored = [snapshot(tmp_path / "stopped", name) for name in ("snapshot.pt", "snapshot.previous.pt")]
    assert [each["progress"]["frame"] for each in stored] == [94, 80]
    assert stored[0]["episodes"][0]["end"] is None  # it is open
    assert_same_run(straight, resume(tmp_path / "stopped"))
    assert read_status(tmp_path / "stopped").get("exact", True)


@pytest.mark.parametrize("stop", [45, 50], ids=["in an episode", "between episodes"])
def test_an_environment_that_does_not_repeat_is_found_out(tmp_path, caplog, stop):
    with stopped_at(stop):
        run(tmp_path, wrapped_in("Forgetful", "Mishap"))
    status = read_status(resume(tmp_path))
    assert (status["state"], status["exact"]) == ("done", False)
    assert "the resume is not exact" in caplog.text
    assert {row["episode_length"] for row in results(tmp_path, "train")} == {20}


@pytest.mark.parametrize(
    ("noise", "is_forgetful"), [("NumpyNoise", True), ("NumpyNoise", False), ("TorchNoise", False)]
)
def test_one_that_draws_from_a_global_generator_is_checked_where_it_can_be(tmp_path, noise, is_forgetful):
    names = ["Sketch", noise, *["Forgetful"] * is_forgetful]
    nodes = ",".join(f"{{_target_:{PARTS}.{name}}}" for name in names)
    run(tmp_path, f"train_wrappers=[{nodes}]", "eval_every_frames=null", "num_train_frames=60")
    assert read_status(resume(tmp_path, "num_train_frames=62")).get("exact", True) is not is_forgetful


def test_dropping_the_first_episode_puts_off_the_updates(tmp_path):
    settings = wrapped_in("Unseeded"), "eval_every_frames=null", "num_seed_frames=4"
    run(tmp_path, *settings, "num_train_frames=18")
    progress = snapshot(resume(tmp_path, "num_train_frames=50"))["progress"]
    assert progress["updates"] == 3  # at steps 20, 22 and 24, since an episode ends at 19


def test_a_fraction_gives_each_step_several_updates_on_batches_of_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr(Counting, "seen", [])
    settings = f"agent._target_={PARTS}.Counting", "agent.update_every_steps=0.25", "num_train_frames=50"
    run(tmp_path, *settings, "replay.priority_exponent=0.6")
    steps, batches = zip(*Counting.seen, strict=True)
    assert list(steps) == [step for step in range(20, 25) for _ in range(4)] and len(set(batches)) == 20


def test_updates_begin_once_there_is_something_to_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(Counting, "seen", [])
    run(tmp_path, f"agent._target_={PARTS}.Counting", "num_seed_frames=4", "num_train_frames=30")
    assert [step for step, _ in Counting.seen] == [10, 12, 14]  # the first episode has ten steps
