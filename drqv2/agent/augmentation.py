"""The random shift, which is all the augmentation that DrQ-v2 uses."""

from typing import Annotated

import torch
from torch import Tensor, nn

from drqv2.validation import checks_arguments, whole


class RandomShift(nn.Module):
    """Move each image stack by up to `pad` whole pixels along each axis, repeating the edge."""

    @checks_arguments("agent.augmentation.")
    def __init__(self, pad: Annotated[int, whole(0, 4096)] = 4) -> None:
        super().__init__()
        self.pad = pad

    def forward(self, images: Tensor) -> Tensor:
        corners = torch.randint(2 * self.pad + 1, (len(images), 2), device=images.device)
        return padded_crop(images, corners, self.pad)


def padded_crop(images: Tensor, corners: Tensor, pad: int) -> Tensor:
    """Pad each image by its edge, and crop it back to its size at its (row, column) in `corners`."""
    batch, channels, height, width = images.shape
    pixels = images.permute(0, 2, 3, 1)
    left, right = (edge.expand(-1, -1, pad, -1) for edge in (pixels[:, :, :1], pixels[:, :, -1:]))
    wide = torch.cat([left, pixels, right], dim=2)

    # With channels last, a row of the crop is one run of bytes in `wide`, and is copied whole.
    runs = wide.flatten().unfold(0, width * channels, channels)
    rows = (torch.arange(height, device=images.device) + corners[:, :1] - pad).clamp(0, height - 1)
    rows = rows + height * torch.arange(batch, device=images.device)[:, None]
    starts = rows * (width + 2 * pad) + corners[:, 1:]
    return runs.index_select(0, starts.flatten()).view(batch, height, width, channels).permute(0, 3, 1, 2)


def for_each_view(augmentation: nn.Module, obs: Tensor, views: int) -> Tensor:
    """Augment each camera's stack on its own. The channels run over time, then cameras, then colours."""
    if views == 1:
        return augmentation(obs)
    stacks = obs.unflatten(1, (-1, views, 3)).unbind(2)
    changed = [augmentation(stack.flatten(1, 2)).unflatten(1, (-1, 3)) for stack in stacks]
    return torch.stack(changed, dim=2).flatten(1, 3).contiguous(memory_format=torch.channels_last)
