"""Settings of glibc's allocator for updates on a CPU. Other C libraries are left alone."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# From malloc.h and mallopt(3)
_M_TRIM_THRESHOLD, _DEFAULT_TRIM_THRESHOLD = -1, 128 * 1024
_M_MMAP_MAX, _DEFAULT_MMAP_MAX = -4, 65536

_keeping = False  # glibc has no call that reads these settings


def keep_freed_memory() -> None:
    """Stop glibc from returning each large activation to the kernel, only to fault it in again."""
    global _keeping
    if platform.libc_ver()[0] == "glibc":
        libc, _keeping = ctypes.CDLL(None), True
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)


@contextmanager
def restoring_allocator() -> Iterator[None]:
    """If `keep_freed_memory` is first called inside, put glibc's defaults back and trim the heap on exit."""
    global _keeping
    was_keeping = _keeping
    try:
        yield
    finally:
        if _keeping and not was_keeping:
            libc, _keeping = ctypes.CDLL(None), False
            libc.mallopt(_M_MMAP_MAX, _DEFAULT_MMAP_MAX)
            libc.mallopt(_M_TRIM_THRESHOLD, _DEFAULT_TRIM_THRESHOLD)
            libc.malloc_trim(0)
