"""What a run computes and writes."""

import json
import subprocess

import imageio.v2 as imageio
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from drqv2.errors import DivergenceError, UserError
from drqv2.evaluation import periodic as evaluations
from drqv2.runs.columns import HEALTH_COLUMNS
from drqv2.runs.csv_reading import read_table
from drqv2.runs.status import read_status
from tests.training.runs import (
    PARTS,
    RENDERED,
    assert_same_run,
    assert_same_training,
    assert_same_weights,
    command,
    results,
    resume,
    run,
    snapshot,
)

MEMORY = {"rss_mb", "pss_mb", "tree_rss_mb", "workers_private_mb", "replay_reserved_mb", "replay_used_mb"}
MEANS = {"batch_reward", "critic_target_q", "critic_q1", "critic_q2", "critic_loss", "actor_loss"}
MEANS |= {"actor_ent", "actor_logprob"}
COMMON = {"frame", "step", "episode", "episode_length", "episode_reward", "total_time"}
TIMES = {f"{phase}_time" for phase in ("env", "act", "replay", "update", "eval", "save")}


def test_the_tables_have_upstreams_columns_and_memory_beside_them(straight):
    train, evals = read_table(straight / "train.csv"), read_table(straight / "eval.csv")
    assert [row["frame"] for row in train] == [60, 80, 100, 120, 140, 160]
    assert [(row["frame"], row["episode"]) for row in evals] == [(0, 0), (60, 3), (120, 6), (160, 8)]
    for row in train:
        assert row.keys() | {"value_gap"} == COMMON | MEANS | MEMORY | TIMES | {
            "buffer_size",
            "fps",
            *HEALTH_COLUMNS,
        }
        assert (row["episode_length"], row["buffer_size"], row["step"]) == (20, 30, row["frame"] / 2)
        assert 0 < row["replay_used_mb"] <= row["replay_reserved_mb"] < row["pss_mb"] <= row["tree_rss_mb"]
    assert all(row.keys() == COMMON | MEMORY | {"discounted_return"} for row in evals)
    assert snapshot(straight)["progress"]["updates"] == 30  # at steps 20, 22, ... 78
    assert read_status(straight)["state"] == "done"


