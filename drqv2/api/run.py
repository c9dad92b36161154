"""One run from start to end: resolve, plan, build, restore, run."""

import gc
import logging
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from drqv2.api.adoption import Adoption
from drqv2.api.preflight import plan_and_check, run_metadata
from drqv2.api.resolving import complete_finished_run, resolve
from drqv2.build.run import Run
from drqv2.build.trainer import build_trainer
from drqv2.errors import DivergenceError, Interrupted, Stopped, UserError
from drqv2.evaluation.periodic import OnEval
from drqv2.isolation import isolated
from drqv2.loggers.console import logging_to_file
from drqv2.resources.stopping import StopSignals
from drqv2.runs import trust
from drqv2.runs.origin import train_command
from drqv2.runs.status import RunStatus
from drqv2.training.state import restore_state
from replay import NothingToSampleError, WorkerError

log = logging.getLogger(__name__)

_EXPECTED = (UserError, OSError, MemoryError, WorkerError, NothingToSampleError)


def train(
    values: Mapping[str, Any],
    path: Path,
    overrides: Sequence[str] = (),
    *,
    new_folder: bool = False,
    require_gpu: bool = False,
    forced_settings: Sequence[str] = (),
    on_eval: OnEval | None = None,
) -> Path:
    """Train in `path`, or continue the run that is there, and return the folder.

    Args:
        values: What `overrides` composed to.
        new_folder: If the folder's name is taken, add a number to it instead of continuing.
        require_gpu: Refuse to train on the CPU, or to render in software.
        forced_settings: Keys that a resumed run takes from `values` even if no override names them.

    Raises:
        Stopped: After a signal, having saved.
        UserError: For a failure that is not a bug. A refusal has changed nothing in the folder.
    """
    with isolated(), StopSignals() as signals, logging_to_file() as open_log, ExitStack() as locks:
        locks.callback(gc.collect)  # the next run in this process needs the memory back

        with signals.interruptible():
            found = resolve(values, path, overrides, forced_settings, new_folder, locks)
        if found.is_finished:
            complete_finished_run(found)
            return found.folder.path

        with signals.interruptible():
            config, hardware, plan = plan_and_check(found, require_gpu)
        if found.is_dry_run:
            return found.folder.path

        folder, resumption = found.claim_folder(locks), found.resumption
        log.info(f"Run folder: {folder.path}")
        metadata = run_metadata(found, config, hardware, plan)
        run = Run(config, hardware, plan, folder, RunStatus(folder.path), metadata, resumption)
        try:
            _build_and_run(run, signals, open_log, on_eval)
        except BaseException as error:
            _record_failure(run, error)
        else:
            run.status.end("done")
            log.info(f"Finished. The results are in {folder.path}")
        return folder.path


def _build_and_run(
    run: Run, signals: StopSignals, open_log: Callable[[Path], None], on_eval: OnEval | None
) -> None:
    """Build, restore and run. Nothing refers to the trainer afterwards, so its memory can be collected."""
    if not run.resumption:  # a resume can still be refused while its replay is read
        _record_start(run, open_log)
    with build_trainer(run, signals, on_eval) as trainer:
        if run.resumption:
            _record_start(run, open_log)
            with signals.interruptible():
                snapshot = run.resumption.snapshot
                restore_state(trainer.collector, trainer.learner, snapshot, run.config.seed_steps)
        trainer.run()


def _record_start(run: Run, open_log: Callable[[Path], None]) -> None:
    """Write the status and the settings, and begin the log file."""
    config = run.config
    about = {key: getattr(config, key) for key in ("seed", "experiment", "num_train_frames")}
    about |= {"init_from": config.init_from} if config.init_from else {}
    if isinstance(run.resumption, Adoption):
        about |= {"continues": str(run.resumption.source.path), "exact": False}
    stored = run.resumption.snapshot if run.resumption else None
    if stored and stored["config"].get("eval_wrappers", []) != config.eval_wrappers:
        about["eval_changed_at"] = frame = stored["progress"]["frame"]
        log.warning(f"eval_wrappers has changed, so the best policy is chosen anew after frame {frame:,}")
    run.status.start(run.metadata["origin"]["code"]["label"], task=config.task_name, **about)
    open_log(run.folder.log)
    run.folder.write_config(config.values, run.metadata["overrides"])
    trust.remember(config.values, run.folder)


def _record_failure(run: Run, error: BaseException) -> None:
    """Write the status, and raise unless `on_eval` asked for the stop."""
    is_stop = isinstance(error, Interrupted | KeyboardInterrupt)
    if isinstance(error, OSError):
        try:
            run.status.check_folder()
        except UserError as moved:
            error = moved
    reason = (
        str(error) if isinstance(error, (Interrupted, *_EXPECTED)) else f"{type(error).__name__}: {error}"
    )
    if run.status.is_started and run.folder.snapshots and not isinstance(error, DivergenceError):
        log.info(f"To go on: {train_command()} {shlex.quote(f'resume={run.folder.path}')}")
    run.status.end("interrupted" if is_stop else "failed", reason)
    if isinstance(error, _EXPECTED) and not isinstance(error, UserError):
        raise UserError(reason) from error
    if isinstance(error, Stopped) or not isinstance(error, Interrupted):
        raise error
