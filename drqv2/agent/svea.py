"""SVEA (Hansen, Su and Wang, 2021, arXiv 2107.00644): the critic also learns from a strong augmentation."""

from typing import Any

import torch
from torch import Tensor

from drqv2.agent.agent import DrQV2Agent, Metrics
from drqv2.agent.augmentation import for_each_view
from drqv2.agent.interface import IMPORTANCE_WEIGHT, TD_ERROR, Batch
from drqv2.agent.strong_augmentation import make_strong_augmentation
from drqv2.validation import Text, checks_arguments


class SVEAAgent(DrQV2Agent):
    """Takes `DrQV2Agent`'s arguments, and those that cfgs/agent/svea.yaml describes.

    In its hooks `h` has two rows for each transition: first the batch as shifted, then as strongly augmented.
    """

    encoder_passes = 2

    @checks_arguments("agent.")
    def __init__(
        self, *, strong_augmentation: Any = "conv", overlay_images: Text | None = None, **settings: Any
    ) -> None:
        super().__init__(**settings)
        image_size = settings["obs_shape"][-1]
        self.strong_augmentation = make_strong_augmentation(strong_augmentation, overlay_images, image_size)
        self.to(self.device)

    def encode_batch(self, batch: Batch) -> tuple[Tensor, Tensor]:
        shifted = self.apply_augmentation(batch.obs)
        both = shifted, for_each_view(self.strong_augmentation, shifted, self.views)
        h = torch.cat([self._joined(self.apply_encoder(obs), batch.extras.get("proprio")) for obs in both])
        with torch.no_grad():
            return h, self._joined(self.encode(batch.next_obs), batch.extras.get("next_proprio"))

    def regression_loss(self, batch: Batch, h: Tensor, y: Tensor) -> tuple[Tensor, Metrics]:
        """The mean over both halves of `h`, against one target. Priorities come from the first half."""
        weights = {
            name: each.repeat(2, 1) for name, each in batch.extras.items() if name == IMPORTANCE_WEIGHT
        }
        twice = batch._replace(action=batch.action.repeat(2, 1), extras=weights)
        loss, metrics = super().regression_loss(twice, h, y.repeat(2, 1))
        if TD_ERROR in metrics:
            metrics[TD_ERROR] = metrics[TD_ERROR][: len(y)]
        return loss, metrics

    def update_actor(self, h: Tensor, stddev: Tensor) -> Metrics:
        return super().update_actor(h.chunk(2)[0], stddev)
