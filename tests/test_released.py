"""What programs written against a release import and run."""

import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

from drqv2.envs import choose_renderer

TESTS = Path(__file__).parent
SCRIPTS = "benchmark_other_projects benchmark_replay benchmark_snapshots benchmark_speed crash_test soak"


def test_every_released_name_is_still_there():
    choose_renderer()
    missing = []
    for name in (TESTS / "released_names.txt").read_text().split():
        try:
            pkgutil.resolve_name(name)
        except (ImportError, AttributeError):
            missing.append(name)
    assert missing == []


@pytest.mark.slow
@pytest.mark.parametrize("script", [*SCRIPTS.split(), "measure_allowances", "recording"])
@pytest.mark.slow
def test_a_released_script_runs_from_its_old_path(script):
    command = [sys.executable, TESTS.parent / "scripts" / f"{script}.py", "--help"]
    assert "usage:" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
