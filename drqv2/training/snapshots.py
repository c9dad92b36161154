"""The state at the end of the last episode: always in memory, and on disk at intervals and at any stop."""

import logging
import time
from collections.abc import Callable, Mapping
from typing import Any

from drqv2.config.schema import SnapshotConfig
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
        state: Returns the state of the agent, the environment and the generators.
        metadata: Stored in each snapshot as it is.
        resumed: The snapshot that the run continues from, if any.
        copy_every_steps: An episode that ends sooner than this after the last copy gets none of its own.
    """

    def __init__(
        self,
        folder: RunFolder,
        settings: SnapshotConfig | None,
        schedule: Schedule,
        buffer: ReplayBuffer,
        logger: Logger,
        state: Callable[[], dict[str, Any]],
        metadata: Mapping[str, Any],
        resumed: Mapping[str, Any] | None = None,
        copy_every_steps: int = 1,
    ) -> None:
        self._copy_every_steps = copy_every_steps
        self._folder, self._settings, self._schedule, self._buffer = folder, settings, schedule, buffer
        self._logger, self._state, self._metadata = logger, state, metadata
        self._saves_replay = buffer.settings.save_to is not None
        self._copy: dict[str, Any] | None = None
        self._on_disk = [_summary(resumed), *filter(None, [resumed["previous"]])] if resumed else []
        self._written_at = time.monotonic()

    @property
    def frames(self) -> list[int]:
        """The frames from which the run might be resumed."""
        return [summary["frame"] for summary in self._resumable]

    def copy_state(self) -> None:
        """Call between episodes. Copies the state, and writes it if a snapshot is due."""
        if not self._settings or self._is_recent(self._settings):
            return
        earlier, self._copy = self._copy, None  # it is overwritten in place, so invalid until that is done
        replay = self._buffer.checkpoint() if self._saves_replay else None
        state = {"progress": self._schedule.state_dict(), **self._state(), "replay": replay}
        self._copy = copy_state(state, reusing=earlier)
        # A snapshot at the start stores the overrides just given, and shows at once that saving works.
        if earlier is None or self._is_due(self._settings):
            self.write()
        else:
            self._prune_replay()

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
        elif self._saves_replay:
            self._buffer.sync()
        self._logger.sync()

        summary = _summary(snapshot)
        older = [] if drops_replay else [s for s in self._on_disk if s["frame"] < summary["frame"]][:1]
        rotates = bool(older) and older[0] is self._on_disk[0]
        snapshot["previous"] = older[0] if older else None
        previous = self._folder.previous_snapshot if rotates else None
        saved.save(self._folder.snapshot, saved.SNAPSHOT, snapshot, keep_old_as=previous)
        self._on_disk, self._written_at = [summary, *older], time.monotonic()
        self._logger.status.update(snapshot_frame=summary["frame"])
        log.info(f"Snapshot of frame {summary['frame']:,} written in {self._written_at - start:.2f} s")
        if drops_replay:
            self._folder.delete_replay(self._settings.replay_dir, snapshot["run_id"])
        else:
            self._prune_replay()

    @property
    def _resumable(self) -> list[dict[str, Any]]:
        return [*self._on_disk, *([_summary(self._copy)] if self._copy else [])]

    def _is_recent(self, settings: SnapshotConfig) -> bool:
        if not self._copy or self._schedule.finished or self._is_due(settings):
            return False
        return 0 < self._schedule.step - self._copy["progress"]["step"] < self._copy_every_steps

    def _is_due(self, settings: SnapshotConfig) -> bool:
        frames, minutes = settings.every_frames, settings.every_minutes
        if frames and self._schedule.frame // frames > self._on_disk[0]["frame"] // frames:
            return True
        return bool(minutes and time.monotonic() - self._written_at >= 60 * minutes)

    def _prune_replay(self) -> None:
        if self._saves_replay:
            self._buffer.prune([summary["replay"] for summary in self._resumable if summary["replay"]])


def _summary(snapshot: Mapping[str, Any]) -> dict[str, Any]:
    return {"frame": snapshot["progress"]["frame"], "replay": snapshot["replay"]}
