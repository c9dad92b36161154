"""Finding the snapshot to continue from, and restoring its replay."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from drqv2.config import Config
from drqv2.errors import UserError
from drqv2.runs import saved
from drqv2.runs.folder import RunFolder
from drqv2.runs.origin import simulator_change
from drqv2.runs.stored_config import upgrade_config
from replay import ReplayBuffer, SavedReplayError
from replay.persistence.journal import ReplayMismatchError

log = logging.getLogger(__name__)


class Resumption:
    """The newest `snapshot` of a folder that can be read, and its `path`. Raises `UserError` if none can."""

    path: Path
    snapshot: dict[str, Any]

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._untried = folder, folder.snapshots
        self._problems = [] if folder.snapshot.exists() else [f"{folder.snapshot} is missing"]
        if not self._load_next():
            raise UserError(f"cannot resume: {self._causes}")

    @property
    def replay_capacity(self) -> int:
        """The capacity that the saved replay was made for. A smaller buffer could not read it."""
        if not self.snapshot["replay"]:
            return 0
        stored = Config.from_values(upgrade_config(self.snapshot["config"]))
        return self.snapshot.get("replay_capacity") or stored.train_steps or stored.replay_buffer_size

    def check_config(self, config: Config) -> None:
        frame = self.snapshot["progress"]["frame"]
        if config.num_train_frames and config.num_train_frames < frame:
            raise UserError(
                f"num_train_frames={config.num_train_frames} is behind this run, at frame {frame}; "
                f"num_train_frames={frame} ends it there"
            )
        if self.snapshot["replay"] and not config.saves_replay:
            raise UserError(
                "a run that has saved its replay cannot go on with save_snapshot=false or "
                "snapshot.replay=never; snapshot.replay=drop removes it at the end"
            )

    def restore_replay(self, buffer: ReplayBuffer, directory: Path, allow_empty: bool) -> None:
        """Fill the buffer, going back to the older snapshot if the newest one's replay is damaged.

        If no replay can be read, raises `UserError` and changes no file. With `allow_empty`, it goes on
        instead with the newest weights, and `snapshot["replay"]` becomes None.
        """
        newest = self.path, self.snapshot
        while self.snapshot["replay"]:
            try:
                buffer.restore(self.snapshot["replay"])
                break
            except ReplayMismatchError as error:
                raise UserError(f"cannot resume: {error}; leave replay.memory_gb as it was") from error
            except SavedReplayError as error:
                self._problems.append(str(error))
            # Going back loses what came since, so it is not for a folder that may only be unmounted.
            if any(directory.glob("*.segment")) and self._load_next():
                continue
            if not allow_empty:
                raise UserError(
                    f"cannot resume: {self._causes}; if the replay is lost for good, "
                    "snapshot.refill_replay=true goes on from the weights with a new one"
                )
            self.path, self.snapshot = newest
            self._abandon_replay(directory)
        self.report_problems()
        if self.path != self._folder.snapshot:
            if self._folder.snapshot.exists():
                self._folder.snapshot.replace(self._folder.unusable_snapshot)
            self.path = self.path.replace(self._folder.snapshot)
            self.snapshot["previous"] = None

    def report_problems(self) -> None:
        if self._problems:
            older = "the older " * (self.path != self._folder.snapshot)
            frame = self.snapshot["progress"]["frame"]
            log.warning(f"{self._causes}; using {older}{self.path.name}, from frame {frame:,}")

    def warn_of_changes(self, origin: Mapping[str, Any]) -> None:
        then, now = self.snapshot["origin"]["code"], origin["code"]
        if then["digest"] != now["digest"]:
            log.warning(
                f"the code has changed since the snapshot was written, from {then['label']} to {now['label']}"
            )
        if change := simulator_change(self.snapshot["origin"]):
            log.warning(f"this run {change}")

    @property
    def _causes(self) -> str:
        return "; ".join(dict.fromkeys(self._problems))

    def _load_next(self) -> bool:
        while self._untried:
            path = self._untried.pop(0)
            try:
                self.path, self.snapshot = path, saved.load(path, saved.SNAPSHOT)
                return True
            except saved.UnreadableError as error:
                self._problems.append(str(error))
        return False

    def _abandon_replay(self, directory: Path) -> None:
        """Move aside what refers to the old replay, since the new one reuses its file names."""
        self.snapshot |= {"replay": None, "previous": None}
        if self.path == self._folder.snapshot and self._folder.previous_snapshot.exists():
            self._folder.previous_snapshot.replace(self._folder.unusable_snapshot)
        for segment in directory.glob("*.segment"):
            segment.replace(segment.with_suffix(".unusable"))
