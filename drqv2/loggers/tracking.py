"""Experiment trackers. Each follows the run's files from a process of its own, so it cannot harm the run."""

import hashlib
import json
import logging
import math
import textwrap
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

from drqv2 import targets
from drqv2.errors import DivergenceError, Interrupted, UserError
from drqv2.runs.folder import RunFolder
from replay.system.child import Child

log = logging.getLogger(__name__)

CLOSE_SECONDS = 60
_SEND_EVERY_SECONDS = 5
_CPU_SHARE = 0.02  # each send reads the whole log, so a long log is sent less often
_NAMED = {"wandb": "drqv2.loggers.services.Wandb", "mlflow": "drqv2.loggers.services.MLflow"}


@dataclass(frozen=True)
class TrackedRun:
    """What a tracker is told of its run.

    Attributes:
        id: Unique. It is the same after a resume, unless that drops rows which the tracker has had.
        group: The same for the runs of one sweep, or else of one `experiment`.
        config: The resolved settings.
    """

    id: str
    name: str
    group: str
    folder: str
    config: dict[str, Any]


class Tracker(Protocol):
    """A class that `loggers` may name. It is made with a `TrackedRun` and its own keys at every start.

    If it has a method `latest(figures)`, that is called every few seconds with the run's newest figures.
    """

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
    """The process of one item of `loggers`. If it fails, or does not finish in time, there is one warning.

    Args:
        snapshot_frame: Returns the frame of the newest snapshot on disk. Later rows wait, because a resume
            would drop them and a tracker cannot take rows back.
    """

    def __init__(
        self,
        node: str | Mapping[str, Any],
        run: TrackedRun,
        import_paths: Sequence[str],
        snapshot_frame: Callable[[], float],
    ) -> None:
        self._node, self._run, self._snapshot_frame = node, run, snapshot_frame
        self._name = f"the tracker {node if isinstance(node, str) else node['_target_']}"
        self._folder = RunFolder(Path(run.folder))
        self._record = self._folder.tracker_record(hashlib.sha256(json.dumps(node).encode()).hexdigest()[:8])
        self._child: Child | None = None
        self._next_send = 0.0
        targets.extend_import_path(import_paths)

    def __enter__(self) -> Self:
        from drqv2.loggers import follower  # it imports this module

        def pass_on(logger: str, text: str) -> None:
            if logger == follower.__name__:  # a library's warnings are in trackers.log
                log.warning(f"{self._name}: {text}")

        arguments = self._node, self._run, self._record, self._snapshot_frame()
        self._child = Child("its process", follower.Follower, *arguments)
        self._child.on_warning = pass_on
        return self

    def check(self) -> None:
        """Have the new rows sent, if that is due and the tracker is idle. Never waits."""
        if not (child := self._child) or time.monotonic() < self._next_send:
            return
        self._next_send = time.monotonic() + _SEND_EVERY_SECONDS
        if child.is_ready():
            with self._giving_up_on_failure(child):
                self._next_send += (child.result() or 0) / _CPU_SHARE
                child.submit("send", self._snapshot_frame())

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if not (child := self._child):
            return
        is_stop = kind and issubclass(kind, Interrupted | KeyboardInterrupt)
        # A run that has diverged saves no snapshot, and its last rows show what went wrong.
        last_frame = math.inf if not kind or issubclass(kind, DivergenceError) else self._snapshot_frame()
        start = time.time()

        def check_time() -> None:
            # A run that has finished waits for as long as rows are going out. One that is stopping cannot.
            last_sent = self._record.stat().st_mtime if not kind and self._record.exists() else 0
            if time.time() > max(start, last_sent) + CLOSE_SECONDS:
                raise TimeoutError(f"it had not finished {CLOSE_SECONDS} s after the run")

        with closing(child), self._giving_up_on_failure(child):
            child.submit("close", last_frame, "interrupted" if is_stop else "failed" if kind else "done")
            while child.unanswered:
                child.result(check_time)

    @contextmanager
    def _giving_up_on_failure(self, child: Child) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            child.close()
            self._child, path = None, self._folder.trackers_log
            with suppress(OSError), path.open("a") as file:
                file.writelines(getattr(error, "__notes__", ()))  # the traceback in its process
            cause = textwrap.shorten(f"{type(error).__name__}: {error}", width=300)
            log.warning(f"{self._name} has stopped and lacks rows; the CSV files have all: {cause} ({path})")
