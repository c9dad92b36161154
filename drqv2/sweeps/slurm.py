"""A sweep as a Slurm job array, submitted by submitit."""

import logging
import math
import os
import re
import shlex
import shutil
import signal
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, TypeVar

import submitit
from pydantic import Field
from submitit.core.utils import FailedJobError, FailedSubmissionError

from drqv2.errors import UserError
from drqv2.resources.plan import GB
from drqv2.sweeps.job import Job
from drqv2.sweeps.launcher import Launcher, Schedule, report_end
from drqv2.sweeps.planning import plan_jobs
from drqv2.sweeps.slurm_queue import Site, in_queue, read_ticket, write_ticket
from drqv2.sweeps.slurm_task import run_on_node
from drqv2.sweeps.source import running_from
from drqv2.sweeps.state import mark, observe
from drqv2.validation import Count, Flag, Natural, Text, UserPath, check

log = logging.getLogger(__name__)

T = TypeVar("T")

_MARGIN, _SPARE_BYTES = 1.1, 1e9  # the spare covers the supervisor and what the trainer keeps free
_SLURM_GB = 2**30
_DEFAULT_CPUS = 8
_PASSED_ON = {
    *("partition", "account", "qos", "constraint", "exclude", "comment", "gres", "setup"),
    *("cpus_per_gpu", "gpus_per_task", "mem_per_cpu", "mem_per_gpu", "signal_delay_s", "stderr_to_stdout"),
}
# In each line, the keys and sbatch options ask for the same thing.
_RIVALS = (
    ("mem_gb", "mem_per_cpu", "mem_per_gpu", "mem"),
    ("cpus_per_task", "cpus_per_gpu"),
    ("timeout_min", "time"),
    ("name", "job_name"),
    *((key,) for key in _PASSED_ON),
)
# The sbatch options that the launcher must know, and so takes only under these keys.
_RESERVED = {"signal": "signal_delay_s", "array": "array_parallelism"} | {key: key for key in _RIVALS[1]}
_SBATCH_NAMES = {"timeout_min": "timelimit", "mem_gb": "mem_per_node", "name": "job_name"}
# What Slurm and submitit set inside a job. A new job that inherited them would take them for its own.
_JOB_VARIABLES = ("SLURM_", "SLURMD_", "SRUN_", "SUBMITIT_", "PMI_", "PMIX_", "CUDA_VISIBLE_DEVICES")
_CLIENT_VARIABLES = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SUBMITIT_PREEMPT_SIGNAL")
# A pre-emption that comes while Python starts must not end the job, or Slurm would not requeue it.
_IGNORING_TERM = ("sh", "-c", 'trap "" TERM; exec "$@"', "sh")


