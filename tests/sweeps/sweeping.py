"""Small sweeps, launched as the command does."""

import json
import sys

from drqv2.config import normalize_overrides
from drqv2.sweeps.launch import launch_sweep
from drqv2.sweeps.status import main
from tests.training.runs import RENDERED, ROOT

SMALL = [
    *(override for override in RENDERED if not override.startswith("eval_every_frames")),
    "eval_every_frames=null",
    "use_tb=false",
    "train_wrappers=[{_target_:tests.training.env_parts.Sketch},{_target_:tests.sweeps.parts.Witness}]",
]
SLURM = ["hydra/launcher=slurm", "hydra.launcher.gpus_per_node=null", "hydra.launcher.cpus_per_task=1"]


def sweep(root, *overrides, base=SMALL):
    return launch_sweep(normalize_overrides([*base, f"hydra.sweep.dir={root}", *overrides]))


def command(root, *overrides):
    return [sys.executable, str(ROOT / "train.py"), "-m", *SMALL, f"hydra.sweep.dir={root}", *overrides]


def run_folder(root, seed):
    return root / f"cartpole_balance_seed{seed}"


def rows(capsys, *folders):
    capsys.readouterr()
    assert main([*map(str, folders), "--json"]) == 0
    return json.loads(capsys.readouterr().out)
