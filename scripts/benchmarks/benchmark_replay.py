"""The replay against its peers, on recorded frames, as Markdown tables. Needs `pip install -e ".[peers]"`.

bytes     what a transition uses on six tasks
memory    bytes per transition by the PSS of each contender's process tree, one contender at a time
sampling  batches a second, in interleaved rounds
add       the cost of adding a step every 2 ms
scale     sampling from 1,000,000 transitions against 100,000
window    the time for each decoded image, with a window of 5 observations and without
"""

import argparse
import math
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from importlib.util import find_spec
from itertools import islice
from typing import Any

import numpy as np
from recording import record
from replay_peers.ours import Ours, bytes_used
from replay_peers.roster import ROSTER
from replay_peers.trial import RECORDED_EPISODES, TrialProcess
from replay_peers.workload import EPISODE_STEPS, FRAME_SHAPE, Workload, replayed_steps

TASKS = ("cartpole_swingup", "reacher_easy", "cheetah_run", "walker_walk", "quadruped_run", "humanoid_run")
# The reacher's target moves only between episodes, so its reference gains from seeing many.
RECORDINGS = [*((task, 6, 50) for task in TASKS), ("reacher_easy", 36, 10)]
TIMED_CAPACITY = 5_000  # all contenders are in memory at once


def print_table(header: list[str], rows: Iterable[list[str]]) -> None:
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(row) + " |", flush=True)


def median_and_range(values: list[float]) -> str:
    return f"{np.median(values):,.0f} ({min(values):,.0f} to {max(values):,.0f})"


def interleave(
    trials: Mapping[str, tuple[str, Workload]], args: argparse.Namespace, *request: Any
) -> dict[str, list[Any]]:
    """Fill every trial, then let them take turns."""
    with ExitStack() as stack:
        processes = {key: stack.enter_context(closing(TrialProcess(*trial))) for key, trial in trials.items()}
        for process in processes.values():
            process.filled.result()
        if args.pause:
            input("Filled. Press Enter when the machine is quiet.\n")
        rounds = [[process.ask(*request) for process in processes.values()] for _ in range(args.rounds)]
    return dict(zip(trials, map(list, zip(*rounds, strict=True)), strict=True))


def workload(args: argparse.Namespace, capacity: int) -> Workload:
    record(args.task, RECORDED_EPISODES, EPISODE_STEPS)  # once, before the contenders all want it
    return Workload(args.task, capacity, args.nstep, args.batch_size)


def measure_bytes(names: list[str], args: argparse.Namespace) -> None:
    rows = (
        [task, f"{n} x {steps}", f"{bytes_used(record(task, n, steps)):,.0f}"]
        for task, n, steps in RECORDINGS
    )
    print_table(["Task", "Episodes x steps", "Bytes used per transition"], rows)


def measure_memory(names: list[str], args: argparse.Namespace) -> None:
    def row(name: str) -> list[str]:
        fits = int(args.memory_gb * 1e9 / (ROSTER[name].frames * math.prod(FRAME_SHAPE)))
        capacity = min(args.capacity or 100_000, max(1, fits // 10_000) * 10_000)
        with closing(TrialProcess(name, workload(args, capacity))) as process:
            per_transition, private_mb = process.ask("memory")
        return [name, f"{capacity:,}", f"{per_transition:,.0f}", f"{private_mb:,.0f}" if private_mb else ""]

    print_table(
        ["Contender", "Transitions", "Bytes per transition", "Private MB per worker"], map(row, names)
    )


def measure_sampling(names: list[str], args: argparse.Namespace) -> None:
    shared = workload(args, args.capacity or TIMED_CAPACITY)
    rates = interleave({name: (name, shared) for name in names}, args, "batches_per_second", args.seconds)
    print_table(["Contender", "Batches a second"], ([name, median_and_range(rates[name])] for name in names))


def measure_add(names: list[str], args: argparse.Namespace) -> None:
    shared = workload(args, args.capacity or TIMED_CAPACITY)
    seconds = interleave({name: (name, shared) for name in names}, args, "add_seconds")
    rows = (
        [name, median_and_range(list(1e6 * np.mean(episodes, axis=1))), f"{1e3 * np.max(episodes):.1f}"]
        for name, episodes in seconds.items()
    )
    print_table(["Contender", "Mean add of an episode, µs", "Longest add, ms"], rows)


def measure_scale(names: list[str], args: argparse.Namespace) -> None:
    large = args.capacity or 1_000_000
    trials = {f"{n:,}": ("ours, compressed, workers=2", workload(args, n)) for n in (large // 10, large)}
    rates = interleave(trials, args, "batches_per_second", args.seconds)
    print_table(["Transitions", "Batches a second"], ([n, median_and_range(rates[n])] for n in trials))


def measure_window(names: list[str], args: argparse.Namespace) -> None:
    shared = workload(args, args.capacity or 20_000)
    kinds = {"plain": Ours(shared, "compressed", 0), "window of 5": Ours(shared, "compressed", 0, window=5)}
    for step in islice(replayed_steps(record(args.task, RECORDED_EPISODES, EPISODE_STEPS)), shared.capacity):
        for contender in kinds.values():
            contender.add(step)
    nanoseconds: dict[str, list[float]] = {name: [] for name in kinds}
    for _ in range(10 * args.rounds):
        for name, contender in kinds.items():
            started = time.process_time_ns()
            rows = contender.buffer.peek().rows
            contender.sample()
            nanoseconds[name].append((time.process_time_ns() - started) / len(np.unique(rows)))
    print_table(
        ["Batch", "ns for each decoded image"], ([n, median_and_range(nanoseconds[n])] for n in kinds)
    )


PARTS = {
    "bytes": measure_bytes,
    "memory": measure_memory,
    "sampling": measure_sampling,
    "add": measure_add,
    "scale": measure_scale,
    "window": measure_window,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--task", default="walker_walk")
    parser.add_argument("--nstep", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument(
        "--capacity", type=int, help=f"a multiple of {EPISODE_STEPS}; each part has a default"
    )
    parser.add_argument(
        "--memory-gb", type=float, default=8, help="memory: lowers a capacity that needs more"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.4, help="of sampling, per contender and round")
    parser.add_argument("--only", default="", help="a regular expression for the contenders' names")
    parser.add_argument("--pause", action="store_true", help="wait for Enter between filling and timing")
    args = parser.parse_args()
    if args.capacity is not None and (args.capacity < 2 * EPISODE_STEPS or args.capacity % EPISODE_STEPS):
        parser.error(f"--capacity must be two or more whole episodes of {EPISODE_STEPS} steps")

    names = []
    for name in filter(re.compile(args.only).search, ROSTER):
        if all(find_spec(module.partition(".")[0]) for module in ROSTER[name].modules):
            names.append(name)
        else:
            print(f"{name} is left out: it is not installed")
    PARTS[args.part](names, args)


if __name__ == "__main__":
    main()
