import gc
import logging
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import drqv2
from drqv2.agent import DrQV2Agent
from drqv2.errors import UserError
from replay import ReplayBuffer
from tests.training.runs import ROOT, TINY, assert_same_run


def process_state():
    handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)]
    loggers = [(each.level, list(each.handlers)) for each in (logging.root, logging.getLogger("drqv2"))]
    settings = torch.get_num_threads(), torch.backends.cudnn.allow_tf32, torch.get_rng_state().tolist()
    return os.curdir, list(sys.path), handlers, loggers, settings


@pytest.mark.slow
def test_on_eval_stops_a_run_that_a_second_call_on_another_thread_finishes(straight, tmp_path):
    before, seen = process_state(), []
    with torch.no_grad():
        first = drqv2.train(
            *TINY, run_dir=tmp_path, on_eval=lambda row: seen.append(row) or row["frame"] >= 60
        )
    assert (first.state, first.folder, [row["frame"] for row in seen]) == ("interrupted", tmp_path, [0, 60])
    with ThreadPoolExecutor() as pool:
        second = pool.submit(drqv2.train, *TINY, run_dir=tmp_path).result()
    assert second.state == "done" and second.train_rows[-1]["frame"] == 160
    assert_same_run(tmp_path, straight)
    assert process_state() == before

    rows = drqv2.evaluate(tmp_path, frame="best", seed="run")
    assert rows[0]["episode_reward"] == max(row["episode_reward"] for row in second.eval_rows)
    assert process_state() == before


@pytest.mark.slow
@pytest.mark.parametrize("stops", [False, True])
def test_a_call_gives_its_memory_back(tmp_path, stops):
    def held():
        return sum(type(each) in (DrQV2Agent, ReplayBuffer) for each in gc.get_objects())

    gc.collect()
    before = held()
    drqv2.train(*TINY, "num_train_frames=50", run_dir=tmp_path, on_eval=lambda row: stops and row["frame"])
    assert held() == before


def test_bad_input_raises(tmp_path):
    with pytest.raises(UserError, match="batch_size"):
        drqv2.train("batch_size=0", run_dir=tmp_path / "run")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_a_hydra_application_with_no_main_guard_runs_once(tmp_path):
    (tmp_path / "app.py").write_text(f"""
import hydra, drqv2
from hydra.core.hydra_config import HydraConfig
print("started")
@hydra.main(version_base=None)
def main(config):
    result = drqv2.train(*{TINY!r}, "eval_process=true", "replay_buffer_num_workers=1", run_dir="run")
    print("result", result.state, len(drqv2.evaluate("run", episodes=2)), HydraConfig.get().job.name)
main()
""")
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    printed = subprocess.check_output([sys.executable, "app.py"], cwd=tmp_path, env=environment, text=True)
    assert printed.count("started") == 1 and "result done 2 app" in printed
