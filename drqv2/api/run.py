"""One run from start to end: find its config, check that it fits, train, and record how it ended."""

import gc
import logging
import re
import shlex
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from drqv2 import build
from drqv2.accelerate.runtime import configure_torch
from drqv2.build.trainer import Run, build_trainer
from drqv2.config import Config, config_in_force, learning_settings
from drqv2.errors import DivergenceError, Interrupted, Stopped, UserError
from drqv2.evaluation.periodic import OnEval
from drqv2.loggers.console import logging_to_file
from drqv2.resources.fit import check_disk, check_memory
from drqv2.resources.hardware import Hardware
from drqv2.resources.isolation import isolated
from drqv2.resources.plan import Plan
from drqv2.resources.stopping import StopSignals
from drqv2.runs import saved
from drqv2.runs.csv_reading import read_table
from drqv2.runs.files import check_writable
from drqv2.runs.folder import RunFolder
from drqv2.runs.origin import describe_origin, train_command
from drqv2.runs.resuming import Resumption
from drqv2.runs.status import RunStatus, read_status
from drqv2.runs.stored_config import read_run_config, upgrade_config
from replay import NothingToSampleError, WorkerError
from replay.system.limits import memory_limit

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
    if values.get("resume") is not None:
        path, new_folder = _folder_to_resume(Path(str(values["resume"])).expanduser()), False
    folder, dry_run = RunFolder(path.absolute()), bool(values.get("dry_run"))
    with isolated(), StopSignals() as signals, ExitStack() as stack:
        stack.callback(gc.collect)  # the next run in this process needs the memory back
        open_log_file = stack.enter_context(logging_to_file())
        exists = not new_folder and folder.path.is_dir()
        if is_locked := exists and not dry_run and folder.has_lock_file:
            stack.enter_context(folder.locked())

        resumption = signals.interruptible(Resumption)(folder) if exists and folder.snapshots else None
        stored = upgrade_config(resumption.snapshot["config"]) if resumption else None
        if not resumption and values.get("resume") is not None:  # killed before its first snapshot
            stored = read_run_config(folder.path)
        earlier = resumption.snapshot["overrides"] if resumption else []
        config, overrides = config_in_force(values, overrides, forced_settings, stored, earlier)
        if exists and _is_finished(config, folder, resumption):
            if resumption and not dry_run:
                _complete_finished_run(config, folder, resumption)
            log.info(f"{folder.path} has finished; raise num_train_frames to train it further")
            return folder.path
        if resumption:
            resumption.check_config(config)
            for name in ("train.csv", "eval.csv"):
                read_table(folder.path / name)
        elif exists:
            folder.check_unused()

        hardware = Hardware.find(config, require_gpu)
        if not hardware.is_cuda:  # the count changes the last bits, so a resume must have the same
            config = Config.from_values(config.values | {"threads": hardware.threads})
        if not dry_run:
            hardware.check_renderer(require_gpu and not config.software_rendering)
        config = signals.interruptible(build.measure)(config)
        plan = signals.interruptible(_checked_plan)(config, hardware, folder, resumption, dry_run)
        if dry_run:
            return folder.path

        if not is_locked:
            folder = RunFolder.create(path, new=new_folder)
            stack.enter_context(folder.locked())
        log.info(f"Run folder: {folder.path}")
        metadata = _run_metadata(config, overrides, hardware, plan, resumption)
        run = Run(config, hardware, plan, folder, RunStatus(folder.path), metadata, resumption)

        def start() -> None:
            about = {key: getattr(config, key) for key in ("seed", "experiment", "num_train_frames")}
            about |= {"init_from": config.init_from} if config.init_from else {}
            run.status.start(metadata["origin"]["code"]["label"], task=config.task_name, **about)
            open_log_file(folder.path / "train.log")
            folder.write_config(config.values, overrides)

        try:
            if not resumption:  # a resume can still be refused while its replay is read
                start()
            with build_trainer(run, signals, on_eval) as trainer:
                if resumption:
                    start()
                trainer.run()
        except BaseException as error:
            _record_failure(run, error)
            return folder.path
        run.status.end("done")
        log.info(f"Finished. The results are in {folder.path}")
        return folder.path


