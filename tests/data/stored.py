"""Small episodes, and the same episodes in each format that `demos.path` reads."""

import h5py
import numpy as np

from drqv2.runs.upstream.episodes import write_episode


def make_episodes(lengths=(10, 10, 10), size=16, colours=3, actions=1, seed=0):
    """Each array has a row for the reset, and one for each step."""
    random = np.random.default_rng(seed)
    return [
        {
            "frame": random.integers(256, size=(steps + 1, size, size, colours), dtype=np.uint8),
            "action": random.integers(-8, 9, size=(steps + 1, actions)).astype(np.float32) / 8,
            "reward": random.integers(9, size=steps + 1).astype(np.float32) / 8,
            "discount": np.ones(steps + 1, np.float32),
        }
        for steps in lengths
    ]


def write_upstream(folder, episodes, frame_stack=3, made_with=None):
    for index, episode in enumerate(episodes):
        steps = (episode[name][1:] for name in ("action", "reward", "discount"))
        write_episode(folder, index, episode["frame"], *steps, frame_stack, made_with=made_with)
    return folder


def write_dreamer(folder, episodes, without=()):
    folder.mkdir(parents=True, exist_ok=True)
    for index, episode in enumerate(episodes):
        row = np.arange(len(episode["frame"]))
        arrays = {
            "image": episode["frame"],
            **{name: episode[name] for name in ("action", "reward", "discount")},
            **{"is_first": row == 0, "is_last": row == row[-1], "is_terminal": episode["discount"] == 0},
        }
        np.savez_compressed(folder / f"{index}.npz", **{k: v for k, v in arrays.items() if k not in without})
    return folder


def write_shards(folder, episodes, rows=100, dtype=np.float32):
    """Cut by row count and numbered without leading zeros, as V-D4RL's tool does."""
    folder.mkdir(parents=True, exist_ok=True)
    whole = {name: np.concatenate([each[name] for each in episodes]) for name in episodes[0]}
    whole["step_type"] = np.concatenate([[0, *[1] * (len(each["frame"]) - 2), 2] for each in episodes])
    images = whole.pop("frame").transpose(0, 3, 1, 2)
    whole = {name: array.astype(dtype) for name, array in whole.items()} | {"observation": images}
    for number, start in enumerate(range(0, len(images), rows), 1):
        with h5py.File(folder / f"shard_{number}.hdf5", "w") as shard:
            for name, array in whole.items():
                shard.create_dataset(name, data=array[start : start + rows], compression="gzip")
    return folder


def rewrite(file, **changes):
    """Replace arrays of an npz file by values, or by functions of the old ones. None deletes one."""
    arrays = dict(np.load(file))
    arrays |= {name: new(arrays[name]) if callable(new) else new for name, new in changes.items()}
    np.savez(file, **{name: array for name, array in arrays.items() if array is not None})
