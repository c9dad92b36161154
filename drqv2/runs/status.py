"""status.json: a run's state and heartbeat, for anyone who can read its folder."""

import json
import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil

from drqv2.runs.files import replacing

HEARTBEAT_SECONDS = 5
# Network file systems show a change up to a minute late, and clocks differ.
SILENT_SECONDS = 120


def read_status(folder: Path) -> dict[str, Any]:
    """Empty if the folder has none that can be read."""
    with suppress(OSError, ValueError):
        if isinstance(status := json.loads((folder / "status.json").read_bytes()), dict):
            return status
    return {}


def write_status(folder: Path, status: dict[str, Any]) -> None:
    with replacing(folder / "status.json", durable=False) as file:
        file.write(json.dumps(status | {"updated_at": time.time()}, indent=1).encode())


def seconds_since_written(status: dict[str, Any]) -> float:
    updated = status.get("updated_at")
    return time.time() - updated if isinstance(updated, int | float) else 0


def has_exited(status: dict[str, Any]) -> bool:
    """Whether its writer was on this machine, and is gone."""
    pid = status.get("pid")
    is_local = status.get("host") == socket.gethostname() and isinstance(pid, int) and 0 < pid < 2**31
    # A process in a container cannot be seen from outside it, so a fresh heartbeat outweighs the pid.
    is_stale = seconds_since_written(status) > 2 * HEARTBEAT_SECONDS
    return is_local and is_stale and not psutil.pid_exists(status["pid"])


def is_silent(status: dict[str, Any]) -> bool:
    """Whether it says "running" only because its writer was killed."""
    has_stopped = has_exited(status) or seconds_since_written(status) > SILENT_SECONDS
    return status.get("state") == "running" and has_stopped


class RunStatus:
    """The only writer of a run's status.json."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def mark(self, state: str, reason: str = "", **fields: Any) -> None:
        """Write a new state and `fields`, and keep the file's other fields."""
        write_status(self._folder, read_status(self._folder) | {"state": state, "reason": reason} | fields)


class Heartbeat:
    """Writes `fields` from a thread of its own, so that a long update or restore does not look like death."""

    def __init__(self, folder: Path, **fields: Any) -> None:
        self._folder = folder
        running = {"state": "running", "reason": "", "host": socket.gethostname(), "pid": os.getpid()}
        self.fields = read_status(folder) | running | fields
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._beat, name="heartbeat", daemon=True)

    def __enter__(self) -> Self:
        write_status(self._folder, self.fields)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join()

    def _beat(self) -> None:
        stopped = False
        while not stopped:
            stopped = self._stopped.wait(HEARTBEAT_SECONDS)
            with suppress(OSError):  # the trainer's own writes report a full disk
                write_status(self._folder, self.fields)
