"""Named arrays in one mapping that other processes can share, and that cannot outlive them all."""

import errno
import math
import mmap
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from replay.settings import Spec

_PROCESS_LIMITS = {
    errno.ENOMEM: "address space (ulimit -v)",
    errno.EFBIG: "file size (ulimit -f), which shared memory counts against too",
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
    """Arrays over a file that has no name, so the kernel frees it however its processes end."""

    def __init__(self, specs: Mapping[str, Spec], file: BinaryIO, on_disk: bool) -> None:
        self._specs, self.file, self.on_disk = specs, file, on_disk
        self._offsets, size = _place(specs)
        self._map = mmap.mmap(file.fileno(), size)
        if on_disk:
            self._map.madvise(mmap.MADV_RANDOM)  # reading ahead would only evict frames that are wanted
        self.arrays: dict[str, np.ndarray] = {
            name: np.ndarray(shape, dtype, self._map, self._offsets[name])
            for name, (shape, dtype) in specs.items()
        }

    @classmethod
    def reserve(cls, specs: Mapping[str, Spec], directory: str | os.PathLike[str] | None = None) -> "Region":
        """Claim every page now, so that a shortage shows at once and the memory curve is flat."""
        size = region_bytes(specs)
        try:
            if directory is None and hasattr(os, "memfd_create"):
                # Unlike /dev/shm, a memfd has no size limit of its own and no name to leak.
                file: BinaryIO = os.fdopen(os.memfd_create("replay"), "r+b")
                file.truncate(size)
            else:
                file = _reserve_file(Path(directory or tempfile.gettempdir()), size)
            region = cls(specs, file, on_disk=directory is not None)
        except OSError as error:
            if error.errno not in _PROCESS_LIMITS:
                raise
            limit = _PROCESS_LIMITS[error.errno]
            wanted = f"{size / 1e9:.3g} GB for the replay{f' in {directory}' if directory else ''}"
            message = f"cannot reserve {wanted}: {os.strerror(error.errno)}; raise the limit on {limit}"
            raise OSError(error.errno, message) from error
        if not region.on_disk:
            whole = np.frombuffer(region._map, np.uint8)
            for start in range(0, size, _CHUNK):
                whole[start : start + _CHUNK : mmap.PAGESIZE] = 0
        return region

    def describe(self) -> dict[str, Any]:
        """What a child that inherits the descriptor needs to `attach`, ready for JSON."""
        specs = {name: (shape, dtype.str) for name, (shape, dtype) in self._specs.items()}
        return {"specs": specs, "descriptor": self.file.fileno(), "on_disk": self.on_disk}

    @classmethod
    def attach(cls, description: Mapping[str, Any]) -> "Region":
        specs = {name: (tuple(shape), np.dtype(kind)) for name, (shape, kind) in description["specs"].items()}
        return cls(specs, os.fdopen(description["descriptor"], "r+b"), description["on_disk"])

    def group(self, prefix: str) -> dict[str, np.ndarray]:
        return {name.removeprefix(prefix): a for name, a in self.arrays.items() if name.startswith(prefix)}

    def will_need(self, name: str, start: int, size: int) -> None:
        """Ask the disk for these bytes of an array without waiting for them."""
        start += self._offsets[name]
        slack = start % mmap.PAGESIZE
        self._map.madvise(mmap.MADV_WILLNEED, start - slack, size + slack)


def _reserve_file(directory: Path, size: int) -> BinaryIO:
    directory.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(directory).free
    if size > free:
        message = f"the replay needs {size / 1e9:.3g} GB in {directory}, which has {free / 1e9:.3g} GB free"
        raise OSError(errno.ENOSPC, message)
    file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115 (the region owns it)
    try:
        # A sparse file would turn a disk that fills later into SIGBUS.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        else:
            for start in range(0, size, _CHUNK):
                file.write(bytes(min(_CHUNK, size - start)))
            file.flush()
    except OSError as error:
        file.close()
        message = f"cannot reserve {size / 1e9:.3g} GB for the replay in {directory}: {error.strerror}"
        raise OSError(error.errno, message) from error
    return file
