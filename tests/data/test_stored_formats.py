"""`survey` and `load_demonstrations` on every format, without training."""

import hashlib
import os
import re
import tracemalloc
from dataclasses import replace
from functools import cache, partial

import h5py
import numpy as np
import pytest
import yaml

from drqv2.config import Config, compose
from drqv2.data import episode_reading
from drqv2.data.demonstrations import load_demonstrations, survey
from drqv2.envs import EnvSpec
from drqv2.errors import UserError
from drqv2.runs.conventions import made_with
from replay import Settings
from tests.data.stored import make_episodes, rewrite, write_dreamer, write_shards, write_upstream

EPISODES = make_episodes()
SPEC = EnvSpec((16, 16, 3), (1,), episode_steps=10, min_episode_steps=10)
TWO_VIEWS = replace(SPEC, frame_shape=(16, 16, 6))


@cache
def base():
    return compose(["task=cartpole_balance", "image_size=16", "episode_frames=20"])


def surveyed(path, spec=SPEC, **settings):
    return survey(Config.from_values(base() | settings | {"demos": {"path": path, "fraction": 0.5}}), spec)


def loaded(path, found, spec=SPEC):
    settings = Settings(
        *(found["transitions"], spec.frame_shape, spec.action_shape),
        **{"frame_stack": 1, "nstep": 1, "discount": 1, "batch_size": 500},
        **{"max_episode_steps": found["longest_episode"], "min_episode_steps": 1},
    )
    return load_demonstrations(path, spec, settings, found["digest"])


def assert_holds(path, episodes, found=None, spec=SPEC):
    """The buffer has these images in this order, and offers these transitions and no others."""
    with loaded(path, found or surveyed(path, spec), spec) as buffer:
        images = buffer.images(np.array(buffer.held_rows))
        np.testing.assert_array_equal(images, np.concatenate([each["frame"] for each in episodes]))
        batch = buffer.sample()
        rows = zip(batch.obs, batch.action, batch.reward, batch.discount, batch.next_obs, strict=True)
        sampled = {tuple(part.tobytes() for part in row) for row in rows}
    after = ("action", "reward", "discount", "frame")
    assert sampled == {
        (each["frame"][row - 1].tobytes(), *(each[name][row].tobytes() for name in after))
        for each in episodes
        for row in range(1, len(each["frame"]))
    }


def newest_first(folder):
    for file in folder.iterdir():
        rewrite(file, observation=lambda x: x.reshape(len(x), -1, 3, 16, 16)[:, ::-1].reshape(x.shape))
    return folder


@pytest.fixture(params=["whole", "in pieces of two rows"])
def pieces(request, monkeypatch):
    if request.param != "whole":
        monkeypatch.setattr(episode_reading, "_PIECE_BYTES", 1)


@pytest.mark.parametrize(
    "write",
    [
        write_upstream,
        partial(write_upstream, frame_stack=1),
        lambda folder, episodes: newest_first(write_upstream(folder, episodes)),
        lambda folder, episodes: newest_first(write_upstream(folder, episodes, frame_stack=2)),
        write_dreamer,
        partial(write_dreamer, without=["is_terminal"]),
        partial(write_dreamer, without=["discount"]),
        write_shards,
        partial(write_shards, rows=3, dtype=np.float64),  # 11 shards, and episodes that span four
        partial(write_shards, rows=10, dtype=np.float16),
        partial(write_shards, rows=11, dtype=">f4"),
    ],
)
def test_every_format_gives_the_same_buffer(tmp_path, write, pieces, caplog):
    episodes = make_episodes()
    episodes[1]["discount"][-1] = 0
    assert_holds(write(tmp_path, episodes), episodes)
    assert "WARNING" not in caplog.text


def test_subfolders_links_and_any_names_are_read_once_and_other_files_never(tmp_path):
    write_upstream(tmp_path / "demos", EPISODES[:1])
    dreamer = write_dreamer(tmp_path / "demos/a/deep", EPISODES[1:2])
    (dreamer / "0.npz").rename(dreamer / "episode.dat")
    shards = write_shards(tmp_path / "elsewhere", EPISODES[2:])
    (shards / "shard_1.hdf5").rename(shards / "SHARD.npz")
    (tmp_path / "demos/b").symlink_to(shards)
    (tmp_path / "demos/loop").symlink_to(tmp_path / "demos")
    write_upstream(tmp_path / "demos/.trash", EPISODES)
    (tmp_path / "demos/._resource_fork.npz").write_text("x")
    (tmp_path / "demos/README").write_text("x")
    assert_holds(tmp_path / "demos", EPISODES)
    assert_holds(shards / "SHARD.npz", EPISODES[2:])


