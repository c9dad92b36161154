"""Environments of each kind that a user may bring."""

import mmap
import os
from typing import ClassVar

import dm_env
import gymnasium
import numpy as np
from dm_env import specs
from gymnasium.spaces import Box, Discrete

from drqv2.envs import Step, Wrapper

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


class Pictures:
    """Observes `value` everywhere in a Box, and renders grey 9."""

    action_space, render_mode = SPACES["box"], "rgb_array"

    def __init__(self, shape=(32, 32, 3), dtype="float32", bounds=(0, 255), value=51):
        self.observation_space = Box(*bounds, shape, dtype)
        self.image = np.full(shape, value, dtype)

    def reset(self, *, seed):
        return self.image, {}

    def step(self, action):
        return self.image, 0, False, True, {}

    def render(self):
        return np.full((8, 8, 3), 9, np.uint8)


class Curriculum(gymnasium.Env):
    """Pays more with each episode, and saves that itself."""

    action_space, observation_space = SPACES["box"], Box(0, 255, (8, 8, 3), np.uint8)

    def __init__(self):
        self.level = np.zeros(1, np.int64)

    def reset(self, *, seed, options=None):
        self.level += 1
        return np.zeros((8, 8, 3), np.uint8), {}

    def step(self, action):
        return np.zeros((8, 8, 3), np.uint8), float(self.level[0]), False, False, {}

    def state_dict(self):
        return {"level": self.level}

    def load_state_dict(self, state):
        self.level = state["level"]


class Bonus(gymnasium.Wrapper):
    bonus = 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.bonus += 100
        return observation, reward + self.bonus, *rest


def curriculum():
    return Bonus(gymnasium.wrappers.TimeLimit(Curriculum(), 8))


class OneSimulator(Toy):
    """All instances step the same simulator, as with a library that has one global connection."""

    simulator: ClassVar = {}

    def __init__(self):
        self.__dict__ = self.simulator
        super().__init__(terminates=False)


class OwnRenderer:
    """Draws a textured floor with `mujoco.Renderer`, and never closes it."""

    action_space = SPACES["box"]
    XML = """<mujoco><asset><texture name="t" type="2d" builtin="checker" rgb1="1 0 0" width="8" height="8"/>
        <material name="m" texture="t"/></asset><visual><quality shadowsize="0"/></visual>
        <worldbody><geom type="plane" size="1 1 1" material="m"/></worldbody></mujoco>"""

    def __init__(self):
        import mujoco

        self.data = mujoco.MjData(model := mujoco.MjModel.from_xml_string(self.XML))
        mujoco.mj_forward(model, self.data)
        self.renderer, self.itself = mujoco.Renderer(model, 16, 16), self

    def reset(self, *, seed):
        self.renderer.update_scene(self.data)
        return self.renderer.render(), {}


class NoShadows(Wrapper):
    """They are most of what a small image costs in software."""

    def __init__(self, env):
        super().__init__(env)
        self.physics.model.light_castshadow[:] = 0


class Heavier(Wrapper):
    """Scales the model, as if every episode began from the original."""

    def begin_episode(self):
        self.physics.model.body_mass[:] *= 2
        self.physics.model.opt.timestep *= 0.5

    def observe(self, step):
        self.physics.model.opt.gravity[2] -= 1
        return step


def suite_task(domain):
    from dm_control import suite

    return suite.load(domain, "swingup", task_kwargs={"time_limit": 0.1})


def pendulum():
    return gymnasium.make("InvertedPendulum-v5", render_mode="rgb_array", width=32, height=32)
