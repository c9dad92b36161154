"""The examples of docs/replay.md, on their real environments."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.mark.parametrize(
    ("script", "module", "steps", "also_says"),
    [
        ("sb3_dmc.py", "stable_baselines3", 101, ""),  # SAC's first update follows step 101
        ("sb3_atari.py", "ale_py", 200, ""),
        ("sb3_atari.py --priority-exponent=0.6", "ale_py", 200, ""),
        ("vizdoom_dqn.py", "vizdoom", 200, "vizdoom (pid"),
    ],
)
@pytest.mark.slow
def test_an_example_trains_and_keeps_every_transition(tmp_path, script, module, steps, also_says):
    if not find_spec(module):
        pytest.skip(f"needs the extra that installs {module}")
    script, *options = script.split()
    command = [sys.executable, EXAMPLES / script, *options, "--steps", str(steps)]
    example = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert example.returncode == 0, example.stderr
    assert f"transitions={steps}," in example.stdout and "shrunken=False" in example.stdout
    assert also_says in example.stdout


@pytest.mark.slow
def test_the_adapter_names_its_extra_when_that_is_missing():
    script = "import sys; sys.modules['gymnasium'] = None; import replay.sb3"
    attempt = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "replay.sb3 needs the sb3 extra" in attempt.stderr.splitlines()[-1]
