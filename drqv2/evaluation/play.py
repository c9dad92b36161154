"""Episodes of a policy's mean action."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch

from drqv2.agent import Agent
from drqv2.envs import Environment, FrameStack
from drqv2.loggers.video import VIDEO_SIZE, Video
from drqv2.resources.randomness import own_randomness


class Episode(NamedTuple):
    reward: float
    frames: int


def play(
    agent: Agent,
    env: Environment,
    *,
    frame_stack: int,
    step: int,
    episodes: int,
    seed: int,
    video: Path | None = None,
    on_step: Callable[[], None] = lambda: None,
) -> list[Episode]:
    """`seed` decides every random number. The first episode is filmed."""
    results = []
    with own_randomness(seed), _one_thread():
        env.seed(seed)
        for number in range(episodes):
            with Video(None if number else video) as film:
                stack, outcome = FrameStack(frame_stack), env.reset()
                obs, reward, frames = stack.reset(outcome.frame), 0.0, 0
                while True:
                    if film:
                        film.add(env.render(VIDEO_SIZE))
                    if outcome.last:
                        break
                    on_step()
                    outcome = env.step(agent.act(obs, step, eval_mode=True))
                    obs, reward, frames = (
                        stack.push(outcome.frame),
                        reward + outcome.reward,
                        frames + outcome.frames,
                    )
            results.append(Episode(reward, frames))
    return results


@contextmanager
def _one_thread() -> Iterator[None]:
    """The thread count changes the order of sums, and so the returns."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
