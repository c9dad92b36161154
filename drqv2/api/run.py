"""One run from start to end: settle its config, check that it fits, train, and record how it ended."""

import logging
import shlex
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from drqv2.api.preflight import preflight
from drqv2.config import Config, read_run_config, resumed_values
from drqv2.errors import DivergenceError, Stopped, UserError
from drqv2.loggers.console import logging_to_file
from drqv2.resources.hardware import Hardware, warn_if_slow
from drqv2.resources.stopping import StopSignals
from drqv2.runs import saved
from drqv2.runs.folder import RunFolder
from drqv2.runs.origin import describe_origin
from drqv2.runs.resuming import Resumption
from drqv2.runs.status import Heartbeat, read_status, write_status
from drqv2.training.assembly import assembled
from drqv2.training.snapshots import drop_replay
from drqv2.training.trainer import Trainer
from replay import NothingToSampleError, WorkerError

log = logging.getLogger(__name__)


def train(
    values: Mapping[str, Any],
    path: Path,
    overrides: Sequence[str] = (),
    *,
    new_folder: bool = False,
    require_gpu: bool = False,
    forced_settings: Sequence[str] = (),
) -> Path:
    """Train in `path`, or go on with the run that is there, and return the folder.

    `values` is what `overrides` composed to. With `new_folder`, a taken name gets a number instead.
    A resumed run takes the `forced_settings` keys from `values` even if no override names them.
    Raises `Stopped` after a signal and `UserError` for a failure that is not a bug, having saved what it can.
    """
    if values.get("resume") is not None:
        path, new_folder = _folder_to_resume(Path(str(values["resume"])).expanduser()), False
    folder, dry_run = RunFolder(path.absolute()), bool(values.get("dry_run"))
    with ExitStack() as stack:
        signals = stack.enter_context(StopSignals())
        existing = not new_folder and folder.path.is_dir()
        if existing and not dry_run:
            stack.enter_context(folder.locked())

        with signals.interruptible():
            resumption = Resumption(folder) if existing and folder.snapshots else None
            config, overrides = _settle_config(values, overrides, forced_settings, folder, resumption)
            if existing and _is_finished(config, folder, resumption):
                if resumption and not dry_run:
                    _close_finished(config, folder, resumption)
                log.info(f"{folder.path} has finished; raise num_train_frames to train it further")
                return folder.path
            if resumption:
                resumption.check_config(config)
            elif existing and any((path / name).exists() for name in ("train.csv", "eval.csv")):
                raise UserError(
                    f"{path} holds results but no snapshot to continue from; choose another folder"
                )

            hardware = Hardware.find(config, require_gpu)
            if not hardware.is_cuda:  # the count changes the last bits, so a resume must have the same
                config = Config.from_values(config.values | {"threads": hardware.threads})
            plan = preflight(config, hardware, folder.path, dry_run=dry_run, require_gpu=require_gpu)
            warn_if_slow(config, hardware, resumption.snapshot["progress"]["step"] if resumption else 0)
        if dry_run:
            return folder.path

        if not existing:
            folder = RunFolder.create(path, new=new_folder)
            stack.enter_context(folder.locked())
        stack.enter_context(logging_to_file(folder.path / "train.log"))
        if not resumption:
            folder.write_config(config.values, overrides)
        log.info(f"Run folder: {folder.path}")
        about = _about(config, overrides, hardware, resumption)
        with (
            _recording_outcome(config, folder, about["origin"]["code"]["label"]) as status,
            assembled(
                config, folder, hardware, plan.layout.settings, about, resumption, signals, status
            ) as trainer,
        ):
            folder.write_config(config.values, overrides)  # a resume's, now that they are in force
            _run(trainer)
        log.info(f"Finished. The results are in {folder.path}")
        return folder.path


def _folder_to_resume(path: Path) -> Path:
    folder = path.parent if path.is_file() else path
    if path.is_file() and path != RunFolder(folder).snapshot:
        raise UserError(f"resume takes a run folder; to go back to {path.name}, rename it to snapshot.pt")
    if not (RunFolder(folder).snapshots or (folder / "config.yaml").exists()):
        raise UserError(f"resume={path} is not a run folder: it has no snapshot.pt")
    return folder


