"""What the ways of running a sweep have in common."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from drqv2.sweeps.grid import Point
from drqv2.sweeps.job import Job
from drqv2.sweeps.state import JOB_LOG

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Schedule:
    jobs: list[Job]
    at_once: int
    resources: str
    """What the jobs are given, in words."""


class Launcher(Protocol):
    def schedule(self, points: Mapping[Path, Point]) -> Schedule:
        """Work out the jobs' resources. Starts nothing and writes nothing."""

    def check(self, root: Path) -> None:
        """Raise `UserError` if jobs cannot be started from here, into this folder."""

    def start(self, schedule: Schedule, job_files: Sequence[Path], launch_folder: Path) -> None:
        """Hand the jobs over. No other launch into the same sweep begins until this returns."""

    def wait(self, folders: Sequence[Path]) -> bool:
        """Whether the jobs have ended by the time it returns."""


def report_end(folder: Path, status: Mapping[str, Any]) -> None:
    reason = f": {' '.join(str(status['reason']).split())}" if status.get("reason") else ""
    if (state := status.get("state")) == "failed":
        log.warning(f"{folder.name} failed{reason} (log: {folder / JOB_LOG})")
    else:
        log.info(f"{folder.name} {state}{reason}")
