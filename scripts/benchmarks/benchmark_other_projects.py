"""The replay under Stable-Baselines3. Real frames are recorded once and replayed to fill the buffers.

python scripts/benchmarks/benchmark_other_projects.py fill walker   # memory at full capacity
python scripts/benchmarks/benchmark_other_projects.py growing       # memory while episodes lengthen
python scripts/benchmarks/benchmark_other_projects.py peers         # bytes and speed beside other buffers
"""

import argparse
import itertools
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import recording
from stable_baselines3.common import buffers
from stable_baselines3.common.atari_wrappers import AtariWrapper

from drqv2.envs import make_env
from replay import MemoryMonitor, ReplayBuffer
from replay.sb3 import FrameReplayBuffer


class Case(NamedTuple):
    recorded: int  # frames
    frame_stack: int
    batch_size: int
    capacity: int
    memory_bytes: int
    n_envs: int = 1
    n_steps: int = 1


CASES = {
    "walker": Case(2_000, 3, 256, 1_000_000, 7_000_000_000),
    "Breakout": Case(10_000, 4, 32, 1_000_000, 1_000_000_000, n_envs=4, n_steps=3),
    "SpaceInvaders": Case(10_000, 4, 32, 1_000_000, 1_000_000_000, n_envs=4, n_steps=3),
    "vizdoom": Case(3_000, 4, 32, 200_000, 2_500_000_000),
}


def walker_episodes() -> Iterator[list[np.ndarray]]:
    """The running walker of recording.py, at 100x100."""
    env: Any = make_env("walker_walk", seed=0, action_repeat=2, image_size=100)
    physics, rng = env.physics, np.random.default_rng(0)
    try:
        while True:
            frames = [env.reset().frame]
            start, gait = physics.data.qpos.copy(), recording.GAITS["walker"]
            for pose in itertools.islice(
                recording._poses(physics.model, start, gait, env.step_seconds, rng), 500
            ):
                physics.data.qpos[:] = pose
                recording._place_bodies(physics)
                frames.append(env.frame())
            yield frames
    finally:
        env.close()


def game_episodes(name: str) -> Iterator[list[np.ndarray]]:
    """Random play, with the preprocessing of the examples."""
    if name == "vizdoom":
        import vizdoom.gymnasium_wrapper

        size, colours = vizdoom.ScreenResolution.RES_160X120, vizdoom.ScreenFormat.RGB24
        env = gym.make("VizdoomDefendCenter-v1", frame_skip=4, screen_resolution=size, screen_format=colours)
        env = gym.wrappers.TransformObservation(env, lambda obs: obs["screen"], None)
    else:
        env = AtariWrapper(gym.make(f"ale_py:{name}NoFrameskip-v4"))
    with env:
        env.reset(seed=0)
        env.action_space.seed(0)
        while True:
            frames, ended = [env.reset()[0].copy()], [False]
            while not any(ended):
                frame, _, *ended, _ = env.step(env.action_space.sample())
                frames.append(frame.copy())
            yield frames