def _settle_config(
    values: Mapping[str, Any],
    overrides: Sequence[str],
    forced_settings: Sequence[str],
    folder: RunFolder,
    resumption: Resumption | None,
) -> tuple[Config, list[str]]:
    """The config in force, and every override that the run has been given."""
    if not resumption and values.get("resume") is None:
        return Config.from_values(values), list(overrides)
    # A run that was killed before its first snapshot starts again from its config.
    stored = resumption.snapshot["config"] if resumption else read_run_config(folder.path)
    earlier = resumption.snapshot["overrides"] if resumption else []
    config = Config.from_values(resumed_values(stored, earlier, values, overrides, forced_settings))
    return config, list(dict.fromkeys([*earlier, *overrides]))


def _is_finished(config: Config, folder: RunFolder, resumption: Resumption | None) -> bool:
    if resumption:
        step = resumption.snapshot["finished"]
    else:
        status = read_status(folder.path)
        step = status.get("frame", 0) // config.action_repeat if status.get("state") == "done" else None
    return step is not None and config.train_steps is not None and step >= config.train_steps


def _close_finished(config: Config, folder: RunFolder, resumption: Resumption) -> None:
    """Do what a kill just after the last snapshot left undone, or what `snapshot.replay=drop` asks now."""
    resumption.report_problems()
    snapshot = resumption.snapshot
    if config.snapshot.replay == "drop":
        if snapshot["replay"] or resumption.path != folder.snapshot:
            saved.save(folder.snapshot, saved.SNAPSHOT, snapshot | {"replay": None, "previous": None})
        drop_replay(config, folder, snapshot["run_id"])
    if (status := read_status(folder.path)).get("state") != "done":
        frame = snapshot["finished"] * config.action_repeat
        write_status(folder.path, status | {"state": "done", "reason": "", "frame": frame})


def _about(
    config: Config, overrides: list[str], hardware: Hardware, resumption: Resumption | None
) -> dict[str, Any]:
    """What every snapshot of this process says about the run."""
    renderer = hardware.renderer
    log.info(
        f"Training {config.task_name} on {hardware.gpu_name or 'the CPU'} with threads={hardware.threads}, "
        f"rendering with {renderer.backend} ({renderer.name})"
    )
    origin, run_id = (
        describe_origin(renderer.name, hardware.gpu_name),
        f"{config.task_name}-{uuid.uuid4().hex[:12]}",
    )
    if resumption:
        resumption.warn_of_changes(origin)
        run_id = resumption.snapshot["run_id"]
    return {"config": config.values, "overrides": overrides, "origin": origin, "run_id": run_id}


@contextmanager
def _recording_outcome(config: Config, folder: RunFolder, code: str) -> Iterator[dict[str, Any]]:
    commits = list(dict.fromkeys([*read_status(folder.path).get("commits", []), code]))
    about = {key: getattr(config, key) for key in ("seed", "experiment", "num_train_frames")}
    with Heartbeat(folder.path, task=config.task_name, commits=commits, **about) as heartbeat:
        try:
            yield heartbeat.fields
        except Stopped as stop:
            heartbeat.fields |= {"state": "interrupted", "reason": str(stop)}
            raise
        except BaseException as error:
            expected = isinstance(
                error, UserError | OSError | MemoryError | WorkerError | NothingToSampleError
            )
            reason = str(error) if expected else f"{type(error).__name__}: {error}"
            heartbeat.fields |= {"state": "failed", "reason": reason}
            if expected and not isinstance(error, UserError):
                raise UserError(reason) from error
            raise
        heartbeat.fields["state"] = "done"


def _run(trainer: Trainer) -> None:
    try:
        trainer.run()
    except DivergenceError:
        raise  # the snapshots on disk are from before it, and stay
    except BaseException:
        try:
            trainer.snapshots.write()
        except Exception as error:
            log.warning(f"the latest state could not be saved: {error}")
        if trainer.folder.snapshots:
            resume = shlex.quote(f"resume={trainer.folder.path}")
            log.info(f"To go on: python train.py {resume}")
        raise
