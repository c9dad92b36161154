"""What runs on the node: the job, and a requeue if the time limit stopped it."""

import signal
import subprocess
import sys
from pathlib import Path

import submitit

from drqv2.runs.status import read_status
from drqv2.sweeps.job import Job
from drqv2.sweeps.state import mark
from drqv2.sweeps.supervisor import Supervisor


def run_on_node(job_file: Path, forgiven_stalls: int) -> None:
    """Exits non-zero unless the run is done, so that Slurm's own records are true too."""
    job = Job.read(job_file)
    before = read_status(job.folder)
    if before.get("state") == "done":  # requeued in its last moments
        return
    with Supervisor() as supervisor:  # its handlers replace submitit's, which save nothing and ignore TERM
        supervisor.run(job_file, {})
        status = read_status(job.folder)
        # With TERM, Slurm has already requeued the job, or someone has cancelled it.
        if status.get("state") == "interrupted" and set(supervisor.signals) == {signal.SIGUSR2}:
            progressed = (status.get("snapshot_frame") or 0) > (before.get("snapshot_frame") or 0)
            stalls = 0 if progressed else status.get("stalls", 0) + 1
            if not job.values["save_snapshot"]:
                mark(job.folder, "failed", "timed out, and with save_snapshot=false it cannot go on")
            elif stalls > forgiven_stalls:
                cure = "raise hydra.launcher.timeout_min"
                mark(job.folder, "failed", f"timed out {stalls} time(s) without saving any progress; {cure}")
            else:
                mark(job.folder, "interrupted", "reached its time limit", stalls=stalls)
                _requeue(job.folder, supervisor)
    if (status := read_status(job.folder)).get("state") != "done":
        sys.exit(f"{job.folder} {status.get('state')}: {status.get('reason')}")


def _requeue(folder: Path, supervisor: Supervisor) -> None:
    job_id = submitit.JobEnvironment().job_id  # SLURM_JOB_ID may name the whole array
    try:
        subprocess.run(["scontrol", "requeue", job_id], capture_output=True, check=True, timeout=60)
    except (OSError, subprocess.SubprocessError) as error:
        if signal.SIGTERM not in supervisor.signals:  # which a requeue sends to scontrol too
            cause = (getattr(error, "stderr", None) or b"").decode(errors="replace").strip() or error
            mark(folder, "interrupted", f"reached its time limit, and could not be requeued: {cause}")
