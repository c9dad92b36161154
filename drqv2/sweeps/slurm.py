"""A sweep as a Slurm job array, submitted by submitit with the settings of Hydra's submitit launcher."""

import logging
import math
import os
import re
import shlex
import shutil
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import submitit
from hydra_plugins.hydra_submitit_launcher.config import SlurmQueueConf
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from submitit.core.utils import FailedJobError, FailedSubmissionError

from drqv2.config import rules
from drqv2.errors import UserError
from drqv2.resources.plan import GB
from drqv2.sweeps.grid import Point
from drqv2.sweeps.job import Job
from drqv2.sweeps.launcher import Schedule, report_end
from drqv2.sweeps.planning import plan_jobs
from drqv2.sweeps.slurm_queue import Site, in_queue, read_ticket, write_ticket
from drqv2.sweeps.slurm_task import run_on_node
from drqv2.sweeps.source import running_from
from drqv2.sweeps.state import mark, observe

log = logging.getLogger(__name__)

T = TypeVar("T")

_MARGIN, _SPARE_BYTES = 1.1, 1e9  # the spare covers the supervisor and what the trainer keeps free
_SLURM_GB = 2**30
_DEFAULT_CPUS = 8  # as in slurm.yaml
_EXCLUSIVE = (("mem_gb", "mem_per_cpu", "mem_per_gpu"), ("cpus_per_task", "cpus_per_gpu"))
_PASSED_ON = (
    *("partition", "account", "qos", "constraint", "exclude", "comment", "gres", "setup"),
    *("cpus_per_task", "cpus_per_gpu", "gpus_per_task", "mem_per_cpu", "mem_per_gpu"),
    *("signal_delay_s", "stderr_to_stdout"),
)
# What Slurm and submitit set inside a job. A new job that inherited them would take them for its own.
_JOB_VARIABLES = ("SLURM_", "SLURMD_", "SRUN_", "SUBMITIT_", "PMI_", "PMIX_", "CUDA_VISIBLE_DEVICES")
_CLIENT_VARIABLES = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT")
# A pre-emption that comes while Python starts must not end the job, or Slurm would not requeue it.
_IGNORING_TERM = ("sh", "-c", 'trap "" TERM; exec "$@"', "sh")


@dataclass
class Settings(SlurmQueueConf):
    wait: bool = True
    runs_per_gpu: int = 1
    submitit_folder: str | None = None  # type: ignore[assignment]
    stderr_to_stdout: bool = True