def _folder_to_resume(path: Path) -> Path:
    folder = path.parent if path.is_file() else path
    if path.is_file() and path != RunFolder(folder).snapshot:
        raise UserError(f"resume takes a run folder; to go back to {path.name}, rename it to snapshot.pt")
    if not (RunFolder(folder).snapshots or (folder / "config.yaml").exists()):
        raise UserError(f"resume={path} is not a run folder: it has no snapshot.pt")
    return folder


def _is_finished(config: Config, folder: RunFolder, resumption: Resumption | None) -> bool:
    """Whether the folder holds this experiment, trained as far as `config` asks."""
    step = resumption.snapshot["finished"] if resumption else None
    if not resumption and (status := read_status(folder.path)).get("state") == "done":
        ours, theirs = (
            learning_settings(values) | {key: values[key] for key in ("task_name", "seed")}
            for values in (config.values, read_run_config(folder.path))
        )
        if different := [key for key in ours | theirs if ours.get(key) != theirs.get(key)]:
            key = "task_name" if "task_name" in different else different[0]
            raise UserError(
                f"{folder.path} holds another experiment, with {key}={theirs.get(key)!r}; "
                "choose another folder"
            )
        step = status.get("frame", 0) // config.action_repeat
    return step is not None and config.train_steps is not None and step >= config.train_steps


def _complete_finished_run(config: Config, folder: RunFolder, resumption: Resumption) -> None:
    """Mark the run as done, let its trackers catch up, and delete its replay if `snapshot.replay=drop`."""
    resumption.report_problems()
    snapshot = resumption.snapshot
    if config.snapshot.replay == "drop":
        if snapshot["replay"] or resumption.path != folder.snapshot:
            saved.save(folder.snapshot, saved.SNAPSHOT, snapshot | {"replay": None, "previous": None})
        folder.delete_replay(config.snapshot.replay_dir, snapshot["run_id"])
    if read_status(folder.path).get("state") != "done":
        RunStatus(folder.path).mark("done", frame=snapshot["finished"] * config.action_repeat)
    with ExitStack() as stack:
        for tracking in build.make_trackers(config, folder.path, snapshot["run_id"]):
            stack.enter_context(tracking)


def _checked_plan(
    config: Config,
    hardware: Hardware,
    folder: RunFolder,
    resumption: Resumption | None,
    dry_run: bool,
) -> Plan:
    """Print the plan, and refuse a run that this machine could not finish."""
    configure_torch(hardware.device, hardware.threads, hardware.precision, config.deterministic)
    if not dry_run:
        build.check_camera(config)
        if config.saves_replay and config.snapshot.replay_dir:
            check_writable(Path(config.snapshot.replay_dir))
    limit = memory_limit()
    plan = build.plan_run(config, hardware, resumption.replay_capacity if resumption else 0, not resumption)
    log.info(plan.describe(limit, hardware.card_bytes))
    check_memory(plan, limit, hardware.card_bytes)
    check_disk(plan, config, folder.path)
    return plan


def _run_metadata(
    config: Config, overrides: list[str], hardware: Hardware, plan: Plan, resumption: Resumption | None
) -> dict[str, Any]:
    """Run metadata stored in each snapshot."""
    renderer = hardware.renderer
    log.info(
        f"Training {config.task_name} on {hardware.gpu_name or 'the CPU'} with threads={hardware.threads}, "
        f"rendering with {renderer.backend} ({renderer.name})"
    )
    task = re.sub(r"\W", "_", config.task_name)
    origin = describe_origin(renderer.name, hardware.gpu_name)
    if resumption:
        resumption.warn_of_changes(origin)
    return {
        "config": config.values,
        "overrides": overrides,
        "origin": origin,
        "run_id": resumption.snapshot["run_id"] if resumption else f"{task[:50]}-{uuid.uuid4().hex[:12]}",
        "replay_capacity": plan.layout.settings.capacity,
    }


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
