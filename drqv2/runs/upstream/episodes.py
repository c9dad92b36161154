"""Episodes in the npz layout of upstream's buffer/ folder, which offline-RL tools read."""

import json
import zipfile
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from drqv2.errors import UserError
from drqv2.runs.files import replacing


def write_episode(
    folder: str | Path,
    index: int,
    frames: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    discounts: np.ndarray,
    frame_stack: int,
    extras: Mapping[str, np.ndarray] | None = None,
    made_with: Mapping[str, Any] | None = None,
) -> Path:
    """Write an episode of T steps, and return its path.

    Its T + 1 frames are (height, width, channels), and each of `extras` has a row for each frame.
    `made_with` comes from the function of that name in `drqv2.runs.conventions`.
    """
    steps = len(actions)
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
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, durable=False) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as npz:
            for name, array in arrays.items():
                with npz.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, np.asarray(array))
            # A comment, because other readers expect every array to have a row for each frame.
            npz.getinfo("action.npy").comment = json.dumps({"made_with": made_with}).encode()
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}") from error
    return path


def read_record(npz: zipfile.ZipFile) -> dict[str, Any] | None:
    """The `made_with` that an episode was written with, if any."""
    try:
        return dict(json.loads(npz.getinfo("action.npy").comment)["made_with"])
    except (ValueError, TypeError, KeyError):  # no comment, or another program's
        return None


def _stacks(frames: np.ndarray, frame_stack: int) -> np.ndarray:
    """Channels first and oldest first, with the first image filling the stack after the reset."""
    window = np.arange(len(frames))[:, None] + np.arange(1 - frame_stack, 1)
    stacks = frames.transpose(0, 3, 1, 2)[window.clip(min=0)]
    return stacks.reshape(len(frames), -1, *frames.shape[1:3])


def _after_reset_row(value: float, rows: np.ndarray) -> np.ndarray:
    return np.insert(np.asarray(rows, np.float32), 0, value, axis=0)
