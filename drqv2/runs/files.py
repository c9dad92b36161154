"""Writing files so that a kill or a full disk leaves the old version whole."""

import itertools
import os
import tempfile
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from drqv2.errors import UserError


@contextmanager
def replacing(path: Path, *, durable: bool = True, keep_old_as: Path | None = None) -> Iterator[BinaryIO]:
    """A file that takes `path`'s place once it is complete. If `durable`, it survives a power cut too."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        if durable:
            sync(partial)
        if keep_old_as and path.exists():
            path.replace(keep_old_as)
        partial.replace(path)
        if durable:
            sync(path.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def check_writable(folder: Path) -> None:
    """Find out before the work, not after it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(f"cannot write to {folder}: {error.strerror}") from error


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def free_name(path: Path, taken: Container[Path] = ()) -> Path:
    """`path`, or else the first of `path`-2, `path`-3 and so on that neither exists nor is `taken`."""
    names = itertools.chain([path], (Path(f"{path}-{number}") for number in itertools.count(2)))
    return next(name for name in names if name not in taken and not os.path.lexists(name))
