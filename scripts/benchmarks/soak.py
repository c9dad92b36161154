"""Fill a buffer of a million transitions and write it over three times, checking batches and memory.

    python scripts/benchmarks/soak.py                  # writes soak.json and soak.png
    python scripts/benchmarks/soak.py --plot-only      # draws soak.json again

The frames are a recording played over and over, each stamped with its own number so that no two are equal.
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import count, cycle, islice
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from recording import record
from replay_peers.episode_dicts import EpisodeDicts
from replay_peers.workload import ACTION_SHAPE, EPISODE_STEPS, FRAME_SHAPE, Workload, replayed_steps
from tqdm import tqdm

from replay import Batch, MemoryMonitor, ReplayBuffer, Settings

PASSES = 4
READINGS = 200
BATCH_SIZE = 64  # one batch after every episode


def source_frames(recording: np.ndarray, episodes: Any, steps: np.ndarray) -> np.ndarray:
    frames = recording[episodes % len(recording), steps]
    numbers = (episodes * (EPISODE_STEPS + 1) + steps).astype("<u4")
    frames.reshape(*steps.shape, -1)[..., :4] = numbers[..., None].view(np.uint8)
    return frames


def count_wrong(batch: Batch, recording: np.ndarray, held: range, settings: Settings) -> int:
    """Frames that differ from their source, which the action names, or whose episode should have left."""
    episodes, steps = batch.action[:, :1].astype(int), batch.action[:, 1:2].astype(int)
    gone = (episodes < held.start) | (episodes >= held.stop)
    wrong = 0
    for stacks, newest in ((batch.obs, steps), (batch.next_obs, steps + settings.nstep)):
        expected = source_frames(
            recording, episodes, np.maximum(newest + np.arange(1 - settings.frame_stack, 1), 0)
        )
        wrong += int((gone | (stacks != expected).any(axis=(2, 3, 4))).sum())
    return wrong


def play(buffer: ReplayBuffer, recording: np.ndarray, env: int) -> Iterator[int | None]:
    """Add one of the environment's steps at a time. Yields an episode's number at its end, and else None."""
    envs, action = buffer.settings.num_envs, np.zeros(ACTION_SHAPE, np.float32)
    yield from [None] * (env * EPISODE_STEPS // envs)  # so that episodes end apart, and in order
    for episode in count(env, envs):
        buffer.start_episode(source_frames(recording, episode, np.array([0]))[0], env=env)
        for step in range(EPISODE_STEPS):
            (frame,), last = (
                source_frames(recording, episode, np.array([step + 1])),
                step == EPISODE_STEPS - 1,
            )
            action[:2] = episode, step
            buffer.add(frame, action, 1.0, 1.0, last, env=env)
            yield episode if last else None


def soak(recording: np.ndarray, capacity: int, **options: Any) -> dict[str, Any]:
    monitor, episodes = MemoryMonitor(), PASSES * capacity // EPISODE_STEPS
    options |= {"codec": "compressed", "max_episode_steps": EPISODE_STEPS, "batch_size": BATCH_SIZE}
    with ReplayBuffer(capacity, FRAME_SHAPE, ACTION_SHAPE, **options) as buffer:
        curve, checked, wrong = [(0, monitor.measure().pss_mb)], 0, 0
        players = [play(buffer, recording, env) for env in range(buffer.settings.num_envs)]
        ended = (episode for episode in map(next, cycle(players)) if episode is not None)
        for episode in tqdm(islice(ended, episodes), total=episodes, unit="episode", mininterval=5):
            held = range(episode + 1 - capacity // EPISODE_STEPS, episode + 1)
            wrong += count_wrong(buffer.sample(), recording, held, buffer.settings)
            checked += 2 * BATCH_SIZE * buffer.settings.frame_stack
            if (episode + 1) % max(1, episodes // READINGS) == 0:
                curve.append(((episode + 1) * EPISODE_STEPS, monitor.measure().pss_mb))
        return {"curve": curve, "checked": checked, "wrong": wrong, **vars(buffer.stats())}


def grow_baseline(recording: np.ndarray, workload: Workload, limit_mb: float) -> list[tuple[int, float]]:
    monitor, baseline, steps = MemoryMonitor(), EpisodeDicts(workload), replayed_steps(recording)
    curve = [(0, monitor.measure().pss_mb)]
    while curve[-1][1] < limit_mb and curve[-1][0] < workload.capacity:
        for step in islice(steps, 4 * EPISODE_STEPS):
            baseline.add(step)
        curve.append((curve[-1][0] + 4 * EPISODE_STEPS, monitor.measure().pss_mb))
    return curve


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--task", default="walker_walk")
    parser.add_argument("--capacity", type=int, default=1_000_000)
    parser.add_argument("--memory-gb", type=float, default=5.5, help="our buffer's budget")
    parser.add_argument("--baseline-gb", type=float, default=5, help="the baseline is extrapolated from here")
    parser.add_argument("--compression-level", type=int, default=Settings.compression_level)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--num-envs", type=int, default=1, help="episodes that are open at once")
    parser.add_argument("--out", type=Path, default=Path("soak.png"))
    parser.add_argument("--plot-only", action="store_true")
    args = parser.parse_args()

    saved = args.out.with_suffix(".json")
    if not args.plot_only:
        recording, started = record(args.task, 4, EPISODE_STEPS), time.monotonic()
        with ProcessPoolExecutor(1, get_context("spawn")) as process:  # which takes its memory with it
            workload = Workload(args.task, args.capacity)
            baseline = process.submit(grow_baseline, recording, workload, args.baseline_gb * 1e3).result()
        options = {"compression_level": args.compression_level, "num_workers": args.workers}
        options["num_envs"] = args.num_envs
        ours = soak(recording, args.capacity, memory_bytes=round(args.memory_gb * 1e9), **options)
        about = {"task": args.task, "capacity": args.capacity, "seconds": time.monotonic() - started}
        saved.write_text(json.dumps(about | options | ours | {"baseline": baseline}))

    from soak_figure import draw  # Matplotlib stays out of the measured memory

    result = json.loads(saved.read_text())
    draw(result, args.out)
    memory = [pss for _, pss in result["curve"]]
    print(f"PSS {memory[0]:,.0f} MB at first, {memory[-1]:,.0f} MB at last, {max(memory):,.0f} MB at most")
    print(
        f"{result['transitions']:,} transitions held; {result['wrong']} of {result['checked']:,} frames wrong"
    )
    sys.exit(bool(result["wrong"]))


if __name__ == "__main__":
    main()
