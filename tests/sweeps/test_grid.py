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


def jobs(*overrides, config_dir=None):
    return expand(normalize_overrides(overrides, config_dir), config_dir).jobs


def assigned(root, *overrides):
    return assign_folders(jobs(*overrides, f"hydra.sweep.dir={root}"), root)


def folders(root, *overrides):
    return [job.folder for job in assigned(root, *overrides)]


def leave_runs(root, *overrides):
    for job in (left := assigned(root, *overrides)):
        RunFolder.create(job.folder).write_config(job.values, job.overrides)
        RunStatus(job.folder).mark("done", frame=job.config.num_train_frames)
        (job.folder / "train.csv").touch()
    return [job.folder for job in left]


@pytest.mark.slow
def test_each_job_has_the_config_of_the_same_run_alone():
    grid = jobs(
        "seed=1,2", "task=walker-walk,dog_run", "stddev_schedule=linear(1,0.1,5)", "experiment=s${seed}"
    )
    assert [job.folder.name for job in grid] == [
        f"{task}_seed{seed}" for task in ("walker_walk", "dog_run") for seed in (1, 2)
    ]
    for job in grid:
        assert job.config == Config.from_values(compose(job.overrides))
        assert job.config.agent["stddev_schedule"] == "linear(1,0.1,5)"
        assert job.config.experiment == f"s{job.config.seed}"
    assert grid[0].config.num_train_frames == 1_100_000


@pytest.mark.slow
def test_ready_made_sweeps_cover_the_paper():
    everything = jobs("sweep=all")
    assert Counter(job.config.task_name for job in everything) == dict.fromkeys(PAPER_TASKS, 10)
    assert {job.config.seed for job in everything} == set(range(1, 11))
    assert {(job.config.max_videos, job.config.snapshot.replay) for job in everything} == {(10, "drop")}
    frames = {job.config.task_name: job.config.num_train_frames for job in everything}
    for tier, count, length in (("easy", 9, 1_100_000), ("medium", 12, 3_100_000), ("hard", 3, 30_100_000)):
        tasks = {job.config.task_name for job in jobs(f"sweep={tier}", "seed=1")}
        assert len(tasks) == count and {frames[task] for task in tasks} == {length}


def test_the_command_line_narrows_a_ready_made_sweep():
    assert [job.folder.name for job in jobs("sweep=easy", "task=dog_run", "seed=4")] == ["dog_run_seed4"]


def test_a_users_config_folder_is_searched_and_imported_from(tmp_path):
    (tmp_path / "task").mkdir()
    (tmp_path / "task" / "mine.yaml").write_text(
        "# @package _global_\ndefaults: [tier/easy, _self_]\ntask_name: fish_swim\n"
    )
    (job,) = jobs("task=glob(mi*)", config_dir=str(tmp_path))
    assert (job.config.task_name, job.config.import_paths) == ("fish_swim", [str(tmp_path)])


@pytest.mark.parametrize("subdir", ["auto", "'../${experiment}/${hydra.job.num}'"])
@pytest.mark.slow
def test_folders_are_safe_and_distinct_whatever_is_swept(tmp_path, subdir):
    texts = ["../../up", "a b;$(c)", "x" * 300, "x" * 301, "<é>", "<ü>", "a/b", "a b"]
    swept = "experiment=" + ",".join(f"'{text}'" for text in texts)
    found = assigned(tmp_path, swept, f"hydra.sweep.subdir={subdir}")
    assert [job.config.experiment for job in found] == texts
    for folder in (job.folder for job in found):
        folder.mkdir(parents=True)
        assert tmp_path in folder.resolve().parents
        assert not any(part.startswith(".") for part in folder.relative_to(tmp_path).parts)


def test_runs_keep_their_folders_when_the_sweep_grows_or_shrinks(tmp_path):
    (first,) = leave_runs(tmp_path, "seed=1", "lr=1e-3")
    grown = leave_runs(tmp_path, "seed=1,2", "lr=1e-3,3e-4", "num_train_frames=4e6")
    assert grown[0] == first and len(set(grown)) == 4
    assert folders(tmp_path, "seed=2", "lr=0.0003") == grown[3:]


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
        assigned(tmp_path, "nstep=5", "experiment=other")
    with pytest.raises(UserError, match="was run with nstep=5, not 3"):
        assigned(tmp_path)
    with pytest.raises(UserError, match="differ in seed would share"):
        assigned(tmp_path, "seed=1,2", "hydra.sweep.subdir=one")


def test_runs_that_differ_only_in_operation_have_folders_of_their_own(tmp_path):
    assert len(leave_runs(tmp_path, "overlap_env=true,false")) == 2


def test_a_run_that_stored_an_unread_key_keeps_its_folder(tmp_path):
    (folder,) = leave_runs(tmp_path)
    RunFolder(folder).write_config(read_run_config(folder) | {"note": "released sweeps took these"}, [])
    assert folders(tmp_path) == [folder]


def test_a_released_run_is_recognised_by_its_first_command(tmp_path):
    folder = RunFolder(shutil.copytree(Path(__file__).parents[1] / "runs/format_1", tmp_path / "old"))
    first = [each for each in yaml.safe_load(folder.first_overrides.read_text()) if "hydra" not in each]
    assert folders(tmp_path, *first) == [folder.path]


def test_done_depends_on_the_frames_asked_for(tmp_path):
    (folder,) = leave_runs(tmp_path, "num_train_frames=8000")
    shorter, longer = (assigned(tmp_path, f"num_train_frames={frames}")[0] for frames in (8000, 9000))
    assert is_done(shorter)
    with pytest.raises(UserError, match="no snapshot"):
        is_done(longer)
    (folder / "snapshot.pt").touch()
    assert not is_done(longer)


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
        jobs(override)
