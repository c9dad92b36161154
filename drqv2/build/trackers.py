"""A config's trackers."""

import math
from collections.abc import Callable

from drqv2.config import Config
from drqv2.loggers.tracking import TrackedRun, Tracking
from drqv2.runs.folder import RunFolder


def make_trackers(
    config: Config,
    folder: RunFolder,
    run_id: str,
    snapshot_frame: Callable[[], float] = lambda: math.inf,
) -> list[Tracking]:
    """One for each item of `loggers`. Each follows the run's files while it is entered.

    Args:
        snapshot_frame: Returns the frame of the newest snapshot on disk. By default, every row is final.
    """
    path = folder.path
    sweep = next((parent for parent in path.parents if (parent / ".launches").is_dir()), None)
    group = f"{config.experiment}/{sweep.parent.name}/{sweep.name}" if sweep else config.experiment
    values = {key: value for key, value in config.values.items() if key != "measured"}
    run = TrackedRun(run_id, path.name, group, str(path), values)
    return [Tracking(node, run, config.import_paths, snapshot_frame) for node in config.loggers]