def recorded_episodes(name: str) -> list[np.ndarray]:
    """Episodes of shape (steps + 1, height, width, channels), from the cache if they are there."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "drqv2"
    path = cache / f"other_projects_{name}_{CASES[name].recorded}.npz"
    if not path.exists():
        episodes, source = [], walker_episodes() if name == "walker" else game_episodes(name)
        while sum(map(len, episodes)) < CASES[name].recorded:
            episodes.append(np.array(next(source)))
        cache.mkdir(parents=True, exist_ok=True)
        np.savez(partial := path.with_suffix(".partial.npz"), *episodes)
        partial.replace(path)
    with np.load(path) as file:
        return list(file.values())


def transitions(episodes: list[np.ndarray], frame_stack: int, n_envs: int) -> Iterator[tuple]:
    """The arguments of `add` for ever, stacked as by VecFrameStack and then put channels first."""
    padding = ((frame_stack - 1, 0), (0, 0), (0, 0), (0, 0))
    padded = [np.ascontiguousarray(np.pad(frames.transpose(0, 3, 1, 2), padding)) for frames in episodes]
    steps = [
        (frames[t : t + frame_stack], frames[t + 1 : t + frame_stack + 1], t + frame_stack + 1 == len(frames))
        for frames in padded
        for t in range(len(frames) - frame_stack)
    ]
    shape, zeros = (n_envs, -1, *episodes[0].shape[1:3]), np.zeros(n_envs, np.int64)
    for now in itertools.count():
        each = (steps[(now + env * len(steps) // n_envs) % len(steps)] for env in range(n_envs))
        obs, next_obs, done = map(np.array, zip(*each, strict=True))
        yield obs.reshape(shape), next_obs.reshape(shape), zeros, zeros, done, [{}] * n_envs


def spaces(step: tuple) -> tuple[gym.Space, gym.Space]:
    return gym.spaces.Box(0, 255, step[0].shape[1:], np.uint8), gym.spaces.Discrete(4)


def fill(name: str, level: int) -> None:
    case, monitor = CASES[name], MemoryMonitor()
    steps = transitions(recorded_episodes(name), case.frame_stack, case.n_envs)
    options = {key: getattr(case, key) for key in ("n_envs", "frame_stack", "n_steps", "memory_bytes")}
    buffer = FrameReplayBuffer(
        case.capacity, *spaces(next(steps)), gamma=0.99, compression_level=level, **options
    )
    before = monitor.measure().pss_mb
    for step in itertools.islice(steps, int(1.02 * case.capacity / case.n_envs)):
        buffer.add(*step)
    buffer.sample(case.batch_size)
    stats, growth = buffer.replay.stats(), monitor.measure().pss_mb - before
    print(
        f"{name}: {stats.transitions:,} transitions of {stats.used_bytes / stats.transitions:,.0f} bytes, "
        f"{stats.reserved_bytes / 1e6:,.0f} MB reserved, PSS up by {growth:,.0f} MB; "
        f"Stable-Baselines3's observations would take {2 * step[0][0].size * case.capacity / 1e9:.1f} GB"
    )


def growing(level: int) -> None:
    frames = itertools.cycle(np.concatenate(recorded_episodes("SpaceInvaders")))
    monitor, sizes, capacity = MemoryMonitor(), [], 50_000
    episodes = {"min_episode_steps": 10, "max_episode_steps": 10_000}
    storage = {"codec": "compressed", "memory_bytes": 160_000_000, "compression_level": level}
    with ReplayBuffer(capacity, (84, 84, 1), (), action_dtype=np.int64, **episodes, **storage) as buffer:
        for length in (10, 30, 100, 300, 1_000, 3_000, 10_000):
            for _ in range(capacity // length):
                buffer.start_episode(next(frames))
                for step in range(1, length + 1):
                    buffer.add(next(frames), 0, 0.0, 1.0, last=step == length)
            buffer.sample()
            sizes.append(monitor.measure().pss_mb)
            print(f"episodes of {length:,} steps: {len(buffer):,} transitions, PSS {sizes[-1]:.1f} MB")
    print(f"PSS varied by {max(sizes) - min(sizes):.1f} MB, or {max(sizes) / min(sizes) - 1:.2%}")


def held_bytes(buffer: buffers.ReplayBuffer) -> int:
    if isinstance(buffer, FrameReplayBuffer):
        return buffer.replay.stats().used_bytes
    arrays = [value for value in vars(buffer).values() if isinstance(value, np.ndarray)]
    return sum(a.nbytes + (sum(map(len, a.flat)) if a.dtype == object else 0) for a in arrays)


def peers(name: str, level: int, capacity: int = 4_000, seconds: float = 1.0) -> None:
    from sb3_extra_buffers.compressed import CompressedReplayBuffer

    case, episodes = CASES[name], recorded_episodes(name)
    raw = {"frame_stack": case.frame_stack}
    contenders = {
        "Stable-Baselines3": (buffers.ReplayBuffer, {}),
        "sb3-extra-buffers": (CompressedReplayBuffer, {"compression_method": "zstd3"}),
        "ours, raw": (FrameReplayBuffer, raw),
        "ours, compressed": (FrameReplayBuffer, raw | {"memory_bytes": 10**8, "compression_level": level}),
    }
    for label, (kind, options) in contenders.items():
        steps = transitions(episodes, case.frame_stack, 1)
        buffer = kind(capacity, *spaces(next(steps)), device="cpu", **options)
        adding = 0.0
        for step in itertools.islice(steps, capacity):
            start = time.perf_counter()
            buffer.add(*step)
            adding += time.perf_counter() - start
        batches, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            buffer.sample(case.batch_size)
            batches += 1
        print(
            f"{name}, {label}: {held_bytes(buffer) / buffer.size():,.0f} bytes a transition, "
            f"{batches / elapsed:,.0f} batches of {case.batch_size} a second, "
            f"{adding / capacity * 1e3:.2f} ms an add"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["fill", "growing", "peers"])
    parser.add_argument("case", nargs="?", choices=CASES, help="default: all")
    parser.add_argument("--level", type=int, default=3, help="compression level")
    args = parser.parse_args()
    if args.part == "growing":
        growing(args.level)
        return
    for name in [args.case] if args.case else CASES:
        (fill if args.part == "fill" else peers)(name, args.level)


if __name__ == "__main__":
    main()
