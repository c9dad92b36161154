import csv
import os
import shutil
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import pytest
import torch

import drqv2
from drqv2 import cli
from drqv2.errors import UserError
from drqv2.evaluation.command import main
from drqv2.evaluation.scores import summary
from tests.training.runs import results, snapshot


def evaluated(tmp_path, *arguments):
    main([*arguments, f"out={tmp_path}/scores.csv"])
    with (tmp_path / "scores.csv").open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def copy(straight, tmp_path):
    return shutil.copytree(straight, tmp_path / 'runs/=1,"a" b', symlinks=True)


def test_the_command_scores_and_films_a_run(straight, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=r"^0$"):
        cli.evaluate([f"snapshot={straight}", "episodes=3", "video=gif", "out=a/b.csv"])
    printed = capsys.readouterr()
    assert (
        "cartpole_balance at frame 160" in printed.out and "95% interval" in printed.out and not printed.err
    )
    header, *rows = (tmp_path / "a/b.csv").read_text().splitlines()
    assert header == "snapshot,task,frame,seed,episode,episode_reward,group,train_seed,condition"
    assert len(rows) == 3 and all(row.endswith(",plain") for row in rows)
    assert imageio.mimread(tmp_path / "cartpole_balance_160.gif")[0].shape[:2] == (256, 256)
    assert [path.name for path in Path("a").iterdir()] == ["b.csv"]


def test_it_repeats_the_runs_own_evaluation_from_any_of_its_files(straight, tmp_path):
    seed = np.random.SeedSequence([1, 160]).generate_state(1)[0]
    for path in (straight, straight / "snapshot.pt", straight / "policies/final.pt"):
        (row,) = evaluated(tmp_path, f"snapshot={path}", "episodes=1", f"seed={seed}")
        assert float(row["episode_reward"]) == results(straight, "eval")[-1]["episode_reward"]


def test_a_sweep_is_scored_run_by_run_past_one_that_is_broken(copy, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(copy, "runs/deeper/other", symlinks=True)
    rows = evaluated(tmp_path, "runs", "episodes=2", "task=cartpole_swingup")
    assert [row["snapshot"] for row in rows[::2]] == [
        './runs/=1,"a" b/policies/160.pt',
        "./runs/deeper/other/policies/160.pt",
    ]
    assert {row["task"] for row in rows} == {"cartpole_swingup"} and "over 2 runs" in caplog.text
    (tmp_path / "runs/0/policies").mkdir(parents=True)
    with pytest.raises(UserError, match="1 of 3 runs could not be evaluated"):
        main(["runs", "episodes=1", "out=scores.csv"])
    assert len((tmp_path / "scores.csv").read_text().splitlines()) == 3


def test_a_policy_is_chosen_by_frame(straight):
    best = max(results(straight, "eval"), key=lambda row: row["episode_reward"])["frame"]
    frames = [drqv2.load_policy(straight, frame).frame for frame in (None, "final", "best", 120)]
    assert frames == [160, 160, best, 120]
    policy = drqv2.load_policy(straight)
    action = policy(np.zeros(policy.config.obs_shape, np.uint8))
    assert action.shape == (1,) and abs(action[0]) <= 1


def test_an_older_file_stands_in_for_damaged_ones(copy, caplog):
    for name in ("policies/160.pt", "snapshot.pt"):
        os.truncate(copy / name, 1000)
    assert drqv2.load_policy(copy).frame == 120
    assert "snapshot.pt: it is truncated" in caplog.text


def test_another_simulator_is_warned_of(copy, caplog):
    contents = snapshot(copy)
    contents["origin"]["packages"]["mujoco"] = "2.0"
    torch.save(contents, copy / "snapshot.pt")
    drqv2.load_policy(copy / "snapshot.pt")
    assert "was trained with mujoco 2.0, not 3.11.0" in caplog.text


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: path.write_text("hello"), "truncated, damaged or not a snapshot"),
        (lambda path: torch.save({"weights": torch.ones(3)}, path), "not written by this trainer"),
        (lambda path: torch.save({"kind": "drqv2-policy", "format": 9}, path), "format 9, newer"),
        (lambda path: torch.save({"kind": "drqv2-policy", "format": 1}, path), "incomplete"),
        (lambda path: torch.save(Trap(path.with_name("sprung")), path), "its pickle asks for posix.mkdir"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, write, message):
    write(tmp_path / "file.pt")
    with pytest.raises(UserError, match=f"file.pt.*{message}"):
        main([f"snapshot={tmp_path}/file.pt"])
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("episodes=0", "episodes must be"),
        ("episode=3", "try episodes"),
        ("frame=7", "no policy for frame=7; it has those of"),
        ("task=walker_walk", "has 6 actions"),
        ("frame=newest", "frame must be all or best or final or latest"),
        ("eval_conditions=[colour_hard]", "color_hard"),
        ("eval_conditions=[color_hard,color_hard]", "twice"),
        ("video=avi", "video must be"),
        ("out=/dev/null/x.csv", "cannot write"),
        ("snapshot=nowhere", "does not exist"),
    ],
)
def test_bad_keys_are_refused(straight, argument, message):
    with pytest.raises(UserError, match=message):
        main([f"snapshot={straight}", argument])


