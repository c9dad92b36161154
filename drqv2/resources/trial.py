"""A short trial of an environment, which finds what no table says about it."""

import math
import sys
from collections.abc import Callable
from contextlib import closing
from statistics import fmean
from typing import Any

import numpy as np
import psutil
import zstandard

from drqv2.envs import CheckedEnvironment, Environment, Step
from drqv2.envs.external.environment import ExternalEnvironment
from drqv2.resources.randomness import own_randomness

_EPISODES, _STEPS, _LONGEST_CLIP, _LONGEST_COMPARISON = 3, 60, 30, 200
_HEADROOM = 1.25


def try_environment(make: Callable[[], Environment]) -> dict[str, Any]:
    """Play some random steps, and return plain values: shapes, sizes, and whether episodes repeat."""
    before = _resident_bytes()
    with own_randomness(0), closing(CheckedEnvironment(make())) as env:
        env.seed(0)
        episodes: list[list[Step]] = []
        while len(episodes) < _EPISODES or sum(map(len, episodes)) < _STEPS:
            episodes.append(_play(env, len(episodes)))
        first_bytes = _resident_bytes() - before
        # DeepMind Control is known to repeat, and is slow to render in software.
        longest = _LONGEST_COMPARISON if isinstance(env.innermost, ExternalEnvironment) else _LONGEST_CLIP
        state, expected = env.state_dict(), _play(env, 0, longest)
        found: dict[str, Any] = {
            "uses_mujoco": "mujoco" in sys.modules,
            "action_shape": list(env.action_shape),
            "episode_frames": getattr(env.innermost, "episode_frames", None),
        }
    before = _resident_bytes()
    with own_randomness(0), closing(make()) as fresh:  # as in a resume
        fresh.load_state_dict(state)
        actual = _play(fresh, 0, longest)
        found["memory_bytes"] = [max(first_bytes, 0), max(_resident_bytes() - before, 0)]

    steps = [step for episode in episodes for step in episode]
    # Each image alone, with no reference: the buffer does better, whatever a trained policy comes to see.
    size = fmean(len(zstandard.compress(step.frame.tobytes(), 7)) for step in steps)
    return found | {
        "images": len(steps),
        "image_bytes": min(math.ceil(_HEADROOM * size), steps[0].frame.size),
        "shortest_episode": min(len(episode) - 1 for episode in episodes),
        "proprio_dim": np.size(steps[0].extras.get("proprio", ())),
        "reports_success": any("success" in step.extras for step in [*steps, *expected]),
        "repeats": len(actual) == len(expected) and all(map(_same, actual, expected)),
    }


def _play(env: Any, seed: int, longest: int = _LONGEST_CLIP) -> list[Step]:
    random = np.random.default_rng(seed)
    with own_randomness(seed):
        steps = [env.reset()]
        while not steps[-1].last and len(steps) <= longest:
            steps.append(env.step(random.uniform(-1, 1, env.action_shape).astype(np.float32)))
    return steps


def _resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def _same(one: Step, other: Step) -> bool:
    same_proprio = np.array_equal(one.extras.get("proprio", 0), other.extras.get("proprio", 0))
    return one[1:4] == other[1:4] and np.array_equal(one.frame, other.frame) and same_proprio
