"""The strong augmentations of SVEA and SADA. Each sample has its own draw, which its whole stack shares."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, grid_sample, interpolate, pad

from drqv2.agent.augmentation import RandomShift
from drqv2.errors import UserError

PHOTOS, PHOTO_SCALE = 512, 1.5  # how many an overlay keeps, and how much larger than an image they are


class RandomConvolution(nn.Module):
    """Mix each image's colours with a standard normal 3x3 kernel, and squash them back into range."""

    def forward(self, images: Tensor) -> Tensor:
        return convolve(images, torch.randn(len(images), 3, 3, 3, 3, device=images.device))


def convolve(images: Tensor, kernels: Tensor) -> Tensor:
    """One grouped convolution, in which each image of each stack is a group."""
    padded = pad(images.contiguous(), (1, 1, 1, 1), mode="replicate").float().flatten(0, 1)
    weight = kernels.repeat(1, images.shape[1] // 3, 1, 1, 1).flatten(0, 1) / 255
    return conv2d(padded, weight, groups=len(weight) // 3).sigmoid_().mul_(255).view(images.shape)


class RandomRotation(nn.Module):
    """Turn each stack about its centre by up to 180 degrees either way, filling from the edge."""

    def forward(self, images: Tensor) -> Tensor:
        return rotate(images, math.pi * (2 * torch.rand(len(images), device=images.device) - 1))


def rotate(images: Tensor, radians: Tensor) -> Tensor:
    x = torch.linspace(-1, 1, images.shape[-1], device=images.device)
    y, cos, sin = x[:, None], radians.cos().view(-1, 1, 1), radians.sin().view(-1, 1, 1)
    grid = torch.stack([cos * x - sin * y, sin * x + cos * y], dim=-1)
    return grid_sample(images.float(), grid, padding_mode="border", align_corners=True)


class RandomOverlay(nn.Module):
    """Average each stack with a crop of one of `photos`, or with coloured noise if there is no `folder`.

    The trainer fills `photos` from `folder` when a run starts, and they are saved with the agent.
    """

    photos: Tensor  # uint8 (photos, side, side, 3)

    def __init__(self, folder: str | None, image_size: int) -> None:
        super().__init__()
        self.folder, side = folder, round(PHOTO_SCALE * image_size)
        if folder is not None:
            self.register_buffer("photos", torch.zeros(PHOTOS, side, side, 3, dtype=torch.uint8))

    def forward(self, images: Tensor) -> Tensor:
        overlays = _coloured_noise(images) if self.folder is None else self._crops(images)
        return (images.float() + overlays.repeat(1, images.shape[1] // 3, 1, 1)) / 2

    def _crops(self, images: Tensor) -> Tensor:
        draw, size = partial(torch.randint, size=(len(images),), device=images.device), images.shape[-1]
        crops = self.photos.unfold(1, size, 1).unfold(
            2, size, 1
        )  # a view: (photo, row, column, 3, size, size)
        return crops[draw(crops.shape[0]), draw(crops.shape[1]), draw(crops.shape[2])]


def _coloured_noise(images: Tensor) -> Tensor:
    """The sum of smooth noise at three scales."""
    layers = [torch.randn(len(images), 3, cells, cells, device=images.device) for cells in (2, 6, 18)]
    smooth = [interpolate(layer, images.shape[-2:], mode="bilinear") for layer in layers]
    return 255 * torch.stack(smooth).sum(0).sigmoid()


class RandomChoice(nn.ModuleDict):
    """Give each sample one of several augmentations. All are computed, so that no shape depends on a draw."""

    def forward(self, images: Tensor) -> Tensor:
        chosen, result = torch.randint(len(self), (len(images), 1, 1, 1), device=images.device), images
        for index, augmentation in enumerate(self.values()):
            result = torch.where(chosen == index, augmentation(images), result)
        return result


def make_strong_augmentation(choice: Any, overlay_images: str | None, image_size: int) -> nn.Module:
    """The module for a name, for a list of names, or for a class of the user's own."""
    classes: dict[str, Callable[[], nn.Module]] = {
        "conv": RandomConvolution,
        "overlay": partial(RandomOverlay, overlay_images, image_size),
        "rotate": RandomRotation,
        "shift": partial(RandomShift, pad=16),
        "identity": nn.Identity,
    }
    names = list(choice) if isinstance(choice, list | tuple) else [choice]
    if overlay_images is not None and "overlay" not in names:
        raise UserError("agent.overlay_images is used only if agent.strong_augmentation has overlay")
    if callable(choice):
        return choice()
    if not names or any(name not in list(classes) or names.count(name) > 1 for name in names):
        raise UserError(
            f"agent.strong_augmentation must be one of {', '.join(classes)}, a [list] of different ones, "
            f"or a mapping with a _target_, not {choice!r}"
        )
    return RandomChoice({name: classes[name]() for name in names}) if names[1:] else classes[names[0]]()
