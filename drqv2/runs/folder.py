"""A run folder: the names in it, and the lock that keeps a second trainer out."""

import errno
import fcntl
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from drqv2.errors import UserError
from drqv2.runs.files import replacing

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def create(cls, path: Path, *, new: bool = False) -> "RunFolder":
        """If it must be `new`, a taken name gets a number."""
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

    def write_config(self, values: Mapping[str, Any], overrides: Sequence[str]) -> None:
        """config.yaml is what is in force. Hydra's pair, which upstream's users read, stays as it was."""
        documents = {"config.yaml": dict(values)} | {
            name: document
            for name, document in (
                (".hydra/config.yaml", dict(values)),
                (".hydra/overrides.yaml", list(overrides)),
            )
            if not (self.path / name).exists()
        }
        (self.path / ".hydra").mkdir(exist_ok=True)
        for name, document in documents.items():
            with replacing(self.path / name) as file:
                file.write(yaml.safe_dump(document, sort_keys=False).encode())

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The kernel holds the lock, so it goes with the process however that ends."""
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
                log.warning(f"{self.path} cannot be locked ({error.strerror}); start no second run in it")
            yield