@pytest.mark.slow
def test_the_command_trains_on_rendered_pixels_and_films(tmp_path):
    filming = ["save_video=true", "save_train_video=true", "num_train_frames=60", "episode_frames=10"]
    arguments = command(
        tmp_path / "run", *filming, "max_videos=2", "replay_buffer_num_workers=2", base=RENDERED
    )
    result = subprocess.run(arguments, capture_output=True, text=True, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    for expected in ("Memory plan", f"Run folder: {tmp_path / 'run'}", "rendering with", "frames/s", "pss"):
        assert expected in result.stdout
    assert "\r" not in result.stdout
    videos = sorted(str(path.relative_to(tmp_path / "run")) for path in tmp_path.rglob("*.mp4"))
    assert videos == ["eval_video/0.mp4", "eval_video/60.mp4", "train_video/0.mp4", "train_video/50.mp4"]
    for video in videos[1:3]:
        frames = imageio.mimread(tmp_path / "run" / video)
        assert [frame.shape for frame in frames] == [(256, 256, 3)] * 6 and frames[0].std() > 5
    assert read_table(tmp_path / "run" / "train.csv")[0]["workers_private_mb"] > 0


@pytest.mark.parametrize(
    "overrides",
    [
        ["replay_buffer_num_workers=1", "replay.codec=raw", "use_tb=false"],
        ["replay_buffer_num_workers=4", "replay.dir={tmp}/disk", "snapshot.replay=never"],
        ["preset=[smoke,debug]", "overlap_env=false"],
        ["eval_process=true"],
    ],
)
@pytest.mark.slow
def test_how_a_run_is_carried_out_does_not_change_it(straight, tmp_path, overrides):
    folder = run(tmp_path / "run", *(override.format(tmp=tmp_path) for override in overrides))
    assert_same_run(straight, folder)
    assert (folder / "tb").exists() == ("use_tb=false" not in overrides)
    assert ("evaluator_private_mb" in read_table(folder / "train.csv")[0]) == (
        "eval_process=true" in overrides
    )


@pytest.mark.parametrize("every", ["null", "30"])
@pytest.mark.slow
def test_evaluating_changes_neither_training_nor_other_evaluations(straight, tmp_path, every):
    folder = run(tmp_path, f"eval_every_frames={every}")
    assert_same_weights(straight, folder)
    assert_same_training(folder, straight)
    shared = [row for row in results(folder, "eval") if row["frame"] in (0, 60, 120, 160)]
    assert shared == ([] if every == "null" else results(straight, "eval"))


@pytest.mark.slow
def test_another_seed_is_another_run(straight, tmp_path):
    assert results(run(tmp_path, "seed=2"), "train") != results(straight, "train")


def test_tensorboard_has_every_column(straight):
    events = EventAccumulator(str(straight / "tb")).Reload()
    for kind in ("train", "eval"):
        rows = read_table(straight / f"{kind}.csv")
        for column in rows[0]:
            logged = events.Scalars(f"{kind}/{column}")
            assert [event.step for event in logged] == [row["frame"] for row in rows]
            assert [event.value for event in logged] == pytest.approx([row[column] for row in rows])


@pytest.mark.slow
def test_whatever_metrics_an_agent_returns_are_logged(tmp_path):
    rows = read_table(run(tmp_path, f"agent._target_={PARTS}.Minimal") / "train.csv")
    assert [row["Odd, name²"] for row in rows] == [2.5] * 6
    assert [row.get("late") for row in rows] == [None, None, 45, 54, 64, 74]


@pytest.mark.slow
def test_the_best_the_final_and_the_milestone_policies_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(evaluations, "MILESTONES", (50,))
    policies = run(tmp_path / "few", "eval_every_frames=20", "snapshot.every_frames=20") / "policies"
    rows = results(tmp_path / "few", "eval")
    best, best_before = (
        int(max(r, key=lambda row: row["episode_reward"])["frame"]) for r in (rows, rows[:-1])
    )
    assert {path.stem for path in policies.iterdir()} == {
        "best",
        "final",
        "50",
        "160",
        f"{best}",
        f"{best_before}",
    }
    assert [snapshot(policies, f"{name}.pt")["progress"]["frame"] for name in ("best", "final")] == [
        best,
        160,
    ]
    assert (policies / "160.pt").stat().st_size < (tmp_path / "few" / "snapshot.pt").stat().st_size / 3

    every = run(tmp_path / "all", "snapshot.every_policy=true") / "policies"
    assert {path.stem for path in every.iterdir()} == {"best", "final", "0", "50", "60", "120", "160"}


@pytest.mark.slow
def test_a_budget_that_binds_is_marked_with_the_one_that_would_not(tmp_path, caplog):
    settings = ["replay_buffer_size=80", "eval_every_frames=null", "replay.codec=raw"]
    run(tmp_path / "small", *settings, "replay.memory_gb=0.00006")
    (warning,) = [message for message in caplog.messages if "leave early" in message]
    assert read_status(tmp_path / "small")["shrunken"]
    rows = read_table(tmp_path / "small" / "train.csv")
    assert rows[-1]["buffer_size"] < 80 and rows[-1]["replay_reserved_mb"] <= 0.06
    run(tmp_path / "large", *settings, warning.split("; ")[1].split()[0])
    assert results(tmp_path / "large", "train")[-1]["buffer_size"] == 80


@pytest.mark.slow
def test_a_nan_loss_stops_the_run_and_spares_the_last_snapshot(tmp_path):
    with pytest.raises(DivergenceError, match="at step 26, critic_loss was NaN"):
        run(tmp_path, f"agent._target_={PARTS}.Poisoned")
    assert snapshot(tmp_path)["progress"]["step"] == 20
    status = json.loads((tmp_path / "status.json").read_text())
    assert status["state"] == "failed" and "critic_loss" in status["reason"]


@pytest.mark.slow
def test_no_noise_is_no_divergence(tmp_path):
    assert results(run(tmp_path, "stddev_schedule=0"), "train")[-1]["frame"] == 160


@pytest.mark.slow
def test_diverging_physics_stops_the_run_with_the_step(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo leaves its own log here
    monkeypatch.setenv("MISHAP", "explode@25")
    with pytest.raises(DivergenceError, match="at step 24, the physics diverged"):
        run(tmp_path / "run")


@pytest.mark.slow
def test_a_bug_keeps_its_traceback_and_the_run_can_go_on(straight, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setenv("MISHAP", "bug@35")
        run(tmp_path)
    assert snapshot(tmp_path)["progress"]["step"] == 30
    assert_same_run(straight, resume(tmp_path))


@pytest.mark.slow
def test_results_without_a_snapshot_are_not_overwritten(tmp_path, caplog):
    rows = results(run(tmp_path, "save_snapshot=false"), "train")
    assert not list(tmp_path.glob("snapshot*")) and not (tmp_path / "replay").exists()
    caplog.set_level("INFO")
    run(tmp_path, "save_snapshot=false")
    assert "has finished" in caplog.text
    with pytest.raises(UserError, match="holds results but no snapshot"):
        run(tmp_path, "num_train_frames=200")
    assert results(tmp_path, "train") == rows


@pytest.mark.slow
def test_the_agent_learns_from_exactly_what_it_saw_and_did(tmp_path):
    overrides = [f"agent._target_={PARTS}.Witness", "eval_every_frames=null", "agent.num_expl_steps=1000"]
    folder = run(tmp_path / "run", *overrides, "replay_buffer_num_workers=2", "image_size=42", base=RENDERED)
    assert {row["witnessed"] for row in results(folder, "train")} == {4}


@pytest.mark.parametrize("key", ["train_wrappers", "eval_wrappers"])
@pytest.mark.slow
def test_a_wrapper_that_changes_a_shape_is_refused(tmp_path, key):
    with pytest.raises(UserError, match=r"changes frame_shape from \(16, 16, 3\) to \(8, 8, 3\)"):
        run(tmp_path, f"{key}=[{{_target_:{PARTS}.Cropped}}]")
