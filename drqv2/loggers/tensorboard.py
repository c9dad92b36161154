"""TensorBoard's copy of the tables."""

import logging
import struct
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import google_crc32c

from drqv2.runs.csv_reading import read_rows
from drqv2.runs.folder import KINDS, RunFolder

log = logging.getLogger(__name__)


class Board:
    """Writes rows as events; with no folder, does nothing. A failure costs one warning.

    Each start writes the events again from the folder's tables, so that the two cannot disagree.
    """

    def __init__(self, folder: RunFolder | None) -> None:
        self._file: BinaryIO | None = None
        if folder is None:
            return
        with self._closing_on_failure():
            from tensorboard.compat.proto.event_pb2 import Event  # fails if protobuf does not suit it

            self._event: Any = Event
            folder.tensorboard.mkdir(exist_ok=True)
            for earlier in folder.tensorboard.glob("events.out.tfevents.*.drqv2"):
                earlier.unlink()
            self._file = (folder.tensorboard / f"events.out.tfevents.{time.time():.6f}.drqv2").open("wb")
            self._write(file_version="brain.Event:2")
            self._write(step=0, session_log={"status": "START"})  # an open TensorBoard forgets what it read
            for kind in KINDS:
                for row in read_rows(folder.table(kind)):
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


def _checksum(data: bytes) -> bytes:
    """TFRecord's masked CRC. TensorBoard's own takes half a millisecond a row."""
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
