import csv
import math
import shutil

import imageio.v3 as imageio
import numpy as np
import pytest

from drqv2.analysis.command import load_study, main
from drqv2.analysis.condition_figures import scenes_figure
from drqv2.analysis.tables import build_tables
from drqv2.errors import UserError
from drqv2.runs.folder import RunFolder, scores_picture
from tests.analysis.folders import write_run

HEADER = "snapshot,task,frame,seed,episode,episode_reward,group,train_seed,condition"


def conditioned(folder, seed, plain, dark, frames=(0, 1000), **settings):
    """Both returns grow in proportion to the frames, and are `plain` and `dark` at frame 1,000."""
    return write_run(
        folder,
        seed=seed,
        returns={frame: plain * frame / 1000 for frame in frames},
        columns=lambda frame: {"episode_reward_Low-Light": dark * frame / 1000},
        eval_conditions=[{"name": "Low-Light", "wrappers": []}],
        **settings,
    )


def write_scores(path, *policies, task="walker_walk"):
    """Each policy is its run folder, seed, frame and mean return by condition."""
    lines = [
        f"{folder}/policies/{frame}.pt,{task},{frame},0,{episode},{mean + error},exp,{seed},{condition}"
        for folder, seed, frame, means in policies
        for condition, mean in means.items()
        for episode, error in enumerate((-10.5, 10.5))
    ]
    path.write_text("\n".join([HEADER, *lines]) + "\n")
    return path


def table(*roots):
    rows = build_tables(load_study(list(roots)), [])["conditions"]
    return {(row["group"], row["scored"], row["condition"]): row for row in rows}


def test_return_and_share_by_condition_at_the_frame_that_all_seeds_have(tmp_path):
    conditioned(tmp_path / "1", 1, 800, 200)
    conditioned(tmp_path / "2", 2, 400, 100, frames=(0, 1000, 2000))
    conditioned(tmp_path / "just_begun", 3, 400, 400, frames=(0,))
    write_run(tmp_path / "without", seed=4, returns={0: 0, 1000: 60})
    rows = table(tmp_path)
    dark, plain = (rows["exp", "during training", name] for name in ("Low-Light", "plain"))
    assert (dark["frame"], dark["seeds"], dark["share_kept"]) == (1000, 2, (0.25, 0.25, 0.25))
    assert dark["mean"] == pytest.approx((150, 150 - 12.7062 * 50, 150 + 12.7062 * 50), abs=0.01)
    assert (plain["seeds"], plain["mean"].value) == (3, 420)


def test_a_header_in_another_case_is_the_same_condition(tmp_path):
    conditioned(tmp_path / "1", 1, 800, 200)
    path = conditioned(tmp_path / "2", 2, 400, 100) / "eval.csv"
    before = repr(table(tmp_path))
    path.write_text(path.read_text().upper().replace("_", " "))
    assert repr(table(tmp_path)) == before


def test_negative_returns_have_no_share_and_plain_runs_no_table(tmp_path):
    conditioned(tmp_path / "1", 1, -100, -300)
    assert math.isnan(table(tmp_path)["exp", "during training", "Low-Light"]["share_kept"].value)
    assert table(write_run(tmp_path / "2")) == {}


@pytest.fixture
def scored(tmp_path):
    """Two groups, with runs of the same names, whose best policies were scored afterwards."""
    policies = [
        (write_run(tmp_path / "exp" / name / str(seed), seed=seed, experiment=name), seed, 100 * seed, means)
        for name, means in {"a": {"plain": 800, "dark": 200}, "b": {"plain": 600, "dark": 450}}.items()
        for seed in (1, 2)
    ]
    return write_scores(tmp_path / "exp" / "scores.csv", *policies)


def shares(*roots):
    return {
        group: row["share_kept"].value for (group, _, name), row in table(*roots).items() if name == "dark"
    }


def test_scores_join_the_groups_of_their_runs_however_they_are_found(scored, tmp_path):
    row = table(scored.parent)["a", "afterwards", "dark"]
    assert (row["frame"], row["last_frame"], row["seeds"], row["mean"].value) == (100, 200, 2, 200)
    expected = {"a": 0.25, "b": 0.75}
    assert shares(scored) == shares(scored.parent, scored) == expected
    moved = shutil.move(scored.parent, tmp_path / "moved")
    assert shares(moved) == expected
    with pytest.raises(UserError, match="give their folder too"):
        load_study([moved / scored.name])
    text = (moved / scored.name).read_text().replace(",", ";").replace(".5", ",5")
    (moved / scored.name).write_text("My scores\n" + text.replace("train_seed", "Train Seed"), "utf-8-sig")
    assert shares(moved) == expected


def test_scores_of_other_runs_are_not_mixed_in(scored):
    shutil.copy(scored, scored.parent / "a")
    study = load_study([scored.parent / "a"])
    assert [result.returns for result in study.conditions["walker_walk"]] == [[800, 800], [200, 200]]
    (reason,) = study.left_out.values()
    assert "b/2 belong to no run in this report" in reason


def test_files_that_disagree_are_not_averaged(scored):
    other = write_scores(scored.with_name("side_camera.csv"), (scored.parent / "a/1", 1, 100, {"plain": 50}))
    assert shares(scored.parent) == {"a": 0.25, "b": 0.75}
    assert "other returns in another file" in load_study([scored.parent]).left_out[other]


def test_an_older_file_is_plain_and_another_task_is_a_condition(tmp_path):
    run = write_run(tmp_path / "run")
    older = write_scores(tmp_path / "older.csv", (run, 1, 100, {"plain": 800}))
    older.write_text(older.read_text().replace(",condition", "").replace(",plain", ""))
    write_scores(tmp_path / "transfer.csv", (run, 1, 100, {"plain": 200}), task="walker_run")
    assert table(tmp_path)["exp", "afterwards", "plain on walker_run"]["share_kept"].value == 0.25


@pytest.mark.slow
def test_the_report_has_the_table_the_figures_and_the_pictures(tmp_path, caplog):
    folder = RunFolder(conditioned(tmp_path / "run", 1, 800, 200))
    scores = write_scores(tmp_path / "scores.csv", (folder.path, 1, 1000, {"plain": 800, "video_easy": 80}))
    pictures = [*map(folder.condition_picture, ("plain", "Low-Light"))]
    for shade, path in enumerate([*pictures, scores_picture(scores, "walker_walk", "video_easy")]):
        path.parent.mkdir(parents=True, exist_ok=True)
        imageio.imwrite(path, np.full((8, 8, 3), shade, np.uint8))
    sheet = scenes_figure(load_study([tmp_path]), "walker_walk")
    shown = {axes.get_title(): round(255 * axes.images[0].get_array().mean()) for axes in sheet.axes}
    assert shown == {"plain": 0, "Low-Light": 1, "video_easy": 2}

    out = tmp_path / "report"
    assert main([str(tmp_path), "--out", str(out)]) == 0 and not caplog.messages
    with (out / "conditions.csv").open() as file:
        assert [row["share_kept"] for row in csv.DictReader(file)] == ["", "0.25", "", "0.1"]
    page = (out / "report.html").read_text()
    assert all(text in page for text in ("25%", "Return by condition", "What the agent sees", "under each"))
