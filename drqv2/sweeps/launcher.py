"""What the ways of running a sweep have in common."""

import logging
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from drqv2 import targets
from drqv2.runs.folder import RunFolder
from drqv2.sweeps.job import Job
from drqv2.validation import Model, check

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Schedule:
    jobs: list[Job]
    at_once: int
    resources: str
    """What the jobs are given, in words."""


class Launcher(Model):
    """A way to run a sweep, which `hydra.launcher._target_` names. Its fields are that node's other keys."""

    def check(self, root: Path) -> None:
        """Raise `UserError` if jobs cannot be started from here, into this folder."""

    @abstractmethod
    def schedule(self, jobs: Sequence[Job]) -> Schedule:
        """Work out the jobs' resources. Starts nothing and writes nothing."""

    @abstractmethod
    def start(self, schedule: Schedule, job_files: Sequence[Path], launch_folder: Path) -> None:
        """Hand the jobs over. No other launch into the same sweep begins until this returns."""

    def wait_for(self, folders: Sequence[Path]) -> bool:
        """Return whether the jobs have ended, having waited for that if the launcher should."""
        return True


def make_launcher(node: Mapping[str, Any], import_paths: Sequence[str]) -> Launcher:
    targets.extend_import_path(import_paths)
    kind = targets.find_class(str(node.get("_target_")), ("schedule", "start", "wait_for"))
    return check(kind, {key: value for key, value in node.items() if key != "_target_"}, "hydra.launcher")


def report_end(folder: Path, status: Mapping[str, Any]) -> None:
    reason = f": {' '.join(str(status['reason']).split())}" if status.get("reason") else ""
    if (state := status.get("state")) == "failed":
        log.warning(f"{folder.name} failed{reason} (log: {RunFolder(folder).job_log})")
    else:
        log.info(f"{folder.name} {state}{reason}")
