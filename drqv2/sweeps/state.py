"""A run's current state: its status.json, corrected if the process that wrote it has died."""

import os
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from drqv2.loggers.console import duration
from drqv2.runs.status import RunStatus, has_exited, is_silent, read_status, seconds_since_written
from drqv2.sweeps.slurm_queue import in_queue, read_ticket

STATES = ("pending", "running", "interrupted", "failed", "done")


def mark(folder: Path, state: str, reason: str = "", **fields: Any) -> None:
    RunStatus(folder).mark(state, reason, **fields)


def this_process() -> dict[str, Any]:
    """Return the status fields that name this process as the owner of a pending run."""
    return {"host": socket.gethostname(), "pid": os.getpid()}


def observe(folders: Sequence[Path]) -> dict[Path, dict[str, Any]]:
    """Return each run's status, with `state` and `reason` brought up to date."""
    # Ask Slurm first, so that a job which ends in between is read with its final status.
    queued = in_queue(folder for folder in folders if read_status(folder).get("state") != "done")
    statuses = {folder: read_status(folder) for folder in folders}
    return {
        folder: status | _correction(folder, status, queued.get(folder))
        for folder, status in statuses.items()
    }


def _correction(folder: Path, status: dict[str, Any], queued: bool | None) -> dict[str, str]:
    state = status.get("state")
    if state not in STATES:
        return {"state": "unknown", "reason": "status.json cannot be read"}
    silent = is_silent(status)
    if queued and (silent or state == "interrupted"):
        return {"state": "pending", "reason": "requeued"}
    if silent:
        cause = "killed (SIGKILL, out of memory or a lost machine)"
        return {
            "state": "failed",
            "reason": f"{cause}: no heartbeat for {duration(seconds_since_written(status))}",
        }
    if state == "pending" and queued is False:
        log = read_ticket(folder).get("log")
        return {"state": "interrupted", "reason": f"left Slurm's queue without running; see {log}"}
    if state == "pending" and has_exited(status) and not queued:
        return {"state": "interrupted", "reason": "its sweep ended before it started"}
    return {}
