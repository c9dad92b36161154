"""The memory and disk that each job will take on the machine that will run it."""

import logging
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from drqv2.build.environment import check_camera
from drqv2.build.planning import plan_run
from drqv2.config import Config
from drqv2.envs import choose_renderer
from drqv2.errors import UserError
from drqv2.resources.hardware import Hardware
from drqv2.resources.plan import GB, Plan
from drqv2.runs.folder import RunFolder
from drqv2.sweeps.grid import Point
from drqv2.sweeps.job import Job

log = logging.getLogger(__name__)


def plan_jobs(
    points: Mapping[Path, Point],
    cpus: int,
    has_gpu: bool,
    *,
    pin_cpus: bool = False,
    require_gpu: bool = False,
    runs_per_gpu: int = 1,
) -> list[Job]:
    """Plan each job. `pin_cpus` resolves `auto` now, for jobs that see more CPUs than their share."""
    plans: dict[str, Plan] = {}
    good_cameras: set[tuple[str, str]] = set()
    pools = ("OMP_NUM_THREADS", "LP_NUM_THREADS") if pin_cpus else ()  # the second is the software renderer's
    limits = {name: os.environ.get(name, str(cpus)) for name in pools}
    jobs = []
    for folder, point in points.items():
        config = point.config
        name = config.agent_device
        device = torch.device(("cuda" if has_gpu else "cpu") if name == "auto" else name)
        hardware = Hardware.assuming(config, device, cpus)
        if (setting := repr(config.values | {"seed": None})) not in plans:
            camera = (config.task_name, repr(config.camera))
            plans[setting] = _plan(config, hardware, folder, camera not in good_cameras)
            good_cameras.add(camera)
        plan, needs_gpu = plans[setting], require_gpu and hardware.is_cuda
        pinned = hardware.settings if pin_cpus else {}
        if hardware.is_cuda:
            pinned["gpu_share"] = config.gpu_share / runs_per_gpu
        sizes = plan.memory, plan.disk, plan.summed_rss
        jobs.append(
            Job(folder, config.values | pinned, point.overrides, needs_gpu, *sizes, limits | point.variables)
        )
    return jobs


def describe_disk(jobs: Sequence[Job], at_once: int, root: Path) -> str:
    """Also warns if the sweep may not fit where it is."""
    peak, kept = _disk(jobs, at_once, elsewhere=True)
    free = shutil.disk_usage(next(path for path in (root, *root.parents) if path.exists())).free
    if (here := _disk(jobs, at_once, elsewhere=False)[0]) > free:
        log.warning(f"this sweep may need {here / GB:,.1f} GB in {root}, which has {free / GB:,.1f} GB free")
    return f"Disk, at most: {peak / GB:,.2f} GB while it runs and {kept / GB:,.2f} GB after, videos aside"


def _plan(config: Config, hardware: Hardware, folder: Path, is_new_camera: bool) -> Plan:
    try:
        with _keeping_variables():
            if is_new_camera and config.camera is not None and _renders_here():
                check_camera(config)
            return plan_run(config, hardware, check_init=not RunFolder(folder).snapshots)
    except UserError as error:
        raise UserError(f"{error} (in the job {folder.name})") from error


@contextmanager
def _keeping_variables() -> Iterator[None]:
    """Jobs inherit this process's variables, and must not inherit the renderer that it chose for itself."""
    before = os.environ.copy()
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def _renders_here() -> bool:
    try:
        return bool(choose_renderer())
    except UserError:  # a login node need not
        return False


def _disk(jobs: Sequence[Job], at_once: int, elsewhere: bool) -> tuple[int, int]:
    """Return the bytes at the peak and at the end, with or without those outside the sweep's folder."""
    kept, passing = 0, []
    for job in jobs:
        snapshot = job.values["snapshot"]
        replay = job.disk.get("saved replay", 0) * (elsewhere or not snapshot["replay_dir"])
        keeps_replay = snapshot["replay"] == "keep"
        kept += job.disk["snapshots"] + replay * keeps_replay
        passing.append(replay * (not keeps_replay) + job.disk.get("replay.dir", 0) * elsewhere)
    return kept + sum(sorted(passing)[-at_once:]), kept
