"""Wrappers that tests name in `_target_`. They import no torch, so their processes start quickly."""

import os
import signal
import time
from pathlib import Path

import numpy as np

from drqv2.envs import Wrapper


class Sketch(Wrapper):
    """Real physics, drawn as stripes: software rendering is most of what a small run costs."""

    def __init__(self, env):
        super().__init__(env)
        env.frame = self.draw

    def draw(self):
        position = self.env.physics.data.qpos
        stripes = np.sin(np.arange(self.frame_shape[0])[:, None] + 9 * np.resize(position, 3)) * 127 + 128
        return np.repeat(stripes.astype(np.uint8)[:, None], self.frame_shape[1], axis=1)


class LateTorch(Wrapper):
    def observe(self, step):
        import torch

        return step._replace(reward=torch.rand(()).item())


class Stingy(Wrapper):
    def observe(self, step):
        return step._replace(reward=step.reward / 10)


class Blank(Wrapper):
    def observe(self, step):
        return step._replace(frame=np.zeros_like(step.frame))


class Mishap(Wrapper):
    """Does what the variable MISHAP says (`what@count`) at that step of this process.

    It is not in the config, so the run can be resumed without it."""

    variable = "MISHAP"
    unsaved_attributes = ("what", "countdown", "hoard")

    def __init__(self, env):
        super().__init__(env)
        self.what, _, count = os.environ.get(self.variable, "@-1").partition("@")
        self.countdown, self.hoard = int(count), []

    def step(self, action):
        self.countdown -= 1
        if self.countdown == 0 and self.what.startswith("SIG"):
            os.kill(os.getpid(), getattr(signal, self.what))
        elif self.countdown == 0 and self.what == "explode":
            self.env.env.physics.data.qvel[:] = 1e30
        elif self.countdown == 0 and self.what == "hang":
            time.sleep(1000)
        elif self.countdown == 0 and self.what == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        elif self.countdown == 0 and self.what == "bug":
            raise ZeroDivisionError("a real bug")
        elif self.countdown == 0 and self.what.startswith("rename "):
            Path(self.what[7:]).rename(self.what[7:] + "-renamed")
        elif self.countdown <= 0 and self.what == "leak":
            while not Path(os.environ["LEAK_WHEN"]).exists():
                time.sleep(0.02)
            self.hoard.append(np.ones(500_000))
            time.sleep(0.1)
        return super().step(action)


class EvalMishap(Mishap):
    variable = "EVAL_MISHAP"


class Uneven(Wrapper):
    """Ends each episode after a number of steps that it draws."""

    def begin_episode(self):
        self.left = int(self.rng.integers(3, 12))

    def step(self, action):
        self.left -= 1
        step = super().step(action)
        return step._replace(last=step.last or self.left == 0)


class Dawdling(Wrapper):
    """Takes a time over each step that no seed decides."""

    def step(self, action):
        time.sleep(os.urandom(1)[0] / 100_000)
        return super().step(action)


class Forgetful(Wrapper):
    """Pays more with each episode, and keeps the count where no snapshot finds it."""

    def __init__(self, env):
        super().__init__(env)
        self.next_bonus = iter(range(10**6)).__next__

    def step(self, action):
        step = super().step(action)
        return step._replace(reward=step.reward + self.next_bonus())


class Unseeded(Wrapper):
    """Pays what no seed decides."""

    def observe(self, step):
        return step._replace(reward=np.random.default_rng().random())


class Tally(Wrapper):
    """Pays more with each step, and neither hands out nor takes a copy of its state."""

    unsaved_attributes = ("counts",)

    def __init__(self, env):
        super().__init__(env)
        self.counts = [0]

    def observe(self, step):
        self.counts[0] += 1
        return step._replace(reward=step.reward + self.counts[0])

    def state_dict(self):
        return super().state_dict() | {"counts": self.counts}

    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.counts = state["counts"]
