"""A sweep on this machine: a pool of workers, each with its share of the CPUs and one of the GPUs."""

import logging
import math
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

# Keys of Hydra's submitit_local, with the values that ask for nothing more than happens here.
_ACCEPTED: dict[str, tuple[int | None, ...]] = dict.fromkeys(
    ("gpus_per_node", "nodes", "tasks_per_node"), (None, 1)
)
_ACCEPTED |= dict.fromkeys(("timeout_min", "mem_gb", "name", "submitit_folder"), (None,))


class Local:
    """The launcher that hydra/launcher=local and submitit_local choose."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        counts = ("max_jobs", "runs_per_gpu", "cpus_per_task")
        for key, value in settings.items():
            if key not in counts and value not in _ACCEPTED.get(key, ()):
                problem = "has no effect without Slurm" if key in _ACCEPTED else "is not a setting"
                raise UserError(
                    f"hydra.launcher.{key}={value} {problem}; the local launcher has {', '.join(counts)}"
                )
        rule = rules.unless(None, rules.whole(1))
        self._max_jobs, self._runs_per_gpu, self._cpus_per_task = (
            rule(f"hydra.launcher.{key}", settings.get(key)) for key in counts
        )
        self._cpus, self._gpus = usable_cpus(), visible_gpus()
        if self._runs_per_gpu and self._runs_per_gpu > 1 and not self._gpus:
            raise UserError(
                "hydra.launcher.runs_per_gpu needs a GPU; without one, use hydra.launcher.max_jobs"
            )

    def schedule(self, points: Mapping[Path, Point]) -> Schedule:
        limit = memory_limit()
        room = limit.available - limit.margin
        wanted, needs = min(self._most_at_once(), len(points)), {}
        for at_once in range(wanted, 0, -1):  # one job that is too large says so itself, with cures
            per_gpu = math.ceil(at_once / (len(self._gpus) or at_once))
            cpus = self._cpus_per_task or max(self._cpus // at_once, 1)
            is_shared = at_once > 1 or cpus != self._cpus
            jobs = plan_jobs(points, cpus, bool(self._gpus), pin_cpus=is_shared, runs_per_gpu=per_gpu)
            needs[at_once] = sum(sorted(job.total_memory for job in jobs)[-at_once:])
            if needs[at_once] <= room:
                break
        if (self._max_jobs or self._runs_per_gpu) and at_once < wanted:
            cure = f"hydra.launcher.max_jobs={at_once} would fit"
            raise UserError(
                f"{wanted} jobs at once need {needs[wanted] / GB:.2f} GB, but {limit.source} has "
                f"{room / GB:.2f} GB to give; {cure if needs[at_once] <= room else 'not even one would fit'}"
            )
        card = f" and 1/{per_gpu} of a card" if per_gpu > 1 else ""
        resources = (
            f"{at_once} at once on {len(self._gpus)} GPU(s), each with {cpus} CPU(s){card}; "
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
                environment = running_from(launch_folder / "source")
                environment |= self._choose_gpu(job, slot, schedule.at_once)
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

    def _most_at_once(self) -> int:
        on_gpus = len(self._gpus) * (self._runs_per_gpu or 1)
        if self._max_jobs:
            return min(self._max_jobs, on_gpus) if on_gpus and self._runs_per_gpu else self._max_jobs
        return on_gpus or max(self._cpus // (self._cpus_per_task or 2), 1)

    def _choose_gpu(self, job: Job, slot: int, at_once: int) -> dict[str, str]:
        if (
            at_once == 1 or not self._gpus or ":" in Config.from_values(job.values).agent_device
        ):  # cuda:N stands
            return {}
        return {"CUDA_VISIBLE_DEVICES": self._gpus[slot % len(self._gpus)]}


def visible_gpus() -> list[str]:
    """Each as CUDA_VISIBLE_DEVICES would name it."""
    count = torch.cuda.device_count()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [name.strip() for name in listed.split(",")][:count] if listed else [str(n) for n in range(count)]
