"""A frozen ResNet-18, pretrained on ImageNet, as the encoder. It needs `pip install timm`.

python train.py preset=quick agent.encoder._target_=examples.frozen_resnet.FrozenResNet
"""

from collections.abc import Sequence
from typing import Self

import timm
import torch
from torch import Tensor, nn


class FrozenResNet(nn.Module):
    """Encodes each image of a stack on its own, with the network's first `stages` residual stages."""

    def __init__(self, obs_shape: Sequence[int], model: str = "resnet18.a1_in1k", stages: int = 2) -> None:
        super().__init__()
        self.network = timm.create_model(model, pretrained=True, features_only=True, out_indices=[stages])
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(self.network.pretrained_cfg[name]).view(3, 1, 1))
        self.requires_grad_(False).eval()
        self.repr_dim = self(torch.zeros(1, *obs_shape)).shape[1]

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, so that batch normalisation keeps ImageNet's statistics."""
        return super().train(False)

    def forward(self, obs: Tensor) -> Tensor:
        images = obs.reshape(-1, 3, *obs.shape[-2:])
        (features,) = self.network((images - self.mean) / self.std)
        return features.reshape(len(obs), -1)
