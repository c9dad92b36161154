"""What an evaluation is played with, what it asks for, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, Self

import numpy as np

from drqv2 import targets
from drqv2.agent import Agent
from drqv2.build.environment import environment_factory
from drqv2.config import Config
from drqv2.envs import Environment
from drqv2.envs.tasks import is_external
from drqv2.runs.conventions import made_with
from drqv2.runs.trust import is_own_class

PLAIN = "plain"  # the condition that changes nothing


class Setup(NamedTuple):
    """How to build the agent and the environments. To reach a worker, the factories must be picklable."""

    make_agent: Callable[[], Agent]
    conditions: Mapping[str, Callable[[], Environment]]  # by name, `PLAIN` first
    frame_stack: int
    seed: int  # seeds the global generators while the factories run
    skip_diverged: bool = False  # end an episode where its physics diverges, instead of raising
    proprio: bool = False  # the agent also gets `Step.extras["proprio"]`
    has_user_code: bool = True  # a user's class may keep state that no `state_dict` shows
    made_with: Mapping[str, Any] | None = None  # stored with recorded episodes
    discount: float = 1.0  # for each step, in `Episode.discounted_return`

    @classmethod
    def from_config(cls, config: Config, make_agent: Callable[[], Agent]) -> Self:
        entries = {each if isinstance(each, str) else each["name"]: each for each in config.eval_conditions}
        conditions = {
            name: environment_factory(config, for_training=False, condition=entry)
            for name, entry in ({PLAIN: None} | entries).items()
        }
        nodes = targets.target_nodes([config.agent, config.eval_wrappers, config.eval_conditions])
        is_own = all(is_own_class(node["_target_"]) for _, node in nodes)
        return cls(
            make_agent,
            conditions,
            config.frame_stack,
            config.seed,
            config.skip_diverged_episodes,
            proprio=bool(config.proprio),
            has_user_code=is_external(config.task_name) or not is_own,
            made_with=made_with(config.values, config.eval_wrappers),
            discount=config.discount,
        )


class Request(NamedTuple):
    """One evaluation: `episodes` episodes of a policy's mean action under each condition."""

    policy: Path | None  # a saved policy file, or None to keep the weights that `make_agent` gave
    step: int  # the training step, which is passed to `Agent.act`
    episodes: int
    seed: int  # decides every random number, and is the same for every condition
    videos: Mapping[str, Path] = {}  # where to film each condition's first episode
    pictures: Mapping[str, Path] = {}  # where to save each condition's first image
    record: Path | None = None  # a folder in which to write the plain episodes as npz files


class Episode(NamedTuple):
    reward: float  # the undiscounted return
    frames: int
    diverged: bool = False  # the physics diverged, and the episode ended there
    success: float | None = None  # 0 or 1, if the environment says
    discounted_return: float = 0.0  # what a perfect critic would say, on average over its steps


Results = dict[str, list[Episode]]  # by condition


def reports_success(results: Results) -> bool:
    """Some environments mention success only when there is one, so one episode that does is enough."""
    return any(episode.success is not None for episodes in results.values() for episode in episodes)


def mean_discounted_return(rewards: Sequence[float], discounts: Sequence[float]) -> float:
    """Return the mean over an episode's steps of the discounted return from there on.

    A critic knows of no time limit, so the return that one cuts off is taken to go on at the same rate.
    """
    returns, total, cut_off = [], 0.0, 1.0
    for reward, discount in zip(reversed(rewards), reversed(discounts), strict=True):
        total, cut_off = reward + discount * total, discount * cut_off
        returns.append(total / (1 - cut_off) if cut_off < 1 else total)
    return fmean(returns) if returns else 0.0


def with_condition(name: str, condition: str) -> str:
    """Return the name of a column or a file for a condition, such as episode_reward_color_hard."""
    return name if condition == PLAIN else f"{name}_{condition}"


def derive_seed(seed: int, number: int) -> int:
    """Return the seed of a run's evaluation at a frame, or of an evaluation's episode."""
    return int(np.random.SeedSequence([seed, number]).generate_state(1)[0])
