"""The saved replay: each run of rows appended once, with a checksum, to one of a few dozen segment files.

A checkpoint names the segments that it needs and their lengths, so saving one writes no frames.
"""

import json
import math
import os
import struct
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from replay.core.ring import Ring, Run
from replay.settings import Spec

SEGMENTS_PER_RING = 24
_MAGIC = b"DRQ1"
_HEADER = struct.Struct("<4sIQI")  # magic, bytes of JSON, bytes of payload, CRC-32 of those two


class SavedReplayError(Exception):
    """The saved replay is missing or damaged."""


class ReplayMismatchError(SavedReplayError):
    """The saved replay is whole, but this buffer's settings cannot take it."""


@dataclass
class Segment:
    first_row: int
    end_row: int
    size: int

    @property
    def name(self) -> str:
        return f"{self.first_row:012d}.segment"


class Journal:
    def __init__(self, directory: Path, columns: Mapping[str, Spec]) -> None:
        self.directory, self._columns = directory, columns
        self.segments: list[Segment] = []
        self._references: set[int] = set()  # in the last segment; each segment carries all that it needs
        self._unsynced: set[Path] = set()

    def append(self, ring: Ring, run: Run, reference: np.ndarray) -> None:
        """Save a run that is about to join the ring."""
        row, segment = ring.head, self.segments[-1] if self.segments else None
        if not segment and not row and any(self.directory.glob("*.segment")):
            raise FileExistsError(
                f"{self.directory} holds another buffer's segments: restore a checkpoint of theirs, "
                "or call prune([]) to delete them"
            )
        # Each segment repeats its references, which must not outweigh frames that compress very well.
        most_bytes = max(ring.arena_bytes / SEGMENTS_PER_RING, 8 * reference.size)
        if (
            not segment
            or row - segment.first_row >= ring.rows / SEGMENTS_PER_RING
            or segment.size >= most_bytes
        ):
            if not segment:  # later, a missing folder has been moved, and a new one would split the replay
                self.directory.mkdir(parents=True, exist_ok=True)
            segment = Segment(row, row, 0)
            (self.directory / segment.name).touch(exist_ok=False)  # never overwrite another buffer's
            self.segments.append(segment)
            self._references.clear()

        parts = []
        if run.generation not in self._references:
            parts += _record({"reference": run.generation}, [reference])
        about = {"row": row, "rows": len(run.sizes), "env": run.env, "lead": run.lead}
        payload = [run.sizes, *(run.columns[name] for name in self._columns), run.packed]
        parts += _record(about | {"generation": run.generation}, payload)
        path = self.directory / segment.name
        try:
            with path.open("r+b") as file:
                file.seek(segment.size)  # over whatever a failed write left
                file.writelines(parts)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from error
        segment.size += sum(len(part) for part in parts)
        segment.end_row = row + len(run.sizes)
        self._references.add(run.generation)
        self._unsynced |= {path, self.directory}

    def since(self, row: int) -> list[Segment]:
        """The segments that hold rows from this one on. A failed write can leave one that holds none."""
        return [segment for segment in self.segments if segment.size and segment.end_row > row]

    def sync(self) -> None:
        for path in self._unsynced:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        self._unsynced.clear()

    def keep_only(self, names: Collection[str]) -> None:
        self.segments = [segment for segment in self.segments if segment.name in names]
        for path in self.directory.glob("*.segment"):
            if path.name not in names:
                path.unlink()
                self._unsynced.discard(path)

    def continue_from(self, segments: list[Segment], head: int) -> None:
        """Forget what was written after a checkpoint."""
        for path in self.directory.glob("*.segment"):
            if path.stem.isdigit() and int(path.stem) >= head:
                path.unlink()
        if segments:
            os.truncate(self.directory / segments[-1].name, segments[-1].size)
        self.segments = segments
        self._references.clear()


def _record(about: Mapping[str, int], payload: Sequence[np.ndarray]) -> list[memoryview]:
    text = json.dumps(about).encode()
    parts = [array.reshape(-1).view(np.uint8).data for array in payload]
    checksum = zlib.crc32(text)
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return [memoryview(_HEADER.pack(_MAGIC, len(text), sum(map(len, parts)), checksum) + text), *parts]


def read_runs(
    directory: Path, segments: Sequence[Segment], columns: Mapping[str, Spec], tail: int
) -> Iterator[tuple[Run, np.ndarray]]:
    """The runs from row `tail` on, one in memory at a time, each with its reference."""
    for segment in segments:
        references = {}
        for about, payload in _records(directory / segment.name, segment.size):
            if "reference" in about:
                references[about["reference"]] = payload
            elif about["row"] >= tail:
                arrays = []
                for shape, dtype in [((), np.dtype(np.int32)), *columns.values()]:
                    size = about["rows"] * math.prod(shape) * dtype.itemsize
                    arrays.append(payload[:size].view(dtype).reshape(about["rows"], *shape))
                    payload = payload[size:]
                values = dict(zip(columns, arrays[1:], strict=True))
                run = Run(about["env"], about["lead"], about["generation"], arrays[0], payload, values)
                yield run, references[run.generation]


def _records(path: Path, size: int) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    try:
        if (found := path.stat().st_size) < size:
            raise SavedReplayError(f"the saved replay file {path} is truncated: {found:,} of {size:,} bytes")
        with path.open("rb") as file:
            while (start := file.tell()) < size:
                magic, text_size, payload_size, checksum = _HEADER.unpack(
                    file.read(_HEADER.size).ljust(_HEADER.size)
                )
                plausible = magic == _MAGIC and file.tell() + text_size + payload_size <= size
                body = file.read(text_size + payload_size) if plausible else b""
                if not body or zlib.crc32(body) != checksum:
                    raise SavedReplayError(f"the saved replay file {path} is damaged at byte {start:,}")
                yield json.loads(body[:text_size]), np.frombuffer(body, np.uint8, offset=text_size)
    except OSError as error:
        raise SavedReplayError(f"the saved replay file {path} cannot be read: {error.strerror}") from error
