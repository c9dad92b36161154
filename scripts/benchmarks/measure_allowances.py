"""Measure the bytes per frame behind drqv2/envs/allowances.py.

The tasks of a domain share a scene, so the one that shows the most stands for it. Its recordings go through
the real compressed replay. The first episodes only give the codec its reference; the later ones are counted.
"""

import argparse
import math

import numpy as np
from recording import record

from drqv2.envs import bytes_per_frame
from replay import ReplayBuffer

TASKS = (
    "acrobot_swingup",
    "cartpole_swingup",
    "cheetah_run",
    "cup_catch",
    "dog_run",
    "finger_turn_easy",
    "hopper_hop",
    "humanoid_run",
    "manipulator_bring_ball",
    "pendulum_swingup",
    "quadruped_run",
    "reach_duplo",
    "reacher_easy",
    "walker_walk",
)
HEADROOM = 1.35
SMALLEST_ALLOWANCE = 1000  # on a nearly still scene, a small surprise is a large share
LARGEST_ALLOWANCE = 9600  # keeps a million transitions, with their index, under 10 GB
REFERENCE_EPISODES = 2


def measure(episodes: np.ndarray) -> float:
    """Stored bytes per frame, without the index, once the replay has its reference."""
    # This capacity is enough for a reference of full size, as in the paper's buffer.
    settings = {"codec": "compressed", "memory_bytes": 100_000_000, "batch_size": 1, "num_workers": 0}
    with ReplayBuffer(20_000, episodes.shape[2:], (1,), **settings) as buffer:
        used = []
        for first, *later in episodes:
            buffer.start_episode(first)
            for frame in later:
                buffer.add(frame, np.zeros(1, np.float32), reward=0.0, discount=1.0)
            buffer.end_episode()
            used.append(buffer.stats().used_bytes)
        # This skips one more episode, whose share of the bytes includes the reference itself.
        counted = np.diff(used)[REFERENCE_EPISODES:]
        return counted.mean() / episodes.shape[1] - buffer.layout.row_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description="Print each task's measured bytes per frame as a table.")
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--steps", type=int, default=50, help="of each of the six episodes")
    args = parser.parse_args()

    print("| Task | Fast | Random | Suggested | Allowance now |\n|---|--:|--:|--:|--:|")
    for task in args.tasks:
        fast, random = (measure(record(task, 6, args.steps, motion)) for motion in ("fast", "random"))
        with_headroom = 100 * math.ceil(HEADROOM * max(fast, random) / 100)
        suggested = np.clip(with_headroom, SMALLEST_ALLOWANCE, LARGEST_ALLOWANCE)
        allowance = bytes_per_frame(task) or "none"
        print(f"| {task} | {fast:.0f} | {random:.0f} | {suggested} | {allowance} |", flush=True)


if __name__ == "__main__":
    main()
