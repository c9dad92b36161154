"""TensorBoard's copy of the tables."""

import time
from collections.abc import Mapping
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter


class Board:
    """Starts empty: a resumed run writes its kept rows again, so the two logs cannot disagree."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        for earlier in folder.glob("events.out.tfevents.*.drqv2"):
            earlier.unlink()
        self._writer = RecordWriter((folder / f"events.out.tfevents.{time.time():.6f}.drqv2").open("wb"))
        self._write(Event(wall_time=time.time(), file_version="brain.Event:2"))
        # Tells a TensorBoard that is already open to forget what it has read.
        self._write(Event(wall_time=time.time(), step=0, session_log=SessionLog(status=SessionLog.START)))

    def append(self, kind: str, row: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=f"{kind}/{name}", simple_value=value) for name, value in row.items()]
        self._write(Event(wall_time=time.time(), step=int(row["frame"]), summary=Summary(value=values)))

    def close(self) -> None:
        self._writer.close()

    def _write(self, event: Event) -> None:
        self._writer.write(event.SerializeToString())
        self._writer.flush()
