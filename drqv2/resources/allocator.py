"""Settings for glibc's allocator that keep training on a CPU fast, and its memory flat."""

import ctypes
import os
import platform
import sys
from pathlib import Path

# From glibc's malloc.h
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4

_CACHE_TUNABLE = "glibc.malloc.tcache_count"
_NVIDIA_DRIVER = Path("/dev/nvidiactl")
_PLAIN_PYTHON_FLAGS = {"-u", "-B", "-O", "-P", "-s"}


def _is_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"


def keep_freed_memory() -> None:
    """Stop glibc from returning each large activation to the kernel, only to fault it in again."""
    if _is_glibc():
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)


def steady_heap_variables() -> dict[str, str]:
    """What a trainer's environment lacks to turn off glibc's cache of small blocks.

    Aligning a tensor leaves slivers on both sides. In that cache they fence the freed tensor in, so the heap
    grows in steps. A GPU's tensors are elsewhere, and its launches are quicker with the cache.
    """
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    if _CACHE_TUNABLE in tunables or not _is_glibc() or _NVIDIA_DRIVER.exists():
        return {}
    return {"GLIBC_TUNABLES": f"{tunables}:{_CACHE_TUNABLE}=0".lstrip(":")}


def restart_with_steady_heap() -> None:
    """glibc reads its tunables only as a program starts. A debugger or a profiler is not restarted."""
    before_script = sys.orig_argv[1 : -len(sys.argv)]
    is_plain_script = set(before_script) <= _PLAIN_PYTHON_FLAGS and Path(sys.argv[0]).is_file()
    if is_plain_script and (variables := steady_heap_variables()):
        sys.stdout.flush()
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | variables)
