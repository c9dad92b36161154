"""Wrappers that these tests name in `_target_`."""

import torch

from drqv2.envs import Wrapper


class CardBonus(Wrapper):
    """Pays 100 more for each step in a process that has put something on the card."""

    def observe(self, step):
        return step._replace(reward=step.reward + 100 * torch.cuda.is_initialized())
