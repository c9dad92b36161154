"""Stored episodes: checked against the run and measured for its plan, then loaded into their own buffer."""

import hashlib
import json
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from drqv2.config import Config
from drqv2.data.episode_files import find_files, open_table
from drqv2.data.episode_reading import Piece, count_rows, read_pieces
from drqv2.envs import EnvSpec
from drqv2.envs.tasks import TASKS
from drqv2.errors import UserError
from drqv2.runs.conventions import as_overrides, differences, group, how_to_allow, made_with
from drqv2.runs.folder import RunFolder
from drqv2.runs.stored_config import read_run_config
from replay import Layout, ReplayBuffer, Settings
from replay.compression.codec import compressor

log = logging.getLogger(__name__)

_SAMPLE_EVERY, _HEADROOM = 17, 1.1  # a prime, so that the sample falls on every part of an episode
_USUAL_ACTION_REPEATS = range(1, 9)
# A stored digest without this prefix is of the npz files directly in the folder, read without regard to
# their contents. A run that began with those episodes must go on with them.
_DIGEST_PREFIX = "2:"


def survey(config: Config, spec: EnvSpec) -> dict[str, Any]:
    """Check every file, and return what the plan needs to know of them, and a digest of their contents."""
    assert config.demos.path
    path = Path(config.demos.path)
    files = _files(path)
    rows, are_recorded = _check_headers(files, config, spec)
    lengths: list[int] = []
    digest, sizes = _Digest(), _SizeSample(rows, spec)
    for piece in with_progress(read_pieces(files, spec, log.warning), "Checking episodes", rows):
        digest.add(piece)
        lengths += [-1] * piece.is_first
        lengths[-1] += len(piece.frames)
        sizes.add(piece)
    if not (lengths := [length for length in lengths if length]):
        raise UserError(f"demos.path={path} has no episode with a beginning and a step")
    if not are_recorded:
        _check_lengths(lengths, config)
        log.info(f"Not all of {path} records how it was made, so make sure of its task and camera")
    return {
        "episodes": len(lengths),
        "transitions": sum(lengths),
        "longest_episode": max(lengths),
        "image_bytes": min(math.ceil(_HEADROOM * np.mean(sizes.found)), math.prod(spec.frame_shape)),
        "digest": _DIGEST_PREFIX + digest.result(),
    }


def load_demonstrations(path: Path, spec: EnvSpec, settings: Settings, surveyed: str) -> ReplayBuffer:
    """Raises `UserError` if the episodes are not those whose digest is `surveyed`."""
    changed = UserError(f"the episodes in demos.path={path} are not those that this run began with")
    files, digest, steps = _files(path), _Digest(), 0
    if not (by_contents := surveyed.startswith(_DIGEST_PREFIX)):
        files = [file for file in files if file.parent == path and file.suffix.lower() == ".npz"]
    pieces = read_pieces(files, spec, log.debug, by_contents=by_contents)
    with ExitStack() as on_failure:
        buffer = on_failure.enter_context(ReplayBuffer(**asdict(settings)))
        for piece in with_progress(pieces, "Loading episodes", settings.capacity, count_resets=False):
            digest.add(piece)
            steps = len(piece.frames) + (-1 if piece.is_first else steps)
            if steps > settings.max_episode_steps:
                raise changed
            add_piece(buffer, piece)
        buffer.end_episode()
        if digest.result() != surveyed.removeprefix(_DIGEST_PREFIX):
            raise changed
        on_failure.pop_all()
    return buffer


def add_piece(buffer: ReplayBuffer, piece: Piece) -> None:
    """Add the rows. The episode stays open until the next one begins, or `buffer.end_episode()`."""
    columns = piece.columns
    for row, frame in enumerate(piece.frames):
        extras = {name: columns[name][row] for name in buffer.settings.extra_fields}
        if piece.is_first and not row:
            buffer.end_episode()
            buffer.start_episode(frame, extras=extras)
        else:
            reward, discount = (float(columns[name][row, 0]) for name in ("reward", "discount"))
            buffer.add(frame, columns["action"][row], reward, discount, extras=extras)


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise UserError(f"demos.path={path} does not exist")
    if not (files := find_files(path)):
        raise UserError(f"demos.path={path} has no npz or HDF5 files")
    return files


def with_progress(
    pieces: Iterator[Piece], title: str, total: int, count_resets: bool = True
) -> Iterator[Piece]:
    with tqdm(desc=title, total=total, unit=" steps", leave=False, disable=None) as bar:
        for piece in pieces:
            yield piece
            bar.update(len(piece.frames) - (piece.is_first and not count_resets))


