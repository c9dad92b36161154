"""Recognising images among observations, and bringing them to the agent's size."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image

from drqv2.errors import UserError

RENDER = "render"  # the camera that is the environment's own rendering, even if it observes images

_COLOURS = (1, 3, 4)
_SMALLEST_GREY_IMAGE = 16  # a smaller matrix of bytes is more likely a board or a mask
_SMALLEST_COLOUR_IMAGE = 8  # of numbers that are not bytes
_USE_RENDER = f"or pass camera={RENDER} to use what the environment renders"


def is_image(value: Any) -> bool:
    """Whether it is uint8, and has no colours, or has 1, 3 or 4 of them first or last."""
    if getattr(value, "dtype", None) != np.uint8:
        return False
    if value.ndim == 2:
        return min(value.shape) >= _SMALLEST_GREY_IMAGE
    return value.ndim == 3 and (value.shape[-1] in _COLOURS or value.shape[0] in _COLOURS)


def find_images(observations: Mapping[str, Any], only_bytes: bool) -> list[str]:
    """Name the observations that are images. Other number types and stacks come after those of `is_image`."""
    names = [name for name, value in observations.items() if is_image(value)]
    for name, value in observations.items():
        with suppress(ValueError, TypeError, RuntimeError):  # it is not an array
            if not (only_bytes or name in names) and _has_pixels(np.asarray(value)):
                names.append(name)
    return names


def _has_pixels(array: np.ndarray) -> bool:
    sides = sorted(array.shape)
    has_colours = array.ndim > 2 and any(side in _COLOURS for side in sides)
    smallest = _SMALLEST_COLOUR_IMAGE if has_colours else _SMALLEST_GREY_IMAGE
    return array.dtype.kind in "biuf" and array.ndim > 1 and sides[-2] >= smallest


def as_bytes(name: str, value: Any, bounds: tuple[float, float] | None, is_first: bool) -> np.ndarray:
    """Return an image observation as uint8, with its declared `bounds` as black and white."""
    image = np.asarray(value)
    while image.ndim > 3 and image.shape[0] == 1:
        image = image[0]
    found = f"the observation {name!r} is {image.dtype} of shape {image.shape}"
    if image.ndim > 3 or (image.ndim == 3 and not {image.shape[0], image.shape[-1]} & {*_COLOURS}):
        raise UserError(f"{found}, which looks like a stack; leave stacking to frame_stack, {_USE_RENDER}")
    if image.dtype == np.uint8:
        return image
    low, high = (0, 1) if image.dtype == bool else bounds or (-np.inf, np.inf)
    if not 0 < high - low <= 2**16:
        raise UserError(f"{found}, with no bounds that say what is white; make it uint8, {_USE_RENDER}")
    scaled = np.rint((image.astype(np.float64) - low) * (255 / (high - low)))
    is_too_dark = is_first and high == 255 and scaled.max() == 1  # it seems to run from 0 to 1
    if is_too_dark or not 0 <= scaled.min() <= scaled.max() <= 255:
        raise UserError(
            f"{found}, and runs from {image.min():g} to {image.max():g}, but declares {low:g} to {high:g}"
        )
    return scaled.astype(np.uint8)


def as_rgb(image: np.ndarray, size: int) -> np.ndarray:
    """A new array of (size, size, 3). Shrinking averages the pixels, so thin lines stay visible."""
    if image.ndim == 3:
        if image.shape[0] == 4 and image.shape[-1] not in _COLOURS:
            raise UserError(
                f"an image of shape {image.shape} looks like a stack; leave stacking to frame_stack"
            )
        image = image if image.shape[-1] in _COLOURS else image.transpose(1, 2, 0)
        image = image[..., 0] if image.shape[-1] == 1 else image[..., :3]
    return np.array(Image.fromarray(image).resize((size, size), Image.Resampling.BOX).convert("RGB"))
