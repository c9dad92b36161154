"""Experiment trackers. Each follows the run's files from a process of its own, so it cannot harm the run."""

import json
import logging
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol, Self

from drqv2 import targets
from drqv2.errors import Interrupted, UserError
from replay.system.children import describe_exit, start_child, stop_child

log = logging.getLogger(__name__)

CLOSE_SECONDS = 60
_NAMED = {"wandb": "drqv2.loggers.services.Wandb", "mlflow": "drqv2.loggers.services.MLflow"}


@dataclass(frozen=True)
class TrackedRun:
    """What a tracker is told of its run.

    Attributes:
        id: Unique, and the same after every resume.
        group: The same for the runs of one sweep, or else of one `experiment`.
        config: The resolved settings.
    """

    id: str
    name: str
    group: str
    folder: str
    config: dict[str, Any]


class Tracker(Protocol):
    """A class that `loggers` may name. It is made with a `TrackedRun` and its own keys at every start."""

    def log(self, kind: str, row: Mapping[str, float]) -> None:
        """Send a row of "train" or "eval" that has not been sent before."""

    def video(self, kind: str, frame: int, path: Path) -> None: ...

    def close(self, state: str) -> None:
        """`state` is "done", "interrupted" or "failed"."""


def tracker_factory(node: str | Mapping[str, Any]) -> Callable[[TrackedRun], Tracker]:
    """Raises `UserError` if an item of `loggers` does not name a tracker that takes its keys."""
    node = {"_target_": _NAMED[node]} if isinstance(node, str) else node
    if node["_target_"].startswith("__main__."):
        raise UserError(f"a tracker's process cannot import {node['_target_']}; move the class to a module")
    return targets.factory(node, targets.find_class(node["_target_"], ("log", "video", "close")))


class Tracking:
    """The process of one item of `loggers`. If it fails, or does not finish in time, there is one warning."""

    def __init__(self, node: str | Mapping[str, Any], run: TrackedRun, import_paths: Sequence[str]) -> None:
        self._name = node if isinstance(node, str) else node["_target_"]
        self._log = Path(run.folder, "trackers.log")
        targets.extend_import_path(import_paths)
        self._argument = json.dumps({"node": node, "run": asdict(run)})

    def __enter__(self) -> Self:
        self._child: subprocess.Popen[bytes] | None = start_child("drqv2.loggers.follower", self._argument)
        return self

    def check(self) -> None:
        if self._child and self._child.poll() is not None:
            self._stop()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        is_stop = kind and issubclass(kind, Interrupted | KeyboardInterrupt)
        self._stop("interrupted" if is_stop else "failed" if kind else "done")

    def _stop(self, state: str = "") -> None:
        child, self._child = self._child, None
        if not child:
            return
        try:
            cause = child.communicate(state.encode(), timeout=CLOSE_SECONDS)[0].decode(errors="replace")
            cause = cause or (child.returncode and f"it {describe_exit(child.returncode)}") or ""
        except subprocess.TimeoutExpired:
            cause = f"it had not finished {CLOSE_SECONDS} s after the run"
        finally:
            stop_child(child)
        if cause:
            log.warning(
                f"the tracker {self._name} is incomplete, and the CSV files are not: {cause} ({self._log})"
            )
