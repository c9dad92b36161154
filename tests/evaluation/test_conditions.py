"""Named conditions, in a run and in the command."""

import os
import shutil
from statistics import fmean

import imageio.v2 as imageio
import pytest

import drqv2
from drqv2.errors import UserError
from drqv2.evaluation.command import main
from tests.training.runs import assert_same_weights, results, resume, run, wrapped_in

PARTS = "tests.evaluation.parts"
BLIND = f"{{name:blind,wrappers:[{{_target_:{PARTS}.Blind}}]}}"
LUCKY = f"{{name:lucky,wrappers:[{{_target_:{PARTS}.Succeeding}}]}}"


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    more = (
        f"eval_conditions=[{BLIND},{LUCKY}]",
        "snapshot.every_policy=true",
        "save_video=true",
        "max_videos=1",
    )
    return run(tmp_path_factory.mktemp("study") / "run", *more)


def test_conditions_add_columns_and_change_nothing_else(study, straight):
    assert_same_weights(study, straight)
    assert results(study, "train") == results(straight, "train")
    for row, alone in zip(results(study, "eval"), results(straight, "eval"), strict=True):
        assert row.pop("episode_reward_lucky") == row["episode_reward"] != row.pop("episode_reward_blind")
        assert row == alone | {"success": 0, "success_blind": 0, "success_lucky": 1}


def test_each_condition_has_a_video_and_a_picture(study):
    assert names(study / "eval_video") == ["160.mp4", "160_blind.mp4", "160_lucky.mp4"]
    assert names(study / "conditions") == ["blind.png", "lucky.png", "plain.png"]
    assert (imageio.imread(study / "conditions/blind.png") == 200).all()


def test_the_command_repeats_every_figure_of_the_run(study):
    rows = drqv2.evaluate(study, frame="all", seed="run")
    assert [row["frame"] for row in results(study, "eval")] == sorted({row["frame"] for row in rows})
    for logged in results(study, "eval"):
        for condition, suffix in (("plain", ""), ("blind", "_blind"), ("lucky", "_lucky")):
            scores = [row for row in rows if (row["frame"], row["condition"]) == (logged["frame"], condition)]
            for column in ("episode_reward", "success"):
                assert fmean(row[column] for row in scores) == logged[column + suffix]


def test_a_sweep_is_scored_afterwards_under_other_conditions(straight, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO")
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        shutil.copytree(straight, f"runs/{name}", symlinks=True)
    main(["runs", f"eval_conditions=[{BLIND}]", "episodes=1", "video=v.gif", "out=scores.csv"])
    conditions = [line.rpartition(",")[2] for line in (tmp_path / "scores.csv").read_text().splitlines()]
    assert conditions == ["condition", "plain", "blind", "plain", "blind"]
    assert {path.stem for path in tmp_path.glob("*.gif")} == {"v-1", "v-1_blind", "v-2", "v-2_blind"}
    assert names(tmp_path / "scores_conditions/cartpole_balance") == ["blind.png", "plain.png"]
    assert ["under blind" in line for line in caplog.messages if "over 2 runs" in line] == [False, True]


def test_only_the_plain_episodes_are_recorded(study, tmp_path):
    drqv2.evaluate(study, episodes=1, record=tmp_path / "with")
    drqv2.evaluate(study, episodes=1, record=tmp_path / "without", eval_conditions=[])
    one, other = ([path.read_bytes() for path in (tmp_path / name).iterdir()] for name in ("with", "without"))
    assert len(one) == 1 and len(one[0]) == len(other[0])
    with pytest.raises(UserError, match="record= takes one policy"):
        drqv2.evaluate(study, frame="all", record=tmp_path / "all")


def test_all_frames_are_scored_past_a_damaged_one(study, tmp_path):
    copy = shutil.copytree(study, tmp_path / "run", symlinks=True)
    os.truncate(copy / "policies/60.pt", 100)
    with pytest.raises(UserError, match=r"60\.pt: it is truncated"):
        drqv2.evaluate(copy, frame="all", episodes=1, eval_conditions=[], out=tmp_path / "scores.csv")
    frames = [line.split(",")[2] for line in (tmp_path / "scores.csv").read_text().splitlines()]
    assert frames == ["frame", "0", "120", "160"]


def test_a_resume_may_change_the_conditions(study, tmp_path):
    copy = shutil.copytree(study, tmp_path / "run", symlinks=True)
    resume(
        copy,
        "num_train_frames=180",
        "save_video=false",
        f"eval_conditions=[{BLIND.replace('blind', 'dark')}]",
    )
    *earlier, last = results(copy, "eval")
    assert earlier == results(study, "eval") and last["frame"] == 180
    assert {name for name in last if name.startswith("episode_reward")} == {
        "episode_reward",
        "episode_reward_dark",
    }
    assert last["success"] == 0 and "success_lucky" not in last


def test_a_policy_that_a_resume_scores_under_new_wrappers_scores_the_same_afterwards(study, tmp_path):
    copy = shutil.copytree(study, tmp_path / "run", symlinks=True)
    lines = (copy / "eval.csv").read_text().splitlines(keepends=True)
    (copy / "eval.csv").write_text("".join(lines[:-1]))  # as if a kill had cut the last evaluation short
    heavier = f"eval_wrappers=[{{_target_:{PARTS}.Heavier,when:reset}}]"
    resume(copy, "num_train_frames=162", "save_video=false", "eval_conditions=[]", heavier)
    scored = [
        row["episode_reward"] for frame in (160, 162) for row in drqv2.evaluate(copy, frame=frame, seed="run")
    ]
    assert scored == [row["episode_reward"] for row in results(copy, "eval")[-2:]]
    assert scored[0] != results(study, "eval")[-1]["episode_reward"]


def test_the_best_policy_is_chosen_anew_when_the_wrappers_change(straight, tmp_path, caplog):
    copy = shutil.copytree(straight, tmp_path / "run", symlinks=True)
    earlier_best = (copy / "policies" / "best.pt").resolve()
    stingy = wrapped_in("Stingy").replace("train_wrappers", "eval_wrappers")
    resume(copy, "num_train_frames=180", stingy)
    assert "chosen anew after frame 160" in caplog.text
    resume(copy, "num_train_frames=200")
    returns = {row["frame"]: row["episode_reward"] for row in results(copy, "eval")}
    best = max((180, 200), key=returns.get)
    assert returns[best] < returns[160] and earlier_best.exists()
    assert (copy / "policies" / "best.pt").resolve().name == f"{best}.pt"
