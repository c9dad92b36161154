"""Finding files of episodes, and opening npz and HDF5 files alike, as arrays that are read by slices."""

import math
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from drqv2.errors import UserError
from drqv2.runs.upstream.episodes import read_record

_SUFFIXES = (".npz", ".hdf5", ".h5")
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


class Table(NamedTuple):
    """An open file. Each array has a `shape` and a `dtype`, and is read by consecutive slices of rows."""

    arrays: dict[str, Any]
    is_shard: bool
    made_with: dict[str, Any] | None


def find_files(path: Path) -> list[Path]:
    """The file itself, or the episode files in a folder and its subfolders, in the order of reading."""
    if not path.is_dir():
        return [path]
    files, visited = [], set()
    for folder, subfolders, names in os.walk(path, onerror=_refuse_folder, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        found = [Path(folder, name) for name in sorted(names) if not name.startswith(".")]
        shards = [file for file in found if _is_hdf5(file)]
        # A file that has the suffix but not the contents is kept, so that it is refused as damaged.
        others = [file for file in found if file.suffix.lower() in _SUFFIXES or _is_npz(file)]
        files += [*(file for file in others if file not in shards), *sorted(shards, key=name_parts)]
    return files


def name_parts(file: Path) -> list[str | int]:
    """The name as alternating text and numbers, so that shard_9 sorts before shard_10."""
    return [int(part) if odd % 2 else part.lower() for odd, part in enumerate(re.split(r"(\d+)", file.stem))]


@contextmanager
def open_table(file: Path) -> Iterator[Table]:
    """Any failure inside the block becomes a `UserError` that names the file. Nothing is unpickled."""
    try:
        with ExitStack() as stack:
            if _is_hdf5(file):
                import h5py

                # No chunk cache: the caller reads whole chunks. No lock: many file systems have none.
                shard = stack.enter_context(h5py.File(file, "r", rdcc_nbytes=0, locking=False))
                arrays = {name: each for name, each in shard.items() if isinstance(each, h5py.Dataset)}
                yield Table(arrays, True, None)
            else:
                npz = stack.enter_context(zipfile.ZipFile(file))
                names = [name for name in npz.namelist() if name.endswith(".npy")]
                arrays = {name[:-4]: _NpyArray(stack.enter_context(npz.open(name))) for name in names}
                yield Table(arrays, False, read_record(npz))
    except UserError as error:
        raise UserError(f"the episode file {file} {error}") from None
    except (FileNotFoundError, PermissionError) as error:
        raise UserError(f"cannot read the episode file {file}: {os.strerror(error.errno or 0)}") from error
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # damage can surface as nearly any type
        raise UserError(f"the episode file {file} is truncated, damaged, or neither npz nor HDF5") from error


class _NpyArray:
    """An array inside an npz file. NumPy itself can only read one whole."""

    def __init__(self, stream: IO[bytes]) -> None:
        npy = np.lib.format
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        )
        self.shape, is_fortran, self.dtype = read_header(stream)
        if self.dtype.hasobject:
            raise UserError("holds pickled objects")
        self._stream = stream
        # In Fortran order every row is spread over the whole array, as it is over a chunk in HDF5.
        self.chunks = self.shape if is_fortran else None
        self._whole: np.ndarray | None = None

    def __getitem__(self, rows: slice) -> np.ndarray:
        if not self.chunks:
            return self._read((rows.stop - rows.start, *self.shape[1:]))
        if self._whole is None:
            self._whole = self._read(self.shape[::-1]).T
        return self._whole[rows]

    def _read(self, shape: tuple[int, ...]) -> np.ndarray:
        stored = self._stream.read(math.prod(shape) * self.dtype.itemsize)
        return np.frombuffer(stored, self.dtype).reshape(shape)


def _is_hdf5(file: Path) -> bool:
    if not (file.is_file() and os.access(file, os.R_OK)):
        return False
    with file.open("rb") as stream:
        return stream.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE


def _is_npz(file: Path) -> bool:
    if not (file.is_file() and zipfile.is_zipfile(file)):
        return False
    with zipfile.ZipFile(file) as archive:
        return "action.npy" in archive.namelist()


def _refuse_folder(error: OSError) -> None:
    raise UserError(f"cannot read the episodes in {error.filename}: {error.strerror}")
