"""The state at the last episode boundary: always in memory, and on disk now and then and at any stop."""

import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from drqv2.config import Config
from drqv2.errors import DivergenceError
from drqv2.loggers.run_logger import RunLog
from drqv2.runs import saved
from drqv2.runs.folder import RunFolder
from drqv2.runs.state_copy import copy_state, tensors_in
from replay import ReplayBuffer

log = logging.getLogger(__name__)


def _summary(snapshot: Mapping[str, Any]) -> dict[str, Any]:
    return {"frame": snapshot["progress"]["frame"], "replay": snapshot["replay"]}


class Snapshots:
    def __init__(
        self,
        config: Config,
        folder: RunFolder,
        buffer: ReplayBuffer,
        run_log: RunLog,
        about: Mapping[str, Any],
    ) -> None:
        """`about` goes into every snapshot as it is."""
        self._config, self._folder, self._buffer, self._about = config, folder, buffer, about
        self._log = run_log
        self._boundary: dict[str, Any] | None = None
        self._on_disk: list[dict[str, Any]] = []  # summaries, newest first
        self._written_at = time.monotonic()

    def continue_from(self, snapshot: Mapping[str, Any]) -> None:
        self._on_disk = [_summary(snapshot), *filter(None, [snapshot["previous"]])]

    @property
    def frames(self) -> list[int]:
        """Those from which the run might be resumed."""
        summaries = [*self._on_disk, *([_summary(self._boundary)] if self._boundary else [])]
        return [summary["frame"] for summary in summaries]

    def capture(self, state: Mapping[str, Any]) -> None:
        """Call between episodes. Copies the state, and writes it if that is due."""
        earlier, self._boundary = self._boundary, None  # it is overwritten in place, so no good until done
        replay = self._buffer.checkpoint() if self._config.saves_replay else None
        self._boundary = copy_state({**state, "replay": replay}, reusing=earlier)
        # At a start too: it stores the overrides just given, and shows at once that saving works.
        if earlier is None or self._is_due(state["progress"]["frame"]):
            self.write()
        else:
            self._prune()

    def write(self, finished: int | None = None) -> None:
        """Write the last boundary. `finished` is the step at which the run came to its end."""
        if self._boundary is None:
            return
        start = time.monotonic()
        snapshot = {**self._about, **self._boundary, "finished": finished}
        # Summing is much quicker than isfinite, and shows a NaN just as well.
        if any(t.is_floating_point() and t.sum().isnan() for t in tensors_in(snapshot["agent"])):
            raise DivergenceError(f"by step {snapshot['progress']['step']:,}, the agent's weights were NaN")
        drops_replay = finished is not None and self._config.snapshot.replay == "drop"
        if drops_replay:
            snapshot["replay"] = None
        elif self._config.saves_replay:
            self._buffer.sync()
        self._log.sync()

        summary = _summary(snapshot)
        older = [] if drops_replay else [s for s in self._on_disk if s["frame"] < summary["frame"]][:1]
        rotates = bool(older) and older[0] is self._on_disk[0]
        snapshot["previous"] = older[0] if older else None
        previous = self._folder.previous_snapshot if rotates else None
        saved.save(self._folder.snapshot, saved.SNAPSHOT, snapshot, keep_old_as=previous)
        self._on_disk, self._written_at = [summary, *older], time.monotonic()
        self._log.status["snapshot_frame"] = summary["frame"]
        log.info(f"Snapshot of frame {summary['frame']:,} written in {self._written_at - start:.2f} s")
        if drops_replay:
            drop_replay(self._config, self._folder, snapshot["run_id"])
        else:
            self._prune()

    def _is_due(self, frame: int) -> bool:
        every_frames, minutes = self._config.snapshot.every_frames, self._config.snapshot.every_minutes
        if every_frames and frame // every_frames > self._on_disk[0]["frame"] // every_frames:
            return True
        return bool(minutes and time.monotonic() - self._written_at >= 60 * minutes)

    def _prune(self) -> None:
        if self._config.saves_replay and self._boundary:
            self._buffer.prune([s["replay"] for s in (*self._on_disk, self._boundary) if s["replay"]])


def drop_replay(config: Config, folder: RunFolder, run_id: str) -> None:
    """The older snapshot goes too, since it cannot be resumed without the replay."""
    folder.previous_snapshot.unlink(missing_ok=True)
    directory = folder.saved_replay(config.snapshot.replay_dir, run_id)
    for segment in directory.glob("*.segment"):
        segment.unlink()
    with suppress(OSError):
        directory.rmdir()
