"""The examples of an environment of one's own, and of tuning."""

import subprocess
import sys

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

import drqv2
from tests.training.runs import ROOT, TINY


@pytest.mark.slow
def test_the_own_environment_trains_and_logs_success(tmp_path):
    short = ["num_seed_frames=40", "num_train_frames=80", "num_eval_episodes=1", "proprio=true", "threads=1"]
    folder = ROOT / "examples/own_environment"
    result = drqv2.train(*short, config_dir=folder, config_name="chase", run_dir=tmp_path)
    assert result.train_rows[0]["episode_length"] == 40 and result.eval_rows[-1]["success"] in (0, 1)


@pytest.mark.slow
def test_two_processes_share_one_study(tmp_path):
    command = [sys.executable, "examples/tune.py", "--trials=2", f"--folder={tmp_path}", *TINY]
    processes = [subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    storage = JournalStorage(JournalFileBackend(str(tmp_path / "study.log")))
    trials = optuna.load_study(study_name="drqv2", storage=storage).trials
    assert [list(trial.intermediate_values) for trial in trials] == [[0, 60, 120, 160]] * 4
