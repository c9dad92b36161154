"""Small agents, wrappers and pools for the tests of evaluation."""

import itertools
import os
import random
import signal
import threading
from functools import partial

import numpy as np
import torch

from drqv2.envs import Wrapper, make_env
from drqv2.evaluation.request import PLAIN, Setup


class Gazer:
    """Acts on the image, so that a wrong image changes the return."""

    def __init__(self):
        self.gain = torch.ones(1)

    def act(self, obs, step, eval_mode):
        return np.sin(self.gain.numpy() * obs.sum())

    def policy_state_dict(self):
        return {"gain": self.gain}

    def load_policy_state_dict(self, state):
        self.gain = state["gain"]


class Smoother(Gazer):
    """Remembers its last action."""

    last = 0.0

    def act(self, obs, step, eval_mode):
        self.last = (self.last + super().act(obs, step, eval_mode)) / 2
        return self.last


class LockedSmoother(Smoother):
    """Cannot be copied."""

    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


class Heavier(Wrapper):
    """Scales the masses `when` it is built, at each reset, or at each episode's first step."""

    def __init__(self, env, when):
        super().__init__(env)
        self.when = when
        self.scale("built")

    def scale(self, moment):
        if moment == self.when:
            self.physics.model.body_mass[:] *= 3

    def begin_episode(self):
        self.is_first = True
        self.scale("reset")

    def step(self, action):
        if self.is_first:
            self.scale("step")
        self.is_first = False
        return super().step(action)


class HiddenCount(Wrapper):
    """Pays for each reset so far, and counts them where no `state_dict` can look."""

    def __init__(self, env):
        super().__init__(env)
        self.count = itertools.count().__next__

    def reset(self):
        self.pay = self.count()
        return super().reset()

    def observe(self, step):
        return step._replace(reward=self.pay)


class Blind(Wrapper):
    def observe(self, step):
        return step._replace(frame=np.full_like(step.frame, 200))


class Succeeding(Wrapper):
    def observe(self, step):
        return step._replace(extras={**step.extras, "success": np.float32(1)})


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


def small_setup(*wrappers, make_agent=Gazer, skip_diverged=False, **conditions):
    """Episodes of three steps. Each of `conditions` is one more wrapper."""
    make = partial(make_env, "cartpole_swingup", seed=1, action_repeat=2, image_size=16, episode_frames=6)
    factories = {name: partial(make, wrappers=(*wrappers, each)) for name, each in conditions.items()}
    return Setup(make_agent, {PLAIN: partial(make, wrappers=wrappers), **factories}, 3, 1, skip_diverged)
