"""Environments that change after the trial from which a run is planned."""

import numpy as np
from gymnasium.spaces import Box


class Textured:
    """Its images are plain at first, and noise from step `after` of each episode."""

    action_space = Box(-1, 1, (1,))

    def __init__(self, steps=200, after=40, size=32):
        self.length, self.after, self.size = steps, after, size

    def reset(self, *, seed):
        self.random, self.steps = np.random.default_rng(seed), 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        return self.observe(), 1.0, False, self.steps == self.length, {}

    def observe(self):
        levels = 256 if self.steps > self.after else 1
        return self.random.integers(levels, size=(self.size, self.size, 3), dtype=np.uint8)


class Shortening(Textured):
    """Its episodes last 40 steps at first and then 2, as when an agent has learned to reach a goal."""

    def __init__(self, long_episodes=50, size=32):
        super().__init__(size=size)
        self.left = long_episodes

    def reset(self, *, seed):
        self.length, self.left = 40 if self.left > 0 else 2, self.left - 1
        return super().reset(seed=seed)
