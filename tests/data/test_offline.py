"""Runs that learn from stored episodes alone."""

import shutil
import signal

import numpy as np
import pytest

import drqv2
from drqv2.agent import DrQV2Agent
from drqv2.errors import Stopped, UserError
from drqv2.runs.status import read_status
from examples.write_shards import write_shards
from tests.data import stored
from tests.training.runs import (
    PARTS,
    assert_same_run,
    assert_same_training,
    assert_same_weights,
    results,
    resume,
    run,
    snapshot,
)

SKETCH = f"[{{_target_:{PARTS}.Sketch}}]"
SMALL = [
    *("task=cartpole_balance", "image_size=16", "batch_size=4", "feature_dim=8", "agent.hidden_dim=16"),
    *("episode_frames=20", "num_train_frames=120", "eval_every_frames=60", "num_eval_episodes=1"),
    *("snapshot.every_frames=40", "save_video=false", "device=cpu", "threads=1", "eval_process=false"),
    *("agent=drqbc", f"eval_wrappers={SKETCH}", "use_tb=false"),
]
NO_WORKERS = "replay_buffer_num_workers=0"
ONLINE = ["num_seed_frames=20", "agent.num_expl_steps=0", f"train_wrappers={SKETCH}"]


@pytest.fixture(scope="module")
def recorded(straight, tmp_path_factory):
    drqv2.evaluate(straight, episodes=3, record=(folder := tmp_path_factory.mktemp("recorded")))
    return folder


@pytest.fixture(scope="module")
def offline(recorded, tmp_path_factory):
    """The settings of an offline run on shards that cut two of the three episodes."""
    write_shards(recorded, shards := tmp_path_factory.mktemp("shards"), rows=15)
    return [*SMALL, "offline=true", f"demos.path={shards}"]


@pytest.fixture(scope="module")
def unbroken(offline, tmp_path_factory):
    return run(tmp_path_factory.mktemp("offline") / "run", NO_WORKERS, base=offline)


def test_frames_rows_and_evaluations_advance_as_they_would_online(unbroken):
    rows = results(unbroken, "train")
    assert [(row["frame"], row["step"]) for row in rows] == [(2 * s, s) for s in range(10, 61, 10)]
    assert all(row["buffer_size"] == 30 and row["actor_bc_loss"] > 0 for row in rows)
    assert not any("episode_reward" in row for row in rows)
    assert [row["frame"] for row in results(unbroken, "eval")] == [0, 60, 120]
    assert snapshot(unbroken)["progress"]["updates"] == 30 and not (unbroken / "replay").exists()


def test_every_batch_is_of_the_episodes_and_no_environment_is_built(offline, recorded, tmp_path, monkeypatch):
    episodes = [np.load(file) for file in recorded.iterdir()]
    known = {
        (each["observation"][t].tobytes(), each["action"][t + 1].tobytes())
        for each in episodes
        for t in range(8)
    }
    update, seen = DrQV2Agent.update, []

    def watch(agent, batch, step):
        pairs = zip(batch.obs.numpy(), batch.action.numpy(), strict=True)
        seen.append((step, [(obs.tobytes(), action.tobytes()) in known for obs, action in pairs]))
        return update(agent, batch, step)

    monkeypatch.setattr(DrQV2Agent, "update", watch)
    monkeypatch.setattr("dm_control.rl.control.Environment.reset", None)
    settings = [each for each in offline if "eval" not in each and "video" not in each]
    run(tmp_path, NO_WORKERS, "eval_every_frames=null", base=settings)
    assert seen == [(step, [True] * 4) for step in range(0, 60, 2)]


def test_a_resume_is_exact_after_a_crash_between_rows_and_with_the_cache(
    offline, unbroken, tmp_path, monkeypatch
):
    update = DrQV2Agent.update
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(DrQV2Agent, "update", lambda *given: 1 / (given[2] - 26) and update(*given))
        run(tmp_path, base=offline)
    with pytest.raises(Stopped), monkeypatch.context() as patch:
        patch.setattr(DrQV2Agent, "update", lambda *given: stop_at(44, given[2]) or update(*given))
        resume(tmp_path)
    assert snapshot(tmp_path)["progress"]["step"] == 45
    assert_same_run(unbroken, resume(tmp_path, "replay.device_cache=true"))
    assert read_status(tmp_path).get("exact", True)


def stop_at(wanted, step):
    if step == wanted:
        signal.raise_signal(signal.SIGTERM)


def test_it_goes_on_online_with_the_episodes_in_every_batch(unbroken, tmp_path):
    online = "offline=false", "num_seed_frames=20", f"train_wrappers={SKETCH}"
    whole, broken = (shutil.copytree(unbroken, tmp_path / name, symlinks=True) for name in "ab")
    rows = results(resume(whole, *online, "num_train_frames=180"), "train")
    assert rows[:6] == results(unbroken, "train")
    assert [(row["frame"], row["buffer_size"]) for row in rows[6:]] == [(140, 10), (160, 20), (180, 30)]
    assert all("episode_reward" in row for row in rows[6:]) and "replay_lost" not in read_status(whole)
    assert snapshot(whole)["progress"]["updates"] == 40
    resume(broken, *online, "num_train_frames=150", "eval_every_frames=null")
    assert_same_training(whole, resume(broken, "num_train_frames=180", "eval_every_frames=60"))
    assert_same_weights(whole, broken)
    assert results(whole, "eval") == results(broken, "eval")
    with pytest.raises(UserError, match="offline=True would change the experiment"):
        resume(whole, "offline=true")


def test_init_from_goes_on_online(unbroken, tmp_path):
    run(tmp_path, f"init_from={unbroken}", NO_WORKERS, *ONLINE, "num_train_frames=20", base=SMALL)
    ours, theirs = (snapshot(folder)["agent"]["critic.Q1.4.weight"] for folder in (tmp_path, unbroken))
    assert ours.equal(theirs)


def test_its_policy_is_scored_on_another_task(unbroken):
    (row,) = drqv2.evaluate(unbroken, task="cartpole_balance_sparse", episodes=1)
    assert row["task"] == "cartpole_balance_sparse"


def test_going_online_from_frame_0_collects_the_seed_frames(offline, tmp_path):
    drqv2.train(*offline, NO_WORKERS, run_dir=tmp_path, on_eval=lambda row: True)
    resume(tmp_path, "offline=false", "num_seed_frames=80", f"train_wrappers={SKETCH}")
    assert snapshot(tmp_path)["progress"]["updates"] == 10


def test_shards_under_another_tasks_name_are_refused(tmp_path):
    stored.write_shards(folder := tmp_path / "main" / "cartpole_swingup" / "expert", stored.make_episodes())
    settings = "offline=true", f"demos.path={folder}", "dry_run=true"
    with pytest.raises(UserError, match="task=cartpole_swingup would fit"):
        run(tmp_path / "run", *settings, base=SMALL)
    run(tmp_path / "run", *settings, "allow_mismatch=[task]", base=SMALL)
    run(tmp_path / "run", *settings, "task=cartpole_swingup", base=SMALL[1:])
