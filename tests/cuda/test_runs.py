"""Whole runs on a card, through the public commands."""

import json
import shutil
import signal
import subprocess
from collections import Counter

import pytest
import torch

import drqv2
from drqv2 import cli
from drqv2.check import timing
from drqv2.config import Config, compose
from drqv2.resources.hardware import Hardware
from drqv2.runs.csv_reading import read_table
from replay import ReplayBuffer
from tests.data.stored import make_episodes, write_dreamer
from tests.pretend_card import any_card
from tests.training.runs import (
    PARTS,
    ROOT,
    TINY,
    assert_same_run,
    command,
    results,
    resume,
    snapshot,
    wrapped_in,
)

pytestmark = [pytest.mark.cuda, pytest.mark.slow]

ON_CARD = [each for each in TINY if not each.startswith(("device=", "num_train_frames="))]
ON_CARD += ["num_train_frames=100", "deterministic=true"]
OFFLINE = [
    each
    for each in ON_CARD
    if not each.startswith(("num_seed", "train_wrappers", "replay_buffer_size", "save_train"))
]
PLAIN = ["capture=false", "replay.device_cache=false", "overlap_env=false"]
PRIORITIES, UPDATES = "replay.priority_exponent=0.6", 15


def train(folder, *overrides, base=ON_CARD):
    """Returns how many graphs were replayed and how many batches were decoded."""
    counts = Counter()

    def counting(name, function):
        return lambda *args, **kwargs: counts.update([name]) or function(*args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda.CUDAGraph, "replay", counting("replayed", torch.cuda.CUDAGraph.replay))
        patch.setattr(ReplayBuffer, "sample", counting("decoded", ReplayBuffer.sample))
        assert drqv2.train(*base, *overrides, run_dir=folder).state == "done"
    return counts


def assert_captured_and_cached(counts, caplog, envs=1):
    assert counts["replayed"] >= UPDATES + 40 // envs  # acting too, once it is no longer uniform
    assert counts["decoded"] == 1  # the batch that checks the cache
    assert [each for each in caplog.messages if "eagerly" in each or "cache is off" in each] == []


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """The run with no graph, no cache and no second thread."""
    folder = tmp_path_factory.mktemp("plain")
    with any_card():
        assert train(folder, *PLAIN) == {"decoded": UPDATES}
    assert snapshot(folder)["origin"]["gpu"]
    return folder


def test_the_defaults_capture_and_cache_and_change_no_bit(plain, tmp_path, caplog):
    assert_captured_and_cached(train(tmp_path), caplog)
    assert_same_run(tmp_path, plain)


@pytest.mark.cuda(pretend=True)
@pytest.mark.usefixtures("plain")  # PyOpenGL keeps the frames of the run that first imports it
def test_the_next_run_can_plan_on_as_much_of_the_card(tmp_path):
    config = Config.from_values(compose(ON_CARD))
    before = Hardware.find(config).card_bytes
    train(tmp_path, "num_train_frames=44")
    assert Hardware.find(config).card_bytes == before > 0


def test_workers_decode_and_evaluate_with_the_cache_off(plain, tmp_path):
    counts = train(tmp_path, "replay.device_cache=false", "replay_buffer_num_workers=2", "eval_process=true")
    assert counts["decoded"] == UPDATES and counts["replayed"] > UPDATES
    assert_same_run(tmp_path, plain)


@pytest.mark.cuda(pretend=True)
def test_a_card_that_cannot_pin_memory_changes_no_bit(card, plain, tmp_path, caplog):
    card.can_pin = False
    assert_captured_and_cached(train(tmp_path), caplog)
    assert_same_run(tmp_path, plain)


def test_a_killed_run_resumes_exactly(plain, tmp_path, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setenv("MISHAP", "SIGKILL@46")
        killed = subprocess.run(command(tmp_path, base=ON_CARD), cwd=ROOT, capture_output=True, text=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert snapshot(tmp_path)["progress"]["updates"] > 0
    counts = train(tmp_path)
    assert counts["replayed"] and counts["decoded"] == 1
    assert_same_run(tmp_path, plain)


def test_a_run_goes_on_without_the_card(plain, tmp_path):
    shutil.copytree(plain, tmp_path, dirs_exist_ok=True)
    resume(tmp_path, "device=cpu", "num_train_frames=120")
    assert results(tmp_path, "train")[:-1] == results(plain, "train")
    assert [row.get("gpu_mb", 0) > 0 for row in read_table(tmp_path / "train.csv")] == [True] * 3 + [False]


@pytest.mark.parametrize(
    "settings",
    [
        ("agent=drm", "agent.perturb_every_steps=20", PRIORITIES),
        ("num_envs=2", wrapped_in("Uneven"), "replay_buffer_size=60", PRIORITIES),
        ("replay.window=3", "replay.window_images=true", "agent._target_=examples.latent_dynamics.SPRAgent"),
        ("agent=sada",),
    ],
    ids=["drm", "several environments", "windows of images", "sada"],
)
def test_the_defaults_change_no_bit_of(settings, tmp_path, caplog):
    assert_captured_and_cached(train(tmp_path / "default", *settings), caplog, 1 + ("num_envs=2" in settings))
    train(tmp_path / "plain", *settings, *PLAIN)
    assert_same_run(tmp_path / "default", tmp_path / "plain")


def test_an_offline_run_is_captured_and_cached_and_resumes_exactly(tmp_path):
    demos = write_dreamer(tmp_path / "demos", make_episodes())
    settings = "agent=drqbc", "offline=true", f"demos.path={demos}"
    for frames in (60, 80):
        counts = train(tmp_path / "default", *settings, f"num_train_frames={frames}", base=OFFLINE)
    assert counts["replayed"] >= 5 and counts["decoded"] == 1
    assert train(tmp_path / "plain", *settings, "num_train_frames=80", *PLAIN[:2], base=OFFLINE) == {
        "decoded": 20
    }
    assert_same_run(tmp_path / "default", tmp_path / "plain")


def test_a_worker_scores_a_policy_on_the_card(plain):
    wrappers = [{"_target_": f"{PARTS}.Sketch"}, {"_target_": "tests.cuda.parts.CardBonus"}]
    (on_card,) = drqv2.evaluate(plain, episodes=1, device="cuda", eval_workers=1, eval_wrappers=wrappers)
    (on_cpu,) = drqv2.evaluate(plain, episodes=1, device="cpu", eval_workers=0)
    assert on_card["episode_reward"] - 1000 == pytest.approx(on_cpu["episode_reward"], rel=1e-3)


def test_the_check_passes(tmp_path, monkeypatch):
    monkeypatch.setitem(timing.TIMED_UPDATES, "cuda", 5)
    with pytest.raises(SystemExit) as stop:
        cli.check([*ON_CARD, f"out={tmp_path / 'check.json'}"])
    found = json.loads((tmp_path / "check.json").read_text())
    assert (stop.value.code, found["device"]["name"]) == (0, "cuda:0")
    assert [each["agrees"] for each in found["comparisons"].values()] == [True] * 4
