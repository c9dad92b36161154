"""Try one OpenGL backend and print its renderer as JSON: `python probe.py BACKEND [CUDA_DEVICE]`.

This runs as a child process, because a bad driver can crash whoever loads it. It calls the libraries
through ctypes, which starts several times sooner than PyOpenGL or dm_control.
"""

import contextlib
import ctypes
import json
import os
import sys
from collections.abc import Callable, Sequence
from ctypes import byref, c_char_p, c_int, c_ssize_t, c_void_p
from typing import Any, NamedTuple

GL_RENDERER, GL_RGBA, GL_UNSIGNED_BYTE = 0x1F01, 0x1908, 0x1401
EGL_SURFACE_TYPE, EGL_PBUFFER_BIT, EGL_RENDERABLE_TYPE, EGL_OPENGL_BIT = 0x3033, 0x1, 0x3040, 0x8
EGL_NONE, EGL_OPENGL_API, EGL_PLATFORM_DEVICE = 0x3038, 0x30A2, 0x313F
EGL_CUDA_DEVICE, EGL_DEVICE_UUID = 0x323A, 0x335C
MAX_EGL_DEVICES = 10  # dm_control looks no further


class Identity(NamedTuple):
    """The two ways to recognise a GPU; a driver may offer either."""

    uuid: bytes | None
    cuda_device: int | None


def devices_to_try(devices: Sequence[Identity], wanted: Identity) -> list[int]:
    """Return EGL's device indices, best first: the wanted GPU, then EGL's own order."""

    def rank(index: int) -> tuple[bool, bool]:
        device = devices[index]
        return wanted.uuid is None or device.uuid != wanted.uuid, device.cuda_device != wanted.cuda_device

    return sorted(range(len(devices)), key=rank)


def cuda_identity(cuda_device: int) -> Identity:
    """Identify the GPU that torch will use. The CUDA driver applies CUDA_VISIBLE_DEVICES itself."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return Identity(None, cuda_device)
    handle, uuid = c_int(), ctypes.create_string_buffer(16)
    failed = (
        cuda.cuInit(0) or cuda.cuDeviceGet(byref(handle), cuda_device) or cuda.cuDeviceGetUuid(uuid, handle)
    )
    return Identity(None if failed else uuid.raw, cuda_device)


def load_first(*files: str) -> ctypes.CDLL:
    for file in files:
        with contextlib.suppress(OSError):
            return ctypes.CDLL(file, ctypes.RTLD_GLOBAL)
    raise RuntimeError(f"{files[0]} is not installed")


class Library:
    """A GL library, whose functions come from its own loader. Pass pointers as `c_void_p`."""

    def __init__(self, library: ctypes.CDLL, loader: str) -> None:
        self._address_of = getattr(library, loader)
        self._address_of.restype = c_void_p

    def function(self, name: str, result: Any = c_int) -> Callable[..., Any]:
        """Return the named function. One that the driver lacks returns 0, which means failure."""
        address = self._address_of(name.encode())
        return ctypes.CFUNCTYPE(result)(address) if address else lambda *_: 0

    def renderer_name(self) -> str:
        name = self.function("glGetString", c_char_p)(GL_RENDERER)
        if not name:
            raise RuntimeError("the context does not answer")
        return name.decode(errors="replace")


def probe_egl(cuda_device: int | None) -> dict[str, Any]:
    egl = Library(load_first("libEGL.so.1"), "eglGetProcAddress")
    load_first("libOpenGL.so.0", "libGL.so.1")  # PyOpenGL needs one of them beside EGL
    handles, count = (c_void_p * MAX_EGL_DEVICES)(), c_int()
    egl.function("eglQueryDevicesEXT")(MAX_EGL_DEVICES, handles, byref(count))
    devices = [c_void_p(handle) for handle in handles[: count.value]]

    if chosen := os.environ.get("MUJOCO_EGL_DEVICE_ID"):
        if not (chosen.isdecimal() and int(chosen) < len(devices)):
            raise RuntimeError(f"MUJOCO_EGL_DEVICE_ID={chosen}, but EGL has {len(devices)} device(s)")
        order = [int(chosen)]
    elif cuda_device is None or len(devices) < 2:
        order = list(range(len(devices)))
    else:
        order = devices_to_try([_egl_identity(egl, device) for device in devices], cuda_identity(cuda_device))

    for index in order:
        if _make_egl_context(egl, devices[index]):
            return {"name": egl.renderer_name(), "egl_device": index}
    raise RuntimeError(f"none of EGL's {len(devices)} device(s) gives an OpenGL context")


def _egl_identity(egl: Library, device: c_void_p) -> Identity:
    uuid, size, ordinal = ctypes.create_string_buffer(16), c_int(), c_ssize_t()
    has_uuid = egl.function("eglQueryDeviceBinaryEXT")(device, EGL_DEVICE_UUID, 16, uuid, byref(size))
    has_ordinal = egl.function("eglQueryDeviceAttribEXT")(device, EGL_CUDA_DEVICE, byref(ordinal))
    return Identity(uuid.raw if has_uuid else None, ordinal.value if has_ordinal else None)


def _make_egl_context(egl: Library, device: c_void_p) -> bool:
    display = c_void_p(egl.function("eglGetPlatformDisplayEXT", c_void_p)(EGL_PLATFORM_DEVICE, device, None))
    if not (display and egl.function("eglInitialize")(display, None, None)):
        return False
    needs = (c_int * 5)(EGL_SURFACE_TYPE, EGL_PBUFFER_BIT, EGL_RENDERABLE_TYPE, EGL_OPENGL_BIT, EGL_NONE)
    config, count = c_void_p(), c_int()
    egl.function("eglChooseConfig")(display, needs, byref(config), 1, byref(count))
    if not (count.value and egl.function("eglBindAPI")(EGL_OPENGL_API)):
        return False
    context = c_void_p(egl.function("eglCreateContext", c_void_p)(display, config, None, None))
    return bool(context and egl.function("eglMakeCurrent")(display, None, None, context))


def probe_osmesa(cuda_device: int | None) -> dict[str, Any]:
    osmesa = Library(load_first("libOSMesa.so.8", "libOSMesa.so.6"), "OSMesaGetProcAddress")
    context = c_void_p(osmesa.function("OSMesaCreateContext", c_void_p)(GL_RGBA, None))
    pixel = ctypes.create_string_buffer(4)
    if not (context and osmesa.function("OSMesaMakeCurrent")(context, pixel, GL_UNSIGNED_BYTE, 1, 1)):
        raise RuntimeError("OSMesa gives no OpenGL context")
    return {"name": osmesa.renderer_name()}


def probe_glfw(cuda_device: int | None) -> dict[str, Any]:
    import glfw
    from OpenGL import GL

    if not glfw.init():
        raise RuntimeError("there is no display")
    glfw.window_hint(glfw.VISIBLE, False)
    window = glfw.create_window(1, 1, "probe", None, None)
    if not window:
        raise RuntimeError("the display gives no OpenGL window")
    glfw.make_context_current(window)
    return {"name": GL.glGetString(GL_RENDERER).decode(errors="replace")}


PROBES = {"egl": probe_egl, "osmesa": probe_osmesa, "glfw": probe_glfw}

if __name__ == "__main__":
    try:
        found = PROBES[sys.argv[1]](int(sys.argv[2]) if sys.argv[2:] else None)
    except RuntimeError as error:
        sys.exit(str(error))
    print(json.dumps(found), flush=True)
    os._exit(0)  # some drivers crash while unloading, which says nothing about rendering