@pytest.mark.parametrize(
    "changes",
    [
        {"observation": np.asfortranarray, "reward": np.ravel},
        {"observation": lambda x: x.transpose(0, 2, 3, 1)},
        {
            "observation": lambda x: np.where(
                (np.arange(11)[:, None] + np.arange(9) // 3 < 2)[..., None, None], 0, x
            )
        },
        {
            "action": lambda x: np.insert(x[1:], 0, np.nan, axis=0),
            "discount": lambda x: np.insert(x[1:], 0, -7),
        },
    ],
    ids=["Fortran order", "channels last", "first stacks padded with zeros", "any dummies"],
)
def test_other_ways_to_save_upstreams_arrays(tmp_path, changes, pieces):
    for file in write_upstream(tmp_path, EPISODES).iterdir():
        rewrite(file, **changes)
    assert_holds(tmp_path, EPISODES)


def test_the_order_of_a_stack_is_found_when_the_scene_first_moves(tmp_path, pieces):
    (episode,) = make_episodes([10])
    episode["frame"][:6] = episode["frame"][0]
    assert_holds(newest_first(write_upstream(tmp_path, [episode])), [episode])


def test_is_terminal_decides_the_discount(tmp_path):
    episodes = make_episodes([10, 10])
    write_dreamer(tmp_path, episodes)
    rewrite(tmp_path / "0.npz", is_terminal=np.arange(11) == 10)
    rewrite(tmp_path / "1.npz", discount=np.arange(11) < 10)
    episodes[0]["discount"][-1] = 0
    assert_holds(tmp_path, episodes)


def test_missing_shards_never_join_two_episodes(tmp_path, caplog):
    write_shards(tmp_path, EPISODES, rows=7)
    (tmp_path / "shard_1.hdf5").unlink()
    (tmp_path / "shard_5.hdf5").unlink()
    assert_holds(tmp_path, [EPISODES[1], {name: array[:6] for name, array in EPISODES[2].items()}])
    assert "shard_2.hdf5 has 4 rows of an episode whose beginning is missing" in caplog.text
    assert "shard_4.hdf5 ends inside an episode" in caplog.text
    (tmp_path / "shard_3.hdf5").unlink()
    with pytest.raises(UserError, match=r"shard_4.hdf5 begins inside .* after shard_2.hdf5 is missing"):
        surveyed(tmp_path)


def test_a_digest_without_a_prefix_is_of_the_top_folder_read_oldest_first(tmp_path, pieces):
    """Runs that were stored with such a digest resume with the episodes that they began with."""
    digest, as_read = hashlib.sha256(), []
    for file, episode in zip(
        sorted(newest_first(write_upstream(tmp_path, EPISODES)).iterdir()), EPISODES, strict=True
    ):
        stored = np.load(file)
        as_read.append(episode | {"frame": stored["observation"][:, -3:].transpose(0, 2, 3, 1)})
        for array in (as_read[-1]["frame"], stored["action"], stored["reward"], stored["discount"]):
            digest.update(array.tobytes())
    write_upstream(tmp_path / "more", EPISODES)
    write_shards(tmp_path, EPISODES)
    assert_holds(tmp_path, as_read, {"transitions": 30, "longest_episode": 10, "digest": digest.hexdigest()})


@pytest.mark.parametrize("changes", [{"reward": lambda x: x + 1}, {"image": lambda x: x // 2}])
def test_episodes_that_changed_since_the_survey_are_refused(tmp_path, changes):
    found = surveyed(write_dreamer(tmp_path, EPISODES))
    rewrite(tmp_path / "1.npz", **changes)
    with pytest.raises(UserError, match="not those that this run began with"):
        loaded(tmp_path, found)


@pytest.mark.parametrize(
    ("theirs", "typed", "group"),
    [
        ({"action_repeat": 4}, "action_repeat=4", "action_repeat"),
        ({"camera": 1}, "camera=1", "camera"),
        ({"task_name": "cartpole_balance_sparse"}, "task=cartpole_balance_sparse", "task"),
        ({"env": {"kwargs": {"g": 3}}}, "++env.kwargs.g=3", "env"),
    ],
)
def test_episodes_made_with_other_settings_are_refused_until_allowed(tmp_path, theirs, typed, group):
    file = min(write_upstream(tmp_path, EPISODES, made_with=made_with(base() | theirs, [])).iterdir())
    message = rf"{file.name} was made with {re.escape(typed)}, .*allow_mismatch=\[{group}\]"
    with pytest.raises(UserError, match=message):
        surveyed(tmp_path)
    assert surveyed(tmp_path, allow_mismatch=[group])["transitions"] == 30


def test_episodes_from_a_camera_that_stood_still_are_refused(tmp_path):
    task = {"task_name": "gym/HalfCheetah-v5"}
    write_upstream(tmp_path, EPISODES, made_with=made_with(base() | task | {"old_images": True}, []))
    with pytest.raises(UserError, match=r"made with \+\+env.kwargs.camera_id=-1"):
        surveyed(tmp_path, **task)
    assert surveyed(tmp_path, **task, old_images=True)["episodes"] == 3


def test_settings_that_leave_the_meaning_alone_may_differ(tmp_path):
    record = made_with(base() | {"camera": 0, "frame_stack": 2, "proprio": True}, [])
    assert_holds(write_upstream(tmp_path, EPISODES, 2, record), EPISODES)
    with pytest.raises(UserError, match=r"made with proprio=true, and this run has 'proprio=\[velocity\]'"):
        surveyed(tmp_path, proprio=["velocity"])


def test_episodes_played_with_other_wrappers_are_refused_until_allowed(tmp_path):
    write_upstream(tmp_path, EPISODES, made_with=made_with(base(), [{"_target_": "a.ScaledReward"}]))
    with pytest.raises(UserError, match=r"played with .*a.ScaledReward.*allow_mismatch=\[wrappers\]"):
        surveyed(tmp_path)
    assert surveyed(tmp_path, allow_mismatch=["wrappers"])["transitions"] == 30


def test_a_runs_buffer_is_checked_against_that_runs_config(tmp_path):
    write_upstream(tmp_path / "buffer", EPISODES)
    (tmp_path / ".hydra").mkdir()
    (tmp_path / ".hydra/config.yaml").write_text(yaml.safe_dump(base() | {"task_name": "pendulum_swingup"}))
    for path in (tmp_path, tmp_path / "buffer"):
        with pytest.raises(UserError, match="made with task=pendulum_swingup"):
            surveyed(path)


@pytest.mark.parametrize(
    ("steps", "cure"), [(5, "action_repeat=4"), (20, "action_repeat=1"), (125, "action_repeat=8")]
)
def test_without_a_record_the_episodes_length_shows_the_action_repeat(tmp_path, steps, cure):
    write_shards(tmp_path, make_episodes([steps] * 2))
    with pytest.raises(UserError, match=f"have {steps} steps, and this run's have 10; {cure} would fit"):
        surveyed(tmp_path)
    assert surveyed(tmp_path, allow_mismatch=["action_repeat"])["episodes"] == 2


@pytest.mark.parametrize("lengths", [[500], [8, 8], [5, 9, 3]])
def test_other_lengths_say_nothing_against_it(tmp_path, lengths):
    assert surveyed(write_dreamer(tmp_path, make_episodes(lengths)))["transitions"] == sum(lengths)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"action": np.zeros((11, 6))}, r"'action' of shape \(11, 6\), .* needs \(11, 1\).*task=cheetah_run"),
        ({"reward": np.zeros(10)}, r"'reward' of shape \(10,\)"),
        ({"reward": None}, "has no 'reward'"),
        ({"observation": np.zeros((11, 9, 16, 16))}, "not uint8"),
        ({"observation": np.zeros((11, 9, 64, 64), np.uint8)}, "image_size=64 would fit"),
        ({"observation": np.zeros((11, 24), np.uint8)}, "not a row of images"),
        ({"observation": lambda x: x[:, [0, 3, 6, 1, 4, 7, 2, 5, 8]]}, "do not overlap"),
        ({"observation": lambda x: x[[0, 1, 2, 3, 5, 4, 6, 7, 8, 9, 10]]}, "do not overlap"),
        ({"reward": np.full((11, 1), np.nan)}, "a NaN.* in 'reward'"),
        ({"reward": np.full((11, 1), 1e300)}, "an infinity in 'reward'"),
        ({"reward": np.full((11, 1), "1")}, "not numbers"),
        ({"action": np.full((11, 1), 3.0)}, "'action' outside"),
        ({"discount": np.full((11, 1), -1)}, "'discount' outside"),
        ({"step_type": np.full(11, 0.5)}, "other than 0, 1 and 2"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, changes, cause, pieces):
    rewrite(file := max(write_upstream(tmp_path, EPISODES).iterdir()), **changes)
    with pytest.raises(UserError, match=f"{file.name} .*{cause}"):
        surveyed(tmp_path)


@pytest.mark.parametrize(
    ("colours", "frame_stack", "spec", "cause"),
    [
        (6, 3, SPEC, "do not overlap"),
        (6, 1, SPEC, "do not overlap"),
        (3, 6, TWO_VIEWS, "do not overlap"),
        (3, 2, TWO_VIEWS, "stacks from one camera"),
        (3, 3, TWO_VIEWS, "a single camera would fit"),
    ],
)
def test_cameras_are_not_taken_for_stacks_nor_stacks_for_cameras(tmp_path, colours, frame_stack, spec, cause):
    write_upstream(tmp_path, make_episodes(colours=colours), frame_stack)
    with pytest.raises(UserError, match=cause):
        surveyed(tmp_path, spec)


@pytest.mark.parametrize("write", [write_upstream, write_shards])
@pytest.mark.parametrize(
    "damage",
    [lambda x: x[:-30], lambda x: b"", lambda x: x[: len(x) // 2] + bytes(3000) + x[len(x) // 2 + 3000 :]],
)
def test_a_torn_file_is_refused_by_name(tmp_path, write, damage):
    file = max(write(tmp_path, EPISODES).iterdir())
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(UserError, match=f"{file.name} is truncated, damaged"):
        surveyed(tmp_path)


def test_nothing_in_a_file_is_unpickled(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    rewrite(min(write_upstream(tmp_path, EPISODES).iterdir()), reward=np.array([MakesFolder()] * 11))
    with pytest.raises(UserError, match="holds pickled objects"):
        surveyed(tmp_path)
    assert not (tmp_path / "made").exists()


def test_a_path_without_episodes_is_named(tmp_path):
    with pytest.raises(UserError, match="has no npz or HDF5 files"):
        surveyed(tmp_path)
    with pytest.raises(UserError, match="nowhere does not exist"):
        surveyed(tmp_path / "nowhere")
    with h5py.File(write_shards(tmp_path, EPISODES) / "shard_1.hdf5", "a") as shard:
        del shard["step_type"]
    with pytest.raises(UserError, match="has no 'step_type'"):
        surveyed(tmp_path)


@pytest.mark.parametrize("write", [write_dreamer, partial(write_shards, rows=10**6)])
def test_one_long_episode_is_never_in_memory_whole(tmp_path, write, monkeypatch):
    monkeypatch.setattr(episode_reading, "_PIECE_BYTES", 100_000)
    monkeypatch.setattr(episode_reading, "_BLOCK_BYTES", 400_000)
    (episode,) = make_episodes([600], size=64)
    episode["frame"][:] = 0
    write(tmp_path, [episode]), base()
    tracemalloc.start()
    try:
        assert surveyed(tmp_path, replace(SPEC, frame_shape=(64, 64, 3)))["transitions"] == 600
        assert tracemalloc.get_traced_memory()[1] < episode["frame"].nbytes / 3
    finally:
        tracemalloc.stop()


def test_the_surveyed_size_of_an_image_is_enough_and_not_far_too_much(tmp_path):
    episodes = make_episodes([199] * 8)
    for episode in episodes:  # a still scene in which a quarter of the pixels change
        episode["frame"][:, 4:] = episodes[0]["frame"][0, 4:]
    found = surveyed(write_shards(tmp_path, episodes, rows=1000))
    assert 4 * 16 * 3 < found["image_bytes"] < 1.3 * 4 * 16 * 3
