"""A sweep on this machine: a pool of workers, each with its share of the CPUs and one of the GPUs."""

import logging
import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Literal

import torch

from drqv2.errors import Stopped, UserError
from drqv2.resources.plan import GB
from drqv2.runs.status import read_status
from drqv2.sweeps.job import Job
from drqv2.sweeps.launcher import Launcher, Schedule, report_end
from drqv2.sweeps.planning import plan_jobs
from drqv2.sweeps.source import running_from
from drqv2.sweeps.state import mark, this_process
from drqv2.sweeps.supervisor import Supervisor
from drqv2.validation import Count
from replay.system.limits import memory_limit, usable_cpus

log = logging.getLogger(__name__)


class Local(Launcher):
    """The launcher of plain -m, hydra/launcher=local and submitit_local."""

    max_jobs: Count | None = None
    runs_per_gpu: Count | None = None
    cpus_per_task: Count | None = None
    # Keys of Hydra's submitit_local, with the only values that hold here.
    gpus_per_node: Literal[1] | None = None
    nodes: Literal[1] = 1
    tasks_per_node: Literal[1] = 1

    def schedule(self, jobs: Sequence[Job]) -> Schedule:
        gpus, all_cpus = len(visible_gpus()), usable_cpus()
        if (self.runs_per_gpu or 1) > 1 and not gpus:
            raise UserError("hydra.launcher.runs_per_gpu needs a GPU; without one, use max_jobs")
        cpus_wanted = self.cpus_per_task or 1 + max(job.config.num_envs for job in jobs)
        places = gpus * (self.runs_per_gpu or 1) or max(all_cpus // cpus_wanted, 1)
        if self.max_jobs:
            places = min(self.max_jobs, places) if gpus and self.runs_per_gpu else self.max_jobs
        limit = memory_limit()
        room = limit.available - limit.margin
        wanted, needs = min(places, len(jobs)), {}
        for at_once in range(wanted, 0, -1):  # a single job that does not fit is refused by its trainer
            per_gpu = math.ceil(at_once / (gpus or at_once))
            cpus = self.cpus_per_task or max(all_cpus // at_once, 1)
            is_shared = at_once > 1 or cpus != all_cpus
            planned = plan_jobs(jobs, cpus, bool(gpus), pin_cpus=is_shared, runs_per_gpu=per_gpu)
            needs[at_once] = sum(sorted(job.total_memory for job in planned)[-at_once:])
            if needs[at_once] <= room:
                break
        if (self.max_jobs or self.runs_per_gpu) and at_once < wanted:
            cure = f"hydra.launcher.max_jobs={at_once} would fit"
            raise UserError(
                f"{wanted} jobs at once need {needs[wanted] / GB:.2f} GB, but {limit.source} has "
                f"{room / GB:.2f} GB to give; {cure if needs[at_once] <= room else 'not even one would fit'}"
            )
        card = f" and 1/{per_gpu} of a card" if per_gpu > 1 else ""
        resources = (
            f"{at_once} at once on {gpus} GPU(s), each with {cpus} CPU(s){card}; "
            f"together they need {needs[at_once] / GB:.2f} GB of the {room / GB:.2f} GB free"
        )
        return Schedule(planned, at_once, resources)

    def start(self, schedule: Schedule, job_files: Sequence[Path], launch_folder: Path) -> None:
        for job in schedule.jobs:
            mark(job.folder, "pending", **this_process())
        gpus, free_slots = visible_gpus(), SimpleQueue[int]()
        for slot in range(schedule.at_once):
            free_slots.put(slot)

        def run(job: Job, job_file: Path) -> None:
            slot = free_slots.get()
            try:
                if not (was_stopped := bool(supervisor.signals)):
                    log.info(f"{job.folder.name} starts")
                environment = running_from(launch_folder / "source")
                # Hiding cards would change which one a job's own cuda:N means.
                if gpus and schedule.at_once > 1 and ":" not in job.config.agent_device:
                    environment["CUDA_VISIBLE_DEVICES"] = gpus[slot % len(gpus)]
                supervisor.run(job_file, environment, echo=schedule.at_once == 1)
                if not was_stopped:
                    report_end(job.folder, read_status(job.folder))
            except OSError as error:
                log.warning(f"{job.folder.name} failed: {error}")
                with suppress(OSError):
                    mark(job.folder, "failed", str(error))
            finally:
                free_slots.put(slot)

        with Supervisor() as supervisor, ThreadPoolExecutor(schedule.at_once) as pool:
            list(pool.map(run, schedule.jobs, job_files))
        if supervisor.signals:
            raise Stopped(supervisor.signals[0])


def visible_gpus() -> list[str]:
    """Each as CUDA_VISIBLE_DEVICES would name it."""
    count = torch.cuda.device_count()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [name.strip() for name in listed.split(",")][:count] if listed else [str(n) for n in range(count)]
