"""A sweep on this machine: a pool of workers, each with its share of the CPUs and one of the GPUs."""

import logging
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import torch

from drqv2.config import Config, rules
from drqv2.errors import Stopped, UserError
from drqv2.resources.plan import GB
from drqv2.resources.stopping import memory_margin
from drqv2.runs.status import read_status
from drqv2.sweeps.grid import Point
from drqv2.sweeps.job import Job
from drqv2.sweeps.launcher import Schedule, report_end
from drqv2.sweeps.planning import plan_jobs
from drqv2.sweeps.source import running_from
from drqv2.sweeps.state import mark, this_process
from drqv2.sweeps.supervisor import Supervisor
from replay.system.limits import memory_limit, usable_cpus

log = logging.getLogger(__name__)


class Local:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        if unknown := settings.keys() - {"max_jobs"}:
            raise UserError(f"there is no setting hydra.launcher.{min(unknown)}")
        rule = rules.unless(None, rules.whole(1))
        self._max_jobs: int | None = rule("hydra.launcher.max_jobs", settings.get("max_jobs"))
        self._cpus, self._gpus = usable_cpus(), visible_gpus()

    def schedule(self, points: Mapping[Path, Point]) -> Schedule:
        limit = memory_limit()
        room = limit.available - memory_margin(limit)
        wanted = min(self._max_jobs or len(self._gpus) or max(self._cpus // 2, 1), len(points))
        needs = {}
        for at_once in range(wanted, 0, -1):  # one job that is too large says so itself, with cures
            jobs = plan_jobs(points, self._share(at_once), bool(self._gpus), pin_cpus=at_once > 1)
            needs[at_once] = sum(sorted(job.total_memory for job in jobs)[-at_once:])
            if needs[at_once] <= room:
                break
        if self._max_jobs and at_once < wanted:
            cure = f"hydra.launcher.max_jobs={at_once} would fit"
            raise UserError(
                f"{wanted} jobs at once need {needs[wanted] / GB:.2f} GB, but {limit.source} has "
                f"{room / GB:.2f} GB to give; {cure if needs[at_once] <= room else 'not even one would fit'}"
            )
        resources = (
            f"{at_once} at once on {len(self._gpus)} GPU(s), each with {self._share(at_once)} CPU(s); "
            f"together they need {needs[at_once] / GB:.2f} GB of the {room / GB:.2f} GB free"
        )
        return Schedule(jobs, at_once, resources)

    def check(self, root: Path) -> None:
        """Nothing is needed that planning has not already used."""

    def start(self, schedule: Schedule, job_files: Sequence[Path], launch_folder: Path) -> None:
        for job in schedule.jobs:
            mark(job.folder, "pending", **this_process())
        free_slots: SimpleQueue[int] = SimpleQueue()
        for slot in range(schedule.at_once):
            free_slots.put(slot)

        def run(job: Job, job_file: Path) -> None:
            slot = free_slots.get()
            try:
                if not (was_stopped := bool(supervisor.signals)):
                    log.info(f"{job.folder.name} starts")
                environment = running_from(launch_folder / "source") | self._confine(
                    job, slot, schedule.at_once
                )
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

    def wait(self, folders: Sequence[Path]) -> bool:
        return True

    def _share(self, at_once: int) -> int:
        return max(self._cpus // at_once, 1)

    def _confine(self, job: Job, slot: int, at_once: int) -> dict[str, str]:
        """The environment variables that keep a job to its share of the machine."""
        if at_once == 1:
            return {}
        pools = ("OMP_NUM_THREADS", "LP_NUM_THREADS")  # the second is the software renderer's
        environment = {name: os.environ.get(name, str(self._share(at_once))) for name in pools}
        if self._gpus and ":" not in Config.from_values(job.values).agent_device:  # cuda:N stands
            environment["CUDA_VISIBLE_DEVICES"] = self._gpus[slot % len(self._gpus)]
        return environment


def visible_gpus() -> list[str]:
    """Each as CUDA_VISIBLE_DEVICES would name it."""
    count = torch.cuda.device_count()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [name.strip() for name in listed.split(",")][:count] if listed else [str(n) for n in range(count)]
