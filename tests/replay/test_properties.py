"""The buffer against the list-of-episodes model."""

import pickle
import tempfile
from contextlib import ExitStack

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from replay import Layout, NothingToSampleError, ReplayBuffer, ReplayShrunkWarning, Settings
from tests.replay.model import FRAME_SHAPE, Writer, same

pytestmark = pytest.mark.filterwarnings("ignore::replay.ReplayShrunkWarning")

shapes = st.fixed_dictionaries(
    {
        "capacity": st.integers(12, 60),
        "frame_stack": st.integers(1, 4),
        "nstep": st.integers(1, 4),
        "short_windows": st.booleans(),
        "seed": st.integers(0, 9),
    }
)
episode = st.tuples(st.integers(1, 12), st.booleans(), st.sampled_from([0, 0.05, 1]))
episodes = st.lists(episode, min_size=25, max_size=45)
BASE = {"frame_shape": FRAME_SHAPE, "action_shape": (1,), "batch_size": 8}
BASE |= {"max_episode_steps": 12, "min_episode_steps": 1}


def budget(options, bytes_per_frame):
    return Layout(Settings(**options | {"codec": "compressed", "memory_bytes": 10**9})).budget_for(
        bytes_per_frame
    )


def hold_against_model(options, episodes):
    with ReplayBuffer(**options) as buffer:
        writer = Writer(buffer)
        for length, terminal, noise in episodes:
            writer.episode(length, terminal=terminal, noise=noise)
            stats = buffer.stats()
            held = writer.newest(len(buffer) if stats.shrunken else options["capacity"])
            assert 0 < len(buffer) == sum(len(episode.ids) for episode in held) <= options["capacity"]
            assert stats.used_bytes <= stats.reserved_bytes <= options["memory_bytes"]
            if starts := writer.starts(held):
                writer.check(buffer.sample(), starts)
                writer.check(buffer.sample(), starts)
            else:
                with pytest.raises(NothingToSampleError):
                    buffer.sample()
        return buffer.stats()


@pytest.mark.parametrize("codec", ["raw", "compressed"])
@pytest.mark.parametrize(("workers", "on_disk"), [(0, False), (1, True), (3, False)])
@pytest.mark.slow
def test_only_held_transitions_come_back(codec, on_disk, workers, tmp_path):
    @settings(max_examples=3 if workers else 15)
    @given(shapes, episodes, st.sampled_from([30, 5, 192]))
    def run(shape, episodes, bytes_per_frame):
        options = BASE | shape | {"codec": codec, "num_workers": workers}
        options |= {
            "memory_bytes": budget(options, bytes_per_frame),
            "directory": tmp_path if on_disk else None,
        }
        stats = hold_against_model(options, episodes)
        assert not (stats.shrunken and bytes_per_frame == 192)

    run()


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("codec", ["raw", "compressed"])
def test_episodes_that_grow_longer_and_noisier_stay_inside_the_budget(codec, on_disk, tmp_path):
    options = BASE | {"capacity": 1000, "max_episode_steps": 120, "codec": codec}
    options |= {"memory_bytes": budget(options, 40), "directory": tmp_path if on_disk else None}
    with pytest.warns(ReplayShrunkWarning, match="memory_bytes=") as warnings:
        stats = hold_against_model(options, [(2 * i, False, i / 60) for i in range(1, 61)])
    assert stats.shrunken and stats.transitions < 500 and len(warnings) == 1


@settings(max_examples=3)
@given(shapes, episodes)
@pytest.mark.slow
def test_batches_depend_on_neither_workers_nor_codec_nor_backing(shape, episodes):
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        compressed = {"codec": "compressed", "memory_bytes": 10**7}
        variants = [
            {},
            {"num_workers": 1, "save_to": folder},
            compressed | {"num_workers": 3, "directory": folder},
        ]
        buffers = [stack.enter_context(ReplayBuffer(**BASE | shape | variant)) for variant in variants]
        writer = Writer(*buffers)
        for length, terminal, noise in episodes:
            writer.episode(length, terminal=terminal, noise=noise)
            for _ in range(length % 3 if writer.starts(writer.newest(shape["capacity"])) else 0):
                first, *others = [buffer.sample() for buffer in buffers]
                assert all(same(first, other) for other in others)


steps = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 9)), min_size=100, max_size=200)


@settings(max_examples=20)
@given(shapes, steps, st.booleans(), st.sampled_from(["raw", "compressed"]))
@pytest.mark.slow
def test_several_environments_share_one_ring(shape, steps, unfinished, codec):
    options = (
        BASE | shape | {"num_envs": 3, "sample_unfinished": unfinished, "codec": codec, "memory_bytes": 10**7}
    )
    with ReplayBuffer(**options) as buffer:
        writer = Writer(buffer)
        for env, fate in steps:
            longest = env in writer.open and len(writer.open[env].ids) == 11
            writer.step(env=env, last=fate < 2 or longest, terminal=fate == 0)
            starts = writer.starts(writer.newest(shape["capacity"]))
            if unfinished:
                oldest = writer.steps - shape["capacity"]
                assert len(buffer) == min(writer.steps, shape["capacity"])
                # A step can be returned while the steps that brought its stack's frames are held.
                starts = {
                    number: (episode, t)
                    for number, (episode, t) in writer.starts(
                        [*writer.finished, *writer.open.values()]
                    ).items()
                    if episode.ids[max(0, t - shape["frame_stack"])] >= oldest
                }
            if starts:
                writer.check(buffer.sample(), starts)
        if starts:
            with pickle.loads(pickle.dumps(buffer)) as copy:
                assert same(copy.sample(), buffer.sample())
            seen = {int(action) for _ in range(120) for action in buffer.sample().action[:, 0]}
            assert seen == set(starts)


@pytest.mark.parametrize("short_episodes", [0, 150])
def test_sampling_is_uniform_over_starts(short_episodes):
    with ReplayBuffer(**BASE | {"capacity": 400, "max_episode_steps": 99, "batch_size": 32}) as buffer:
        writer = Writer(buffer)
        for length in [90, 90, 90, 5, 60, 3, 17, 40] + [1] * short_episodes + [80]:
            writer.episode(length, terminal=length == 17)
        starts = writer.starts(writer.newest(400))
        drawn = np.concatenate([buffer.sample().action[:, 0] for _ in range(600)]).astype(int)
    assert set(drawn) == set(starts)
    assert chisquare(np.bincount(drawn)[sorted(starts)]).pvalue > 0.001
