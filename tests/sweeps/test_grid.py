import shutil
from collections import Counter
from pathlib import Path

import pytest
import yaml

from drqv2.config import Config, compose, normalize_overrides
from drqv2.envs import PAPER_TASKS
from drqv2.errors import UserError
from drqv2.runs.folder import RunFolder
from drqv2.runs.status import RunStatus
from drqv2.runs.stored_config import read_run_config
from drqv2.sweeps.folders import assign_folders, is_done
from drqv2.sweeps.grid import expand


def points(*overrides, config_dir=None):
    return expand(normalize_overrides(overrides, config_dir), config_dir).points


def leave_runs(root, *overrides):
    assigned = assign_folders(points(*overrides), root)
    for folder, point in assigned.items():
        RunFolder.create(folder).write_config(point.config.values, point.overrides)
        RunStatus(folder).mark("done", frame=point.config.num_train_frames)
        (folder / "train.csv").touch()
    return list(assigned)


@pytest.mark.slow
def test_each_job_has_the_config_of_the_same_run_alone():
    grid = points(
        "seed=1,2", "task=walker-walk,dog_run", "stddev_schedule=linear(1,0.1,5)", "experiment=s${seed}"
    )
    assert [point.name for point in grid] == [
        f"{task}_seed{seed}" for task in ("walker_walk", "dog_run") for seed in (1, 2)
    ]
    for point in grid:
        assert point.config == Config.from_values(compose(point.overrides))
        assert point.config.agent["stddev_schedule"] == "linear(1,0.1,5)"
        assert point.config.experiment == f"s{point.config.seed}"
    assert grid[0].config.num_train_frames == 1_100_000


@pytest.mark.slow
def test_ready_made_sweeps_cover_the_paper():
    everything = points("sweep=all")
    assert Counter(point.config.task_name for point in everything) == dict.fromkeys(PAPER_TASKS, 10)
    assert {point.config.seed for point in everything} == set(range(1, 11))
    assert {(point.config.max_videos, point.config.snapshot.replay) for point in everything} == {(10, "drop")}
    frames = {point.config.task_name: point.config.num_train_frames for point in everything}
    for tier, count, length in (("easy", 9, 1_100_000), ("medium", 12, 3_100_000), ("hard", 3, 30_100_000)):
        tasks = {point.config.task_name for point in points(f"sweep={tier}", "seed=1")}
        assert len(tasks) == count and {frames[task] for task in tasks} == {length}


def test_the_command_line_narrows_a_ready_made_sweep():
    assert [point.name for point in points("sweep=easy", "task=dog_run", "seed=4")] == ["dog_run_seed4"]


def test_a_users_config_folder_is_searched_and_imported_from(tmp_path):
    (tmp_path / "task").mkdir()
    (tmp_path / "task" / "mine.yaml").write_text(
        "# @package _global_\ndefaults: [tier/easy, _self_]\ntask_name: fish_swim\n"
    )
    (point,) = points("task=glob(mi*)", config_dir=str(tmp_path))
    assert (point.config.task_name, point.config.import_paths) == ("fish_swim", [str(tmp_path)])


@pytest.mark.parametrize("subdir", ["auto", "'../${experiment}/${hydra.job.num}'"])
@pytest.mark.slow
def test_folders_are_safe_and_distinct_whatever_is_swept(tmp_path, subdir):
    texts = ["../../up", "a b;$(c)", "x" * 300, "x" * 301, "<é>", "<ü>", "a/b", "a b"]
    swept = "experiment=" + ",".join(f"'{text}'" for text in texts)
    assigned = assign_folders(points(swept, f"hydra.sweep.subdir={subdir}"), tmp_path)
    assert [point.config.experiment for point in assigned.values()] == texts
    for folder in assigned:
        folder.mkdir(parents=True)
        assert tmp_path in folder.resolve().parents
        assert not any(part.startswith(".") for part in folder.relative_to(tmp_path).parts)


