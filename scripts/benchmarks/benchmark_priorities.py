"""Prioritised replay: against cpprb's on small transitions, and against our uniform replay on images."""

import argparse
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from statistics import median
from time import perf_counter

import cpprb
import numpy as np
from recording import record

from replay import Layout, ReplayBuffer

BATCH, STEPS = 256, 500
PRIORITIES = np.random.default_rng(0).random(BATCH)


def filled(capacity: int, episodes: np.ndarray, **options: object) -> ReplayBuffer:
    buffer = ReplayBuffer(capacity, episodes.shape[2:], (6,), max_episode_steps=STEPS, **options)
    for number in range(capacity // STEPS):
        first, *later = episodes[number % len(episodes)]
        buffer.start_episode(first)
        for frame in later:
            buffer.add(frame, np.zeros(6, np.float32), 1.0, 1.0)
        buffer.end_episode()
    return buffer


def sample_and_update(buffer: ReplayBuffer) -> Callable[[], object]:
    return lambda: buffer.update_priorities(buffer.sample(0.4).ids, PRIORITIES)


def print_rates(calls: dict[str, Callable[[], object]], rounds: int) -> None:
    """Batches a second, in interleaved rounds of half a second."""
    rates = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            start, count = perf_counter(), 0
            while (seconds := perf_counter() - start) < 0.5:
                call()
                count += 1
            rates[name].append(count / seconds)
    for name, values in rates.items():
        print(f"| {name} | {median(values):,.0f} ({min(values):,.0f} to {max(values):,.0f}) |", flush=True)


def benchmark(capacity: int, rounds: int) -> None:
    print("| Contender | Batches a second |\n|---|---|")
    vectors = np.random.default_rng(0).integers(256, size=(1, STEPS + 1, 16), dtype=np.uint8)
    observation = {"shape": 16, "dtype": np.uint8}
    fields = {"obs": observation, "next_obs": observation, "act": {"shape": 6}, "rew": {}, "done": {}}
    peer = cpprb.PrioritizedReplayBuffer(capacity, fields, alpha=0.6)
    for _ in range(capacity // STEPS):
        zeros = np.zeros((STEPS, 6))
        peer.add(obs=vectors[0, :-1], next_obs=vectors[0, 1:], act=zeros, rew=zeros[:, 0], done=zeros[:, 0])
    with filled(capacity, vectors, frame_stack=1, nstep=1, priority_exponent=0.6) as ours:
        calls = {
            "small, cpprb": lambda: peer.update_priorities(peer.sample(BATCH, 0.4)["indexes"], PRIORITIES),
            "small, ours": sample_and_update(ours),
        }
        print_rates(calls, rounds)
        tree = (
            ours.layout.reserved_bytes - Layout(replace(ours.settings, priority_exponent=None)).reserved_bytes
        )

    images = record("walker_walk", 4, STEPS)
    for codec, workers in (("raw", 0), ("compressed", 2)):
        options = {"codec": codec, "num_workers": workers, "memory_bytes": 200_000_000}
        with ExitStack() as stack:
            uniform, prioritised = (
                stack.enter_context(filled(5000, images, priority_exponent=exponent, **options))
                for exponent in (None, 0.6)
            )
            name = f"84x84, {codec}, {workers} workers"
            calls = {
                f"{name}, uniform": uniform.sample,
                f"{name}, prioritised": sample_and_update(prioritised),
            }
            print_rates(calls, rounds)
    print(f"\nThe tree adds {tree / capacity:.1f} bytes a transition.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--capacity", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    benchmark(**vars(parser.parse_args()))