class _SizeSample:
    """Compresses some images as the buffer would if it kept its second reference, from the first episode."""

    def __init__(self, rows: int, spec: EnvSpec) -> None:
        self.found: list[int] = []
        self._settings = Settings(rows, spec.frame_shape, (), codec="compressed", expected_frame_bytes=1)
        self._room, self._reference = Layout(self._settings).reference_bytes, b""
        self._rows = self._episodes = 0

    def add(self, piece: Piece) -> None:
        self._episodes += piece.is_first
        if piece.is_first and self._episodes <= 2:
            reference = self._reference or piece.frames[0].tobytes()
            self._compress = compressor(reference, self._settings.compression_level).compress
        sampled = piece.frames[(1 - self._rows) % _SAMPLE_EVERY :: _SAMPLE_EVERY]
        self.found += [len(self._compress(frame.data)) for frame in sampled]
        self._reference += sampled.tobytes()[: self._room - len(self._reference)]
        self._rows += len(piece.frames)


class _Digest:
    """SHA-256 of each episode's images and then each of its columns, however it was cut into pieces."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()
        self._columns: dict[str, bytearray] = defaultdict(bytearray)

    def add(self, piece: Piece) -> None:
        if piece.is_first:
            self._end_episode()
        self._hash.update(piece.frames.data)
        for name, array in piece.columns.items():
            self._columns[name] += array.tobytes()

    def result(self) -> str:
        self._end_episode()
        return self._hash.hexdigest()

    def _end_episode(self) -> None:
        for stored in self._columns.values():
            self._hash.update(stored)
        self._columns.clear()


def _check_headers(files: list[Path], config: Config, spec: EnvSpec) -> tuple[int, bool]:
    """Refuse a misfit before any image is read. Returns the rows, and whether all say how they were made."""
    wrappers = config.eval_wrappers if config.offline else config.train_wrappers
    ours, record_beside = made_with(config.values, wrappers), cache(_record_of_run)
    rows, are_recorded = 0, True
    for file in files:
        with open_table(file) as table:
            if theirs := table.made_with or record_beside(file.parent):
                _check_record(theirs, ours, config)
            else:
                _check_folder_names(file, config)
            are_recorded &= bool(theirs)
            rows += count_rows(table, spec)
    return rows, are_recorded


def _record_of_run(folder: Path) -> dict[str, Any] | None:
    """How the episodes were made, if the folder is the buffer/ of a run, ours or upstream's."""
    run = RunFolder(folder.absolute().parent)
    if run.upstream_buffer == folder.absolute():
        with suppress(UserError):
            values = read_run_config(run.path)
            return made_with(values, values["train_wrappers"])
    return None


def _check_record(theirs: Mapping[str, Any], ours: Mapping[str, Any], config: Config) -> None:
    # Stacks are rebuilt from single images, and a run without proprio does not read it.
    free = {"wrappers", "frame_stack", *config.allow_mismatch, *([] if config.proprio else ["proprio"])}
    if keys := [key for key in differences(theirs, ours) if group(key) not in free]:
        allowing = f", or {how_to_allow(keys, config.allow_mismatch)} to use it anyway"
        raise UserError(
            f"was made with {as_overrides(theirs, keys)}, and this run has {as_overrides(ours, keys)}; "
            f"give the former{allowing * ('image_size' not in keys)}"
        )
    if theirs.get("wrappers", []) != ours["wrappers"] and "wrappers" not in config.allow_mismatch:
        raise UserError(
            f"was played with the wrappers {json.dumps(theirs.get('wrappers', []))}, and this run has "
            f"{json.dumps(ours['wrappers'])}; record it with those as eval_wrappers, or "
            f"{how_to_allow(['wrappers'], config.allow_mismatch)} uses it anyway"
        )


def _check_folder_names(file: Path, config: Config) -> None:
    """V-D4RL's files record no task, and two of its tasks have the same shapes, but its folders name them."""
    named = [name for name in file.parent.parts if name in TASKS]
    if (
        named
        and config.task_name not in named
        and config.task_name in TASKS
        and "task" not in config.allow_mismatch
    ):
        raise UserError(
            f"is under a folder named {named[-1]}, and this run has task={config.task_name}; "
            f"task={named[-1]} would fit, or {how_to_allow(['task'], config.allow_mismatch)} uses it anyway"
        )


def _check_lengths(lengths: list[int], config: Config) -> None:
    """Refuse episodes that last exactly as long as the task's would with another `action_repeat`."""
    steps, count = Counter(lengths).most_common(1)[0]
    if config.task_name not in TASKS or count <= len(lengths) / 2 or "action_repeat" in config.allow_mismatch:
        return
    limits = filter(None, [config.time_limit, TASKS[config.task_name].episode_frames])
    repeats = [
        repeat
        for limit in limits
        for repeat in (config.action_repeat, *_USUAL_ACTION_REPEATS)
        if math.ceil(limit / repeat) == steps
    ]
    if repeats and config.action_repeat not in repeats:
        raise UserError(
            f"the episodes in demos.path={config.demos.path} have {steps} steps, and this run's have "
            f"{config.episode_steps}; action_repeat={repeats[0]} would fit, or "
            f"{how_to_allow(['action_repeat'], config.allow_mismatch)} uses them anyway"
        )
