"""`num_envs`: real processes, with episodes that end at different times."""

import sys

import numpy as np
import pytest

import drqv2
from drqv2.errors import UserError
from drqv2.runs.csv_reading import read_table
from drqv2.runs.status import read_status
from tests.training.env_parts import Sketch
from tests.training.runs import (
    PARTS,
    RENDERED,
    TINY,
    assert_same_run,
    assert_same_training,
    assert_same_weights,
    results,
    resume,
    run,
    snapshot,
    wrapped_in,
)

pytestmark = pytest.mark.slow

THREE = [*TINY, "num_envs=3", wrapped_in("Uneven", "Dawdling", "Mishap"), "replay.priority_exponent=0.6"]


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    return run(tmp_path_factory.mktemp("three"), base=THREE)


def test_a_frame_and_an_update_mean_what_they_do_with_one(three):
    assert [row["frame"] for row in results(three, "eval")] == [0, 60, 120, 160]
    stored, rows = snapshot(three), read_table(three / "train.csv")
    # The updates are of steps 20, 22, ... 80, since the last round was begun for 78, 79 and 80.
    assert (stored["progress"]["frame"], stored["progress"]["updates"]) == (160, 31)
    assert len({row["episode_reward"] for row in rows}) == len(rows) > 5
    assert len({each["checksum"] for each in stored["episodes"]}) == 3
    assert all(0 < row["envs_rss_mb"] < row["tree_rss_mb"] for row in rows)


def test_a_stop_within_a_round_and_the_fast_path_change_nothing(three, tmp_path):
    drqv2.train(*THREE, "eval_every_frames=62", run_dir=tmp_path, on_eval=lambda row: row["frame"] == 62)
    assert snapshot(tmp_path)["progress"]["step"] == 31  # two environments have an action waiting
    resume(tmp_path, "replay.device_cache=true", "overlap_env=false")
    assert_same_training(tmp_path, three)
    assert read_status(tmp_path).get("exact", True)


@pytest.mark.parametrize(
    ("mishap", "cause"), [("die", "was killed by SIGKILL"), ("hang", "has not answered")]
)
def test_a_dead_or_hung_environment_is_named_after_a_save(three, tmp_path, monkeypatch, mishap, cause):
    with (
        monkeypatch.context() as patch,
        pytest.raises(UserError, match=rf"environment 0 \(pid \d+\) {cause}"),
    ):
        patch.setenv("MISHAP", f"{mishap}@18")
        run(tmp_path, f"env_timeout_seconds={3 if mishap == 'hang' else 'null'}", base=THREE)
    assert read_status(tmp_path)["state"] == "failed" and snapshot(tmp_path)["progress"]["step"] >= 40
    if mishap == "die":
        assert_same_run(three, resume(tmp_path))


def test_an_agent_that_acts_on_one_observation_learns_from_what_each_environment_showed(tmp_path):
    agent = f"agent._target_={PARTS}.PairWitness", "agent.num_expl_steps=1000"
    run(
        tmp_path,
        "num_envs=2",
        *agent,
        "eval_every_frames=null",
        "image_size=42",
        "camera=[0,1]",
        base=RENDERED,
    )
    assert {row["witnessed"] for row in results(tmp_path, "train") if "witnessed" in row} == {4}


def test_a_wrapper_of_the_script_is_refused_before_a_folder_is_made(tmp_path, monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "Sketch", Sketch, raising=False)
    with pytest.raises(UserError, match=r"must import __main__\.Sketch; move it to a module"):
        run(tmp_path / "run", "num_envs=2", "train_wrappers=[{_target_:__main__.Sketch}]")
    assert list(tmp_path.iterdir()) == []


def test_proprioception_comes_through(tmp_path):
    run(tmp_path, "num_envs=2", wrapped_in(), "proprio=true", "eval_every_frames=null", "num_train_frames=80")
    assert np.isfinite(results(tmp_path, "train")[-2]["critic_loss"])


def test_torch_that_is_imported_too_late_to_be_seeded_is_refused(tmp_path):
    with pytest.raises(UserError, match="import torch at the top"):
        run(tmp_path, "num_envs=2", wrapped_in("LateTorch"))


def test_updates_that_wait_for_the_first_episodes_are_announced_once(tmp_path, caplog):
    run(tmp_path, "num_envs=2", "num_seed_frames=20", "num_train_frames=60", wrapped_in())
    assert snapshot(tmp_path)["progress"]["updates"] == 5  # of steps 20 to 28
    assert sum("updates are left out until an episode has ended" in each for each in caplog.messages) == 1


def test_a_gymnasium_task_with_windows_and_priorities_goes_on_exactly_from_within_a_round(tmp_path):
    pytest.importorskip("gymnasium")
    settings = [each for each in RENDERED if not each.startswith(("episode_frames", "eval_every"))]
    settings += ["task=gym/InvertedDoublePendulum-v5", "num_envs=2", "eval_every_frames=null"]
    settings += ["replay.window=2", "replay.window_images=true", "replay.priority_exponent=0.6"]
    settings += ["agent.update_every_steps=0.5", "replay_buffer_size=1000"]
    straight = run(tmp_path / "straight", "num_train_frames=70", base=settings)
    resumed = resume(run(tmp_path / "resumed", "num_train_frames=54", base=settings), "num_train_frames=70")
    assert results(straight, "train") == results(resumed, "train") != []
    assert_same_weights(straight, resumed)
