import numpy as np
import pytest

from drqv2.errors import UserError
from drqv2.runs.upstream.episodes import write_episode


def episode(steps=4):
    rng = np.random.default_rng(0)
    frames = rng.integers(256, size=(steps + 1, 5, 6, 3), dtype=np.uint8)
    return frames, rng.normal(size=(steps, 2)), rng.normal(size=steps), np.arange(steps)[::-1].clip(max=1)


@pytest.mark.parametrize("frame_stack", [1, 3, 6])
def test_layout(tmp_path, frame_stack):
    frames, actions, rewards, discounts = episode()
    path = write_episode(tmp_path / "buffer", 7, frames, actions, rewards, discounts, frame_stack)
    assert path.stem.split("_")[1:] == ["7", "4"]
    with np.load(path) as file:
        saved = dict(file)
    assert {name: (array.shape, array.dtype.name) for name, array in saved.items()} == {
        "observation": ((5, 3 * frame_stack, 5, 6), "uint8"),
        "action": ((5, 2), "float32"),
        "reward": ((5, 1), "float32"),
        "discount": ((5, 1), "float32"),
    }
    stack = [frames[0]] * frame_stack
    for frame, observation in zip(frames, saved["observation"], strict=True):
        stack = [*stack[1:], frame]
        np.testing.assert_array_equal(observation, np.concatenate([f.transpose(2, 0, 1) for f in stack]))
    np.testing.assert_allclose(saved["action"], [[0, 0], *actions], rtol=1e-6)
    np.testing.assert_allclose(saved["reward"][:, 0], [0, *rewards], rtol=1e-6)
    assert saved["discount"][:, 0].tolist() == [1, 1, 1, 1, 0]


def test_names_sort_by_episode_and_a_second_export_replaces_the_first(tmp_path):
    for _ in range(2):
        paths = [write_episode(tmp_path, index, *episode(), 3) for index in (0, 9, 10, 100_000)]
    assert sorted(tmp_path.iterdir()) == paths


def test_an_unwritable_folder_is_named(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(UserError, match=r"Cannot write .*taken"):
        write_episode(tmp_path / "taken", 0, *episode(), 3)
