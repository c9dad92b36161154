"""A config's trackers."""

from pathlib import Path

from drqv2.config import Config
from drqv2.loggers.tracking import TrackedRun, Tracking


def make_trackers(config: Config, folder: Path, run_id: str) -> list[Tracking]:
    """One for each item of `loggers`. Each follows the run's files while it is entered."""
    sweep = next((parent for parent in folder.parents if (parent / ".launches").is_dir()), None)
    group = f"{config.experiment}/{sweep.parent.name}/{sweep.name}" if sweep else config.experiment
    values = {key: value for key, value in config.values.items() if key != "measured"}
    run = TrackedRun(run_id, folder.name, group, str(folder), values)
    return [Tracking(node, run, config.import_paths) for node in config.loggers]