class Slurm:
    """The launcher that hydra/launcher=slurm and submitit_slurm choose."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        for key, value in settings.items():
            try:
                OmegaConf.merge(Settings, {key: value})
            except (KeyError, OmegaConfBaseException) as error:
                raise UserError(f"hydra.launcher.{key} cannot be {value!r}") from error
        self._settings = Settings(**settings)
        if self._settings.cpus_per_gpu and self._settings.cpus_per_task == _DEFAULT_CPUS:
            self._settings.cpus_per_task = None
        self._check_settings()
        self._site = Site.ask()

    def schedule(self, points: Mapping[Path, Point]) -> Schedule:
        s = self._settings
        has_gpu = bool(s.gpus_per_node or s.gpus_per_task or self._has_other_gpu_request)
        runs = min(s.runs_per_gpu, len(points))
        cpus = max((s.cpus_per_task or s.cpus_per_gpu or 1) // runs, 1)
        jobs = plan_jobs(points, cpus, has_gpu, pin_cpus=runs > 1, require_gpu=True, runs_per_gpu=runs)
        largest = self._largest_plan(jobs)
        if s.mem_gb and s.mem_gb * _SLURM_GB < largest:
            log.warning(f"hydra.launcher.mem_gb={s.mem_gb} is less than the {largest / GB:.2f} GB planned")
        hidden = ("setup", "srun_args", "stderr_to_stdout", "additional_parameters")
        shown = {key: value for key, value in self._options(largest).items() if key not in hidden}
        at_once = min(s.array_parallelism * runs, len(jobs))
        words = [f"Slurm, at most {at_once} at once, {f'{runs} to a job, ' * (runs > 1)}each job with"]
        words += [f"{key}={value}" for key, value in (shown | s.additional_parameters).items()]
        if self._site.limits_summed_rss:
            words.append("(this cluster limits summed RSS, which counts the replay once for each worker)")
        return Schedule(jobs, at_once, " ".join(words))

    def check(self, root: Path) -> None:
        for program in ("sbatch", "srun", "squeue"):
            if not shutil.which(program):
                raise UserError(f"{program} is not on the PATH; without Slurm, use hydra/launcher=local")
        if special := re.search(r"[%\\\x00-\x1f]", str(root)):
            raise UserError(f"Slurm cannot write logs under {str(root)!r}, because of its {special[0]!r}")

    def start(self, schedule: Schedule, job_files: Sequence[Path], launch_folder: Path) -> None:
        s, source = self._settings, running_from(launch_folder / "source")
        python = [
            *_IGNORING_TERM,
            "env",
            *(f"{key}={value}" for key, value in source.items()),
            sys.executable,
        ]
        logs = rules.expand_path("submitit_folder", s.submitit_folder) if s.submitit_folder else None
        executor = submitit.SlurmExecutor(logs or launch_folder / "slurm", python=shlex.join(python))
        options = self._options(self._largest_plan(schedule.jobs))
        folders = {path: job.folder for path, job in zip(job_files, schedule.jobs, strict=True)}

        # The arrays share the limit on jobs at once. If they outnumber it, each waits for an earlier one.
        arrays = _split(_split(job_files, s.runs_per_gpu), self._site.largest_array)
        lanes, array_ids = min(len(arrays), s.array_parallelism), list[str]()
        for number, array in enumerate(arrays):
            extra = dict(options["additional_parameters"])
            if number >= lanes:  # that one has waited for any dependency of the user's
                extra["dependency"] = f"afterany:{array_ids[number - lanes]}"
            at_once = s.array_parallelism // lanes + (number % lanes < s.array_parallelism % lanes)
            executor.update_parameters(
                **options | {"array_parallelism": at_once, "additional_parameters": extra}
            )
            try:
                with _outside_any_job():
                    submitted = executor.map_array(run_on_node, array, [s.max_num_timeout] * len(array))
            except (FailedJobError, FailedSubmissionError) as error:
                reason = (
                    f"Slurm refused {'the rest of ' * bool(number)}the sweep: {' '.join(str(error).split())}"
                )
                for folder in folders.values():
                    mark(folder, "failed", reason)
                raise UserError(reason) from error
            for paths, entry in zip(array, submitted, strict=True):
                for path in paths:
                    write_ticket(folders.pop(path), entry.job_id, entry.paths.stdout)
            array_ids.append(submitted[0].job_id.partition("_")[0])
        ids = " ".join(array_ids)
        log.info(f"Submitted as Slurm job {ids}. It goes on without this process; to stop it: scancel {ids}")

    def wait(self, folders: Sequence[Path]) -> bool:
        waiting, pause = list(folders), 1.0
        while waiting and self._settings.wait:
            time.sleep(pause)
            pause = min(pause * 1.05, 60)
            ended = [folder for folder, queued in in_queue(waiting).items() if not queued]
            for folder, status in observe(ended).items():
                # A network file system may not show its last words yet, but then the heartbeat runs out.
                if status["state"] != "running":
                    report_end(folder, status)
                    waiting.remove(folder)
            waiting = [folder for folder in waiting if read_ticket(folder)]  # unless it was deleted
        return self._settings.wait

    @property
    def _has_other_gpu_request(self) -> bool:
        gres, others = self._settings.gres, self._settings.additional_parameters
        return "gpu" in f"{gres} {others.get('gres')}" or any(key.startswith("gpus") for key in others)

    def _largest_plan(self, jobs: Sequence[Job]) -> int:
        """The most bytes that the runs of one Slurm job need, as this cluster counts them."""
        sizes = [job.summed_rss if self._site.limits_summed_rss else job.total_memory for job in jobs]
        return max(map(sum, _split(sizes, self._settings.runs_per_gpu)))

    def _options(self, largest_plan: int) -> dict[str, Any]:
        """As submitit names them."""
        s = self._settings
        options = {"job_name": s.name, "time": s.timeout_min, **{key: getattr(s, key) for key in _PASSED_ON}}
        if s.gpus_per_node and not (s.gpus_per_task or self._has_other_gpu_request):
            options["gpus_per_node"] = s.gpus_per_node
        if not (s.mem_per_cpu or s.mem_per_gpu):
            options["mem"] = f"{s.mem_gb or math.ceil((largest_plan * _MARGIN + _SPARE_BYTES) / _SLURM_GB)}G"
        if s.cpus_per_task:  # since Slurm 22.05, srun does not inherit it
            options["srun_args"] = [f"--cpus-per-task={s.cpus_per_task}"]
        options["ntasks_per_node"] = 1
        options["additional_parameters"] = {"requeue": True} | s.additional_parameters
        return {key: value for key, value in options.items() if value is not None}

    def _check_settings(self) -> None:
        s = self._settings
        smallest = dict.fromkeys(
            ("timeout_min", "array_parallelism", "cpus_per_task", "mem_gb", "runs_per_gpu"), 1
        )
        smallest |= dict.fromkeys(("signal_delay_s", "max_num_timeout", "gpus_per_node"), 0)
        for key, least in smallest.items():
            rules.unless(None, rules.whole(least))(f"hydra.launcher.{key}", getattr(s, key))
        rules.flag("hydra.launcher.wait", s.wait)
        for keys in _EXCLUSIVE:
            if len(given := [f"hydra.launcher.{key}" for key in keys if getattr(s, key)]) > 1:
                raise UserError(f"{' and '.join(given)} ask for the same thing; give only one")
        if (s.gpus_per_node or 0) > 1 and (s.gpus_per_task or self._has_other_gpu_request):
            raise UserError("hydra.launcher.gpus_per_node has no effect beside another request for GPUs")
        if s.runs_per_gpu > 1 and max(s.gpus_per_node or 0, s.gpus_per_task or 0) > 1:
            raise UserError("with hydra.launcher.runs_per_gpu, each job shares one GPU, so ask for only one")
        if (s.nodes, s.tasks_per_node) != (1, 1):
            raise UserError("a run is one process, so hydra.launcher.nodes and tasks_per_node must be 1")
        if s.signal_delay_s >= 60 * s.timeout_min:
            raise UserError(
                f"hydra.launcher.signal_delay_s={s.signal_delay_s} leaves no time to train "
                f"in timeout_min={s.timeout_min}"
            )
        for key, value in (vars(s) | s.additional_parameters).items():
            if key != "setup" and not f"{key}{value}".isprintable():  # it would leave its #SBATCH line
                raise UserError(f"hydra.launcher.{key} must be one line of text, not {value!r}")


def _split(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


@contextmanager
def _outside_any_job() -> Iterator[None]:
    names = [name for name in os.environ if name.startswith(_JOB_VARIABLES) and "SLURM_JOB_ID" in os.environ]
    hidden = {name: os.environ.pop(name) for name in names if not name.startswith(_CLIENT_VARIABLES)}
    try:
        yield
    finally:
        os.environ.update(hidden)
