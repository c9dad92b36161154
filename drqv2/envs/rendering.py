"""Finds an OpenGL backend that works. dm_control fixes its backend when imported, so this runs first."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from drqv2.errors import UserError

BACKENDS = ("egl", "osmesa", "glfw")  # in order of preference
SOFTWARE_RENDERERS = ("llvmpipe", "softpipe", "swrast", "swiftshader", "software")
EGL_DRIVERS = "__EGL_VENDOR_LIBRARY_DIRS"
PROBE_TIMEOUT_SECONDS = 60
MAX_SOFTWARE_THREADS = 4  # an 84x84 image is four of llvmpipe's tiles
HOW_TO_INSTALL = (
    "On Debian or Ubuntu: apt-get install libegl1 libegl-mesa0 libgl1 libopengl0 libgl1-mesa-dri "
    "(or libosmesa6). With conda: conda install -c conda-forge mesalib libegl libgl libopengl"
)


@dataclass(frozen=True)
class Renderer:
    """The OpenGL backend in use, and whether it renders on the CPU."""

    backend: str  # as in MUJOCO_GL
    name: str  # as the driver reports it
    software: bool


class _ProbeError(Exception):
    """A backend does not render; the message says why."""


_lock = threading.Lock()
_chosen: Renderer | None = None
_variables: dict[str, str] = {}  # the environment variables that select it


def choose_renderer(cuda_device: int | None = None) -> Renderer:
    """Pick the backend for this process and its children. The first call decides.

    `MUJOCO_GL` and `MUJOCO_EGL_DEVICE_ID` are honoured. Otherwise EGL renders on `cuda_device`, which is
    numbered as torch numbers it.
    """
    global _chosen
    with _lock:
        if _chosen is None:
            _chosen = _find_renderer(cuda_device)
        # At every call, in case the caller has restored its environment variables since the last.
        os.environ.update(_variables)
        cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        os.environ.setdefault("LP_NUM_THREADS", str(min(cpus, MAX_SOFTWARE_THREADS) if cpus > 1 else 0))
        return _chosen


def _find_renderer(cuda_device: int | None) -> Renderer:
    requested = os.environ.get("MUJOCO_GL", "").strip().lower()
    if requested and requested not in BACKENDS:
        raise UserError(f"MUJOCO_GL={os.environ['MUJOCO_GL']!r} is not one of {', '.join(BACKENDS)}")

    failures = {}
    for backend in [requested] if requested else BACKENDS:
        for variables in _variables_to_try(backend):
            try:
                found = _probe(backend, variables, cuda_device)
            except _ProbeError as error:
                failures[backend] = f"{backend}: {error}"
                continue
            _variables.update(variables | _selecting_variables(backend, found.get("egl_device")))
            software = any(word in found["name"].lower() for word in SOFTWARE_RENDERERS)
            return Renderer(backend, found["name"], software)

    problem = f"MUJOCO_GL={requested} does not render" if requested else "no OpenGL backend renders"
    raise UserError(f"{problem} here ({'; '.join(failures.values())}). {HOW_TO_INSTALL}")


def _variables_to_try(backend: str) -> Iterator[dict[str, str]]:
    """Yield the sets of environment variables to try the backend with, in order."""
    yield {}
    # conda's libEGL does not look where conda's Mesa registers itself. Pointing it there hides every other
    # driver, a GPU's included, so it is the last resort.
    drivers = Path(sys.base_prefix, "share", "glvnd", "egl_vendor.d")
    if backend == "egl" and drivers.is_dir() and EGL_DRIVERS not in os.environ:
        yield {EGL_DRIVERS: str(drivers)}


def _probe(backend: str, variables: dict[str, str], cuda_device: int | None) -> dict[str, Any]:
    command = [sys.executable, "-P", str(Path(__file__).with_name("probe.py")), backend]
    if cuda_device is not None:
        command.append(str(cuda_device))
    try:
        child = subprocess.run(
            command,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PROBE_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise _ProbeError(f"the driver hung for {PROBE_TIMEOUT_SECONDS} s") from None
    if child.returncode < 0:
        raise _ProbeError(f"the driver crashed with signal {-child.returncode}")
    if child.returncode:
        raise _ProbeError(child.stderr.strip().rpartition("\n")[2])
    return json.loads(child.stdout.splitlines()[-1])


def _selecting_variables(backend: str, egl_device: int | None) -> dict[str, str]:
    """Return the environment variables that make dm_control use this backend and device."""
    # Render on the calling thread. dm_control's own render thread is gone by the time it cleans up at exit.
    variables = {"MUJOCO_GL": backend, "DISABLE_RENDER_THREAD_OFFLOADING": "1"}
    if backend != "glfw":
        variables["PYOPENGL_PLATFORM"] = backend  # dm_control refuses any other value
    if egl_device is not None:
        variables["MUJOCO_EGL_DEVICE_ID"] = str(egl_device)
    return variables
