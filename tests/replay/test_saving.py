"""Checkpoints: what comes back, what it costs on disk, and what damage is reported."""

import json
import resource
from contextlib import contextmanager

import numpy as np
import pytest

from replay import SavedReplayError
from replay.persistence.checkpoint import saved_episodes
from tests.replay.model import Writer, same, small_buffer


def write(writer, episodes):
    for _ in range(episodes):
        writer.episode(int(writer.random.integers(3, 13)), terminal=writer.random.random() < 0.3)


def checkpoint_of(buffer):
    buffer.sync()
    return json.loads(json.dumps(buffer.checkpoint()))


def files(folder):
    return {path: path.read_bytes() for path in folder.iterdir()}


def restored(folder, checkpoint, **options):
    buffer = small_buffer(save_to=folder, **options)
    buffer.restore(checkpoint)
    return buffer


@contextmanager
def files_limited_to(size):
    """A real failing write, as under a quota. Python ignores the signal that comes with it."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("episodes", [0, 3, 40])
@pytest.mark.parametrize("codec", ["raw", "compressed"])
@pytest.mark.parametrize("new_codec", ["raw", "compressed"])
def test_a_restored_buffer_goes_on_as_if_it_had_never_stopped(episodes, codec, new_codec, tmp_path):
    with small_buffer(codec=codec) as straight:
        buffer = small_buffer(codec=codec, save_to=tmp_path)
        writer = Writer(straight, buffer)
        write(writer, episodes)
        for _ in range(3):
            checkpoint = checkpoint_of(buffer)
            write(Writer(buffer, seed=5), 4)  # lost with the process
            buffer.close()
            buffer = restored(tmp_path, checkpoint, codec=new_codec)
            writer.buffers = (straight, buffer)
            for _ in range(6):
                assert len(buffer) == len(straight)
                assert not len(buffer) or same(buffer.sample(), straight.sample())
                write(writer, 1)
        buffer.close()


@pytest.mark.filterwarnings("ignore::replay.ReplayShrunkWarning")
def test_resuming_is_exact_when_the_budget_binds_and_an_episode_had_begun(tmp_path):
    options = {"codec": "compressed", "capacity": 200, "memory_bytes": 25_000}
    with small_buffer(**options) as straight:
        buffer = small_buffer(**options, save_to=tmp_path)
        writer = Writer(straight, buffer)
        for _ in range(30):
            write(writer, 1)
            buffer.start_episode(writer.frame(0))  # which may renew the reference
            checkpoint = checkpoint_of(buffer)
            buffer.close()
            buffer = restored(tmp_path, checkpoint, **options)
            writer.buffers = (straight, buffer)
            assert buffer.stats() == straight.stats() and same(buffer.sample(), straight.sample())
        assert straight.stats().shrunken
        buffer.close()


@pytest.mark.filterwarnings("ignore::replay.ReplayShrunkWarning")
@pytest.mark.parametrize("exponent", [None, 0.7])
@pytest.mark.parametrize(
    "storage",
    [{"memory_bytes": 30_000}, {"memory_bytes": None, "expected_frame_bytes": 5}],
    ids=["bound", "growing"],
)
def test_any_step_can_be_resumed_by_adding_the_open_episodes_again(storage, exponent, tmp_path):
    options = storage | {"codec": "compressed", "capacity": 200, "num_envs": 3, "min_episode_steps": 12}
    options |= {"priority_exponent": exponent}
    with small_buffer(**options, save_to=tmp_path / "straight") as straight:
        buffer = small_buffer(**options, save_to=tmp_path / "stopped")
        writer = Writer(straight, buffer)
        for step in range(500):
            env = step % 3
            longest = env in writer.open and len(writer.open[env].ids) == 11
            writer.step(env=env, last=longest or writer.random.random() < step / 1500, noise=step / 1000)
            if straight.can_sample:
                batch = straight.sample()
                assert same(buffer.sample(), batch)
                for each in writer.buffers if exponent else ():
                    each.update_priorities(batch.ids, abs(batch.reward))
            if step % 17 == 0:
                checkpoint = json.loads(json.dumps(buffer.checkpoint()))
                assert checkpoint | {"segments": 0} == straight.checkpoint() | {"segments": 0}
                buffer.close()
                buffer = restored(tmp_path / "stopped", checkpoint, **options)
                writer.buffers = (straight, buffer)
                for env, episode in sorted(writer.open.items()):
                    buffer.start_episode(episode.frames[0], env=env)
                    steps = zip(
                        episode.frames[1:], episode.ids, episode.rewards, episode.discounts, strict=True
                    )
                    for frame, number, reward, discount in steps:
                        buffer.add(frame, [number], reward, discount, env=env)
                assert buffer.stats() == straight.stats()
        assert straight.stats().shrunken == bool(storage["memory_bytes"]) != any(straight.layout.grown)
        buffer.close()


def test_single_steps_of_several_environments_come_back(tmp_path):
    options = {"sample_unfinished": True, "num_envs": 2, "codec": "compressed"}
    with small_buffer(**options, save_to=tmp_path) as buffer:
        writer = Writer(buffer)
        for step in range(150):
            writer.step(env=step % 2, last=step % 13 == 0)
        with pytest.raises(SavedReplayError, match="needs sample_unfinished=True"):
            restored(tmp_path, checkpoint_of(buffer), num_envs=2)
        with pytest.raises(SavedReplayError, match="holds single steps"):
            list(saved_episodes(tmp_path, checkpoint_of(buffer)))
        with restored(tmp_path, checkpoint_of(buffer), **options) as copy:
            assert all(same(copy.sample(), buffer.sample()) for _ in range(20))


def test_a_larger_buffer_with_workers_takes_over_and_a_smaller_refuses(tmp_path):
    with small_buffer(save_to=tmp_path) as buffer:
        writer = Writer(buffer)
        write(writer, 30)
        checkpoint, held, batch = checkpoint_of(buffer), len(buffer), buffer.sample()
    with pytest.raises(SavedReplayError, match="does not fit"):
        restored(tmp_path, checkpoint, capacity=30)
    with pytest.raises(SavedReplayError, match="other fields"):
        restored(tmp_path, checkpoint, action_shape=(2,))
    with pytest.raises(SavedReplayError, match="format 99, newer"):
        restored(tmp_path, {"format": 99})
    with restored(tmp_path, checkpoint, capacity=2000, num_workers=2, codec="compressed") as larger:
        assert same(larger.sample(), batch)
        writer.buffers = (larger,)
        for _ in range(20):
            writer.episode(10)
        assert len(larger) == held + 200
        writer.check(larger.sample(), writer.starts(writer.newest(len(larger))))
        with pytest.raises(RuntimeError, match="only a new buffer"):
            larger.restore(checkpoint)


def test_an_episode_without_steps_before_restoring_leaves_no_trace(tmp_path):
    with small_buffer(save_to=tmp_path, codec="compressed") as buffer:
        writer = Writer(buffer)
        writer.episode(5)
        checkpoint = checkpoint_of(buffer)
    with small_buffer(save_to=tmp_path, codec="compressed") as buffer:
        other = writer.frame(1)
        buffer.start_episode(other)
        buffer.end_episode()
        buffer.restore(checkpoint)
        writer.buffers, writer.frame = (buffer,), lambda noise: other
        writer.episode(12)
        writer.check(buffer.sample(), writer.starts(writer.finished))


def test_the_disk_holds_little_more_than_the_buffer_and_both_kept_checkpoints_restore(tmp_path):
    options = {"capacity": 1500, "codec": "compressed", "frame_shape": (16, 16, 3)}
    with small_buffer(**options, save_to=tmp_path) as buffer:
        writer, kept = Writer(buffer), []
        for _ in range(50):
            for _ in range(8):
                writer.episode(10, noise=0.2)
            kept = [*kept[-1:], (checkpoint_of(buffer), [field.copy() for field in buffer.sample()])]
            buffer.prune(checkpoint for checkpoint, _ in kept)
            assert len(list(tmp_path.iterdir())) <= 36
        on_disk = sum(path.stat().st_size for path in tmp_path.iterdir())
        assert 0.8 < on_disk / buffer.stats().used_bytes < 1.25
    for checkpoint, batch in reversed(kept):
        with restored(tmp_path, checkpoint, **options) as copy:
            assert same(copy.sample(), batch)


def test_frames_that_compress_to_nothing_do_not_get_a_file_and_a_reference_for_each_episode(tmp_path):
    options = {"codec": "compressed", "memory_bytes": None, "expected_frame_bytes": 25, "capacity": 3000}
    with small_buffer(**options, frame_shape=(32, 32, 3), save_to=tmp_path) as buffer:
        writer = Writer(buffer)
        for _ in range(200):
            writer.episode(2, noise=0)
    assert len(list(tmp_path.iterdir())) <= 4


DAMAGE = {
    "damaged": lambda path, data: path.write_bytes(data[:-1] + bytes([data[-1] ^ 1])),
    "damaged at byte 0": lambda path, data: path.write_bytes(b"\xff" * len(data)),
    "truncated": lambda path, data: path.write_bytes(data[:-1]),
    "No such file": lambda path, data: path.unlink(),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_damage_is_named_and_the_older_checkpoint_still_restores(cause, tmp_path):
    with small_buffer(save_to=tmp_path, codec="compressed") as buffer:
        writer = Writer(buffer)
        write(writer, 20)
        older, batch = checkpoint_of(buffer), buffer.sample()
        write(writer, 3)
        newer = checkpoint_of(buffer)
        buffer.prune([older, newer])
    last = max(tmp_path.iterdir())
    DAMAGE[cause](last, last.read_bytes())
    before = files(tmp_path)
    with small_buffer(save_to=tmp_path, codec="compressed") as buffer:
        with pytest.raises(SavedReplayError, match=f"{last.name}.*{cause}"):
            buffer.restore(newer)
        assert len(buffer) == 0 and files(tmp_path) == before
        buffer.restore(older)
        assert same(buffer.sample(), batch)


@pytest.mark.parametrize("capacity", [60, 2000], ids=["new segment", "same segment"])
def test_a_failed_write_costs_no_checkpoint_and_can_be_repeated(capacity, tmp_path):
    with small_buffer(save_to=tmp_path, capacity=capacity) as buffer:
        writer = Writer(buffer)
        writer.episode(10)
        room = 50 if capacity == 60 else max(tmp_path.iterdir()).stat().st_size + 50
        with pytest.raises(OSError, match=r"\.segment"), files_limited_to(room):
            writer.episode(10)
        assert len(buffer) == 10
        after_failure = checkpoint_of(buffer)
        buffer.end_episode()
        repeated, batch = checkpoint_of(buffer), buffer.sample()
    with restored(tmp_path, repeated, capacity=capacity) as copy:
        assert len(copy) == 20 and same(copy.sample(), batch)
    with restored(tmp_path, after_failure, capacity=capacity) as copy:
        assert len(copy) == 10


def test_another_buffers_files_are_not_overwritten_until_pruned(tmp_path):
    with small_buffer(save_to=tmp_path) as buffer:
        write(Writer(buffer), 30)
        buffer.prune([])  # so that no name clashes at first
    before = files(tmp_path)
    with small_buffer(save_to=tmp_path) as buffer:
        with pytest.raises(FileExistsError, match=r"another buffer's segments.*prune"):
            Writer(buffer).episode(5)
        assert files(tmp_path) == before
        buffer.prune([])
        buffer.end_episode()
        assert len(buffer) == 5


def test_saved_episodes_are_those_held(tmp_path):
    with small_buffer(save_to=tmp_path) as buffer:
        writer = Writer(buffer)
        write(writer, 30)
        checkpoint, held = checkpoint_of(buffer), writer.newest(len(buffer))[::-1]
        write(writer, 2)
    for saved, episode in zip(saved_episodes(tmp_path, checkpoint), held, strict=True):
        assert np.array_equal(saved["frame"], episode.frames)
        assert saved["action"][1:, 0].tolist() == episode.ids
        assert saved["reward"][1:].tolist() == episode.rewards
        assert saved["discount"][1:].tolist() == episode.discounts
