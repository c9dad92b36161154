"""A checkpoint: the few plain values that, with the saved segments, say exactly what a buffer held."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from replay.compression.codec import decode_run
from replay.core.ring import Run
from replay.persistence.journal import SavedReplayError, Segment, read_runs
from replay.settings import Settings, Spec

FORMAT = 1
Checkpoint = Mapping[str, Any]


def describe_rows(settings: Settings) -> dict[str, Any]:
    columns = [[name, list(shape), dtype.str] for name, (shape, dtype) in settings.columns.items()]
    return {"frame_shape": list(settings.frame_shape), "columns": columns}


def segments_of(checkpoint: Checkpoint) -> list[Segment]:
    return [Segment(*segment) for segment in checkpoint["segments"]]


def check_format(directory: str | os.PathLike[str], checkpoint: Checkpoint) -> None:
    if checkpoint["format"] > FORMAT:
        raise SavedReplayError(
            f"the replay in {directory} has format {checkpoint['format']}, newer than {FORMAT}"
        )


def saved_runs(directory: str | os.PathLike[str], checkpoint: Checkpoint) -> Iterator[tuple[Run, np.ndarray]]:
    check_format(directory, checkpoint)
    columns: dict[str, Spec] = {
        name: (tuple(shape), np.dtype(dtype)) for name, shape, dtype in checkpoint["rows"]["columns"]
    }
    row = checkpoint["tail"]
    for run, reference in read_runs(Path(directory), segments_of(checkpoint), columns, row):
        row += len(run.sizes)
        yield run, reference
    if row != checkpoint["head"]:
        raise SavedReplayError(f"the replay in {directory} ends at row {row}, not at {checkpoint['head']}")


def saved_episodes(
    directory: str | os.PathLike[str], checkpoint: Checkpoint
) -> Iterator[dict[str, np.ndarray]]:
    """What the buffer held, oldest first and without a buffer: `frame` and each column, a row per frame.

    Each item is a whole episode, so the buffer must not have sampled unfinished ones.
    """
    for run, reference in saved_runs(directory, checkpoint):
        if not run.lead:
            raise SavedReplayError(f"the replay in {directory} holds single steps: restore it into a buffer")
        shape = checkpoint["rows"]["frame_shape"]
        frames = decode_run(run.packed, run.sizes, reference, int(np.prod(shape)))
        yield {"frame": frames.reshape(-1, *shape), **run.columns}
