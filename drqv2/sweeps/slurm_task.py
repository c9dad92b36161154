"""What runs on the node: the runs of one Slurm job, and what it takes for those unfinished to come back."""

import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import submitit

from drqv2.runs.status import read_status
from drqv2.sweeps.job import Job
from drqv2.sweeps.slurm_queue import is_in_grace_time
from drqv2.sweeps.state import mark
from drqv2.sweeps.supervisor import Supervisor


def run_on_node(job_files: Sequence[Path], forgiven_stalls: int, warning: signal.Signals) -> None:
    """Train the runs side by side. Exits non-zero unless all are done, for Slurm's own records.

    Slurm sends `warning` shortly before the time limit.
    """
    jobs = {path: Job.read(path) for path in job_files}
    before = {path: read_status(job.folder) for path, job in jobs.items()}
    left = [path for path in jobs if before[path].get("state") != "done"]
    # A run that failed comes back only if the job was requeued for its sake.
    left = [path for path in left if before[path].get("state") != "failed"] or left
    job_id = submitit.JobEnvironment().job_id  # SLURM_JOB_ID may name the whole array

    with Supervisor() as supervisor:  # its handlers replace submitit's, which save nothing and ignore TERM
        with ThreadPoolExecutor(len(jobs)) as pool:
            list(pool.map(lambda path: supervisor.run(path, {}), left))
        stopped = [path for path in left if read_status(jobs[path].folder).get("state") == "interrupted"]
        terminations = supervisor.signals.count(signal.SIGTERM)
        if stopped and is_in_grace_time(job_id):
            # Slurm requeues only a job that is still running when the grace time ends, with another TERM.
            while supervisor.signals.count(signal.SIGTERM) == terminations:
                time.sleep(0.5)
        elif set(supervisor.signals) == {warning}:  # with TERM, it is already requeued or cancelled
            going_on = [
                jobs[path] for path in stopped if _may_go_on(jobs[path], before[path], forgiven_stalls)
            ]
            if going_on:
                _requeue(job_id, going_on, supervisor)
    statuses = {job.folder: read_status(job.folder) for job in jobs.values()}
    if unfinished := {path: each for path, each in statuses.items() if each.get("state") != "done"}:
        lines = (f"{path} {each.get('state')}: {each.get('reason')}" for path, each in unfinished.items())
        sys.exit("\n".join(lines))


def _may_go_on(job: Job, before: Mapping[str, Any], forgiven_stalls: int) -> bool:
    """Record that the run reached the time limit, and return whether a requeue would get it further."""
    status = read_status(job.folder)
    progressed = (status.get("snapshot_frame") or 0) > (before.get("snapshot_frame") or 0)
    stalls = 0 if progressed else status.get("stalls", 0) + 1
    if not job.values["save_snapshot"]:
        mark(job.folder, "failed", "timed out, and with save_snapshot=false it cannot go on")
    elif stalls > forgiven_stalls:
        cure = "raise hydra.launcher.timeout_min"
        mark(job.folder, "failed", f"timed out {stalls} time(s) without saving any progress; {cure}")
    else:
        mark(job.folder, "interrupted", "reached its time limit", stalls=stalls)
        return True
    return False


def _requeue(job_id: str, jobs: Sequence[Job], supervisor: Supervisor) -> None:
    try:
        subprocess.run(["scontrol", "requeue", job_id], capture_output=True, check=True, timeout=60)
    except (OSError, subprocess.SubprocessError) as error:
        if signal.SIGTERM not in supervisor.signals:  # a successful requeue's TERM kills scontrol too
            cause = (getattr(error, "stderr", None) or b"").decode(errors="replace").strip() or error
            for job in jobs:
                mark(job.folder, "interrupted", f"reached its time limit, and could not be requeued: {cause}")
