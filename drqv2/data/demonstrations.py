"""Demonstrations: npz files in upstream's layout, checked and loaded into a buffer of their own."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import zstandard

from drqv2.envs import EnvSpec
from drqv2.errors import UserError
from replay import ReplayBuffer, Settings

Episode = dict[str, np.ndarray]  # each array has a row for the reset, and then one for each step

_HEADROOM = 1.05
_LARGEST = np.finfo(np.float32).max  # the buffer stores float32


def survey(folder: Path, spec: EnvSpec, frame_stack: int) -> dict[str, Any]:
    """Check every file, and return what the plan needs to know of them, and a digest of their contents."""
    lengths, size, digest = [], 0, hashlib.sha256()
    for episode in _episodes(folder, spec, frame_stack, digest):
        lengths.append(len(episode["frame"]) - 1)
        size += sum(len(zstandard.compress(frame.tobytes(), 7)) for frame in episode["frame"])
    return {
        "episodes": len(lengths),
        "transitions": sum(lengths),
        "longest_episode": max(lengths),
        "image_bytes": math.ceil(_HEADROOM * size / (sum(lengths) + len(lengths))),
        "digest": digest.hexdigest(),
    }


def load_demonstrations(folder: Path, spec: EnvSpec, settings: Settings, surveyed: str) -> ReplayBuffer:
    """Raises `UserError` if the episodes are not those whose digest is `surveyed`."""
    changed = UserError(f"the episodes in demos.path={folder} are not those that this run began with")
    with ExitStack() as on_failure:
        buffer, digest = on_failure.enter_context(ReplayBuffer(**asdict(settings))), hashlib.sha256()
        for episode in _episodes(folder, spec, settings.frame_stack, digest):
            if len(episode["frame"]) - 1 > settings.max_episode_steps:
                raise changed
            for row, frame in enumerate(episode["frame"]):
                extras = {name: episode[name][row] for name in spec.extras}
                if row:
                    reward, discount = (episode[name][row].item() for name in ("reward", "discount"))
                    buffer.add(frame, episode["action"][row], reward, discount, extras=extras)
                else:
                    buffer.start_episode(frame, extras=extras)
            buffer.end_episode()
        if digest.hexdigest() != surveyed:
            raise changed
        if buffer.stats().shrunken:
            raise UserError(f"the episodes in demos.path={folder} did not fit the memory planned for them")
        on_failure.pop_all()
    return buffer


def _episodes(folder: Path, spec: EnvSpec, frame_stack: int, digest: Any) -> Iterator[Episode]:
    files = sorted(path for path in folder.glob("*.[nN][pP][zZ]") if not path.name.startswith("."))
    if not files:
        raise UserError(
            f"demos.path={folder} {'has no .npz files' if folder.is_dir() else 'is not a folder'}"
        )
    for file in files:
        try:
            with np.load(file, allow_pickle=False) as stored:
                episode = _checked({name: stored[name] for name in stored.files}, spec, frame_stack)
        except UserError as error:
            raise UserError(f"the demonstration {file} {error}") from None
        except Exception as error:  # damage can surface as nearly any type
            is_pickled = "Object arrays" in str(error)
            cause = "holds pickled objects" if is_pickled else "is truncated, damaged or not an npz file"
            raise UserError(f"the demonstration {file} {cause}") from error
        for array in episode.values():
            digest.update(np.ascontiguousarray(array).data)
        yield episode


def _checked(arrays: Episode, spec: EnvSpec, frame_stack: int) -> Episode:
    shapes = {"observation": spec.obs_shape(frame_stack), "action": spec.action_shape}
    shapes |= {"reward": (1,), "discount": (1,), **{name: shape for name, (shape, _) in spec.extras.items()}}
    if missing := [name for name in shapes if name not in arrays]:
        raise UserError(f"has no {missing[0]!r}")
    if (rows := len(arrays["observation"])) < 2:
        raise UserError("has no steps")
    for name, shape in shapes.items():
        array = arrays[name]
        if array.shape != (rows, *shape) and (array.shape, shape) != ((rows,), (1,)):
            raise UserError(f"has {name!r} of shape {array.shape}, and this run needs {(rows, *shape)}")
        if array.dtype.kind not in "biuf" or (array.dtype.kind == "f" and not (abs(array) <= _LARGEST).all()):
            raise UserError(f"has a NaN, an infinity or text in {name!r}")
    if arrays["observation"].dtype != np.uint8:
        raise UserError(f"has 'observation' of {arrays['observation'].dtype}, not uint8")
    for name, low in (("action", -1), ("discount", 0)):
        if not low <= arrays[name].min() <= arrays[name].max() <= 1:
            raise UserError(f"has values of {name!r} outside [{low}, 1]")
    newest = arrays["observation"][:, -spec.frame_shape[-1] :].transpose(0, 2, 3, 1)
    others = {name: arrays[name].reshape(rows, *shapes[name]) for name in shapes if name != "observation"}
    return {"frame": np.ascontiguousarray(newest), **others}
