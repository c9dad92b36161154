"""A stopped run goes on as if it had never stopped."""

import errno
import os
import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from drqv2.envs import Wrapper
from drqv2.errors import UserError
from drqv2.runs import origin
from drqv2.runs.folder import RunFolder
from drqv2.runs.status import read_status
from tests.training.runs import (
    PARTS,
    RENDERED,
    TINY,
    assert_same_run,
    assert_same_weights,
    results,
    resume,
    run,
    snapshot,
    stopped_at,
)


@pytest.fixture(scope="module")
def _interrupted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("interrupted")
    with stopped_at(55):
        run(folder)
    return folder


@pytest.fixture
def interrupted(_interrupted, tmp_path):
    """Stopped in its sixth episode, after the buffer has wrapped, and since moved to another place."""
    return Path(shutil.copytree(_interrupted, tmp_path / "moved here", symlinks=True))


@pytest.mark.slow
def test_stopped_again_and_again_with_workers(straight, tmp_path):
    with stopped_at(3, "SIGINT"):
        run(tmp_path, "replay_buffer_num_workers=2")
    assert snapshot(tmp_path)["progress"]["step"] == 3
    with stopped_at(35, "SIGUSR2"):  # the first three are played again
        resume(tmp_path)
    assert (snapshot(tmp_path)["progress"]["step"], read_status(tmp_path)["state"]) == (35, "interrupted")
    with stopped_at(4, variable="EVAL_MISHAP"):  # in the evaluation at step 60
        run(tmp_path)  # the same command again resumes too
    assert snapshot(tmp_path)["progress"]["step"] == 60
    resume(tmp_path, "replay_buffer_num_workers=1", "replay.codec=raw", "replay.memory_gb=1")
    assert_same_run(straight, tmp_path)
    assert [snapshot(tmp_path, path.name)["progress"]["frame"] for path in RunFolder(tmp_path).snapshots] == [
        160,
        120,
    ]
    events = EventAccumulator(str(tmp_path / "tb"), purge_orphaned_data=False).Reload()
    assert [event.step for event in events.Scalars("train/critic_loss")] == list(range(60, 161, 20))
    assert [event.step for event in events.Scalars("eval/episode_reward")] == [0, 60, 120, 160]


@pytest.mark.parametrize(
    "settings",
    [
        [*TINY, f"agent._target_={PARTS}.Minimal"],
        [
            *TINY,
            f"train_wrappers=[{{_target_:{PARTS}.Sketch}},{{_target_:drqv2.envs.ColorTint}}]",
            *("replay.extra_fields=[physics_state,tint]", "replay.window=4"),
        ],
        [*RENDERED, "task=reach_duplo", "episode_frames=8", "num_seed_frames=8", "replay_buffer_size=8"],
    ],
    ids=["another agent", "wrappers and extras", "reach_duplo"],
)
@pytest.mark.slow
def test_more_frames_continue_exactly_even_from_mid_episode(tmp_path, settings):
    middle, end = (28, 40) if "task=reach_duplo" in settings else (90, 160)
    straight = run(tmp_path / "straight", f"num_train_frames={end}", base=settings)
    run(tmp_path / "parts", f"num_train_frames={middle}", base=settings)
    assert results(tmp_path / "parts", "eval")[-1]["frame"] == middle
    parts = resume(tmp_path / "parts", f"num_train_frames={end}")
    assert_same_weights(straight, parts)
    assert results(parts, "train") == results(straight, "train")
    assert [row for row in results(parts, "eval") if row["frame"] != middle] == results(straight, "eval")


@pytest.mark.slow
def test_a_wrappers_state_changes_no_return_across_a_resume(tmp_path):
    wrappers = ",".join(f"{{_target_:{PARTS}.{name}}}" for name in ("Sketch", "Inflation", "Mishap"))
    settings = [*TINY, f"train_wrappers=[{wrappers}]", f"eval_wrappers=[{wrappers}]"]
    straight = run(tmp_path / "straight", base=settings)
    with stopped_at(45):
        run(tmp_path / "stopped", base=settings)
    assert_same_run(straight, resume(tmp_path / "stopped"))
    # Eight episodes of ten steps have inflated the training return, but each evaluation is a first episode.
    assert 80 <= results(straight, "train")[-1]["episode_reward"] <= 100
    assert all(10 <= row["episode_reward"] <= 30 for row in results(straight, "eval"))


@pytest.mark.slow
def test_a_policy_that_has_no_row_is_evaluated(straight, tmp_path):
    with stopped_at(45):
        run(tmp_path, "snapshot.every_policy=true")
    lines = (tmp_path / "eval.csv").read_text().splitlines(keepends=True)
    (tmp_path / "eval.csv").write_text("".join(lines[:2]) + lines[2][:9])
    assert_same_run(straight, resume(tmp_path))


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("lr=0.5", "lr=0.5"),
        ("seed=2", "seed=2"),
        ("agent.hidden_dim=1024", "agent.hidden_dim=1024"),
        ("task=quadruped_walk", "task_name='quadruped_walk'"),
        ("replay_buffer_size=20", "replay_buffer_size=20"),
        ("snapshot.replay=never", "snapshot.replay=never"),
        ("num_train_frames=40", "num_train_frames=40 is behind"),
        ("snapshot.replay_dir=/dev/null/x", "cannot write to /dev/null/x"),
    ],
)
@pytest.mark.slow
def test_another_experiment_is_refused_by_name(interrupted, override, named):
    before = (interrupted / "snapshot.pt").read_bytes()
    with pytest.raises(UserError, match=named):
        resume(interrupted, override)
    assert (interrupted / "snapshot.pt").read_bytes() == before


