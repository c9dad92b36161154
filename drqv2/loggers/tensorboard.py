"""TensorBoard's copy of the tables."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

log = logging.getLogger(__name__)


class Board:
    """Writes rows as events in `folder`; with no folder, does nothing. A failure costs one warning.

    It starts empty: a resumed run writes its kept rows again, so that the two logs cannot disagree.
    """

    def __init__(self, folder: Path | None) -> None:
        self._writer: Any = None
        if folder is None:
            return
        with self._closing_on_failure():
            from tensorboard.summary.writer.record_writer import RecordWriter

            folder.mkdir(exist_ok=True)
            for earlier in folder.glob("events.out.tfevents.*.drqv2"):
                earlier.unlink()
            self._writer = RecordWriter((folder / f"events.out.tfevents.{time.time():.6f}.drqv2").open("wb"))
            self._write(file_version="brain.Event:2")
            self._write(step=0, session_log={"status": "START"})  # an open TensorBoard forgets what it read

    def append(self, kind: str, row: Mapping[str, float]) -> None:
        if self._writer:
            values = [{"tag": f"{kind}/{name}", "simple_value": value} for name, value in row.items()]
            with self._closing_on_failure():
                self._write(step=int(row["frame"]), summary={"value": values})

    def close(self) -> None:
        writer, self._writer = self._writer, None
        with suppress(OSError):
            if writer:
                writer.close()

    def _write(self, **fields: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        self._writer.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._writer.flush()

    @contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.warning(f"TensorBoard's log cannot be written, so the run goes on without it: {error}")
            self.close()
