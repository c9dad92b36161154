"""Which changes a resumed run takes, and which it refuses."""

from pathlib import Path

import pytest
import yaml

from drqv2.config import Config, compose_job, config_in_force, flatten, learning_settings
from drqv2.errors import UserError
from drqv2.runs.folder import RunFolder
from drqv2.runs.stored_config import read_run_config, upgrade_config

FORMAT_1 = Path(__file__).parents[1] / "runs" / "format_1"
TASK = "defaults: [walker_walk, _self_]\n"


def begin(*overrides, **options):
    job = compose_job(overrides, **options)
    return Config.from_values(job.values).values, job.overrides


def changes(run, *overrides, **options):
    job = compose_job(overrides, **options)
    before, after = flatten(run[0]), flatten(config_in_force(job.values, job.overrides, (), *run)[0].values)
    return {key: value for key, value in after.items() if value != before[key]}


@pytest.fixture
def task_file(tmp_path):
    (tmp_path / "task").mkdir()
    return tmp_path / "task" / "mine.yaml"


@pytest.mark.parametrize(
    ("before", "after", "named"),
    [
        ("lr: 1e-3", "lr: 3e-4", r"lr=0\.0003 would change the experiment, which has lr=0\.001"),
        ("lr: 1e-3", "", r"lr=0\.0001 would change"),
        ("", "agent: {encoder: {channels: 8}}", "agent.encoder.channels=8"),
        ("agent: {encoder: {channels: 8}}", "", "agent.encoder.channels=None"),
    ],
)
def test_an_edit_that_changes_learning_is_refused(task_file, tmp_path, before, after, named):
    task_file.write_text(TASK + before)
    run = begin("task=mine", "seed=2", config_dir=tmp_path)
    task_file.write_text(TASK + after)
    for command in (["task=mine", "seed=2"], ["task=mine", "resume=x"]):
        with pytest.raises(UserError, match=named):
            changes(run, *command, config_dir=tmp_path)
    assert changes(run, "resume=x") == {}


def test_another_edit_applies_unless_the_key_was_typed(task_file, tmp_path):
    task_file.write_text(TASK)
    run = begin("task=mine", "lr=0.01", "max_videos=4", config_dir=tmp_path)
    task_file.write_text(TASK + "num_train_frames: 2e6\nmax_videos: 1")
    assert changes(run, "task=mine", config_dir=tmp_path) == {"num_train_frames": 2_000_000}
    assert changes(run, "hydra.run.dir=x") == {}


def test_an_edit_to_the_first_file_counts_too(tmp_path):
    own = {"config_dir": tmp_path, "config_name": "mine"}
    (tmp_path / "mine.yaml").write_text("defaults: [config, _self_]\ndiscount: 0.9")
    run = begin(**own)
    assert changes(run, **own) == {}
    (tmp_path / "mine.yaml").write_text("defaults: [config, _self_]\ndiscount: 0.8")
    for command in ([], ["resume=x"]):
        with pytest.raises(UserError, match=r"discount=0\.8"):
            changes(run, *command, **own)


def test_a_command_that_leaves_a_file_out_changes_nothing():
    run = begin("preset=quick", "task=walker_walk", "+env._target_=my.make")
    assert changes(run, "task=walker_walk") == changes(run, "task=walker_walk", "resume=x") == {}
    assert changes(begin("+env._target_=my.make"), "hydra.run.dir=x") == {}


@pytest.mark.parametrize(
    ("first", "again"),
    [
        (["task=walker_walk"], ["task=walker_walk", "preset=debug"]),
        (["preset=quick"], ["preset=[quick,debug]"]),
        (["preset=quick", "task=cup_catch"], ["preset=debug"]),
    ],
)
def test_a_preset_added_later_changes_only_its_own_keys(first, again):
    assert changes(begin(*first, "num_train_frames=3000000", "batch_size=128"), *again) == {
        "replay_buffer_num_workers": 0,
        "eval_process": False,
        "overlap_env": False,
        "capture": False,
    }


def test_evaluation_may_change_but_not_the_number_of_environments():
    run, tint = begin("num_envs=4", "agent.update_every_steps=1/4"), [{"_target_": "drqv2.envs.ColorTint"}]
    typed = "eval_conditions=[color_hard]", "eval_wrappers=[{_target_:drqv2.envs.ColorTint}]"
    assert changes(run, "resume=x", *typed, "env_timeout_seconds=5", "agent.update_every_steps=1/4") == {
        "eval_conditions": ["color_hard"],
        "eval_wrappers": tint,
        "env_timeout_seconds": 5,
    }
    for override, named in [("num_envs=2", "num_envs=2 would"), ("agent=drm", "agent._target_=")]:
        with pytest.raises(UserError, match=named):
            changes(run, "resume=x", override)


def test_an_offline_run_may_go_online_and_not_back():
    offline = begin("offline=true", "demos.path=/data")
    online = {"offline": False, "num_envs": 2, "demos.fraction": 0.25}
    assert changes(offline, "resume=x", "offline=false", "num_envs=2", "demos.fraction=0.25") == online
    with pytest.raises(UserError, match="num_envs=2 has no effect with offline=true"):
        changes(offline, "resume=x", "num_envs=2")
    with pytest.raises(UserError, match="offline=True would change"):
        changes(begin("demos.path=/data"), "resume=x", "offline=true")


def test_a_released_run_is_the_same_experiment_under_its_first_command():
    stored = yaml.safe_load((FORMAT_1 / "config.yaml").read_text())
    upgraded = read_run_config(FORMAT_1)
    assert "num_envs" not in stored and upgraded == upgrade_config(stored)
    assert (upgraded["num_envs"], upgraded["replay"]["window_images"]) == (1, False)
    assert flatten(upgraded) | flatten(stored) == flatten(upgraded)
    assert learning_settings(Config.from_values(upgraded).values) == learning_settings(upgraded)
    first = yaml.safe_load(RunFolder(FORMAT_1).first_overrides.read_text())
    assert changes((upgraded, first), *first) == {}


def test_stored_text_stays_text(tmp_path):
    values = begin()[0] | {"experiment": "${oc.env:HOME}: 1e3"}
    RunFolder(tmp_path).write_config(values | {"trust": True}, [])
    assert read_run_config(tmp_path) == values
    RunFolder(tmp_path).config.unlink()  # as in upstream's folders
    assert read_run_config(tmp_path) == values


def test_upstreams_config_is_read(reference):
    config = Config.from_values(read_run_config(reference / "upstream_run"))
    assert (config.action_repeat, config.agent["lr"], config.image_size) == (4, 3e-4, 84)
