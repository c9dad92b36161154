"""Reads upstream's, V-D4RL's and DreamerV2's episodes in checked pieces of a bounded size."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from drqv2.data.episode_files import Table, name_parts, open_table
from drqv2.envs import EnvSpec
from drqv2.envs.tasks import PAPER_TASKS, TASKS
from drqv2.errors import UserError

Arrays = dict[str, np.ndarray]

_PIECE_BYTES = 8_000_000
_BLOCK_BYTES = 128_000_000  # the most that is read at once, so that a tall HDF5 chunk is unpacked seldom
_STEP = ("action", "reward", "discount")  # an episode's first row has dummies for these
_MARKS = ("step_type", "is_first", "is_last", "is_terminal")


class Piece(NamedTuple):
    """Consecutive rows of one episode. A row is an image and the step that led to it."""

    is_first: bool  # its first row is a reset
    frames: np.ndarray  # (rows, height, width, colours)
    columns: Arrays  # action, reward, discount and the spec's extras, in the file's own types


def count_rows(table: Table, spec: EnvSpec) -> int:
    """Raises `UserError` if the arrays' shapes or types do not fit the run."""
    return _needed_arrays(table, spec)["images"].shape[0]


def read_pieces(
    files: Sequence[Path], spec: EnvSpec, warn: Callable[[str], None], *, by_contents: bool = True
) -> Iterator[Piece]:
    """The files' episodes in order. Without `by_contents`, each file is one, with its stacks oldest first."""
    open_shard: tuple[Path, int] | None = None  # one that ends inside an episode, and its rows
    stacks: _Stacks | None = None  # of the open episode
    for file in files:
        with open_table(file) as table:
            arrays, left_out = _needed_arrays(table, spec, by_contents), 0
            rows = arrays["images"].shape[0]
            for start, block in _blocks(arrays):
                first, last = _episode_marks(block, start)
                if not start and not _continues(open_shard, file, table.is_shard and not first[0], warn):
                    stacks = None
                stride = max(2, _PIECE_BYTES // block["images"][0].nbytes)
                cuts = {*range(0, len(first), stride), *np.flatnonzero(first), *np.flatnonzero(last) + 1}
                for begin, end in pairwise(sorted(cuts | {len(first)})):
                    if first[begin]:
                        stacks = _Stacks(spec, by_contents)
                    if stacks:
                        frames = stacks.newest_images(block["images"][begin:end])
                        columns = _checked_columns(block, slice(begin, end), spec, first[begin])
                        yield Piece(bool(first[begin]), frames, columns)
                    else:
                        left_out += end - begin
                    if last[end - 1]:
                        stacks = None
                block.clear()  # before the next is read
        if left_out:
            warn(f"{file} has {left_out:,} rows of an episode whose beginning is missing; they are left out")
        open_shard = (file, rows) if stacks and table.is_shard else None
    _continues(open_shard, None, False, warn)


def _continues(
    open_shard: tuple[Path, int] | None, file: Path | None, begins_inside: bool, warn: Callable[[str], None]
) -> bool:
    """Whether `file` goes on with the episode that the shard before it left open."""
    if not open_shard:
        return False
    earlier, rows = open_shard
    if not (file and begins_inside and file.parent == earlier.parent):
        warn(f"{earlier} ends inside an episode that no shard continues; its steps so far are used")
        return False
    for before, after in zip(name_parts(earlier), name_parts(file), strict=False):
        if before != after:
            # Shards are numbered one by one, or by their first rows.
            if isinstance(before, int) and isinstance(after, int) and after - before not in (1, rows):
                raise UserError(f"begins inside an episode, but the shard after {earlier.name} is missing")
            break
    return True


def _needed_arrays(table: Table, spec: EnvSpec, with_marks: bool = True) -> dict[str, Any]:
    """The arrays that the run reads, with the images under "images"."""
    stored = table.arrays
    image_key = "image" if "image" in stored and "observation" not in stored else "observation"
    shapes = _column_shapes(spec) | {name: (1,) for name in _MARKS if name in stored and with_marks}
    if "is_terminal" in shapes and "discount" not in stored:
        del shapes["discount"]
    if table.is_shard and "is_first" not in shapes:
        shapes["step_type"] = (1,)
    for name in (image_key, *shapes):
        if name not in stored:
            setting = "proprio=false" if name == "proprio" else f"replay.extra_fields without {name}"
            raise UserError(f"has no {name!r}" + f"; {setting} would fit" * (name in spec.extras))
    images = _Images(stored[image_key], image_key, spec)
    if (rows := images.shape[0]) < (1 if table.is_shard else 2):
        raise UserError("has no steps")
    for name, shape in shapes.items():
        found = tuple(stored[name].shape)
        if found != (rows, *shape) and (found, shape) != ((rows,), (1,)):
            cure = _tasks_with(found[1]) if name == "action" and len(found) == 2 and found[0] == rows else ""
            raise UserError(f"has {name!r} of shape {found}, and this run needs {(rows, *shape)}{cure}")
        if stored[name].dtype.kind not in "biuf":
            raise UserError(f"has {name!r} of {stored[name].dtype}, not numbers")
    return {"images": images} | {name: stored[name] for name in shapes}


def _column_shapes(spec: EnvSpec) -> dict[str, tuple[int, ...]]:
    extras = {name: tuple(shape) for name, (shape, _) in spec.extras.items()}
    return {"action": tuple(spec.action_shape), "reward": (1,), "discount": (1,), **extras}


def _tasks_with(actions: int) -> str:
    tasks = [name for name in PAPER_TASKS if TASKS[name].action_size == actions]
    return f"; tasks with {actions} actions, such as task={' or '.join(tasks)}, would fit" if tasks else ""


class _Images:
    """A file's images or stacks, checked against the run's size, and read with their channels first."""

    def __init__(self, array: Any, key: str, spec: EnvSpec) -> None:
        shape, (size, _, colours) = tuple(array.shape), spec.frame_shape
        if len(shape) != 4:
            raise UserError(f"has {key!r} of shape {shape}, which is not a row of images")
        is_channels_last = shape[1] == shape[2] and (shape[2] != shape[3] or key == "image")
        self._array, self._axes = array, (0, 3, 1, 2) if is_channels_last else (0, 1, 2, 3)
        self.shape, self.dtype, self.chunks = [shape[axis] for axis in self._axes], array.dtype, array.chunks
        _, channels, height, width = self.shape
        if (height, width) != (size, size):
            cure = f"; image_size={height} would fit" * (height == width)
            raise UserError(f"has images of {height}x{width}, and this run's are {size}x{size}{cure}")
        if not channels or channels % colours:
            cure = "; a single camera would fit" * (channels % 3 == 0)
            raise UserError(f"has images of {channels} channels, and this run's camera gives {colours}{cure}")
        if array.dtype != np.uint8:
            raise UserError(f"has {key!r} of {array.dtype}, not uint8")
        if array.chunks and math.prod(array.chunks) > _BLOCK_BYTES:
            raise UserError(
                f"stores {key!r} in parts of over {_BLOCK_BYTES // 10**6} MB, which cannot be read in "
                "pieces; save it with smaller chunks, or in C order"
            )

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self._array[rows].transpose(self._axes)


def _blocks(arrays: Mapping[str, Any]) -> Iterator[tuple[int, Arrays]]:
    """Each block of rows, with the number of its first."""
    row_bytes = sum(math.prod(array.shape[1:]) * array.dtype.itemsize for array in arrays.values())
    rows, chunk_rows = arrays["images"].shape[0], (arrays["images"].chunks or (1,))[0]
    count = chunk_rows * max(1, _PIECE_BYTES // (chunk_rows * row_bytes))
    count = max(2, min(count, _BLOCK_BYTES // row_bytes))
    for start in range(0, rows, count):
        yield start, {name: array[start : min(start + count, rows)] for name, array in arrays.items()}


def _episode_marks(block: Arrays, start: int) -> tuple[np.ndarray, np.ndarray]:
    """Which rows begin an episode, and which end one. A file without marks is one episode."""
    rows = start + np.arange(len(block["images"]))
    if "step_type" in block:
        if not np.isin(kind := block["step_type"].ravel(), (0, 1, 2)).all():
            raise UserError("has values of 'step_type' other than 0, 1 and 2")
        return kind == 0, kind == 2
    return block.get("is_first", rows == 0).ravel() != 0, block.get("is_last", rows < 0).ravel() != 0


def _checked_columns(block: Arrays, rows: slice, spec: EnvSpec, is_first: bool) -> Arrays:
    columns = {name: array[rows] for name, array in block.items()}
    if "is_terminal" in columns:  # it alone tells a termination from a time limit
        discount = columns.get("discount", np.ones(len(columns["action"]), np.float32)).ravel()
        columns["discount"] = np.where(columns["is_terminal"].ravel(), 0, np.where(discount, discount, 1))
    columns = {name: columns[name].reshape(-1, *shape) for name, shape in _column_shapes(spec).items()}
    for name, array in columns.items():
        values = array[1:] if is_first and name in _STEP else array
        with np.errstate(over="ignore"):
            if not np.isfinite(values.astype(np.float32)).all():  # the buffer stores float32
                raise UserError(f"has a NaN or an infinity in {name!r}")
        low = {"action": -1, "discount": 0}.get(name)
        if low is not None and not ((low <= values) & (values <= 1)).all():
            raise UserError(f"has values of {name!r} outside [{low}, 1]")
    return columns


class _Stacks:
    """Takes the newest image from each of an episode's stacks. Their overlap shows at which end it lies."""

    def __init__(self, spec: EnvSpec, by_contents: bool) -> None:
        self._colours, self._by_contents = spec.frame_shape[-1], by_contents
        self._orders = ["oldest first", "newest first"]  # those that the stacks so far allow
        self._last: np.ndarray | None = None

    def newest_images(self, stacks: np.ndarray) -> np.ndarray:
        front, back = stacks[:, : self._colours], stacks[:, -self._colours :]
        if self._by_contents:
            self._check_overlap(stacks if self._last is None else np.concatenate([self._last, stacks]))
            self._last = stacks[-1:].copy()
        if len(self._orders) > 1 and not np.array_equal(front, back):
            del self._orders[1]  # the choice now matters, so the later stacks must agree with it
        newest = back if self._orders[0] == "oldest first" else front
        return np.array(newest.transpose(0, 2, 3, 1), order="C")

    def _check_overlap(self, stacks: np.ndarray) -> None:
        self._orders = [order for order in self._orders if _overlap(stacks, self._colours, order)]
        if not self._orders:
            raise UserError(
                f"has observations that do not overlap as stacks of {self._colours}-channel images do; "
                "if they come from several cameras, camera=[...] must list as many"
            )
        has_views = stacks.shape[1] == self._colours > 3
        if has_views and (stacks != stacks[0]).any() and any(_overlap(stacks, 3, o) for o in self._orders):
            raise UserError("has stacks from one camera, not several views; a single camera would fit")


def _overlap(stacks: np.ndarray, colours: int, order: str) -> bool:
    """Whether each stack is the one before it, moved on by one image."""
    leaving, joining = (stacks[:-1], stacks[1:]) if order == "oldest first" else (stacks[1:], stacks[:-1])
    return np.array_equal(leaving[:, colours:], joining[:, :-colours])
