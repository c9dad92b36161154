"""The project as pip installs it, away from the checkout."""

import os
import shutil
import subprocess
import sys
import tomllib
from itertools import chain
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
SHIPPED = {"drqv2": "drqv2", "replay": "replay", "cfgs": "drqv2/cfgs"}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A wheel's contents. It is built from a copy, since building leaves files behind."""
    pytest.importorskip("setuptools", minversion="77")
    source, target = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("installed")
    for name in [*SHIPPED, "pyproject.toml", "README.md", "LICENSE"]:
        if name in SHIPPED:
            shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, source)
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-compile"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", target, source], check=True)
    return target


def files_under(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder) for path in files}


@pytest.mark.slow
def test_the_wheel_holds_every_module_and_config(installed):
    for name, place in SHIPPED.items():
        assert files_under(ROOT / name) and files_under(ROOT / name) - files_under(installed / place) == set()


def test_the_installed_command_finds_its_configs(installed, tmp_path):
    def run(*command):
        variables = os.environ | {"PYTHONPATH": str(installed)}
        return subprocess.check_output([sys.executable, *command], cwd=tmp_path, env=variables, text=True)

    assert run("-c", "import drqv2; print(drqv2.__file__)").startswith(str(installed))
    assert "batch_size: 512" in run(installed / "bin" / "drqv2-train", "task=walker_walk", "--cfg", "job")


def test_the_pins_satisfy_what_the_package_asks_for():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    texts = [path.read_text() for path in ROOT.glob("requirements*.txt")]
    lines = [line for text in texts for line in text.splitlines() if not line.startswith("#")]
    pins = {canonicalize_name(name): version for name, version in (line.split("==") for line in lines)}

    assert "torch" not in pins
    tested = ("dev", "sb3", "gym", "robotics", "wandb", "mlflow", "optuna", "onnx")
    for needed in map(Requirement, chain(project["dependencies"], *map(extras.get, tested))):
        if needed.name != "torch":
            assert pins[canonicalize_name(needed.name)] in needed.specifier
