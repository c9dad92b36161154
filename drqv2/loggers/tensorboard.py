"""TensorBoard's copy of the tables."""

import functools
import itertools
import logging
import math
import os
import struct
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import google_crc32c

from drqv2.runs.csv_reading import Row, read_rows
from drqv2.runs.folder import KINDS, RunFolder

log = logging.getLogger(__name__)


class Board:
    """Writes rows as events; with no folder, does nothing. A failure costs one warning.

    It first makes the events equal the folder's tables: they are cut at the first event that the tables do
    not hold, and the rows that they then lack are added.
    """

    def __init__(self, folder: RunFolder | None) -> None:
        self._file: BinaryIO | None = None
        if folder is None:
            return
        with self._closing_on_failure():
            rows = {kind: read_rows(folder.table(kind)) for kind in KINDS}
            folder.tensorboard.mkdir(exist_ok=True)
            earlier = sorted(folder.tensorboard.glob("events.out.tfevents.*.drqv2"))
            last_step = max((_keep_matching_events(path, rows) for path in earlier), default=-1)
            self._file = (folder.tensorboard / f"events.out.tfevents.{time.time():.6f}.drqv2").open("wb")
            self._write(file_version="brain.Event:2")
            # An open TensorBoard forgets what it has read from this step on.
            self._write(step=last_step + 1, session_log={"status": "START"})
            for kind in KINDS:
                for row in rows[kind]:
                    self.append(kind, row)

    def append(self, kind: str, row: Mapping[str, float]) -> None:
        if self._file:
            values = [{"tag": f"{kind}/{name}", "simple_value": value} for name, value in row.items()]
            with self._closing_on_failure():
                self._write(step=int(row["frame"]), summary={"value": values})

    def close(self) -> None:
        file, self._file = self._file, None
        with suppress(OSError):
            if file:
                file.close()

    def _write(self, **fields: Any) -> None:
        assert self._file
        data = _event_class()(wall_time=time.time(), **fields).SerializeToString()
        size = struct.pack("<Q", len(data))
        self._file.write(size + _checksum(size) + data + _checksum(data))
        self._file.flush()

    @contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.warning(f"TensorBoard's log cannot be written, so the run goes on without it: {error}")
            self.close()


@functools.cache
def _event_class() -> Any:
    """Imported late, so that a protobuf which does not suit TensorBoard cannot stop a run."""
    from tensorboard.compat.proto.event_pb2 import Event

    return Event


def _keep_matching_events(path: Path, rows: dict[str, Iterator[Row]]) -> int:
    """Keep the events while each is the next of `rows`, and take those rows. Returns the highest step."""
    last_step, end = -1, 0
    with path.open("rb") as file:
        for event in map(_event_class().FromString, _records(file)):
            if event.summary.value:
                kind = event.summary.value[0].tag.partition("/")[0]
                if not (row := next(rows[kind], None)):
                    break
                if not _is_same(kind, event, row):
                    rows[kind] = itertools.chain([row], rows[kind])
                    break
                last_step, end = max(last_step, event.step), file.tell()
    if end:
        os.truncate(path, end)
    else:
        path.unlink()
    return last_step


def _is_same(kind: str, event: Any, row: Row) -> bool:
    """The return and the time tell a row from another start's at the same frame."""
    first_columns = event.summary.value[:8]  # they include both, and reading all would slow a resume
    logged = {value.tag: value.simple_value for value in first_columns}
    return row["frame"] == event.step and all(
        math.isclose(logged[tag], row[name], rel_tol=1e-6)
        for name in ("episode_reward", "total_time")
        if (tag := f"{kind}/{name}") in logged and math.isfinite(row.get(name, math.nan))
    )


def _records(file: BinaryIO) -> Iterator[bytes]:
    """Yield the records of a TFRecord file, up to the first that is damaged."""
    while _checksum(size := file.read(8)) == file.read(4):
        data = file.read(struct.unpack("<Q", size)[0])
        if _checksum(data) != file.read(4):
            return
        yield data


def _checksum(data: bytes) -> bytes:
    """TFRecord's masked CRC. TensorBoard's own takes half a millisecond a row."""
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
