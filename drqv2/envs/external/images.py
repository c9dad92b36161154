"""Recognising images among observations, and bringing them to the agent's size."""

from typing import Any

import numpy as np
from PIL import Image

from drqv2.errors import UserError

_COLOURS = (1, 3, 4)
_SMALLEST_GREY_IMAGE = 16  # a smaller matrix of bytes is more likely a board or a mask


def is_image(value: Any) -> bool:
    """Whether it is uint8, and has no colours, or has 1, 3 or 4 of them first or last."""
    if getattr(value, "dtype", None) != np.uint8:
        return False
    if value.ndim == 2:
        return min(value.shape) >= _SMALLEST_GREY_IMAGE
    return value.ndim == 3 and (value.shape[-1] in _COLOURS or value.shape[0] in _COLOURS)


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