def test_the_interval_is_students():
    # t(0.975, 3) = 3.182, and the deviation of these is 12.91.
    assert summary([10, 20, 30, 40], "episode").endswith(
        "deviation 12.9, range 10.0 to 40.0, 95% interval 4.5 to 45.5"
    )


@pytest.mark.slow
def test_upstreams_snapshot_scores_what_it_scored_there(reference, tmp_path, monkeypatch):
    # The last bit of an action can decide an episode, so the kernels must be those that upstream's run had.
    if "AuthenticAMD" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("the reference returns come from MKL's kernels for AMD processors")
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "avx2")
    rows = evaluated(tmp_path, f"snapshot={reference / 'upstream_run'}", "episodes=5", "eval_workers=2")
    assert {(row["task"], row["frame"]) for row in rows} == {("cartpole_balance", "90000")}
    returns = [float(row["episode_reward"]) for row in rows]
    assert returns == pytest.approx([993.0, 992.5, 995.4, 993.7, 874.1], abs=0.05)


@torch.no_grad()
def test_upstreams_policy_acts_with_the_bits_of_plain_convolutions(reference):
    policy = drqv2.load_policy(reference / "upstream_run")
    obs = np.random.default_rng(0).integers(256, size=(9, 84, 84), dtype=np.uint8)
    h = torch.tensor(obs[None]) / 255 - 0.5
    for conv in policy.agent.encoder.convnet[::2]:
        h = torch.conv2d(h, conv.weight.contiguous(), conv.bias, conv.stride).relu()
    assert np.array_equal(policy(obs), policy.agent.actor(h.flatten(1))[0].numpy())


def test_a_policy_is_scored_under_conditions_that_it_never_saw(straight):
    def score(**conditions):
        return drqv2.evaluate(straight, episodes=1, **conditions)[0]["episode_reward"]

    paid = [{"_target_": f"tests.training.parts.{name}"} for name in ("Sketch", "Inflation")]
    assert score(eval_wrappers=paid) == pytest.approx(score() + 10)
    assert score(eval_wrappers=[], camera=1) != score(eval_wrappers=[])
    with pytest.raises(UserError, match="a reward of nan"):
        score(eval_wrappers=[{"_target_": "tests.training.parts.NanReward"}])


@pytest.mark.parametrize("name", ["eval.csv", "snapshot.pt", ".hydra/config.yaml", "replay/*.segment"])
def test_scores_replace_no_file_of_a_run(straight, name):
    with pytest.raises(UserError, match="would overwrite"):
        drqv2.evaluate(straight, out=next(straight.glob(name)))
