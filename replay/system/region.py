"""Named arrays in one mapping that other processes can share, and that cannot outlive them all."""

import errno
import math
import mmap
import os
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from replay.settings import Spec

_CURES = {
    errno.ENOMEM: "; raise the limit on address space (ulimit -v)",
    errno.EFBIG: "; raise the limit on file size (ulimit -f), which shared memory counts against too",
}
_ALIGNMENT = 64
_CHUNK = 1 << 26  # work in pieces, so that signals are handled meanwhile


def _place(specs: Mapping[str, Spec]) -> tuple[dict[str, int], int]:
    offsets, end = {}, 0
    for name, (shape, dtype) in specs.items():
        offsets[name] = -(-end // _ALIGNMENT) * _ALIGNMENT
        end = offsets[name] + math.prod(shape) * dtype.itemsize
    return offsets, end


def region_bytes(specs: Mapping[str, Spec]) -> int:
    return _place(specs)[1]


class Region:
    """Arrays over a file that has no name, so the kernel frees it however its processes end.

    It can be pickled for a child process that inherits the file's descriptor.
    """

    def __init__(self, file: BinaryIO, directory: str | os.PathLike[str] | None, on_disk: bool) -> None:
        self.file, self._directory, self.on_disk = file, directory, on_disk
        weakref.finalize(self, file.close)

    @classmethod
    def reserve(cls, specs: Mapping[str, Spec], directory: str | os.PathLike[str] | None = None) -> "Region":
        """Claim every page now, so that a shortage shows at once and the memory curve is flat."""
        if directory is None and hasattr(os, "memfd_create"):
            # Unlike /dev/shm, a memfd has no size limit of its own and no name to leak.
            region = cls(os.fdopen(os.memfd_create("replay"), "r+b"), None, on_disk=False)
        else:
            folder = Path(directory or tempfile.gettempdir())
            folder.mkdir(parents=True, exist_ok=True)
            region = cls(tempfile.TemporaryFile(dir=folder), folder, on_disk=directory is not None)  # noqa: SIM115
        region.resize(specs)
        return region

    def resize(self, specs: Mapping[str, Spec]) -> None:
        """Make the file fit these arrays, keeping its bytes. After an `OSError` nothing has changed."""
        size, before = region_bytes(specs), self.file.seek(0, os.SEEK_END)
        if self._directory and size - before > (free := shutil.disk_usage(self._directory).free):
            needs = f"the replay needs {(size - before) / 1e9:.3g} GB in {self._directory}"
            raise OSError(errno.ENOSPC, f"{needs}, which has {free / 1e9:.3g} GB free")
        try:
            if self._directory and size > before:
                _allocate(self.file, before, size)
            self.file.truncate(size)
            self.map(specs)
        except OSError as error:
            self.file.truncate(before)
            place = f" in {self._directory}" if self._directory else ""
            cure = _CURES.get(error.errno or 0, "")
            message = f"cannot reserve {size / 1e9:.3g} GB for the replay{place}: {error.strerror}{cure}"
            raise OSError(error.errno, message) from error
        if not self.on_disk:
            whole = np.frombuffer(self.memory, np.uint8)
            for start in range(0, size, _CHUNK):
                whole[start : start + _CHUNK : mmap.PAGESIZE] |= 0

    def map(self, specs: Mapping[str, Spec]) -> None:
        """Lay these arrays over the file, which must be large enough."""
        offsets, size = _place(specs)
        self.memory, self._specs = mmap.mmap(self.file.fileno(), size), specs
        if self.on_disk:
            self.memory.madvise(mmap.MADV_RANDOM)  # reading ahead would only evict frames that are wanted
        self.arrays: dict[str, np.ndarray] = {
            name: np.ndarray(shape, dtype, self.memory, offsets[name])
            for name, (shape, dtype) in specs.items()
        }

    def group(self, prefix: str) -> dict[str, np.ndarray]:
        return {name.removeprefix(prefix): a for name, a in self.arrays.items() if name.startswith(prefix)}

    def will_need(self, start: int, size: int) -> None:
        """Ask the disk for these bytes without waiting for them."""
        slack = start % mmap.PAGESIZE
        self.memory.madvise(mmap.MADV_WILLNEED, start - slack, size + slack)

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherited, (self.file.fileno(), self._specs, self.on_disk)


def _inherited(descriptor: int, specs: Mapping[str, Spec], on_disk: bool) -> Region:
    region = Region(os.fdopen(descriptor, "r+b"), None, on_disk)
    region.map(specs)
    return region


def _allocate(file: BinaryIO, start: int, stop: int) -> None:
    """A sparse file would turn a disk that fills later into SIGBUS."""
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file.fileno(), start, stop - start)
        return
    while start < stop:
        start += os.pwrite(file.fileno(), bytes(min(_CHUNK, stop - start)), start)
