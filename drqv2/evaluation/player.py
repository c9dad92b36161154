"""Plays any episodes of an evaluation, with results that do not depend on which others it has played."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import torch

from drqv2.agent import Agent
from drqv2.envs import CheckedEnvironment, FrameStack, PhysicsDivergenceError, Step, choose_renderer
from drqv2.errors import DivergenceError
from drqv2.evaluation.request import PLAIN, Episode, Request, Setup, derive_seed, mean_discounted_return
from drqv2.loggers.video import Video, save_picture
from drqv2.resources.randomness import cpu_random_state, own_randomness, seed_cpu, set_random_state
from drqv2.runs import saved
from drqv2.runs.upstream.episodes import write_episode


class Player:
    """An agent and one environment at a time, which renders on the CUDA device `card` if there is one.

    Episode k starts from the generators and counters that k earlier resets leave, with the agent and the
    simulator's model as they were built. What its steps change is undone, so skipping an episode has the
    same effect on later ones as playing it.

    Args:
        check: Called at every step. It raises to stop.
    """

    def __init__(self, setup: Setup, card: int | None, check: Callable[[], None] = lambda: None) -> None:
        choose_renderer(card)
        self._check = check
        self._condition: str | None = None  # of the environment that is open
        self._use(setup)

    def play(
        self, request: Request, share: Mapping[str, range], setup: Setup | None
    ) -> dict[tuple[str, int], Episode]:
        """Play the episodes whose numbers `share` lists for each condition, with a new `setup` if given."""
        if setup:
            self._use(setup)
        played = {}
        with own_randomness(request.seed), _one_thread():
            if request.policy:
                self._agent.load_policy_state_dict(saved.load(request.policy, saved.POLICY)["policy"])
            for condition in filter(share.get, share):
                try:
                    self._begin(condition, request.seed)
                    for number in share[condition]:
                        played[condition, number] = self._play_episode(request, condition, number)
                except DivergenceError as error:
                    under = "" if condition == PLAIN else f" under {condition}"
                    error.args = (f"in the evaluation{under} at step {request.step:,}, {error}",)
                    raise
        return played

    def close(self) -> None:
        if self._condition:
            self._condition = None
            self._env.close()

    def _use(self, setup: Setup) -> None:
        self._setup = setup
        self._agent = self._new_agent()
        self._open(PLAIN)

    def _new_agent(self) -> Agent:
        with own_randomness(self._setup.seed):
            return self._setup.make_agent()

    def _open(self, condition: str) -> None:
        self.close()
        with own_randomness(self._setup.seed):
            self._env = CheckedEnvironment(self._setup.conditions[condition]())
        self._condition, self._built_state, self._resets = condition, self._env.state_dict(), 0

    def _begin(self, condition: str, seed: int) -> None:
        """Make the environment as it was built, so that earlier evaluations have no effect on this one."""
        if condition != self._condition or (self._resets and self._setup.has_user_code):
            self._open(condition)
        self._env.load_state_dict(self._built_state)
        seed_cpu(seed)
        self._env.seed(seed)
        self._remember(resets=0)

    def _play_episode(self, request: Request, condition: str, number: int) -> Episode:
        agent, first = self._unused_agent(), self._reset_to(number)
        if first is None:
            return Episode(0.0, 0, diverged=True)
        if number:  # otherwise the steps of every episode would draw the same numbers
            seed_cpu(episode_seed := derive_seed(request.seed, number))
            self._env.seed_wrappers(episode_seed)
        elif condition in request.pictures:
            save_picture(request.pictures[condition], first.frame)
        stack = FrameStack(self._setup.frame_stack, self._setup.proprio)
        step, obs, reward, frames = first, stack.observe(first, is_first=True), 0.0, 0
        record = request.record if condition == PLAIN else None
        steps, actions, rewards, discounts = [first], [], list[float](), list[float]()
        with Video(None if number else request.videos.get(condition)) as video:
            video.film(self._env.render)
            while not step.last:
                self._check()
                action = agent.act(obs, request.step, eval_mode=True)
                try:
                    step = self._env.step(np.array(action))  # a copy, since a wrapper may write to it
                except PhysicsDivergenceError:
                    if not self._setup.skip_diverged:
                        raise
                    value = mean_discounted_return(rewards, discounts)
                    return Episode(float(reward), frames, diverged=True, discounted_return=value)
                video.film(self._env.render)
                obs, reward, frames = stack.observe(step), reward + step.reward, frames + step.frames
                rewards.append(float(step.reward))
                discounts.append(self._setup.discount * float(step.discount))
                if record:
                    steps.append(step)
                    actions.append(np.array(action))
        if record:
            self._record(record, number, steps, np.array(actions))
        success = None if step.extras.get("success") is None else float(step.extras["success"])
        value = mean_discounted_return(rewards, discounts)
        return Episode(float(reward), frames, success=success, discounted_return=value)

    def _unused_agent(self) -> Agent:
        """Return an agent that is as if it had never acted. A user's may have memory, or adapt as it acts."""
        if not self._setup.has_user_code:
            return self._agent
        try:
            return copy.deepcopy(self._agent)
        except Exception:  # it holds a lock, a file or a computed tensor
            agent = self._new_agent()
            agent.load_policy_state_dict(copy.deepcopy(self._agent.policy_state_dict()))
            return agent

    def _reset_to(self, number: int) -> Step | None:
        """Start episode `number`. Returns None if its reset diverges and such episodes are skipped."""
        self._env.load_state_dict(self._env_state)
        set_random_state(self._random_state)
        for _ in range(self._resets, number):
            self._check()
            with suppress(PhysicsDivergenceError):  # whoever plays that episode reports it
                self._env.skip_episode()
        try:
            return self._env.reset()
        except PhysicsDivergenceError:
            if not self._setup.skip_diverged:
                raise
            return None
        finally:
            self._remember(resets=number + 1)

    def _remember(self, resets: int) -> None:
        self._resets, self._env_state, self._random_state = resets, self._env.state_dict(), cpu_random_state()

    def _record(self, folder: Path, number: int, steps: list[Step], actions: np.ndarray) -> None:
        frames, rewards, discounts = (np.array([step[field] for step in steps]) for field in range(3))
        names = [name for name in steps[0].extras if all(name in step.extras for step in steps)]
        extras = {name: np.array([step.extras[name] for step in steps]) for name in names}
        arrays = frames, actions, rewards[1:], discounts[1:]
        write_episode(folder, number, *arrays, self._setup.frame_stack, extras, self._setup.made_with)


@contextmanager
def _one_thread() -> Iterator[None]:
    """Run torch on one thread, since the thread count changes the order of sums, and so the returns."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
