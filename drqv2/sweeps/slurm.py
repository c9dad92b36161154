"""A sweep as a Slurm job array, submitted by submitit with the settings of Hydra's submitit launcher."""

import logging
import math
import re
import shlex
import shutil
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import submitit
from hydra_plugins.hydra_submitit_launcher.config import SlurmQueueConf
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from submitit.core.utils import FailedJobError, FailedSubmissionError

from drqv2.config import rules
from drqv2.errors import UserError
from drqv2.resources.plan import GB
from drqv2.sweeps.grid import Point
from drqv2.sweeps.launcher import Schedule, report_end
from drqv2.sweeps.planning import plan_jobs
from drqv2.sweeps.slurm_queue import in_queue, read_ticket, write_ticket
from drqv2.sweeps.slurm_task import run_on_node
from drqv2.sweeps.source import running_from
from drqv2.sweeps.state import mark, observe

log = logging.getLogger(__name__)

_MARGIN, _SPARE_BYTES = 1.1, 1e9  # the spare covers the supervisor and what the trainer keeps free
_SLURM_GB = 2**30
_PASSED_ON = (
    *("partition", "account", "qos", "constraint", "exclude", "comment", "gres", "setup"),
    *("cpus_per_task", "cpus_per_gpu", "gpus_per_task", "mem_per_cpu", "mem_per_gpu"),
    *("signal_delay_s", "array_parallelism"),
)


@dataclass
class Settings(SlurmQueueConf):
    wait: bool = True


class Slurm:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        own = {key: value for key, value in settings.items() if key != "submitit_folder"}
        for key, value in own.items():
            try:
                OmegaConf.merge(Settings, {key: value})
            except (KeyError, OmegaConfBaseException) as error:
                raise UserError(f"hydra.launcher.{key} cannot be {value!r}") from error
        self._settings = Settings(**own)
        self._check_settings()

    def schedule(self, points: Mapping[Path, Point]) -> Schedule:
        s = self._settings
        has_gpu = bool(s.gpus_per_node or s.gpus_per_task or self._has_other_gpu_request)
        cpus = s.cpus_per_task or s.cpus_per_gpu or 1
        jobs = plan_jobs(points, cpus, has_gpu, require_gpu=True)
        largest = max(job.total_memory for job in jobs)
        if s.mem_gb and s.mem_gb * _SLURM_GB < largest:
            log.warning(f"hydra.launcher.mem_gb={s.mem_gb} is less than the {largest / GB:.2f} GB planned")
        at_once = min(s.array_parallelism, len(jobs))
        options = self._options(largest)
        hidden = ("setup", "srun_args", "stderr_to_stdout", "additional_parameters", "array_parallelism")
        shown = {key: value for key, value in options.items() if key not in hidden}
        words = " ".join(f"{key}={value}" for key, value in (shown | s.additional_parameters).items())
        return Schedule(jobs, at_once, f"Slurm, at most {at_once} at once, each with {words}")

    def check(self, root: Path) -> None:
        for program in ("sbatch", "srun", "squeue"):
            if not shutil.which(program):
                raise UserError(f"{program} is not on the PATH; without Slurm, use hydra/launcher=local")
        if special := re.search(r"[%\\\x00-\x1f]", str(root)):
            raise UserError(f"Slurm cannot write logs under {str(root)!r}, because of its {special[0]!r}")

    def start(self, schedule: Schedule, job_files: Sequence[Path], launch_folder: Path) -> None:
        variables = [f"{key}={value}" for key, value in running_from(launch_folder / "source").items()]
        python = shlex.join(["env", *variables, sys.executable])
        executor = submitit.SlurmExecutor(launch_folder / "slurm", python=python)
        executor.update_parameters(**self._options(max(job.total_memory for job in schedule.jobs)))
        try:
            stalls = [self._settings.max_num_timeout] * len(job_files)
            submitted = executor.map_array(run_on_node, job_files, stalls)
        except (FailedJobError, FailedSubmissionError) as error:
            reason = f"Slurm refused the sweep: {' '.join(str(error).split())}"
            for job in schedule.jobs:
                mark(job.folder, "failed", reason)
            raise UserError(reason) from error
        for job, entry in zip(schedule.jobs, submitted, strict=True):
            write_ticket(job.folder, entry.job_id, entry.paths.stdout)
        job_id = submitted[0].job_id.partition("_")[0]
        log.info(
            f"Submitted as Slurm job {job_id}. It goes on without this process; to stop it: scancel {job_id}"
        )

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
        options |= {"ntasks_per_node": 1, "stderr_to_stdout": True}
        options["additional_parameters"] = {"requeue": True} | s.additional_parameters
        return {key: value for key, value in options.items() if value is not None}

    def _check_settings(self) -> None:
        s = self._settings
        smallest = dict.fromkeys(("timeout_min", "array_parallelism", "cpus_per_task", "mem_gb"), 1)
        smallest |= dict.fromkeys(("signal_delay_s", "max_num_timeout", "gpus_per_node"), 0)
        for key, least in smallest.items():
            rules.unless(None, rules.whole(least))(f"hydra.launcher.{key}", getattr(s, key))
        rules.flag("hydra.launcher.wait", s.wait)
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
