"""Plays any episode of an evaluation, with a result that does not depend on which others it has played."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from drqv2.agent import Agent
from drqv2.envs import (
    CheckedEnvironment,
    Environment,
    FrameStack,
    PhysicsDivergenceError,
    Step,
    choose_renderer,
)
from drqv2.errors import DivergenceError
from drqv2.evaluation.acting import ActingDevice
from drqv2.loggers.video import VIDEO_SIZE, Video
from drqv2.resources.randomness import cpu_random_state, own_randomness, seed_cpu, set_random_state
from drqv2.runs import saved
from drqv2.runs.upstream.episodes import write_episode


class Setup(NamedTuple):
    """How to build the agent and the environment. To reach a worker, the factories must be picklable."""

    make_agent: Callable[[str], Agent]  # takes the name of a device
    make_env: Callable[[], Environment]
    frame_stack: int
    seed: int  # seeds the global generators while the factories run
    skip_diverged: bool  # end an episode where its physics diverges, instead of raising
    proprio: bool = False  # the agent also gets `Step.extras["proprio"]`


class Request(NamedTuple):
    """One evaluation: `episodes` episodes of a policy's mean action."""

    policy: Path | None  # a saved policy file, or None to keep the weights that `make_agent` gave
    step: int  # the training step, which is passed to `Agent.act`
    episodes: int
    seed: int  # decides every random number
    video: Path | None = None  # where to film the first episode
    record: Path | None = None  # a folder in which to write each episode as an npz file


class Episode(NamedTuple):
    """The result of one episode."""

    reward: float  # the undiscounted return
    frames: int
    diverged: bool = False  # the physics diverged, and the episode ended there
    success: float | None = None  # 0 or 1, if the environment says


def evaluation_seed(seed: int, frame: int) -> int:
    """Return the seed of the evaluation that a run with this `seed` makes at this `frame`."""
    return _derive_seed(seed, frame)


class Player:
    """An agent and an environment that play the episodes of evaluations.

    Episode k starts from the state that k earlier resets leave. What an episode's steps do to that state
    (the wrappers' `state_dict` and the global generators) is undone afterwards, so skipping an episode
    has the same effect on later ones as playing it.
    """

    def __init__(self, device: str, force_device: bool) -> None:
        self._device, self._force_device = device, force_device
        self._built_from: Setup | None = None
        self._evaluation: int | None = None

    def prepare(self, setup: Setup) -> None:
        """Build the agent and the environment, unless they were built from `setup` already."""
        if setup is self._built_from:
            return
        self.close()
        device = torch.device(self._device)
        choose_renderer((device.index or 0) if device.type == "cuda" else None)
        with own_randomness(setup.seed):
            self._acting = ActingDevice(setup.make_agent, self._device, self._force_device)
            self._env = CheckedEnvironment(setup.make_env())
        self._setup = self._built_from = setup
        self._initial_env_state = self._env.state_dict()

    def play(self, evaluation: int, request: Request, number: int, check: Callable[[], None]) -> Episode:
        """Play episode `number`, calling `check` at every step.

        `evaluation` identifies the request. Ask for its episodes in rising order; any may be left out.
        """
        with own_randomness(request.seed), _one_thread():
            if evaluation != self._evaluation:
                self._begin(request)
                self._evaluation = evaluation
            try:
                first = self._reset_to(number, check)
                if first is None:
                    return Episode(0.0, 0, diverged=True)
                if number:  # otherwise the steps of every episode would draw the same numbers
                    seed_cpu(episode_seed := _derive_seed(request.seed, number))
                    self._env.seed_wrappers(episode_seed)
                with Video(None if number else request.video) as video:
                    return self._play_to_end(first, request, number, video, check)
            except DivergenceError as error:
                error.args = (f"in the evaluation at step {request.step:,}, {error}",)
                raise

    def close(self) -> None:
        if self._built_from is not None:
            self._built_from = None
            self._env.close()

    def _begin(self, request: Request) -> None:
        policy = saved.load(request.policy, saved.POLICY)["policy"] if request.policy else None
        height, width, colours = self._env.frame_shape
        obs_shape = (colours * self._setup.frame_stack, height, width)
        proprio = self._env.reset().extras.get("proprio") if self._setup.proprio else None
        self._agent = self._acting.choose_agent(policy, obs_shape, request.step, proprio)
        # What a wrapper kept from earlier evaluations would be lost in a resume, and change the returns.
        self._env.load_state_dict(self._initial_env_state)
        seed_cpu(request.seed)
        self._env.seed(request.seed)
        self._remember(resets=0)

    def _reset_to(self, number: int, check: Callable[[], None]) -> Step | None:
        """Start episode `number`. Returns None if its reset diverges and such episodes are skipped."""
        self._env.load_state_dict(self._env_state)
        set_random_state(self._random_state)
        for _ in range(self._resets, number):
            check()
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

    def _play_to_end(
        self, outcome: Step, request: Request, number: int, video: Video, check: Callable[[], None]
    ) -> Episode:
        stack = FrameStack(self._setup.frame_stack, self._setup.proprio)
        obs, reward, frames = stack.observe(outcome, is_first=True), 0.0, 0
        steps, actions = [outcome], []
        while True:
            if video:
                self._film(video)
            if outcome.last:
                break
            check()
            action = self._agent.act(obs, request.step, eval_mode=True)
            try:
                outcome = self._env.step(action)
            except PhysicsDivergenceError:
                if not self._setup.skip_diverged:
                    raise
                return Episode(float(reward), frames, diverged=True)
            obs = stack.observe(outcome)
            reward += outcome.reward
            frames += outcome.frames
            if request.record:
                steps.append(outcome)
                actions.append(action)
        if request.record:
            _record(request.record, number, steps, np.array(actions), stack.size)
        success = outcome.extras.get("success")
        return Episode(float(reward), frames, success=None if success is None else float(success))

    def _film(self, video: Video) -> None:
        try:
            video.add(self._env.render(VIDEO_SIZE))
        except Exception as error:  # a wrapper's `render`, which the score does not need
            video.give_up(error)


def _record(folder: Path, number: int, steps: list[Step], actions: np.ndarray, frame_stack: int) -> None:
    frames, rewards, discounts = (np.array([step[field] for step in steps]) for field in range(3))
    names = [name for name in steps[0].extras if all(name in step.extras for step in steps)]
    extras = {name: np.array([step.extras[name] for step in steps]) for name in names}
    write_episode(folder, number, frames, actions, rewards[1:], discounts[1:], frame_stack, extras)


def _derive_seed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


@contextmanager
def _one_thread() -> Iterator[None]:
    """Run torch on one thread, since the thread count changes the order of sums, and so the returns."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
