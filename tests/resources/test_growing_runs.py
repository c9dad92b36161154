"""Whole runs hold the transitions that they were asked to, or stop and say what would."""

import re

import pytest

from drqv2.errors import UserError
from drqv2.runs.status import read_status
from replay.core import store
from replay.system.limits import MemoryLimit
from tests.training.runs import results, resume, run, snapshot

BASE = [
    *(
        "preset=smoke",
        "image_size=16",
        "batch_size=4",
        "feature_dim=8",
        "agent.hidden_dim=16",
        "action_repeat=1",
    ),
    *(
        "replay_buffer_size=600",
        "num_train_frames=1400",
        "num_seed_frames=1200",
        "agent.update_every_steps=100",
        "eval_every_frames=null",
    ),
    *("replay_buffer_num_workers=0", "save_train_video=false", "device=cpu", "threads=1", "use_tb=false"),
    "+env.size=16",
]
TEXTURED = ["+env._target_=tests.resources.changing.Textured", "episode_frames=200"]
SHORTENING = [
    "+env._target_=tests.resources.changing.Shortening",
    "episode_frames=40",
    "+env.long_episodes=20",
]


def held(folder):
    return results(folder, "train")[-1]["buffer_size"]


@pytest.mark.parametrize(
    ("env", "cause"),
    [(TEXTURED, "images are larger"), (SHORTENING, "episodes are shorter")],
    ids=["images", "episodes"],
)
def test_the_replay_holds_what_was_asked_for(env, cause, tmp_path, caplog):
    run(tmp_path, *env, base=BASE)
    assert held(tmp_path) == 600 and not read_status(tmp_path).get("shrunken")
    (notice,) = [message for message in caplog.messages if "has grown" in message]
    assert cause in notice


def test_a_machine_without_room_stops_the_run_with_cures_that_work(tmp_path, monkeypatch, caplog):
    with (
        monkeypatch.context() as patch,
        pytest.raises(UserError, match=r"must grow .* the cgroup has only") as error,
    ):
        patch.setattr(store, "memory_limit", lambda: MemoryLimit(10**9, 64_000_000, "the cgroup"))
        run(tmp_path, *TEXTURED, base=BASE)
    assert "with more memory, with replay.dir=" in str(error.value) and snapshot(tmp_path)["replay"]
    resume(tmp_path, f"replay.dir={tmp_path / 'disk'}")
    assert held(tmp_path) == 600
    resume(tmp_path, "num_train_frames=1600", "dry_run=true")
    assert "at the 768 bytes an image that it has grown to" in caplog.text


def test_short_episodes_fit_an_ample_budget_and_a_tight_one_is_told_what_would_do(tmp_path, caplog):
    run(tmp_path / "ample", *SHORTENING, "replay.memory_gb=0.5", base=BASE)
    assert held(tmp_path / "ample") == 600 and "leave early" not in caplog.text
    run(tmp_path / "tight", *SHORTENING, "replay.codec=raw", "replay.memory_gb=0.00062", base=BASE)
    (advice,) = re.findall(r"leave early; (\S+) would hold", caplog.text)
    assert held(tmp_path / "tight") < 600 and read_status(tmp_path / "tight")["shrunken"]
    resume(tmp_path / "tight", advice, "num_train_frames=2000")
    assert held(tmp_path / "tight") == 600 and caplog.text.count("leave early") == 1
