"""A buffer holds its capacity whatever its images and episodes turn into, or says what would."""

import pickle
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replay import ReplayFullError, ReplayShrunkWarning
from replay.core import store
from replay.system.limits import MemoryLimit
from tests.replay.model import Writer, same, small_buffer

ESTIMATED = {"codec": "compressed", "memory_bytes": None, "expected_frame_bytes": 60}
OPTIONS = {"capacity": 600, "max_episode_steps": 20, "min_episode_steps": 20, "nstep": 1, **ESTIMATED}
PLAIN, TEXTURED, SHORT = [(20, 0.0)], [(20, 1.0)], [(2, 0.0)]  # each episode's steps and noise
CHANGES = {"images are larger": PLAIN * 47 + TEXTURED * 40, "episodes are shorter": PLAIN * 47 + SHORT * 400}


def play(writer, episodes):
    for length, noise in episodes:
        writer.episode(length, noise=noise)


def assert_holds_all(writer, buffer):
    held = writer.newest(buffer.settings.capacity)
    assert len(buffer) == sum(len(episode.ids) for episode in held) and not buffer.stats().shrunken
    writer.check(buffer.sample(), writer.starts(held))


@pytest.mark.parametrize("cause", CHANGES)
@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2}, {"directory": ""}, {"priority_exponent": 0.6}], ids=str
)
def test_it_grows_in_a_few_announced_steps(cause, options, tmp_path, caplog):
    options = {name: value or tmp_path for name, value in options.items()}
    with small_buffer(**OPTIONS | options) as buffer:
        writer, sizes = Writer(buffer), {buffer.stats().reserved_bytes}
        for episode in CHANGES[cause]:
            play(writer, [episode])
            sizes.add(buffer.stats().reserved_bytes)
            assert_holds_all(writer, buffer)
    assert 1 <= len(caplog.messages) == len(sizes) - 1 <= 3
    assert all(f"to hold all 600 transitions, because its {cause}" in text for text in caplog.messages)


def test_within_its_estimate_it_stays_as_it_began(caplog):
    with small_buffer(**OPTIONS) as buffer:
        writer, reserved = Writer(buffer), buffer.stats().reserved_bytes
        play(writer, PLAIN * 100)
        assert buffer.stats().reserved_bytes == reserved < 600 * 192 and not caplog.messages


episode = st.tuples(st.integers(1, 12), st.sampled_from([0, 0.2, 1]))


@settings(max_examples=12)
@given(
    st.lists(st.tuples(episode, st.integers(1, 8)), min_size=4, max_size=8),
    st.sampled_from(
        [ESTIMATED | {"expected_frame_bytes": 5}, {"memory_bytes": None}, {"codec": "compressed"}]
    ),
    st.sampled_from([None, 1.0]),
    st.booleans(),
)
def test_growing_changes_no_batch(phases, storage, exponent, unfinished):
    shared = {"nstep": 1, "frame_stack": 2, "priority_exponent": exponent, "sample_unfinished": unfinished}
    with small_buffer(**shared) as roomy, small_buffer(**shared, **storage, min_episode_steps=50) as buffer:
        writer = Writer(roomy, buffer)
        for each, count in phases:
            for _ in range(count):
                play(writer, [each])
                assert len(buffer) == len(roomy) and buffer.held_rows == roomy.held_rows
                assert (buffer.images(buffer.held_rows) == roomy.images(roomy.held_rows)).all()
                if exponent is None:  # prioritised draws follow the rows' places in the index
                    assert same(buffer.sample(), roomy.sample())
                else:
                    assert buffer.sample().ids.min() >= buffer.held_rows.start
            with pickle.loads(pickle.dumps(buffer)) as copy:
                assert same(copy.sample(), buffer.sample()) and roomy.sample()


@pytest.mark.parametrize("cause", CHANGES)
def test_a_machine_without_room_loses_nothing(cause, tmp_path, monkeypatch):
    with small_buffer(**OPTIONS, save_to=tmp_path) as buffer:
        writer, reserved = Writer(buffer), buffer.stats().reserved_bytes
        with (
            monkeypatch.context() as patch,
            pytest.raises(ReplayFullError, match=r"must grow .* the cgroup has only"),
        ):
            patch.setattr(store, "memory_limit", lambda: MemoryLimit(10**9, 64_000_100, "the cgroup"))
            play(writer, CHANGES[cause])
        assert buffer.stats().reserved_bytes == reserved
        assert_holds_all(writer, buffer)
        head = buffer.held_rows.stop
        buffer.end_episode()
        assert buffer.held_rows.stop > head and buffer.stats().reserved_bytes > reserved


@pytest.mark.parametrize("cause", CHANGES)
@pytest.mark.parametrize("codec", ["raw", "compressed"])
def test_the_budget_that_a_warning_advises_is_larger_and_enough(cause, codec, tmp_path):
    options = OPTIONS | {"codec": codec, "expected_frame_bytes": None, "save_to": tmp_path}
    budget = 55_000 if codec == "compressed" else 120_000 if cause == "images are larger" else 160_000
    with small_buffer(**options | {"memory_bytes": budget}) as buffer:
        with pytest.warns(ReplayShrunkWarning) as warnings:
            play(writer := Writer(buffer), CHANGES[cause])
        (advice,) = [int(re.search(r"memory_bytes=(\S+)", str(each.message))[1]) for each in warnings]
        assert len(buffer) < 600 and buffer.stats().reserved_bytes <= budget < advice
        checkpoint = buffer.checkpoint()
    with small_buffer(**options | {"memory_bytes": advice}) as buffer:
        buffer.restore(checkpoint)
        writer.buffers = (buffer,)
        play(writer, CHANGES[cause][-1:] * (600 // CHANGES[cause][-1][0]))
        stats = buffer.stats()
        assert len(buffer) == 600 and stats.reserved_bytes <= advice and not buffer.overflowed


def test_within_a_budget_the_index_takes_room_from_the_frames():
    with small_buffer(**OPTIONS | {"expected_frame_bytes": None, "memory_bytes": 90_000}) as buffer:
        play(writer := Writer(buffer), CHANGES["episodes are shorter"])
        assert_holds_all(writer, buffer)
        assert buffer.stats().reserved_bytes == 90_000
