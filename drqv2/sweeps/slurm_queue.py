"""Questions to Slurm about the queue and the site. They need `squeue` and `scontrol`, but no accounting."""

import json
import os
import re
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from drqv2.runs.files import replacing
from drqv2.runs.folder import RunFolder


def write_ticket(folder: Path, job_id: str, log: Path) -> None:
    with replacing(RunFolder(folder).slurm_ticket, durable=False) as file:
        file.write(json.dumps({"id": job_id, "user": os.getuid(), "log": str(log)}).encode())


def read_ticket(folder: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError, KeyError):
        ticket = json.loads(RunFolder(folder).slurm_ticket.read_bytes())
        return {key: ticket[key] for key in ("id", "user", "log")}
    return {}


def in_queue(folders: Iterable[Path]) -> dict[Path, bool]:
    """Leaves out the runs that were never submitted, and all of them if Slurm does not answer."""
    tickets = {folder: ticket for folder in folders if (ticket := read_ticket(folder))}
    if not tickets:
        return {}
    users = ",".join({str(ticket["user"]) for ticket in tickets.values()})
    answer = _ask("squeue", "--noheader", "--all", "--array", "--format=%i", f"--user={users}")
    if answer is None:
        return {}
    queued = set(answer.split())
    return {folder: ticket["id"] in queued for folder, ticket in tickets.items()}


def is_in_grace_time(job_id: str) -> bool:
    """Whether the job is pre-empted but still running. With no answer, it is safer to assume so."""
    answer = _ask("squeue", "--noheader", "--all", f"--jobs={job_id}", "--Format=State,PreemptTime")
    return answer is None or re.match(r"RUNNING\s+\d", answer) is not None


@dataclass(frozen=True)
class Site:
    """What a cluster's configuration means for a sweep."""

    largest_array: int
    limits_summed_rss: bool
    """Whether a job is killed by the sum of its processes' RSS, which counts shared pages many times."""

    @classmethod
    def ask(cls) -> "Site":
        """Ask `scontrol`. Without an answer, assume Slurm's defaults."""
        config = dict(re.findall(r"^(\w+) += *(.*)", _ask("scontrol", "show", "config") or "", re.MULTILINE))
        limits = [config.get("MaxArraySize", 1001)]
        limits += re.findall(r"max_array_tasks=(\d+)", config.get("SchedulerParameters", ""))
        gathering = config.get("JobAcctGatherParams", "").lower()
        is_summed = "linux" in config.get("JobAcctGatherType", "") and not re.search(
            "usepss|noshare", gathering
        )
        return cls(max(1, min(map(int, limits))), is_summed and "overmemorykill" in gathering)


def _ask(*command: str) -> str | None:
    # SQUEUE_PARTITION and its like would hide jobs, and SLURM_TIME_FORMAT would change the dates.
    hidden = ("SQUEUE_", "SLURM_TIME_FORMAT")
    environment = {key: value for key, value in os.environ.items() if not key.startswith(hidden)}
    try:
        return subprocess.check_output(
            command, env=environment, stderr=subprocess.DEVNULL, text=True, timeout=30
        )
    except (OSError, subprocess.SubprocessError):
        return None
