"""Which folder each job of a sweep has, given the runs that earlier launches left there."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from drqv2.config import Config, flatten, learning_settings
from drqv2.errors import UserError
from drqv2.runs.files import free_name
from drqv2.runs.finding import find_runs
from drqv2.runs.folder import RunFolder
from drqv2.runs.status import ended_dead, read_status
from drqv2.runs.stored_config import read_run_config
from drqv2.sweeps.job import Job
from drqv2.sweeps.slurm_queue import in_queue


def assign_folders(jobs: Sequence[Job], root: Path) -> list[Job]:
    """A run is known by its settings, so it keeps its folder when a later launch sweeps other keys."""
    stored, by_identity = {}, defaultdict(list)
    for folder in find_runs(root):
        with suppress(UserError):
            stored[folder] = read_run_config(folder)
            by_identity[_identity(stored[folder])].append(folder)
    identities = [_identity(job.values) for job in jobs]
    arms, queued = defaultdict(list), in_queue(stored)
    for job, identity in zip(jobs, identities, strict=True):
        arms[identity].append(job.values)

    assigned: dict[Path, Job] = {}
    for job, identity in zip(jobs, identities, strict=True):
        folder, values = job.folder, job.values
        # Jobs that learn the same are told apart by the operational keys that are swept.
        swept = {key for other in arms[identity] for key in _differences(values, other)}
        fixed = {key for key in swept if flatten(values).get(key) != "auto"}
        same = [
            other
            for other in by_identity[identity]
            if (fixed if other == folder else swept).isdisjoint(_differences(stored[other], values))
        ]
        if same and folder not in same:
            folder = min(same, key=lambda other: len(_differences(stored[other], values)))
        elif not same and folder in stored and _identity(stored[folder]) in arms:
            folder = free_name(folder, assigned)  # numbered folders shift when a sweep grows
        if folder in stored and folder not in same and (RunFolder(folder).has_results or queued.get(folder)):
            then, now = _settings(stored[folder]), _settings(values)
            key = _differences(then, now)[0]
            raise UserError(
                f"{folder} {'is queued' if queued.get(folder) else 'was run'} "
                f"with {key}={then.get(key)!r}, not {now.get(key)!r}; "
                "give this sweep another hydra.sweep.dir"
            )
        if (rival := assigned.setdefault(folder, job)).values != values:
            key = _differences(rival.values, values)[0]
            raise UserError(f"two jobs that differ in {key} would share the folder {folder}")
    return [replace(job, folder=folder) for folder, job in assigned.items()]


def is_done(job: Job) -> bool:
    folder, config, status = job.folder, job.config, read_status(job.folder)
    if status.get("state") != "done":
        return False
    if config.stop_if_dead and ended_dead(status):
        return status.get("num_train_frames") == config.num_train_frames  # or the job notes its new length
    if config.train_steps and status.get("frame", 0) // config.action_repeat >= config.train_steps:
        return True
    if not RunFolder(folder).snapshots:
        raise UserError(f"{folder} has finished, and has no snapshot from which to train it further")
    return False


def _settings(values: Mapping[str, Any]) -> dict[str, Any]:
    # A key of the user's own counts only through the settings that interpolate it.
    real = {key: value for key, value in values.items() if key in Config.model_fields}
    return learning_settings(real) | {key: values[key] for key in ("task_name", "seed", "experiment")}


def _identity(values: Mapping[str, Any]) -> str:
    return json.dumps(_settings(values), sort_keys=True, default=str)


def _differences(one: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    one, other = flatten(one), flatten(other)
    return sorted(key for key in one | other if repr(one.get(key, ...)) != repr(other.get(key, ...)))
