"""Which runs have a job in Slurm's queue. It asks `squeue`, and never needs accounting."""

import json
import os
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from drqv2.runs.files import replacing

# Apart from status.json, which the job may already be writing by the time its id is known.
TICKET = ".slurm.json"


def write_ticket(folder: Path, job_id: str, log: Path) -> None:
    with replacing(folder / TICKET, durable=False) as file:
        file.write(json.dumps({"id": job_id, "user": os.getuid(), "log": str(log)}).encode())


def read_ticket(folder: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError, KeyError):
        ticket = json.loads((folder / TICKET).read_bytes())
        return {key: ticket[key] for key in ("id", "user", "log")}
    return {}


def in_queue(folders: Iterable[Path]) -> dict[Path, bool]:
    """Leaves out the runs that were never submitted, and all of them if Slurm does not answer."""
    tickets = {folder: ticket for folder in folders if (ticket := read_ticket(folder))}
    if not tickets:
        return {}
    users = ",".join({str(ticket["user"]) for ticket in tickets.values()})
    command = ["squeue", "--noheader", "--all", "--array", "--format=%i", f"--user={users}"]
    # SQUEUE_PARTITION and its like would hide jobs.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")}
    try:
        answer = subprocess.run(
            command, env=environment, capture_output=True, text=True, check=True, timeout=30
        )
    except (OSError, subprocess.SubprocessError):
        return {}
    queued = set(answer.stdout.split())
    return {folder: ticket["id"] in queued for folder, ticket in tickets.items()}
