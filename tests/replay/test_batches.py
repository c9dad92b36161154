"""What a batch holds, in examples small enough to follow by hand."""

import numpy as np
import pytest

from replay.compression import codec
from tests.replay.model import FRAME_SHAPE, Writer, same, small_buffer


def grey(level):
    return np.full(FRAME_SHAPE, level, np.uint8)


def levels(stacks):
    return stacks[:, :, 0, 0, 0].tolist()


def test_three_steps_of_reward_two():
    with small_buffer(nstep=3, discount=0.99, batch_size=2) as buffer:
        buffer.start_episode(grey(0))
        for t in (1, 2, 3):
            buffer.add(grey(t), [t], 2.0, 1.0, last=t == 3)
        obs, action, reward, discount, next_obs = buffer.sample()
        assert levels(obs) == [[0, 0, 0]] * 2 and levels(next_obs) == [[1, 2, 3]] * 2
        assert obs.shape == next_obs.shape == (2, 3, *FRAME_SHAPE) and obs.dtype == np.uint8
        assert action.tolist() == [[1], [1]]
        assert reward.dtype == discount.dtype == np.float32 and reward.shape == discount.shape == (2, 1)
        assert reward == pytest.approx(5.9402) and discount == pytest.approx(0.970299)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_batch_is_valid_until_the_next_sample(workers):
    with small_buffer(num_workers=workers, codec="compressed") as buffer:
        writer = Writer(buffer)
        writer.episode(10)
        for _ in range(3):
            batch = buffer.sample()
            copy = [field.copy() for field in batch]
            for _ in range(8):  # everything that it was drawn from is overwritten
                writer.episode(10)
            assert same(batch, copy)
            assert np.shares_memory(batch.obs, buffer.batch_slots)


@pytest.mark.parametrize(("earlier", "stack"), [([], [9, 9, 9]), ([8], [8, 8, 9]), ([7, 8], [7, 8, 9])])
def test_earlier_frames_fill_the_first_stack(earlier, stack):
    with small_buffer(nstep=1) as buffer:
        buffer.start_episode(grey(9), earlier=map(grey, earlier))
        buffer.add(grey(10), [0], 0, 1, last=True)
        batch = buffer.sample()
        assert len(buffer) == 1
        assert levels(batch.obs) == [stack] * 8 and levels(batch.next_obs) == [[*stack[1:], 10]] * 8


def test_extras_and_windows_follow_their_steps():
    options = {"extra_fields": {"state": ((2,), np.float64)}, "window": 4, "nstep": 2, "batch_size": 64}
    with small_buffer(**options) as buffer:
        for _ in range(2):  # a window must not run on into the second
            buffer.start_episode(grey(0), extras={"state": [0, 0.1]})
            for t in range(5):
                buffer.add(grey(t + 1), [t], 10 + t, 1, last=t == 4, extras={"state": [t + 1, 0.1]})
        batch = buffer.sample()
    assert set(batch.action[:, 0]) == {0, 1, 2, 3} and (batch.steps == 2).all()
    for row, t in enumerate(batch.action[:, 0]):
        extras = {name: values[row].tolist() for name, values in batch.extras.items()}
        window = t + np.arange(4)
        assert extras == {
            "state": [t, 0.1],
            "next_state": [t + 2, 0.1],
            "action_window": [[i if i < 5 else 0] for i in window],
            "reward_window": [[10 + i if i < 5 else 0] for i in window],
            "window_mask": list(window < 5),
        }


@pytest.mark.parametrize("terminal", [False, True])
@pytest.mark.parametrize(("nstep", "window", "stack"), [(3, 5, 3), (3, 3, 3), (4, 2, 3), (1, 1, 1)])
def test_a_window_has_the_observation_that_each_action_led_to(nstep, window, stack, terminal):
    options = {
        "nstep": nstep,
        "window": window,
        "frame_stack": stack,
        "batch_size": 64,
        "codec": "compressed",
    }
    with small_buffer(**options, window_images=True) as buffer, small_buffer(**options) as plain:
        writer = Writer(buffer, plain)
        for _ in range(9):
            writer.episode(9, terminal=terminal)
        batch, starts = buffer.sample(), writer.starts(writer.newest(60))
        assert same(batch, plain.sample())
        assert batch.extras["obs_window"].shape == (64, window, stack, *FRAME_SHAPE)
        for row, number in enumerate(writer.check(batch, starts)):
            episode, t = starts[number]
            assert batch.extras["window_mask"][row].tolist() == [t + k < 9 for k in range(window)]
            for k in range(min(window, 9 - t)):
                assert np.array_equal(batch.extras["obs_window"][row, k], episode.stack(t + k + 1, stack))


def test_batches_that_are_drawn_together_are_those_drawn_one_by_one():
    options = {"window": 3, "window_images": True, "capacity": 200}
    with small_buffer(**options) as buffer, small_buffer(**options) as single:
        writer = Writer(buffer, single)
        for length in [*[12] * 20, 2, 2, 5]:
            writer.episode(length, terminal=length == 5)
        most_ahead = 0
        for number in range(100):
            single.skip_to_batch(number)
            batch, expected = buffer.sample(), single.sample()
            assert same(batch, expected) and same(batch.extras.values(), expected.extras.values())
            assert not single.drawn_ahead
            most_ahead = max(most_ahead, len(buffer.drawn_ahead))
        assert most_ahead > 16


def test_whole_number_actions_are_kept_exactly_or_refused():
    with small_buffer(action_shape=(), action_dtype=np.int32, nstep=1) as buffer:
        buffer.start_episode(grey(0))
        for action in (0.5, 2**40):
            with pytest.raises(ValueError, match="must fit dtype int32"):
                buffer.add(grey(1), action, 0, 1)
        buffer.add(grey(1), 2**24 + 1, 0, 1, last=True)
        action = buffer.sample().action
    assert action.dtype == np.int32 and action.tolist() == [2**24 + 1] * 8


def test_noise_costs_no_more_than_raw_frames_and_plain_frames_far_less():
    used = {}
    for name, noise in [("raw", 1), ("compressed", 1), ("compressed", 0)]:
        with small_buffer(codec=name, frame_shape=(32, 32, 3), capacity=600) as buffer:
            writer = Writer(buffer)
            for _ in range(60):
                writer.episode(10, noise=noise)
            writer.check(buffer.sample(), writer.starts(writer.finished))
            used[name, noise] = buffer.stats().used_bytes / len(buffer)
    assert used["raw", 1] <= used["compressed", 1] <= 1.01 * used["raw", 1]  # the references
    assert used["compressed", 0] < 0.05 * used["raw", 1]


@pytest.mark.parametrize("window", [0, 5])
def test_a_frame_that_stacks_share_is_decoded_once(window, monkeypatch):
    decoded, make = [], codec._decompressor

    class Counting:
        def __init__(self, reference):
            self.real = make(reference)

        def stream_reader(self, stored, **options):
            decoded.extend(self.real.stream_reader(stored, **options).read(10**6)[::192])  # a byte a frame
            return self.real.stream_reader(stored, **options)

    monkeypatch.setattr(codec, "_decompressor", Counting)
    with small_buffer(
        codec="compressed", nstep=1, batch_size=2, window=window, window_images=window > 0
    ) as buffer:
        buffer.start_episode(grey(0))
        for t in range(1, 13):
            buffer.add(grey(t), [t], 0, 1, last=t == 12)
        batch = buffer.sample()
    shown = np.union1d([batch.obs, batch.next_obs], batch.extras.get("obs_window", batch.obs))
    assert sorted(decoded) == list(shown)
