"""One job of a sweep, as frozen at launch. `python -m drqv2.sweeps.job FILE` trains it."""

import itertools
import signal
import sys
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from drqv2.config import Config, flatten
from drqv2.config.experiment import role_of
from drqv2.errors import Stopped, UserError
from drqv2.loggers.console import logging_to_console
from drqv2.runs.folder import RunFolder
from drqv2.sweeps.state import mark

# Kept on resume unless they are typed: one changes the last bits, the other says where the files are.
_KEPT = ("threads", "snapshot.replay_dir")


@dataclass(frozen=True)
class Job:
    folder: Path
    values: dict[str, Any]
    overrides: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    """Environment variables to set for it."""
    require_gpu: bool = False
    memory: dict[str, int] = field(default_factory=dict)
    """Planned bytes, by part."""
    disk: dict[str, int] = field(default_factory=dict)
    summed_rss: int = 0
    """The planned bytes if shared pages count once for each process."""

    @cached_property
    def config(self) -> Config:
        return Config.from_values(self.values)

    @property
    def total_memory(self) -> int:
        return sum(self.memory.values())

    def write(self, path: Path) -> Path:
        path.write_text(yaml.safe_dump(asdict(self) | {"folder": str(self.folder)}, sort_keys=False))
        return path

    @classmethod
    def read(cls, path: Path) -> "Job":
        fields = yaml.safe_load(path.read_bytes())
        return cls(**fields | {"folder": Path(fields["folder"])})


def run(job: Job) -> int:
    """Train the job and return its exit code. Records failures from before the trainer started."""
    try:
        from drqv2.api.run import train

        _set_aside_unsaved_attempt(job.folder)
        # Its length and resources were planned from these values, so they win over the snapshot's.
        forced = [key for key in flatten(job.values) if role_of(key) == "operational" and key not in _KEPT]
        train(job.values, job.folder, job.overrides, require_gpu=job.require_gpu, forced_settings=forced)
    except Stopped as stop:
        print(stop, file=sys.stderr)
        return 128 + stop.signal
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        mark(job.folder, "failed", str(error))
        return 1
    except Exception as error:
        mark(job.folder, "failed", f"{type(error).__name__}: {error}")
        raise
    return 0


def _set_aside_unsaved_attempt(path: Path) -> None:
    """A run that was killed before its first snapshot starts again, and the trainer overwrites no results."""
    folder = RunFolder(path)
    with folder.locked():
        if folder.has_results and not folder.snapshots:
            aside = next(new for new in map(folder.abandoned_attempt, itertools.count(1)) if not new.exists())
            aside.mkdir()
            for output in filter(Path.exists, reversed(folder.outputs)):  # the tables last, in case of a kill
                output.rename(aside / output.name)


if __name__ == "__main__":
    with logging_to_console():
        sys.exit(run(Job.read(Path(sys.argv[1]))))
