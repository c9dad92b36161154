"""Finding the snapshot to continue from."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from drqv2.config import Config
from drqv2.errors import UserError
from drqv2.runs import saved
from drqv2.runs.folder import RunFolder
from drqv2.runs.origin import simulator_change
from replay import ReplayBuffer, SavedReplayError
from replay.persistence.journal import ReplayMismatchError

log = logging.getLogger(__name__)


class Resumption:
    """The newest snapshot of a folder that can be read, and later the newest whose replay can be too."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._untried = folder, folder.snapshots
        self._problems = [] if folder.snapshot.exists() else [f"{folder.snapshot} is missing"]
        self.path, self.snapshot = self._next()

    def restore_replay(self, buffer: ReplayBuffer, directory: Path) -> None:
        while self.snapshot["replay"]:
            try:
                buffer.restore(self.snapshot["replay"])
                break
            except SavedReplayError as error:
                # Going back costs what came since, so it is for damage alone, not for a wrong setting.
                if isinstance(error, ReplayMismatchError) or not any(directory.glob("*.segment")):
                    raise UserError(f"cannot resume: {error}") from error
                self._problems.append(str(error))
                self.path, self.snapshot = self._next()
        self.report_problems()
        if self.path != self._folder.snapshot:
            if self._folder.snapshot.exists():
                self._folder.snapshot.replace(self._folder.path / "snapshot.unusable.pt")
            self.path = self.path.replace(self._folder.snapshot)
            self.snapshot["previous"] = None

    def report_problems(self) -> None:
        if self._problems:
            frame = self.snapshot["progress"]["frame"]
            log.warning(
                f"{'; '.join(self._problems)}; using the older {self.path.name}, from frame {frame:,}"
            )

    def check_config(self, config: Config) -> None:
        if config.num_train_frames and config.num_train_frames < (
            frame := self.snapshot["progress"]["frame"]
        ):
            raise UserError(
                f"num_train_frames={config.num_train_frames} is behind this run, at frame {frame}"
            )
        if self.snapshot["replay"] and not config.saves_replay:
            raise UserError(
                "a run that has saved its replay cannot go on with save_snapshot=false or "
                "snapshot.replay=never; snapshot.replay=drop removes it at the end"
            )

    def warn_of_changes(self, origin: Mapping[str, Any]) -> None:
        then, now = self.snapshot["origin"]["code"], origin["code"]
        if then["digest"] != now["digest"]:
            log.warning(
                f"the code has changed since the snapshot was written, from {then['label']} to {now['label']}"
            )
        if change := simulator_change(self.snapshot["origin"]):
            log.warning(f"this run {change}")

    def _next(self) -> tuple[Path, dict[str, Any]]:
        while self._untried:
            path = self._untried.pop(0)
            try:
                return path, saved.load(path, saved.SNAPSHOT)
            except saved.UnreadableError as error:
                self._problems.append(str(error))
        raise UserError(f"cannot resume: {'; '.join(dict.fromkeys(self._problems))}")
