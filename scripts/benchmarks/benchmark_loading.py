"""Time and peak memory of loading V-D4RL shards: `python scripts/benchmarks/benchmark_loading.py DIR`.

The shards are written to DIR once. They repeat a few rendered episodes of a running walker, because
rendering them all would take hours. The codec refers to about thirty images, so repeats hardly help it.
"""

import argparse
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import psutil
from recording import record

STEPS = 500


def write_shards(folder: Path, episodes: int, rendered: int, rows_per_shard: int) -> None:
    """With gzip and h5py's own choice of chunks, and cut by row count, as V-D4RL's are."""
    images = np.concatenate(record("walker_walk", rendered, STEPS)).transpose(0, 3, 1, 2)
    random, total = np.random.default_rng(0), episodes * (STEPS + 1)
    folder.mkdir(parents=True, exist_ok=True)
    for number, start in enumerate(range(0, total, rows_per_shard), 1):
        rows = np.arange(start, min(start + rows_per_shard, total))
        columns = {
            "action": random.uniform(-1, 1, (len(rows), 6)).astype(np.float32),
            "reward": random.random(len(rows), np.float32),
            "discount": np.ones(len(rows), np.float32),
            "step_type": np.sign(rows % (STEPS + 1)) + (rows % (STEPS + 1) == STEPS),
        }
        with h5py.File(folder / f"shard_{number}.hdf5", "w") as shard:
            for name, array in columns.items():
                shard.create_dataset(name, data=array, compression="gzip")
            stored = shard.create_dataset("observation", (len(rows), 3, 84, 84), np.uint8, compression="gzip")
            for first in range(0, len(rows), height := stored.chunks[0]):
                stored[first : first + height] = images[rows[first : first + height] % len(images)]


def measured(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float, int]:
    """The result, the seconds, and how far the resident memory rose at most, shared memory included."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = psutil.Process().memory_info().rss, time.perf_counter()
    result = function(*arguments)
    peak = 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return result, time.perf_counter() - start, peak - before


def load(folder: Path) -> str:
    """Survey, plan and load as an offline run does."""
    from drqv2.build.planning import measure, plan_run
    from drqv2.config import Config, compose
    from drqv2.data.demonstrations import load_demonstrations
    from drqv2.resources.hardware import Hardware

    settings = ["task=walker_walk", "offline=true", "replay_buffer_num_workers=0", "device=cpu"]
    config = Config.from_values(compose([*settings, f"demos.path='{folder}'"]))
    config, survey_seconds, survey_peak = measured(measure, config)
    plan, digest = plan_run(config, Hardware.find(config, False)), config.measured["demos"]["digest"]
    buffer, seconds, peak = measured(load_demonstrations, folder, plan.spec, plan.demos.settings, digest)
    with buffer:
        stats = buffer.stats()
    figure, count = plan.memory["demos"] + plan.memory["batch slots"], stats.transitions
    return (
        f"{count:,} transitions from {sum(file.stat().st_size for file in folder.iterdir()) / 1e6:,.0f} MB\n"
        f"checking  {survey_seconds:.1f} s, peak {survey_peak / 1e6:,.0f} MB\n"
        f"loading   {seconds:.1f} s, peak {peak / 1e6:,.0f} MB\n"
        f"planned   {figure / 1e6:,.0f} MB, with the batch slots; peak {(peak - figure) / 1e6:+,.0f} MB\n"
        f"a transition: {stats.reserved_bytes / count:,.0f} B reserved, {stats.used_bytes / count:,.0f} used"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the loading of V-D4RL shards.")
    parser.add_argument("folder", type=Path, help="where the shards are, or are to be written")
    parser.add_argument("--transitions", type=int, default=200_000)
    parser.add_argument("--rendered", type=int, default=8, help="episodes to render; the others repeat them")
    parser.add_argument("--shard-rows", type=int, default=125_000)
    args = parser.parse_args()
    if not any(args.folder.glob("*.hdf5")):
        write_shards(args.folder, args.transitions // STEPS, args.rendered, args.shard_rows)
    # A fresh process, so that the peak is the loading's alone.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        print(process.submit(load, args.folder.absolute()).result())


if __name__ == "__main__":
    main()
