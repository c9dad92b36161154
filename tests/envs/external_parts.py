"""Environments of each kind that a user may bring."""

import mmap
import os

import dm_env
import gymnasium
import numpy as np
from dm_env import specs
from gymnasium.spaces import Box, Discrete

from drqv2.envs import Step

SPACES = {"box": Box(0, 10, (2,)), "discrete": Discrete(3), "unbounded": Box(-np.inf, np.inf, (2,))}


class Toy:
    """Pays the first component of its action. Terminates after 1 to 9 steps, or is cut off at `limit`."""

    def __init__(self, limit=6, actions="box", fault=None, terminates=True, key="is_success"):
        self.action_space, self.limit, self.fault = SPACES[actions], limit, fault
        self.terminates, self.key = terminates, key
        self.ballast = mmap.mmap(-1, 100_000_000 if fault == "heavy" else 1)
        np.frombuffer(self.ballast, np.uint8)[:] = 1

    def reset(self, *, seed):
        self.random = np.random.default_rng(os.urandom(4)[0] if self.fault == "unseeded" else seed)
        self.steps, self.end = 0, self.random.integers(1, 10) if self.terminates else None
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        ends, info = (self.steps == self.end, self.steps == self.limit), {self.key: action[0] > 5}
        if self.fault == "truncating":
            ends = False, any(ends)
        if self.fault == "modest":  # mentions success only when there is one
            info = {"success": True} if any(ends) and self.end % 2 else {}
        return self.observe(), action[0], *ends[self.fault == "old" :], info

    def observe(self):
        side = 20 + self.steps * (self.fault == "growing")
        if self.fault == "stacked":
            return np.zeros((4, side, side), np.uint8)
        images = {name: self.random.integers(256, size=(side, side, 3), dtype=np.uint8) for name in "ab"}
        return {"joints": {"angle": self.steps / 10, "speed": [1, 2]}} | (
            {} if self.fault == "blind" else images
        )


class DmToy(dm_env.Environment):
    def reset(self):
        self.steps = 0
        return dm_env.restart({"pixels": np.zeros((3, 8, 8), np.uint8)})

    def step(self, action):
        self.steps += 1
        kind = dm_env.truncation if self.steps == 4 else dm_env.transition
        return kind(action[0], {"pixels": np.full((3, 8, 8), self.steps, np.uint8)})

    def action_spec(self):
        return specs.BoundedArray((2,), np.float64, 0, 10)

    def observation_spec(self):
        return {}


class OwnToy:
    action_shape = (2,)

    def seed(self, seed):
        self.steps = 0

    def reset(self):
        return Step(np.zeros((8, 8, 3), np.uint8), 0.0, 1.0, False, {}, 0)

    def step(self, action):
        self.steps += 1
        return Step(np.full((8, 8, 3), self.steps, np.uint8), 5 + 5 * action[0], 1.0, self.steps == 4, {}, 1)

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


def suite_task(domain):
    from dm_control import suite

    return suite.load(domain, "swingup", task_kwargs={"time_limit": 0.1})


def pendulum():
    return gymnasium.make("InvertedPendulum-v5", render_mode="rgb_array", width=32, height=32)
