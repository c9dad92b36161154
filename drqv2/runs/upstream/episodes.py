"""Episodes in the npz layout of upstream's buffer/ folder, which offline-RL tools read."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from drqv2.errors import UserError


def write_episode(
    folder: str | Path,
    index: int,
    frames: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    discounts: np.ndarray,
    frame_stack: int,
    extras: Mapping[str, np.ndarray] | None = None,
) -> Path:
    """Write an episode of T steps, and return its path.

    Its T + 1 frames are (height, width, channels), and each of `extras` has a row for each frame.
    """
    steps = len(actions)
    if frames.ndim != 4 or not len(frames) - 1 == steps == len(rewards) == len(discounts):
        raise UserError(
            f"Episode {index} needs one more image than actions, rewards and discounts, but has images of "
            f"shape {frames.shape}, {steps} actions, {len(rewards)} rewards and {len(discounts)} discounts"
        )
    arrays = {
        **(extras or {}),
        "observation": _stacks(frames, frame_stack),
        "action": _after_reset_row(0, actions),
        "reward": _after_reset_row(0, np.reshape(rewards, (steps, 1))),
        "discount": _after_reset_row(1, np.reshape(discounts, (steps, 1))),
    }
    # Readers order episodes by name. With the index as the time stamp that order is right however fast
    # the files are written, and a second export replaces the first.
    path = Path(folder) / f"{datetime.fromtimestamp(index, UTC):%Y%m%dT%H%M%S}_{index}_{steps}.npz"
    partial = path.with_suffix(".partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            np.savez_compressed(file, **arrays)  # type: ignore[arg-type]
        return partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise UserError(f"Cannot write {path}: {error.strerror}") from error


def _stacks(frames: np.ndarray, frame_stack: int) -> np.ndarray:
    """Channels first and oldest first, with the first image filling the stack after the reset."""
    window = np.arange(len(frames))[:, None] + np.arange(1 - frame_stack, 1)
    stacks = frames.transpose(0, 3, 1, 2)[window.clip(min=0)]
    return stacks.reshape(len(frames), -1, *frames.shape[1:3])


def _after_reset_row(value: float, rows: np.ndarray) -> np.ndarray:
    return np.insert(np.asarray(rows, np.float32), 0, value, axis=0)
