"""Each mistake is named, and the buffer goes on as if it had not been made."""

import numpy as np
import pytest

from replay import NothingToSampleError
from tests.replay.model import FRAME_SHAPE, Writer, same, small_buffer

FRAME = np.zeros(FRAME_SHAPE, np.uint8)
GOOD = {"frame": FRAME, "action": [0.0], "reward": 0.0, "discount": 1.0, "last": True}


@pytest.mark.parametrize("codec", ["raw", "compressed"])
@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"frame": FRAME[1:]}, r"shape \(8, 8, 3\), not \(7, 8, 3\)"),
        ({"frame": FRAME / 255}, "uint8, not float64"),
        ({"frame": None}, "uint8, not object"),
        ({"action": [0, 0]}, "action must have shape"),
        ({"action": [np.nan]}, "action must be finite"),
        ({"action": [1e300]}, "action must"),
        ({"action": ["left"]}, "action must fit"),
        ({"reward": np.nan}, "reward must be finite"),
        ({"reward": -np.inf}, "reward must be finite"),
        ({"reward": 1e300}, "reward must be finite"),
        ({"reward": [1, 2]}, "reward must be one number"),
        ({"reward": None}, "reward must be one number"),
        ({"discount": 1.5}, "discount must be between"),
        ({"discount": np.nan}, "discount must be between"),
        ({"extras": {"state": 1}}, "extras must hold the declared"),
        ({"env": 1}, "env must be"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_bad_step_changes_nothing(codec, mistake, cause):
    with small_buffer(codec=codec) as buffer, small_buffer(codec=codec) as untouched:
        writer = Writer(buffer, untouched)
        writer.step()
        with pytest.raises(ValueError, match=cause):
            buffer.add(**GOOD | mistake)
        writer.episode(5)
        assert buffer.stats() == untouched.stats()
        assert same(buffer.sample(), untouched.sample())


def test_calls_out_of_order_change_nothing():
    with small_buffer() as buffer, small_buffer() as untouched:
        writer = Writer(buffer, untouched)
        with pytest.raises(RuntimeError, match="call start_episode"):
            buffer.add(**GOOD)
        with pytest.raises(ValueError, match="no room for 4 frames"):
            buffer.start_episode(FRAME, earlier=[FRAME] * 3)
        writer.step()
        with pytest.raises(RuntimeError, match="still open"):
            buffer.start_episode(FRAME)
        with pytest.raises(NothingToSampleError, match="no episode has ended"):
            buffer.sample()
        writer.step(last=True)
        with pytest.raises(NothingToSampleError, match="nstep=3"):
            buffer.sample()
        writer.episode(5)
        assert same(buffer.sample(), untouched.sample())
    with pytest.raises(RuntimeError, match="closed"):
        buffer.sample()


@pytest.mark.parametrize("limit", ["max_episode_steps", "capacity"])
def test_an_episode_that_is_too_long_can_still_be_kept(limit):
    with small_buffer(**{limit: 5}) as buffer:
        writer = Writer(buffer)
        for _ in range(5):
            writer.step()
        with pytest.raises(ValueError, match=f"longer than {limit}=5"):
            buffer.add(**GOOD)
        buffer.end_episode()
        assert len(buffer) == 5
        writer.check(buffer.sample(), writer.starts(writer.open.values()))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"action_shape": 6}, "action_shape must be a tuple"),
        ({"capacity": 0}, "capacity"),
        ({"capacity": 10.5}, "capacity"),
        ({"batch_size": np.nan}, "batch_size"),
        ({"nstep": "3"}, "nstep"),
        ({"num_workers": -1}, "num_workers"),
        ({"frame_shape": (8, 0)}, "frame_shape"),
        ({"discount": np.nan}, "discount"),
        ({"codec": "zip"}, "codec"),
        ({"codec": "compressed", "memory_bytes": None}, "needs memory_bytes"),
        ({"expected_frame_bytes": 10}, "needs codec='compressed'"),
        ({"window_images": True}, "needs a window"),
        ({"memory_bytes": 1000}, "too small"),
        ({"compression_level": 23}, "compression_level"),
        ({"action_dtype": object}, "must hold numbers"),
        ({"extra_fields": {"reward": ((), float)}}, "name of another field"),
        ({"extra_fields": {"frame": ((), float)}}, "name of another field"),
        ({"extra_fields": {"x": ((), float), "next_x": ((), float)}}, "name of another field"),
    ],
)
def test_bad_settings_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        small_buffer(**options)


def test_a_buffer_larger_than_the_machine_is_refused_before_it_is_touched():
    with pytest.raises(MemoryError, match=r"needs .* GB but .* has .* GB"):
        small_buffer(capacity=1e9, frame_shape=(84, 84, 3), memory_bytes=None)
