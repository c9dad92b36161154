"""A run folder: the names in it, and the lock that keeps a second trainer out."""

import errno
import fcntl
import itertools
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from drqv2.errors import UserError
from drqv2.runs.files import replacing
from drqv2.runs.status import SILENT_SECONDS, STATUS_FILE, is_silent, read_status

log = logging.getLogger(__name__)

MILESTONES = (100_000, 500_000, 1_000_000, 3_000_000, 30_000_000)  # frames whose policies are kept
KINDS = ("train", "eval")  # of rows and videos


def scores_picture(scores: Path, task: str, condition: str) -> Path:
    """What the agent saw under a condition of the evaluate command's `out` file."""
    return scores.with_name(f"{scores.stem}_conditions") / re.sub(r"\W", "_", task) / f"{condition}.png"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def create(cls, path: Path, *, new: bool = False) -> "RunFolder":
        """Make the folder. If it must be `new`, a name that is taken gets a number."""
        try:
            for number in itertools.count(1):
                candidate = path if number == 1 else path.with_name(f"{path.name}-{number}")
                if not (new and candidate.exists()):
                    try:
                        candidate.mkdir(parents=True, exist_ok=not new)
                        break
                    except FileExistsError:
                        if not (new and candidate.exists()):  # else another run took it just now
                            raise
        except OSError as error:
            raise UserError(f"cannot make the run folder {path}: {error.strerror}") from error
        return cls(candidate.absolute())

    @property
    def snapshot(self) -> Path:
        return self.path / "snapshot.pt"

    @property
    def previous_snapshot(self) -> Path:
        return self.path / "snapshot.previous.pt"

    @property
    def unusable_snapshot(self) -> Path:
        """Where a resume puts a snapshot that it could not use."""
        return self.path / "snapshot.unusable.pt"

    def table(self, kind: str) -> Path:
        """The CSV log of "train" or "eval"."""
        return self.path / f"{kind}.csv"

    @property
    def tables(self) -> list[Path]:
        return [self.table(kind) for kind in KINDS]

    def video_folder(self, kind: str) -> Path:
        return self.path / f"{kind}_video"

    def video(self, kind: str, frame: int, condition: str | None = None) -> Path:
        return self.video_folder(kind) / (f"{frame}_{condition}.mp4" if condition else f"{frame}.mp4")

    def condition_picture(self, name: str) -> Path:
        """What the agent sees under an evaluation condition."""
        return self.path / "conditions" / f"{name}.png"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tb"

    @property
    def log(self) -> Path:
        return self.path / "train.log"

    @property
    def job_log(self) -> Path:
        """All that a sweep's job printed."""
        return self.path / "job.log"

    @property
    def slurm_ticket(self) -> Path:
        """The id of its Slurm job, which may be writing status.json before that id is known."""
        return self.path / ".slurm.json"

    def abandoned_attempt(self, number: int) -> Path:
        return self.path / f".attempt-{number}"

    @property
    def trackers_log(self) -> Path:
        return self.path / "trackers.log"

    def tracker_record(self, key: str) -> Path:
        """Where a tracker notes what it has sent."""
        return self.path / f".tracker-{key}.json"

    @property
    def status(self) -> Path:
        return self.path / STATUS_FILE

    @property
    def config(self) -> Path:
        """The resolved settings now in force."""
        return self.path / "config.yaml"

    @property
    def first_config(self) -> Path:
        """The settings of the first start. Upstream's runs have only this one, unresolved."""
        return self.path / ".hydra" / "config.yaml"

    @property
    def first_overrides(self) -> Path:
        return self.path / ".hydra" / "overrides.yaml"

    @property
    def upstream_buffer(self) -> Path:
        """Where upstream keeps its episodes."""
        return self.path / "buffer"

    @property
    def outputs(self) -> list[Path]:
        """The files and folders that training writes, but for its settings, status, log and snapshots."""
        pictures = self.condition_picture("").parent
        return [*self.tables, self.policy_folder, self.tensorboard, pictures, *map(self.video_folder, KINDS)]

    @property
    def has_results(self) -> bool:
        return bool(self.snapshots) or any(path.exists() for path in self.tables)

    def owns(self, path: Path) -> bool:
        """Whether a run in this folder writes `path`."""
        folders = self.policy_folder, self.saved_replay(None, ""), self.first_config.parent
        snapshots = self.snapshot, self.previous_snapshot, self.unusable_snapshot
        return (
            path in (*self.tables, *snapshots, self.status, self.config, self.log) or path.parent in folders
        )

    @property
    def snapshots(self) -> list[Path]:
        """Those that exist, newest first."""
        return [path for path in (self.snapshot, self.previous_snapshot) if path.exists()]

    @property
    def policy_folder(self) -> Path:
        return self.path / "policies"

    def policy(self, frame: int | str) -> Path:
        return self.policy_folder / f"{frame}.pt"

    @property
    def policy_frames(self) -> list[int]:
        return sorted(int(path.stem) for path in self.policy_folder.glob("*.pt") if path.stem.isdecimal())

    def saved_replay(self, scratch: str | None, run_id: str) -> Path:
        return Path(scratch) / run_id if scratch else self.path / "replay"

    def delete_replay(self, scratch: str | None, run_id: str) -> None:
        """Delete the saved replay, and the older snapshot, which cannot be resumed without it."""
        self.previous_snapshot.unlink(missing_ok=True)
        directory = self.saved_replay(scratch, run_id)
        for segment in directory.glob("*.segment"):
            segment.unlink()
        with suppress(OSError):
            directory.rmdir()

    def check_unused(self) -> None:
        """Raise `UserError` if a run that starts here would overwrite results, or files that no run wrote."""
        if self.has_results:
            raise UserError(
                f"{self.path} holds results but no snapshot to continue from; choose another folder"
            )
        if not {"state", "updated_at"} <= read_status(self.path).keys():
            for path in (self.config, self.status, self.saved_replay(None, ""), *self.outputs):
                if path.exists():
                    raise UserError(
                        f"a run in {self.path} would overwrite its {path.name}; choose another folder"
                    )

    def write_config(self, values: Mapping[str, Any], overrides: Sequence[str]) -> None:
        """Write config.yaml, and .hydra/ (which upstream's users read) if this is the first start."""
        values = {key: value for key, value in values.items() if key != "measured"}  # it is not a setting
        first = {self.first_config: values, self.first_overrides: list(overrides)}
        documents = {self.config: values} | {path: each for path, each in first.items() if not path.exists()}
        self.first_config.parent.mkdir(exist_ok=True)
        for path, document in documents.items():
            with replacing(path) as file:
                file.write(yaml.safe_dump(document, sort_keys=False).encode())

    @property
    def has_lock_file(self) -> bool:
        return (self.path / ".lock").exists()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other trainers out. The kernel releases the lock however the process ends.

        On a file system without locks, the other trainer's heartbeat tells instead.
        """
        try:
            file = (self.path / ".lock").open("a")
        except OSError as error:
            raise UserError(f"cannot write to the run folder {self.path}: {error.strerror}") from error
        with file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if error.errno in (errno.EAGAIN, errno.EACCES):
                    raise UserError(f"another process is training in {self.path}") from None
                if (status := read_status(self.path)).get("state") == "running" and not is_silent(status):
                    raise UserError(
                        f"another process is training in {self.path}, says its {STATUS_FILE}; "
                        f"if it was killed, try again in {SILENT_SECONDS} seconds"
                    ) from None
                log.warning(
                    f"{self.path} cannot be locked ({error.strerror}); start no two runs in it at once"
                )
            yield
