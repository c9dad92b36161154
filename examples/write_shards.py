"""Write recorded episodes as V-D4RL's HDF5 shards.

drqv2-evaluate snapshot=RUN_DIR episodes=20 record=episodes
python examples/write_shards.py episodes shards
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

FIRST, MIDDLE, LAST = 0, 1, 2


def read_episodes(folder: Path) -> Iterator[dict[str, np.ndarray]]:
    """Each episode of one camera, with single images in place of stacks."""
    for file in sorted(folder.glob("*.npz")):
        with np.load(file) as episode:
            yield {
                "observation": episode["observation"][:, -3:],
                "action": episode["action"],
                "reward": episode["reward"].ravel(),
                "discount": episode["discount"].ravel(),
                "step_type": np.array([FIRST, *[MIDDLE] * (len(episode["action"]) - 2), LAST]),
            }


def write_shards(episodes: Path, out: Path, rows: int) -> int:
    """Cut by row count, so that an episode may run on into the next shard. Returns the number of rows."""
    out.mkdir(parents=True, exist_ok=True)
    written = 0
    for episode in read_episodes(episodes):
        while len(episode["action"]):
            number, start = divmod(written, rows)
            count = min(rows - start, len(episode["action"]))
            with h5py.File(out / f"shard_{number + 1}.hdf5", "r+" if start else "w-") as shard:
                for name, array in episode.items():
                    if not start:
                        row = array.shape[1:]
                        layout = {"maxshape": (None, *row), "chunks": (16, *row), "compression": "gzip"}
                        shard.create_dataset(name, (0, *row), array.dtype, **layout)
                    shard[name].resize(start + count, axis=0)
                    shard[name][start:] = array[:count]
            episode = {name: array[count:] for name, array in episode.items()}
            written += count
    return written


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write recorded episodes as V-D4RL's HDF5 shards.")
    parser.add_argument("episodes", type=Path, help="a folder that record= or drqv2-export has filled")
    parser.add_argument("out", type=Path, help="a folder without shards")
    parser.add_argument("--rows", type=int, default=25_000, help="images in a shard")
    args = parser.parse_args()
    if not any(args.episodes.glob("*.npz")):
        parser.error(f"{args.episodes} has no npz files")
    if any(args.out.glob("shard_*.hdf5")):
        parser.error(f"{args.out} has shards already")
    print(f"Wrote {write_shards(args.episodes, args.out, args.rows):,} rows to {args.out}")
