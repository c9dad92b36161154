"""`drqv2.train`: the train command as a function."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from hydra.core.utils import env_override

from drqv2.api import run
from drqv2.config import compose_job
from drqv2.evaluation.periodic import OnEval
from drqv2.isolation import isolated
from drqv2.runs.csv_reading import read_later
from drqv2.runs.folder import RunFolder
from drqv2.runs.status import read_status

Rows = list[dict[str, float]]


@dataclass(frozen=True)
class TrainResult:
    """What a call of `train` left in its folder.

    Attributes:
        state: "done", "interrupted" if `on_eval` stopped the run, or "planned" after `dry_run=true`.
        train_rows: The rows of train.csv, those of earlier calls included.
        eval_rows: The rows of eval.csv.
    """

    folder: Path
    state: str
    _read_train: Callable[[], Rows] = field(default=list, repr=False, compare=False)
    _read_eval: Callable[[], Rows] = field(default=list, repr=False, compare=False)

    @cached_property
    def train_rows(self) -> Rows:
        return self._read_train()

    @cached_property
    def eval_rows(self) -> Rows:
        return self._read_eval()


def train(
    *overrides: str,
    run_dir: str | os.PathLike[str] | None = None,
    on_eval: OnEval | None = None,
    config_dir: str | os.PathLike[str] | None = None,
    config_name: str = "config",
) -> TrainResult:
    """Train one run, or continue the one in `run_dir`.

    Args:
        overrides: As on the command line, such as "task=cartpole_balance" and "seed=2".
        run_dir: The run folder. By default it is a new one under exp_local/.
        on_eval: Called with each new row of eval.csv. If it returns true, the run saves and ends.
        config_dir: A folder with configs and code of your own, as `--config-dir`.
        config_name: The config to start from, as `--config-name`.

    Raises:
        drqv2.errors.UserError: For bad input, and for a failure that is not a bug.
        drqv2.errors.Stopped: After a signal such as Ctrl-C, once the run is saved.
    """
    with isolated():
        config_dir, run_dir = (None if path is None else os.fspath(path) for path in (config_dir, run_dir))
        job = compose_job(overrides, config_dir, config_name, run_dir)
        with env_override(job.variables):
            folder = run.train(
                job.values, job.folder, job.overrides, new_folder=job.new_folder, on_eval=on_eval
            )
    if job.values["dry_run"]:
        return TrainResult(folder, "planned")
    tables = map(read_later, RunFolder(folder).tables)  # as dicts, a long log would outgrow the memory plan
    return TrainResult(folder, read_status(folder).get("state", "done"), *tables)
