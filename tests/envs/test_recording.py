import numpy as np
import pytest

from scripts.benchmarks import recording


@pytest.mark.parametrize("task_name", ["walker_walk", "quadruped_run"])
@pytest.mark.slow
def test_fast_motion_moves_the_floor_and_is_cached(task_name, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    frames = recording.record(task_name, episodes=1, steps=3)
    assert frames.shape == (1, 4, 84, 84, 3)
    floor = frames[0, 1:, -10:]
    assert (floor[1:] != floor[:-1]).mean() > 0.3

    monkeypatch.delattr(recording, "make_env")
    np.testing.assert_array_equal(recording.record(task_name, episodes=1, steps=3), frames)
