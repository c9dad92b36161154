"""The memory and disk that each job will take on the machine that will run it."""

import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from drqv2.build.environment_checks import check_environments
from drqv2.build.planning import plan_run
from drqv2.envs import choose_renderer
from drqv2.errors import UserError
from drqv2.resources.hardware import Hardware
from drqv2.resources.plan import GB, Plan
from drqv2.runs.folder import RunFolder
from drqv2.sweeps.job import Job

log = logging.getLogger(__name__)


def plan_jobs(
    jobs: Sequence[Job],
    cpus: int,
    has_gpu: bool,
    *,
    pin_cpus: bool = False,
    require_gpu: bool = False,
    runs_per_gpu: int = 1,
) -> list[Job]:
    """Plan each job. `pin_cpus` resolves `auto` now, for jobs that see more CPUs than their share."""
    for job in {(job.config.task_name, repr(job.config.camera)): job for job in jobs}.values():
        with _trying(job):
            if job.config.camera is not None and _renders_here():
                check_environments(job.config)
    pools = ("OMP_NUM_THREADS", "LP_NUM_THREADS") if pin_cpus else ()  # torch's threads, and Mesa's
    limits = {name: os.environ.get(name, str(cpus)) for name in pools}
    plans, planned = dict[str, Plan](), []
    for job in jobs:
        name = job.config.agent_device
        device = torch.device(("cuda" if has_gpu else "cpu") if name == "auto" else name)
        hardware = Hardware.assuming(job.config, device, cpus)
        if (setting := repr(job.values | {"seed": None})) not in plans:
            with _trying(job):
                plans[setting] = plan_run(
                    job.config, hardware, check_init=not RunFolder(job.folder).snapshots
                )
        plan, values = plans[setting], job.values | (hardware.settings if pin_cpus else {})
        if hardware.is_cuda:
            values["gpu_share"] = job.config.gpu_share / runs_per_gpu
        needs = require_gpu and hardware.is_cuda, plan.memory, plan.disk, plan.summed_rss
        planned.append(Job(job.folder, values, job.overrides, limits | job.variables, *needs))
    return planned


def describe_disk(jobs: Sequence[Job], at_once: int, root: Path) -> str:
    """Say how much the sweep's folder will hold, and warn if that may not fit."""
    kept, passing = 0, []
    for job in jobs:
        replay = 0 if job.config.snapshot.replay_dir else job.disk.get("saved replay", 0)
        is_kept = job.config.snapshot.replay == "keep"
        kept += job.disk["snapshots"] + replay * is_kept
        passing.append(replay * (not is_kept))
    peak = kept + sum(sorted(passing)[-at_once:])
    free = shutil.disk_usage(next(path for path in (root, *root.parents) if path.exists())).free
    if peak > free:
        log.warning(f"this sweep may need {peak / GB:,.1f} GB in {root}, which has {free / GB:,.1f} GB free")
    return (
        f"Disk, at most: {peak / GB:,.2f} GB there while it runs and {kept / GB:,.2f} GB after, videos aside"
    )


@contextmanager
def _trying(job: Job) -> Iterator[None]:
    """Name the job in errors. Restore the variables, or jobs would inherit this process's renderer."""
    before = os.environ.copy()
    try:
        yield
    except UserError as error:
        raise UserError(f"{error} (in the job {job.folder.name})") from error
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def _renders_here() -> bool:
    try:
        return bool(choose_renderer())
    except UserError:  # a login node may have no OpenGL
        return False
