"""Agents and wrappers that these tests name in `_target_`."""

import torch

from drqv2.agent import DrQV2Agent
from drqv2.envs import Wrapper


class WindowAgent(DrQV2Agent):
    """What it learns depends on each image of the window, and on its place there."""

    capturable = True

    def learn(self, batch, stddev):
        brightness = batch.extras["obs_window"].flatten(2).float().mean(2) / 255
        bonus = brightness.cumsum(1).sum(1, keepdim=True)
        return super().learn(batch._replace(reward=batch.reward + bonus), stddev)


class CardBonus(Wrapper):
    """Pays 100 more for each step in a process that has put something on the card."""

    def observe(self, step):
        return step._replace(reward=step.reward + 100 * torch.cuda.is_initialized())