def test_runs_keep_their_folders_when_the_sweep_grows_or_shrinks(tmp_path):
    (first,) = leave_runs(tmp_path, "seed=1", "lr=1e-3")
    grown = leave_runs(tmp_path, "seed=1,2", "lr=1e-3,3e-4", "num_train_frames=4e6")
    assert grown[0] == first and len(set(grown)) == 4
    assert list(assign_folders(points("seed=2", "lr=0.0003"), tmp_path)) == grown[3:]


@pytest.mark.slow
def test_runs_keep_their_folders_when_experiments_or_numbers_are_added(tmp_path):
    (first,) = leave_runs(tmp_path / "named", "experiment=a")
    assert leave_runs(tmp_path / "named", "experiment=a,b")[0] == first

    numbered = (tmp_path / "numbered", "task=cheetah_run,walker_run", "hydra.sweep.subdir=${hydra.job.num}")
    before, after = leave_runs(*numbered, "seed=1"), leave_runs(*numbered, "seed=1,2")
    assert after[::2] == before and len(set(after)) == 4
    assert leave_runs(*numbered, "seed=1,2") == after


@pytest.mark.slow
def test_a_folder_is_not_given_to_another_experiment(tmp_path):
    leave_runs(tmp_path, "nstep=5")
    with pytest.raises(UserError, match="was run with experiment='exp', not 'other'"):
        assign_folders(points("nstep=5", "experiment=other"), tmp_path)
    with pytest.raises(UserError, match="was run with nstep=5, not 3"):
        assign_folders(points(), tmp_path)
    with pytest.raises(UserError, match="differ in seed would share"):
        assign_folders(points("seed=1,2", "hydra.sweep.subdir=one"), tmp_path)


def test_runs_that_differ_only_in_operation_have_folders_of_their_own(tmp_path):
    assert len(leave_runs(tmp_path, "overlap_env=true,false")) == 2


def test_a_run_that_stored_an_unread_key_keeps_its_folder(tmp_path):
    (folder,) = leave_runs(tmp_path)
    RunFolder(folder).write_config(read_run_config(folder) | {"note": "released sweeps took these"}, [])
    assert list(assign_folders(points(), tmp_path)) == [folder]


def test_a_released_run_is_recognised_by_its_first_command(tmp_path):
    folder = RunFolder(shutil.copytree(Path(__file__).parents[1] / "runs/format_1", tmp_path / "old"))
    first = [each for each in yaml.safe_load(folder.first_overrides.read_text()) if "hydra" not in each]
    assert list(assign_folders(points(*first), tmp_path)) == [folder.path]


def test_done_depends_on_the_frames_asked_for(tmp_path):
    (folder,) = leave_runs(tmp_path, "num_train_frames=8000")
    shorter, longer = (point.config for point in points("num_train_frames=8000,9000"))
    assert is_done(folder, shorter)
    with pytest.raises(UserError, match="no snapshot"):
        is_done(folder, longer)
    (folder / "snapshot.pt").touch()
    assert not is_done(folder, longer)


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("batch_size=4,-1", r"batch_size must be .* \(in the job batch_size=-1\)"),
        ("task=walker_walk,wakler_run", "did you mean walker_run"),
        ("sed=1,2", "sed"),
        ("lr=interval(0,1)", "not a list of values"),
        ("seed=range(3,3)", "no values"),
        ("seed=range(0,1000000000)", "more than 10,000 jobs"),
        ("hydra.sweep.dir=a,b", "cannot be swept"),
        ("hydra.sweeper.max_batch_size=2", "max_batch_size is not supported"),
        ("+trial=1,2", "trial is not a setting"),
        ("resume=somewhere", "hydra.sweep.dir"),
    ],
)
@pytest.mark.slow
def test_bad_sweeps_name_the_cause(override, cause):
    with pytest.raises(UserError, match=cause):
        points(override)
