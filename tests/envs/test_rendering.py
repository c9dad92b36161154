"""The choice of a renderer lasts for a process, so most of these tests start one."""

import ctypes.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

from drqv2.envs import choose_renderer, rendering
from drqv2.envs.probe import Identity, devices_to_try
from drqv2.errors import UserError

CHOICES = ("MUJOCO_GL", "PYOPENGL_PLATFORM", "MUJOCO_EGL_DEVICE_ID", "DISABLE_RENDER_THREAD_OFFLOADING")

TWO_THREADS = """
import logging, os, zlib
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from drqv2.envs import choose_renderer, make_env

def start():
    env = make_env("cartpole_swingup", seed=1, action_repeat=2)
    env.reset()
    return env

def play(env):
    return [zlib.crc32(env.step(np.ones(1)).frame) for _ in range(5)]

with ThreadPoolExecutor(1) as thread:
    building = thread.submit(start)
    evaluation, training = start(), building.result()
    frames = thread.submit(play, training)
    assert play(evaluation) == frames.result() and len(set(frames.result())) > 1
    thread.submit(training.close).result()
play(evaluation)  # still renders, and is left open at exit
print(choose_renderer().backend, os.environ["MUJOCO_GL"], logging.root.handlers)
"""


@pytest.fixture
def undecided(monkeypatch):
    """A process that has not chosen yet. Returns its environment variables."""
    environment = {key: value for key, value in os.environ.items() if key not in CHOICES}
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(rendering, "_chosen", None)
    monkeypatch.setattr(rendering, "_variables", {})
    return environment


def needs(library):
    return pytest.mark.skipif(not ctypes.util.find_library(library), reason=f"needs lib{library}")


@pytest.mark.parametrize("backend", [pytest.param(name, marks=needs(name)) for name in ("EGL", "OSMesa")])
@pytest.mark.slow
def test_two_threads_render_and_exit_quietly(undecided, backend):
    undecided["MUJOCO_GL"] = backend
    child = subprocess.run(
        [sys.executable, "-c", TWO_THREADS],
        env=undecided,
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert "Traceback" not in child.stderr and "absl" not in child.stderr
    assert (child.returncode, child.stdout) == (0, f"{backend.lower()} {backend.lower()} []\n")


def test_a_backend_is_found_once_and_passed_on(undecided):
    renderer = choose_renderer()
    assert undecided["MUJOCO_GL"] == renderer.backend
    assert choose_renderer(cuda_device=3) is renderer


@pytest.mark.parametrize(
    ("name", "is_software"),
    [
        ("llvmpipe (LLVM 15.0.6, 256 bits)", True),
        ("Google SwiftShader", True),
        ("Apple Software Renderer", True),
        ("NVIDIA A100-SXM4-40GB/PCIe/SSE2", False),
        ("AMD Radeon RX 6800 (radeonsi, navi21, LLVM 15.0.6, DRM 3.49)", False),
    ],
)
def test_software_renderers_are_told_from_cards(undecided, monkeypatch, name, is_software):
    monkeypatch.setattr(rendering, "_probe", lambda *_: {"name": name})
    assert choose_renderer().software is is_software


@needs("OSMesa")
def test_falls_back_when_egl_has_no_driver(undecided, tmp_path):
    undecided["__EGL_VENDOR_LIBRARY_DIRS"] = str(tmp_path)
    renderer = choose_renderer()
    assert (renderer.backend, renderer.software) == ("osmesa", True)


@needs("EGL")
def test_condas_mesa_is_only_the_last_resort(undecided, monkeypatch, tmp_path):
    drivers = tmp_path / "share" / "glvnd" / "egl_vendor.d"
    drivers.mkdir(parents=True)
    monkeypatch.setattr(sys, "base_prefix", str(tmp_path))
    assert list(rendering._variables_to_try("egl")) == [{}, {rendering.EGL_DRIVERS: str(drivers)}]
    choose_renderer()
    assert rendering.EGL_DRIVERS not in undecided


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"MUJOCO_GL": "vulkan"}, "not one of egl, osmesa, glfw"),
        pytest.param({"MUJOCO_GL": "egl", "MUJOCO_EGL_DEVICE_ID": "99"}, "DEVICE_ID=99", marks=needs("EGL")),
    ],
)
def test_impossible_requests_are_refused(undecided, variables, message):
    undecided.update(variables)
    with pytest.raises(UserError, match=message):
        choose_renderer()


def test_crashing_drivers_end_in_advice(undecided, monkeypatch, tmp_path):
    crashing_python = tmp_path / "python"
    crashing_python.write_text("#!/bin/sh\nkill -KILL $$\n")
    crashing_python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(crashing_python))
    with pytest.raises(UserError, match=r"egl: the driver crashed.*osmesa.*apt-get install libegl1") as error:
        choose_renderer()
    assert "\n" not in str(error.value) and "MUJOCO_GL" not in undecided


def test_egl_devices_are_matched_to_the_cuda_device():
    software, first, second = Identity(None, None), Identity(b"a", 0), Identity(b"b", 1)
    devices = [software, first, second]
    assert devices_to_try(devices, Identity(b"b", 0))[0] == 2  # as under CUDA_VISIBLE_DEVICES=1
    assert devices_to_try(devices, Identity(None, 0))[0] == 1
    assert devices_to_try(devices, Identity(b"c", 5)) == [0, 1, 2]
