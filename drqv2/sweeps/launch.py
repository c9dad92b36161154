"""`train.py -m`: check every job, skip what is done, freeze the rest, and hand them to a launcher."""

import logging
import os
import shlex
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from drqv2.errors import UserError
from drqv2.runs.folder import RunFolder
from drqv2.sweeps.folders import assign_folders, is_done
from drqv2.sweeps.grid import expand
from drqv2.sweeps.job import Job
from drqv2.sweeps.launcher import Schedule, make_launcher
from drqv2.sweeps.planning import describe_disk
from drqv2.sweeps.slurm_queue import in_queue, read_ticket
from drqv2.sweeps.source import copy_source
from drqv2.sweeps.state import mark, observe, this_process
from drqv2.sweeps.status import table

log = logging.getLogger(__name__)

_LOG_LINES = 10


def launch_sweep(overrides: Sequence[str], config_dir: str | None = None, config_name: str = "config") -> int:
    """Returns the exit code, which is 0 if every job is done or has been left in Slurm's queue."""
    grid = expand(overrides, config_dir, config_name)
    root, launcher = grid.folder, make_launcher(grid.launcher, grid.jobs[0].config.import_paths)
    if os.pathsep in str(root):
        raise UserError(f"jobs cannot import their source from under {root}, because of its {os.pathsep!r}")
    if not grid.dry_run:
        launcher.check(root)

    with ExitStack() as lock:
        existing = root.is_dir() and not grid.is_new_folder
        if existing and not grid.dry_run:
            lock.enter_context(RunFolder(root).locked())
        to_run, busy = _unfinished(assign_folders(grid.jobs, root))
        if to_run:
            schedule = launcher.schedule(to_run)
            _log_schedule(schedule, root, list_jobs=grid.dry_run)
        if grid.dry_run:
            return 0
        if to_run:
            if not existing:
                if RunFolder.create(root, new=grid.is_new_folder).path != root:
                    raise UserError(f"another sweep has just taken {root}; launch this one again")
                lock.enter_context(RunFolder(root).locked())
            launch_folder, job_files = _write_launch(schedule.jobs, root)
            log.info(f"To follow it: drqv2-status {shlex.quote(str(root))}")
            launcher.start(schedule, job_files, launch_folder)

    started = [job.folder for job in to_run]
    has_ended = launcher.wait_for([*started, *filter(read_ticket, busy)])
    return _report_outcome([*started, *busy], root) if has_ended else 0


def _unfinished(jobs: Sequence[Job]) -> tuple[list[Job], list[Path]]:
    """The jobs to run, and those that an earlier launch still has running or queued."""
    left = {job.folder: job for job in jobs if not is_done(job)}
    queued, statuses = in_queue(left), observe(list(left))
    for folder, status in statuses.items():
        if status["state"] == "pending" and read_ticket(folder) and folder not in queued:
            raise UserError(
                f"{folder} may still be in Slurm's queue, and squeue does not answer; "
                f"if it is not, delete {RunFolder(folder).slurm_ticket}"
            )
    busy = [folder for folder in left if queued.get(folder) or _is_running(folder, statuses[folder])]
    to_run = [job for folder, job in left.items() if folder not in busy]
    log.info(
        f"{len(jobs)} job(s): {len(jobs) - len(left)} done, {len(busy)} already running or queued, "
        f"{len(to_run)} to run"
    )
    return to_run, busy


def _is_running(folder: Path, status: Mapping[str, Any]) -> bool:
    """On this machine the lock knows at once, where the heartbeat takes a while to run out."""
    if status["state"] != "running":
        return False
    if status.get("host") == this_process()["host"]:
        with suppress(UserError), RunFolder(folder).locked():
            return False
    return True


def _log_schedule(schedule: Schedule, root: Path, list_jobs: bool) -> None:
    if list_jobs:
        rows = [["job", "", "frames", "memory GB", "disk GB"]]
        for job in schedule.jobs:
            action = "resume" if RunFolder(job.folder).snapshots else "start"
            frames = job.values["num_train_frames"]
            sizes = [f"{size / 1e9:.2f}" for size in (job.total_memory, sum(job.disk.values()))]
            rows.append([str(job.folder.relative_to(root)), action, f"{frames:,}" if frames else "-", *sizes])
        log.info(table(rows, range(2, 5)))
    log.info(f"Sweep folder: {root}\n{schedule.resources}")
    log.info(describe_disk(schedule.jobs, schedule.at_once, root))


def _write_launch(jobs: Sequence[Job], root: Path) -> tuple[Path, list[Path]]:
    """Write down all that the jobs will need, in a folder of this launch's own, and show them as pending."""
    (root / ".launches").mkdir(exist_ok=True)
    launch = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=root / ".launches"))
    shutil.copymode(root, launch)
    copy_source(launch / "source", {path for job in jobs for path in job.values["import_paths"]}, root)
    (launch / "jobs").mkdir()
    job_files = [job.write(launch / "jobs" / f"{number}.yaml") for number, job in enumerate(jobs)]
    for job in jobs:
        folder = RunFolder.create(job.folder)
        if not folder.has_results:
            folder.first_config.unlink(missing_ok=True)
            folder.first_overrides.unlink(missing_ok=True)
            folder.write_config(job.values, job.overrides)
        folder.slurm_ticket.unlink(missing_ok=True)
        fields = {key: job.values[key] for key in ("seed", "experiment", "num_train_frames")}
        mark(job.folder, "pending", task=job.values["task_name"], host=None, pid=None, stalls=0, **fields)
    return launch, job_files


def _report_outcome(folders: Sequence[Path], root: Path) -> int:
    statuses = observe(folders)
    for folder, status in statuses.items():
        if status["state"] == "failed":
            path = RunFolder(folder).job_log
            lines = path.read_text(errors="replace").splitlines()[-_LOG_LINES:] if path.is_file() else []
            log.warning("\n    ".join([f"{folder.name} failed: {status['reason']}", f"{path} ends:", *lines]))
    counts = Counter(status["state"] for status in statuses.values())
    if counts["done"] == len(folders):
        log.info(f"Every job is done. For a report: drqv2-report {shlex.quote(str(root))}")
        return 0
    summary = ", ".join(f"{count} {state}" for state, count in sorted(counts.items()))
    again = shlex.quote(f"hydra.sweep.dir={root}")
    raise UserError(f"the sweep is not finished ({summary}); to go on, repeat the command with {again}")
