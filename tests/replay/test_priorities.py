import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from replay import Layout, NothingToSampleError, ReplayBuffer, Settings
from replay.core import sum_tree
from replay.core.transitions import Transitions


def make(capacity=40, **options):
    defaults = {"priority_exponent": 0.6, "batch_size": 256, "min_episode_steps": 1, "max_episode_steps": 20}
    return ReplayBuffer(capacity, (2,), (1,), **defaults | options)


def add_episode(buffer, steps=10):
    """Each image and reward is its row's number."""
    row = buffer.held_rows.stop
    buffer.start_episode(np.full(2, row % 256, np.uint8))
    for step in range(1, steps + 1):
        buffer.add(np.full(2, (row + step) % 256, np.uint8), [0.0], row + step, 1.0, step == steps)


def drawn(buffer, batches):
    return np.concatenate([buffer.sample().ids for _ in range(batches)])


@pytest.fixture(params=[4096, 2], ids=["flat", "deep"])
def any_depth(request, monkeypatch):
    monkeypatch.setattr(sum_tree, "_LARGEST_TOP", request.param)


@pytest.mark.parametrize("options", [{}, {"codec": "compressed", "memory_bytes": 10**5, "nstep": 1}])
def test_frequencies_and_weights_follow_the_formula_through_wrap_around(any_depth, options):
    random, priorities, highest = np.random.default_rng(0), {}, 1.0
    with make(**options) as buffer:
        for _ in range(15):
            first = buffer.held_rows.stop
            add_episode(buffer)
            priorities |= dict.fromkeys(range(first, first + 11 - buffer.settings.nstep), highest)
            ids = random.permutation(list(priorities))[:12]  # some have left
            values = random.uniform(0.05, 5, len(ids))
            buffer.update_priorities(ids, values)
            held = {row: value for row, value in zip(ids, values, strict=True) if row in buffer.held_rows}
            priorities, highest = priorities | held, max([highest, *held.values()])

        rows = np.array([row for row in priorities if row in buffer.held_rows])
        expected = np.array([priorities[row] for row in rows]) ** 0.6
        expected /= expected.sum()
        found, counts = np.unique(drawn(buffer, 200), return_counts=True)
        assert np.array_equal(found, rows)
        assert chisquare(counts, expected * counts.sum()).pvalue > 0.01

        batch = buffer.sample(importance_exponent=0.7)
        weights = (len(rows) * expected[rows.searchsorted(batch.ids)]) ** -0.7
        np.testing.assert_allclose(batch.weight, weights[:, None] / weights.max(), rtol=1e-6)
        assert len(tuple(batch)) == 5 and np.array_equal(batch.obs[:, -1, 0], batch.ids % 256)


@settings(max_examples=60)
@given(
    calls=st.lists(
        st.tuples(st.integers(0, 2), st.sampled_from([0, 0, 0, 0, 1, 2])), min_size=30, max_size=90
    ),
    options=st.fixed_dictionaries(
        {key: st.booleans() for key in ("sample_unfinished", "short_windows")}
        | {key: st.integers(1, 4) for key in ("nstep", "frame_stack")}
    ),
)
@pytest.mark.slow
def test_exactly_the_valid_starts_can_be_drawn(calls, options):
    with make(12, num_envs=3, max_episode_steps=12, **options) as buffer:
        ring, steps = buffer._parts.store.ring, [0, 0, 0]
        for env, ending in calls:
            if not steps[env]:
                buffer.start_episode(np.zeros(2, np.uint8), env=env)
            is_last = bool(ending) or steps[env] == 11
            buffer.add(np.zeros(2, np.uint8), [0.0], 0, float(ending != 2), is_last, env=env)
            steps[env] = 0 if is_last else steps[env] + 1
            rows = np.array(buffer.held_rows, int)
            valid = rows[
                Transitions(buffer.settings, ring).is_start(rows - ring.tail // ring.rows * ring.rows)
            ]
            try:
                assert np.array_equal(np.unique(drawn(buffer, 2)), valid)
            except NothingToSampleError:
                assert not len(valid)


def play(buffer, rounds):
    batches = []
    for _ in range(rounds):
        add_episode(buffer)
        for updates in (0, 1, 2):
            batch = buffer.sample()
            for _ in range(updates):
                buffer.update_priorities(batch.ids[:9], batch.reward[:9] % 7)
            batches.append([array.tolist() for array in (*batch, batch.ids, batch.weight)])
    return batches


@pytest.mark.slow
def test_batches_depend_on_neither_workers_nor_a_restore_nor_a_pickle(any_depth, tmp_path):
    with make() as plain, make(num_workers=2, save_to=tmp_path) as saving, make(save_to=tmp_path) as restored:
        assert play(plain, 9) == play(saving, 9)
        restored.restore(json.loads(json.dumps(saving.checkpoint())))
        with pickle.loads(pickle.dumps(plain)) as copied:
            assert play(plain, 5) == play(restored, 5) == play(copied, 5)


@pytest.mark.parametrize("wrong", [-1, np.nan, np.inf])
def test_a_bad_priority_changes_nothing(wrong):
    with make() as buffer:
        add_episode(buffer)
        with pytest.raises(ValueError, match="priorities must be finite"):
            buffer.update_priorities([0, 1], [9, wrong])
        add_episode(buffer)
        assert buffer.sample().weight.min() == 1


def test_transitions_at_zero_can_still_be_drawn():
    with make() as buffer:
        add_episode(buffer)
        buffer.update_priorities(range(8), np.zeros(8))
        assert set(buffer.sample().ids) == set(range(8))


def test_a_uniform_buffer_refuses_what_it_would_ignore():
    with make(priority_exponent=None) as buffer:
        add_episode(buffer)
        for call in (lambda: buffer.sample(0.4), lambda: buffer.update_priorities([0], [1])):
            with pytest.raises(ValueError, match="priority_exponent"):
                call()


def test_the_tree_is_planned_and_small():
    uniform = Settings(10**6, (2,), (1,), min_episode_steps=1)
    added = Layout(replace(uniform, priority_exponent=0.6)).reserved_bytes - Layout(uniform).reserved_bytes
    assert 16e6 < added < 18e6


def test_batches_do_not_depend_on_the_room_that_is_left():
    """A run that is trained further gets a larger buffer, and with it a deeper tree."""
    ids = []
    for capacity in (100, 5000, 70_000):
        with make(capacity) as buffer:
            for _ in range(3):
                add_episode(buffer)
            buffer.update_priorities(buffer.sample().ids, np.arange(256))
            ids.append(buffer.sample().ids.tolist())
    assert ids[0] == ids[1] == ids[2]