class Slurm(Launcher):
    """The launcher of hydra/launcher=slurm and submitit_slurm. docs/sweeps.md describes its keys."""

    wait: Flag = True
    name: Text = "drqv2"
    partition: Text | None = None
    account: Text | None = None
    qos: Text | None = None
    constraint: Text | None = None
    exclude: Text | None = None
    comment: Text | None = None
    gpus_per_node: Natural | None = 1
    gpus_per_task: Natural | None = None
    gres: Text | None = None
    runs_per_gpu: Count = 1
    cpus_per_task: Count | None = None
    cpus_per_gpu: Count | None = None
    mem_gb: Count | None = None
    mem_per_cpu: Text | None = None
    mem_per_gpu: Text | None = None
    timeout_min: Count = 1440
    signal_delay_s: Natural = 120
    max_num_timeout: Natural = 2
    array_parallelism: Count = 256
    setup: list[Text] | None = None
    additional_parameters: dict[str, Any] = Field({})
    submitit_folder: UserPath | None = None
    stderr_to_stdout: Flag = True
    nodes: Literal[1] = 1
    tasks_per_node: Literal[1] = 1

    def model_post_init(self, _: Any) -> None:
        given = {key: key for key in self.model_fields_set if getattr(self, key)}
        given = given | {f"additional_parameters.{key}": key for key in self._additional}
        for rivals in _RIVALS:
            if len(keys := sorted(f"hydra.launcher.{key}" for key in given if given[key] in rivals)) > 1:
                raise UserError(f"{' and '.join(keys)} ask for the same thing; give only one")
        for key in _RESERVED.keys() & self._additional.keys():
            raise UserError(f"the launcher sets sbatch's {key} itself; use hydra.launcher.{_RESERVED[key]}")
        if "gpus_per_node" in given and self.gpus_per_node != self._gpus:
            raise UserError("hydra.launcher.gpus_per_node has no effect beside another request for GPUs")
        if not self._gpus and (self.cpus_per_gpu or self.mem_per_gpu):
            raise UserError("hydra.launcher.cpus_per_gpu and mem_per_gpu have no effect without a GPU")
        if self.runs_per_gpu > 1 and self._gpus > 1:
            raise UserError("with hydra.launcher.runs_per_gpu, each job shares one GPU, so ask for only one")
        if self.signal_delay_s >= 60 * self.timeout_min:
            raise UserError(
                f"hydra.launcher.signal_delay_s={self.signal_delay_s} leaves no time to train "
                f"in timeout_min={self.timeout_min}"
            )
        for key, value in [*self, *self._additional.items()]:
            if key != "setup" and not f"{key}{value}".isprintable():  # it would leave its #SBATCH line
                raise UserError(f"hydra.launcher.{key} must be one line of text, not {value!r}")

    def check(self, root: Path) -> None:
        for program in ("sbatch", "srun", "squeue"):
            if not shutil.which(program):
                raise UserError(f"{program} is not on the PATH; without Slurm, use hydra/launcher=local")
        if special := re.search(r"[%\\\x00-\x1f]", str(root)):
            raise UserError(f"Slurm cannot write logs under {str(root)!r}, because of its {special[0]!r}")
        check(Literal["USR1", "USR2"], submitit.JobEnvironment.USR_SIG, "SUBMITIT_PREEMPT_SIGNAL")

    def schedule(self, jobs: Sequence[Job]) -> Schedule:
        runs = min(self.runs_per_gpu, len(jobs))
        cpus = self._cpus(jobs) // runs or 1
        jobs = plan_jobs(jobs, cpus, self._gpus > 0, pin_cpus=runs > 1, require_gpu=True, runs_per_gpu=runs)
        if self.mem_gb and self.mem_gb * _SLURM_GB < (largest := self._largest_plan(jobs)):
            log.warning(f"hydra.launcher.mem_gb={self.mem_gb} is below the {largest / GB:.2f} GB planned")
        hidden = ("setup", "srun_args", "stderr_to_stdout")
        at_once = min(self.array_parallelism * runs, len(jobs))
        words = [f"Slurm, at most {at_once} at once, {f'{runs} to a job, ' * (runs > 1)}each job with"]
        options = self._options(jobs) | self._additional
        words += [f"{key}={value}" for key, value in options.items() if key not in hidden]
        if self._site.limits_summed_rss:
            words.append("(this cluster limits summed RSS, which counts the replay once for each worker)")
        return Schedule(jobs, at_once, " ".join(words))

    def start(self, schedule: Schedule, job_files: Sequence[Path], launch_folder: Path) -> None:
        source = [f"{key}={value}" for key, value in running_from(launch_folder / "source").items()]
        python = shlex.join([*_IGNORING_TERM, "env", *source, sys.executable])
        executor = submitit.SlurmExecutor(self.submitit_folder or launch_folder / "slurm", python=python)
        executor.update_parameters(**self._options(schedule.jobs))
        warning = signal.Signals[f"SIG{submitit.JobEnvironment.USR_SIG}"]
        task = partial(run_on_node, forgiven_stalls=self.max_num_timeout, warning=warning)
        folders = {path: job.folder for path, job in zip(job_files, schedule.jobs, strict=True)}

        # The arrays share the limit on jobs at once. If they outnumber it, each waits for an earlier one.
        arrays = _split(_split(job_files, self.runs_per_gpu), self._site.largest_array)
        lanes, ids = min(len(arrays), self.array_parallelism), list[str]()
        for number, array in enumerate(arrays):
            extra = {"requeue": True} | self._additional
            if number >= lanes:  # that one has waited for any dependency of the user's
                extra["dependency"] = f"afterany:{ids[number - lanes]}"
            at_once = (self.array_parallelism + number % lanes) // lanes
            executor.update_parameters(array_parallelism=at_once, additional_parameters=extra)
            try:
                with _clean_environment([*self.model_fields_set, *extra]):
                    submitted = executor.map_array(task, array)
            except (FailedJobError, FailedSubmissionError) as error:
                reason = f"Slurm refused {len(folders)} job(s): {' '.join(str(error).split())}"
                for folder in folders.values():
                    mark(folder, "failed", reason)
                raise UserError(reason) from error
            for paths, entry in zip(array, submitted, strict=True):
                for path in paths:
                    write_ticket(folders.pop(path), entry.job_id, entry.paths.stdout)
            ids.append(submitted[0].job_id.partition("_")[0])
        jobs = " ".join(ids)
        log.info(f"Submitted as Slurm job {jobs}. It goes on without this process; to stop: scancel {jobs}")

    def wait_for(self, folders: Sequence[Path]) -> bool:
        waiting, pause = list(folders), 1.0
        while waiting and self.wait:
            time.sleep(pause)
            pause = min(pause * 1.05, 60)
            ended = [folder for folder, queued in in_queue(waiting).items() if not queued]
            for folder, status in observe(ended).items():
                # A network file system may show the final status late. If it never comes, "running" expires.
                if status["state"] != "running":
                    report_end(folder, status)
                    waiting.remove(folder)
            waiting = [folder for folder in waiting if read_ticket(folder)]  # a deleted run has no ticket
        return self.wait

    @cached_property
    def _site(self) -> Site:
        return Site.ask()

    @property
    def _additional(self) -> dict[str, Any]:
        return {key.replace("-", "_"): value for key, value in self.additional_parameters.items()}

    @property
    def _other_gpu_request(self) -> str:
        """A request for GPUs that stands in for `gpus_per_node`, such as gpu:a100:1."""
        options = {"gpus_per_task": self.gpus_per_task, "gres": self.gres} | self._additional
        counts = [str(value) for key, value in options.items() if key.startswith("gpus") and value]
        return next(iter(counts + re.findall(r"gpu[^,]*", str(options["gres"]))), "")

    @property
    def _gpus(self) -> int:
        if not self._other_gpu_request:
            return self.gpus_per_node or 0
        count = self._other_gpu_request.rpartition(":")[2]
        return int(count) if count.isdecimal() else 1

    def _cpus(self, jobs: Sequence[Job]) -> int:
        """A Slurm job's cores. By default, each further environment of each of its runs adds one."""
        further = max(job.config.num_envs - 1 for job in jobs) * min(self.runs_per_gpu, len(jobs))
        return self.cpus_per_task or (self.cpus_per_gpu or 0) * self._gpus or _DEFAULT_CPUS + further

    def _largest_plan(self, jobs: Sequence[Job]) -> int:
        """The most bytes that the runs of one Slurm job need, as this cluster counts them."""
        sizes = [job.summed_rss if self._site.limits_summed_rss else job.total_memory for job in jobs]
        return max(map(sum, _split(sizes, self.runs_per_gpu)))

    def _options(self, jobs: Sequence[Job]) -> dict[str, Any]:
        """Return the options of each job, as submitit names them."""
        options = {"job_name": self.name, "time": self.timeout_min, "ntasks_per_node": 1}
        options |= {key: value for key, value in self if key in _PASSED_ON and value is not None}
        if self._gpus and not self._other_gpu_request:
            options["gpus_per_node"] = self._gpus
        if not {"mem_per_cpu", "mem_per_gpu"} & {*options, *self._additional}:
            planned = math.ceil((self._largest_plan(jobs) * _MARGIN + _SPARE_BYTES) / _SLURM_GB)
            options["mem"] = f"{self.mem_gb or planned}G"
        if not self.cpus_per_gpu:
            options["cpus_per_task"] = cpus = self._cpus(jobs)
            options["srun_args"] = [f"--cpus-per-task={cpus}"]  # since Slurm 22.05, srun does not inherit it
        return options


def _split(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


@contextmanager
def _clean_environment(keys: Collection[str]) -> Iterator[None]:
    """Hide the variables of a job that launches this one, and those with which sbatch overrules `keys`."""
    options = [*(_SBATCH_NAMES.get(key, key) for key in keys), "signal", "no_requeue", "array_inx"]
    names = os.environ.keys() & {f"SBATCH_{option.upper()}" for option in options}
    if "SLURM_JOB_ID" in os.environ:
        names |= {name for name in os.environ if name.startswith(_JOB_VARIABLES)}
    hidden = {name: os.environ.pop(name) for name in names if not name.startswith(_CLIENT_VARIABLES)}
    try:
        yield
    finally:
        os.environ.update(hidden)
