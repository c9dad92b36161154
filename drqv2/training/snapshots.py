"""A recent copy of the run's state in memory, which is written to disk at intervals and at any stop."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from typing import Any

from drqv2.config.settings import SnapshotConfig
from drqv2.errors import DivergenceError
from drqv2.loggers.logger import Logger
from drqv2.runs import saved
from drqv2.runs.folder import RunFolder
from drqv2.runs.state_copy import copy_state, tensors_in
from drqv2.training.schedule import Schedule
from replay import ReplayBuffer

log = logging.getLogger(__name__)


class Snapshots:
    """Writes snapshot.pt, keeps the one before it, and deletes the saved replay that neither needs.

    Args:
        settings: The config's `snapshot` group, or None to save nothing.
        buffer: The replay, if it is saved.
        state: Returns the rest of the state, or None at a step from which a resume would not be exact.
        metadata: Stored in each snapshot as it is.
        resumed: The snapshot that the run continues from, if any.
        copy_every_steps: The interval between copies, and so the most that a failure inside a step loses.
    """

    def __init__(
        self,
        folder: RunFolder,
        settings: SnapshotConfig | None,
        schedule: Schedule,
        buffer: ReplayBuffer | None,
        logger: Logger,
        state: Callable[[], dict[str, Any] | None],
        metadata: Mapping[str, Any],
        resumed: Mapping[str, Any] | None,
        copy_every_steps: int,
    ) -> None:
        self._folder, self._settings, self._schedule, self._buffer = folder, settings, schedule, buffer
        self._logger, self._state, self._metadata = logger, state, metadata
        self._copy: dict[str, Any] | None = None
        self._on_disk = [_summary(resumed), *filter(None, [resumed["previous"]])] if resumed else []
        self._copy_every_frames = copy_every_steps * schedule.action_repeat
        self._next_copy_frame = _next_multiple(schedule.frame, self._copy_every_frames)
        self._schedule_write(schedule.frame)

    @property
    def is_due(self) -> bool:
        return self._schedule.frame >= self._next_copy_frame or self._write_is_due

    @property
    def frames(self) -> list[int]:
        """The frames from which the run might be resumed."""
        return [summary["frame"] for summary in self._resumable]

    def final_frame(self) -> float:
        """The frame up to which a resume would keep the logs' rows."""
        if not self._settings:
            return math.inf
        return self._on_disk[0]["frame"] if self._on_disk else -1

    def keep_up(self) -> None:
        """Copy the state if that is possible at this step, and write it if a snapshot is due."""
        if self._copy_state():
            self.write() if self._write_is_due else self._prune_replay()

    def save(self, finished: bool = False) -> None:
        """Write the present state, or the last copy if the present one cannot be resumed from."""
        self._copy_state()
        self.write(finished)

    def write(self, finished: bool = False) -> None:
        """Write the last copy. Raises `DivergenceError`, and writes nothing, if it holds a NaN."""
        if not (self._settings and self._copy):
            return
        start = time.monotonic()
        snapshot = {**self._metadata, **self._copy, "finished": self._schedule.step if finished else None}
        # Summing is much quicker than isfinite, and shows a NaN just as well.
        if any(t.is_floating_point() and t.sum().isnan() for t in tensors_in(snapshot["agent"])):
            raise DivergenceError("the agent's weights were NaN").at_step(snapshot["progress"]["step"])
        drops_replay = finished and self._settings.replay == "drop"
        if drops_replay:
            snapshot["replay"] = None
        elif self._buffer is not None:
            self._buffer.sync()
        self._logger.sync()

        summary = _summary(snapshot)
        older = [] if drops_replay else [s for s in self._on_disk if s["frame"] < summary["frame"]][:1]
        rotates = bool(older) and older[0] is self._on_disk[0]
        snapshot["previous"] = older[0] if older else None
        previous = self._folder.previous_snapshot if rotates else None
        saved.save(self._folder.snapshot, saved.SNAPSHOT, snapshot, keep_old_as=previous)
        self._on_disk = [summary, *older]
        self._schedule_write(summary["frame"])
        self._logger.status.update(snapshot_frame=summary["frame"])
        log.info(f"Snapshot of frame {summary['frame']:,} written in {time.monotonic() - start:.2f} s")
        if drops_replay:
            self._folder.delete_replay(self._settings.replay_dir, snapshot["run_id"])
        else:
            self._prune_replay()

    @property
    def _resumable(self) -> list[dict[str, Any]]:
        return [*self._on_disk, *([_summary(self._copy)] if self._copy else [])]

    @property
    def _write_is_due(self) -> bool:
        return self._schedule.frame >= self._next_write_frame or time.monotonic() >= self._next_write_time

    def _schedule_write(self, last_frame: int) -> None:
        settings = self._settings
        self._next_write_frame = _next_multiple(last_frame, settings.every_frames if settings else None)
        self._next_write_time = time.monotonic() + 60 * ((settings and settings.every_minutes) or math.inf)

    def _copy_state(self) -> bool:
        if (state := self._state() if self._settings else {}) is None:
            return False
        self._next_copy_frame = _next_multiple(self._schedule.frame, self._copy_every_frames)
        if self._settings:
            replay = self._buffer.checkpoint() if self._buffer is not None else None
            earlier, self._copy = (
                self._copy,
                None,
            )  # it is overwritten in place, so invalid until that is done
            self._copy = copy_state(
                {"progress": self._schedule.state_dict(), **state, "replay": replay}, earlier
            )
        return True

    def _prune_replay(self) -> None:
        if self._buffer is not None:
            self._buffer.prune([summary["replay"] for summary in self._resumable if summary["replay"]])


def _next_multiple(frame: int, interval: int | None) -> float:
    return (frame // interval + 1) * interval if interval else math.inf


def _summary(snapshot: Mapping[str, Any]) -> dict[str, Any]:
    return {"frame": snapshot["progress"]["frame"], "replay": snapshot["replay"]}
