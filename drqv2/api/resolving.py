"""From a command to the run that it means: the folder, the snapshot to continue from, and the config."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from drqv2 import targets
from drqv2.api.adoption import Adoption, check_destination
from drqv2.build.trackers import make_trackers
from drqv2.config import Config, config_in_force, learning_settings
from drqv2.errors import UserError
from drqv2.runs import saved, trust
from drqv2.runs.csv_reading import check_table
from drqv2.runs.folder import RunFolder
from drqv2.runs.resuming import Resumption
from drqv2.runs.status import RunStatus, ended_dead, read_status
from drqv2.runs.stored_config import read_run_config, upgrade_config
from drqv2.runs.upstream.snapshot import is_upstream_snapshot

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Resolved:
    """What a command asks for.

    Attributes:
        overrides: Every override that the run has been given, at any start.
        resumption: None for a run that starts from the beginning.
        is_finished: Whether the folder holds this run, trained as far as `config` asks.
        needs_new_folder: Whether `folder` gets a number if its name is taken.
    """

    folder: RunFolder
    config: Config
    overrides: list[str]
    resumption: Resumption | None
    is_finished: bool
    is_dry_run: bool
    is_locked: bool
    needs_new_folder: bool

    def claim_folder(self, locks: ExitStack) -> RunFolder:
        """Make and lock the folder, unless it is locked already."""
        folder = self.folder
        if not self.is_locked:
            folder = RunFolder.create(folder.path, new=self.needs_new_folder)
            locks.enter_context(folder.locked())
        if isinstance(self.resumption, Adoption):
            self.resumption.copy_logs(folder)
        return folder


def resolve(
    values: Mapping[str, Any],
    path: Path,
    overrides: Sequence[str],
    forced_settings: Sequence[str],
    new_folder: bool,
    locks: ExitStack,
) -> Resolved:
    """Raises `UserError` if the folder cannot take this run. It is locked before its snapshot is read."""
    upstream = None
    if is_named := values.get("resume") is not None:
        path, upstream = _folder_to_resume(Path(str(values["resume"])).expanduser(), path)
        new_folder = False
    folder, dry_run = RunFolder(path.absolute()), bool(values.get("dry_run"))
    exists = not new_folder and folder.path.is_dir()
    if is_locked := exists and not dry_run and folder.has_lock_file:
        locks.enter_context(folder.locked())

    values = targets.with_code_folders(values)
    resumption = Resumption(folder) if exists and folder.snapshots else None
    if upstream and not resumption:
        resumption = Adoption(upstream)
    snapshot, stored = resumption.snapshot if resumption else {}, None
    if resumption or is_named:  # a run that was killed before its first snapshot starts again from its config
        stored = upgrade_config(snapshot["config"]) if resumption else read_run_config(folder.path)
        stored = trust.check_resume(stored, folder, snapshot.get("run_id"), values, bool(values.get("trust")))
    config, overrides = config_in_force(
        values, overrides, forced_settings, stored, snapshot.get("overrides", [])
    )
    is_finished = exists and _is_finished(config, folder, resumption)
    if resumption and not is_finished:
        resumption.check_config(config)
        for table in folder.tables:
            check_table(table)
    elif exists and not is_finished:
        folder.check_unused()
    return Resolved(folder, config, list(overrides), resumption, is_finished, dry_run, is_locked, new_folder)


def complete_finished_run(found: Resolved) -> None:
    """Mark the run as done, let its trackers catch up, and delete its replay if `snapshot.replay=drop`."""
    config, folder, resumption = found.config, found.folder, found.resumption
    if resumption and not found.is_dry_run:
        resumption.report_problems()
        snapshot = resumption.snapshot
        if config.snapshot.replay == "drop":
            if snapshot["replay"] or resumption.path != folder.snapshot:
                saved.save(folder.snapshot, saved.SNAPSHOT, snapshot | {"replay": None, "previous": None})
            folder.delete_replay(config.snapshot.replay_dir, snapshot["run_id"])
        if read_status(folder.path).get("state") != "done":
            RunStatus(folder.path).mark("done", frame=snapshot["finished"] * config.action_repeat)
        with ExitStack() as stack:
            for tracking in make_trackers(config, folder, snapshot["run_id"]):
                stack.enter_context(tracking)
    is_dead = config.stop_if_dead and ended_dead(read_status(folder.path))
    if is_dead and not found.is_dry_run:  # the report carries its last return this far
        RunStatus(folder.path).mark("done", num_train_frames=config.num_train_frames)
    change = "it is dead, so it needs stop_if_dead=false" if is_dead else "raise num_train_frames"
    log.info(f"{folder.path} has finished; {change} to train it further")


def _folder_to_resume(path: Path, run_dir: Path) -> tuple[Path, RunFolder | None]:
    """The folder to train in, and upstream's folder if `path` is that."""
    folder = RunFolder(path.parent if path.is_file() else path)
    name = folder.snapshot.name
    if path.is_file() and path != folder.snapshot:
        raise UserError(f"resume takes a run folder; to go back to {path.name}, rename it to {name}")
    if not (folder.snapshots or folder.config.exists()):
        raise UserError(f"resume={path} is not a run folder: it has no {name}")
    if is_upstream_snapshot(folder.snapshot):
        check_destination(folder, RunFolder(run_dir))
        return run_dir, folder
    if not folder.config.exists() and run_dir.resolve() not in (path.resolve(), folder.path.resolve()):
        saved.load(folder.snapshots[0], saved.SNAPSHOT)  # names the damage, if a kill tore upstream's
        raise UserError(f"{folder.path} is not upstream's run, so it goes on in its own folder only")
    return folder.path, None


def _is_finished(config: Config, folder: RunFolder, resumption: Resumption | None) -> bool:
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
    if step is not None and config.stop_if_dead and ended_dead(read_status(folder.path)):
        return True
    return step is not None and config.train_steps is not None and step >= config.train_steps
