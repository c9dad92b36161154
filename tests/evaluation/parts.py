"""Small agents, wrappers and pools for the tests of evaluation."""

import os
import random
import signal
from functools import partial

import numpy as np
import torch

from drqv2.envs import Wrapper, make_env
from drqv2.evaluation import EvaluationPool, Setup


class Gazer:
    """Acts on the image, so that a wrong image changes the return."""

    def __init__(self, device="cpu", actions=1):
        self.device, self.gain = device, torch.ones(actions)

    def act(self, obs, step, eval_mode):
        return np.sin(self.gain.numpy() * obs.sum())

    def policy_state_dict(self):
        return {"gain": self.gain}

    def load_policy_state_dict(self, state):
        self.gain = state["gain"]


class Noisy(Wrapper):
    """Draws from its own generator and every global one at each step, and counts steps across episodes."""

    saved_attributes = ("steps",)
    steps = 0

    def observe(self, step):
        self.steps += 1
        noise = self.rng.random() + random.random() + np.random.random() + torch.rand(()).item()
        return step._replace(reward=step.reward + noise + self.steps)


class StepNoise(Wrapper):
    """Pays only a number that it draws at each step, from the named generator."""

    def __init__(self, env, source):
        super().__init__(env)
        self.source = source

    def step(self, action):
        reward = self.rng.random() if self.source == "own" else np.random.random()
        return super().step(action)._replace(reward=reward)


class Accident(Wrapper):
    """Does `what` at the third step of the second episode."""

    saved_attributes = ("episodes",)
    episodes = 0

    def __init__(self, env, what):
        super().__init__(env)
        self.what = what

    def begin_episode(self):
        self.episodes, self.steps = self.episodes + 1, 0

    def step(self, action):
        self.steps += 1
        if (self.episodes, self.steps) != (2, 3):
            return super().step(action)
        if self.what == "explode":
            self.physics.data.qvel[:] = 1e30
        elif self.what == "bug":
            raise ZeroDivisionError("a real bug")
        elif self.what.startswith("SIG"):
            os.kill(os.getpid(), getattr(signal, self.what))
        step = super().step(action)
        return step._replace(reward=np.nan) if self.what == "nan" else step


def small_setup(*wrappers, task="cartpole_swingup", make_agent=Gazer, skip_diverged=False):
    """Episodes of three steps."""
    settings = {"seed": 1, "action_repeat": 2, "image_size": 16, "episode_frames": 6, "wrappers": wrappers}
    return Setup(make_agent, partial(make_env, task, **settings), 3, 1, skip_diverged)


def make_pool(setup, workers, **options):
    return EvaluationPool(**setup._asdict(), workers=workers, **{"device": "cpu"} | options)
