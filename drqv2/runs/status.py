"""status.json: a run's state and heartbeat, for anyone who can read its folder."""

import json
import os
import socket
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from drqv2.errors import UserError

HEARTBEAT_SECONDS = 5
# Network file systems show a change up to a minute late, and clocks differ.
SILENT_SECONDS = 120
STATUS_FILE = "status.json"
_LONGEST_REASON = 1000  # so that the file stays within one block


def read_status(folder: Path) -> dict[str, Any]:
    """Empty if the folder has none that can be read."""
    with suppress(OSError, ValueError):
        if isinstance(status := json.loads((folder / STATUS_FILE).read_bytes()), dict):
            return status
    return {}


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


def ended_dead(status: dict[str, Any]) -> bool:
    """Whether the run is done, and was dead by then. `stop_if_dead` may have ended it early."""
    return status.get("state") == "done" and bool(status.get("dead"))


class RunStatus:
    """The only writer of a run's status.json. Fields that it is not given stay as they are in the file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._fields: dict[str, Any] = {}
        self._descriptor: int | None = None
        self._stopped = threading.Event()
        self._heartbeat = threading.Thread(target=self._beat, name="heartbeat", daemon=True)

    def mark(self, state: str, reason: str = "", **fields: Any) -> None:
        """Write the state of a run that is not training in this process."""
        descriptor = os.open(self._folder, os.O_RDONLY)
        try:
            _write(descriptor, read_status(self._folder) | {"state": state, "reason": reason} | fields)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._folder / STATUS_FILE)) from error
        finally:
            os.close(descriptor)

    def start(self, code_label: str, **fields: Any) -> None:
        """Mark the run as running, and start a thread that rewrites the file as a heartbeat."""
        earlier = read_status(self._folder)
        commits = list(dict.fromkeys([*earlier.get("commits", []), code_label]))
        self.mark("running", host=socket.gethostname(), pid=os.getpid(), commits=commits, **fields)
        self._fields = read_status(self._folder) | self._fields
        self._descriptor = os.open(self._folder, os.O_RDONLY)  # follows the folder if it is renamed
        self._heartbeat.start()

    @property
    def is_started(self) -> bool:
        return self._descriptor is not None

    def update(self, **fields: Any) -> None:
        """Set fields, which the next heartbeat writes."""
        self._fields.update(fields)

    def check_folder(self) -> None:
        """Raise `UserError` if the folder has been moved or deleted since `start`."""
        if self._descriptor is None:
            return
        if not (self._folder.exists() and os.path.samestat(os.fstat(self._descriptor), self._folder.stat())):
            raise UserError(f"the run folder {self._folder} was moved or deleted; resume it where it is now")

    def end(self, state: str, reason: str = "") -> None:
        """Write the last state. Does nothing unless the run was started."""
        if self._descriptor is not None:
            self.update(state=state, reason=reason[:_LONGEST_REASON])
            self._stopped.set()
            self._heartbeat.join()
            os.close(self._descriptor)
            self._descriptor = None

    def _beat(self) -> None:
        stopped = False
        while not stopped and self._descriptor is not None:
            stopped = self._stopped.wait(HEARTBEAT_SECONDS)
            with suppress(OSError):  # the trainer's own writes report the cause
                _write(self._descriptor, self._fields)


def _write(folder: int, status: dict[str, Any]) -> None:
    """Replace the file in one step. On a full disk, overwrite it instead, which needs no new block."""
    text = json.dumps(status | {"updated_at": time.time()}, indent=1).encode()
    partial_name, opener = f".{STATUS_FILE}.partial", partial(os.open, mode=0o666, dir_fd=folder)
    try:
        with open(partial_name, "wb", opener=opener) as file:
            file.write(text)
        os.replace(partial_name, STATUS_FILE, src_dir_fd=folder, dst_dir_fd=folder)
    except OSError:
        with suppress(OSError):
            os.unlink(partial_name, dir_fd=folder)
        with open(STATUS_FILE, "r+b", opener=opener) as file:
            file.write(text)
            file.truncate()