@pytest.mark.slow
def test_a_wrong_setting_never_falls_back_to_the_older_snapshot(tmp_path):
    folder = tmp_path / "run"
    with stopped_at(75):  # the older snapshot is of frame 0, and needs no replay
        run(folder, "snapshot.every_frames=null", "replay_buffer_size=80", "replay.codec=raw")
    before = {
        path: path.read_bytes()
        for name in ("*.pt", "*.csv", "*.yaml", "*.segment")
        for path in folder.rglob(name)
    }
    for override, cause in [
        (f"snapshot.replay_dir={tmp_path}/new", "cannot be read"),
        ("replay.memory_gb=5e-5", "not fit"),
    ]:
        with pytest.raises(UserError, match=f"cannot resume: .*{cause}"):
            resume(folder, override)
    with pytest.raises(UserError, match=r"rename it to snapshot.pt"):
        resume(folder / "snapshot.previous.pt")
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.slow
def test_state_that_could_not_be_loaded_again_is_refused_at_the_start(tmp_path, monkeypatch):
    monkeypatch.setattr(Wrapper, "state_dict", lambda _: {"gain": np.float64(1)})
    with pytest.raises(UserError, match=r"only tensors and plain Python values, not .*numpy.float64"):
        run(tmp_path)


def test_a_finished_runs_replay_can_be_dropped_later(straight, tmp_path):
    folder = resume(shutil.copytree(straight, tmp_path / "run", symlinks=True), "snapshot.replay=drop")
    assert not (folder / "replay").exists() and snapshot(folder)["replay"] is None
    assert_same_run(straight, folder)


@pytest.mark.slow
def test_changed_code_is_warned_of(interrupted, monkeypatch, caplog):
    monkeypatch.setattr(origin, "code_origin", lambda: {"digest": "other", "label": "other"})
    resume(interrupted, "preset=debug", "device=auto")
    assert "the code has changed" in caplog.text
    assert len(read_status(interrupted)["commits"]) == 2
    config = snapshot(interrupted)["config"]
    assert (config["overlap_env"], config["agent"]["device"], config["threads"]) == (False, "auto", 1)


def test_a_finished_run_says_so(straight, caplog):
    caplog.set_level("INFO")
    before = (straight / "snapshot.pt").stat().st_mtime_ns
    resume(straight)
    assert "has finished" in caplog.text and (straight / "snapshot.pt").stat().st_mtime_ns == before


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def newest_segment(folder):
    return max((folder / "replay").iterdir())


@pytest.mark.parametrize("target", [lambda folder: folder / "snapshot.pt", newest_segment])
@pytest.mark.parametrize("damage", [flip_a_byte, lambda path: os.truncate(path, 100), Path.unlink])
@pytest.mark.slow
def test_the_older_snapshot_stands_in_for_a_damaged_one(straight, interrupted, target, damage, caplog):
    path = target(interrupted)
    damage(path)
    assert_same_run(straight, resume(interrupted))
    assert str(path) in caplog.text and "using the older snapshot.previous.pt, from frame 80" in caplog.text


@pytest.mark.slow
def test_a_missing_replay_is_an_error_that_loses_nothing(straight, interrupted):
    (interrupted / "replay").rename(interrupted / "unmounted")
    with pytest.raises(UserError, match=r"cannot resume: .*replay/\d+.segment cannot be read"):
        resume(interrupted)
    (interrupted / "unmounted").rename(interrupted / "replay")
    assert_same_run(straight, resume(interrupted))


def test_a_newer_format_is_not_passed_over(interrupted):
    torch.save(snapshot(interrupted) | {"format": 3}, interrupted / "snapshot.pt")
    with pytest.raises(UserError, match=r"snapshot.pt has format 3, newer than 2"):
        resume(interrupted)


@pytest.mark.slow
def test_a_write_that_fails_costs_no_snapshot(straight, interrupted):
    before = [path.read_bytes() for path in RunFolder(interrupted).snapshots]
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before[0]) // 2, limits[1]))  # a real quota, per file
    try:
        with pytest.raises(UserError, match=rf"{os.strerror(errno.EFBIG)}.*snapshot.pt"):
            resume(interrupted)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert [path.read_bytes() for path in RunFolder(interrupted).snapshots] == before
    assert_same_run(straight, resume(interrupted))


@pytest.mark.slow
def test_the_replay_can_live_on_scratch_and_go_at_the_end(straight, tmp_path):
    with stopped_at(55):
        run(tmp_path / "run", f"snapshot.replay_dir={tmp_path}/scratch", "snapshot.replay=drop")
    assert list(tmp_path.glob("scratch/*/*.segment")) and not (tmp_path / "run" / "replay").exists()
    assert_same_run(straight, resume(tmp_path / "run"))
    assert not list((tmp_path / "scratch").iterdir())


@pytest.mark.slow
def test_a_run_that_saved_no_replay_says_so_and_refills_before_it_updates(tmp_path, caplog):
    with stopped_at(45):
        run(tmp_path, "snapshot.replay=never")
    resume(tmp_path)
    assert "the replay was not kept" in caplog.text and not (tmp_path / "replay").exists()
    assert [row["frame"] for row in results(tmp_path, "train") if "critic_loss" not in row] == [120]
    assert snapshot(tmp_path)["progress"]["updates"] == 13 + 7  # at steps 20 to 44, and 66 to 78


def test_the_saved_replay_holds_only_what_the_snapshots_need(straight):
    kept = [snapshot(straight, path.name)["replay"] for path in RunFolder(straight).snapshots]
    needed = {first_row for replay in kept for first_row, *_ in replay["segments"]}
    assert {int(path.stem) for path in (straight / "replay").iterdir()} == needed == {33, 44, 55, 66, 77}
