"""TensorBoard's copy of the tables."""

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

from drqv2.runs.csv_reading import read_rows
from drqv2.runs.folder import KINDS, RunFolder

log = logging.getLogger(__name__)

_COMPARED = ("episode_reward", "total_time")


class Board:
    """Writes rows as events; with no folder, does nothing. A failure costs one warning.

    It begins level with the folder's tables: the events are cut at the first that the tables do not hold,
    and the rows that they then lack are added.
    """

    def __init__(self, folder: RunFolder | Path | None) -> None:
        self._has = dict.fromkeys(KINDS, -1.0)
        folder = RunFolder(folder.parent) if isinstance(folder, Path) else folder
        self._file: BinaryIO | None = None
        if folder is None:
            return
        with self._closing_on_failure():
            from tensorboard.compat.proto.event_pb2 import Event

            self._event: Any = Event
            self._rows = {kind: read_rows(folder.table(kind)) for kind in KINDS}
            self._unwritten = {kind: next(rows, None) for kind, rows in self._rows.items()}
            self._last_step = -1
            folder.tensorboard.mkdir(exist_ok=True)
            for earlier in sorted(folder.tensorboard.glob("events.out.tfevents.*.drqv2")):
                self._cut(earlier)
            self._file = (folder.tensorboard / f"events.out.tfevents.{time.time():.6f}.drqv2").open("wb")
            self._write(file_version="brain.Event:2")
            # An open TensorBoard forgets what it has read from this step on.
            self._write(step=self._last_step + 1, session_log={"status": "START"})
            for kind, rows in self._rows.items():
                while row := self._unwritten[kind]:
                    self.append(kind, row)
                    self._unwritten[kind] = next(rows, None)

    def append(self, kind: str, row: Mapping[str, float]) -> None:
        if self._file and row["frame"] > self._has[kind]:
            self._has[kind] = row["frame"]
            values = [{"tag": f"{kind}/{name}", "simple_value": value} for name, value in row.items()]
            with self._closing_on_failure():
                self._write(step=int(row["frame"]), summary={"value": values})

    def close(self) -> None:
        file, self._file = self._file, None
        with suppress(OSError):
            if file:
                file.close()

    def _cut(self, path: Path) -> None:
        """Keep the file's events for as long as each is the next row of its table."""
        end = 0
        with path.open("rb") as file:
            for event in map(self._event.FromString, _records(file)):
                if event.summary.value:
                    kind = event.summary.value[0].tag.partition("/")[0]
                    if not _is_same(kind, event, self._unwritten.get(kind)):
                        break
                    self._has[kind] = event.step
                    self._unwritten[kind] = next(self._rows[kind], None)
                    self._last_step, end = max(self._last_step, event.step), file.tell()
        if end:
            os.truncate(path, end)
        else:
            path.unlink()

    def _write(self, **fields: Any) -> None:
        assert self._file
        data = self._event(wall_time=time.time(), **fields).SerializeToString()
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


def _is_same(kind: str, event: Any, row: Mapping[str, float] | None) -> bool:
    if row is None or row["frame"] != event.step:
        return False
    wanted = {f"{kind}/{name}": row[name] for name in _COMPARED if math.isfinite(row.get(name, math.nan))}
    for value in event.summary.value:
        if not wanted:
            break
        if value.tag in wanted and not math.isclose(value.simple_value, wanted.pop(value.tag), rel_tol=1e-6):
            return False
    return not wanted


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
