import re
import runpy
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drqv2.config import CONFIG_DIR, SETTINGS, Config, compose, compose_job, learning_settings
from drqv2.config.overrides import run_name
from drqv2.errors import UserError
from drqv2.runs.folder import RunFolder

TIERS = {
    (
        1_100_000,
        "linear(1.0,0.1,100000)",
    ): """cartpole_balance cartpole_balance_sparse cartpole_swingup cup_catch
        finger_spin hopper_stand pendulum_swingup walker_stand walker_walk""",
    (
        3_100_000,
        "linear(1.0,0.1,500000)",
    ): """acrobot_swingup cartpole_swingup_sparse cheetah_run finger_turn_easy
        finger_turn_hard hopper_hop quadruped_run quadruped_walk reach_duplo reacher_easy
        reacher_hard walker_run""",
    (30_100_000, "linear(1.0,0.1,2000000)"): "humanoid_run humanoid_stand humanoid_walk",
}
PAPER = {task: tier for tier, tasks in TIERS.items() for task in tasks.split()}


def configured(*overrides):
    return Config.from_values(compose(overrides))


def test_there_is_a_file_for_each_of_the_papers_tasks():
    assert {path.stem for path in CONFIG_DIR.glob("task/*.yaml")} >= PAPER.keys() and len(PAPER) == 24


@pytest.mark.parametrize("task", PAPER)
def test_each_task_has_the_papers_settings(task):
    config, (frames, schedule) = configured(f"task={task}"), PAPER[task]
    walker, humanoid = task.startswith("walker"), task.startswith("humanoid")
    expected = {
        "task_name": task,
        "num_train_frames": frames,
        "frame_stack": 3,
        "action_repeat": 2,
        "image_size": 84,
        "discount": 0.99,
        "num_seed_frames": 4000,
        "eval_every_frames": 10_000,
        "num_eval_episodes": 10,
        "replay_buffer_size": 100_000 if task == "quadruped_run" else 1_000_000,
        "replay_buffer_num_workers": "auto",
        "nstep": 1 if walker else 3,
        "batch_size": 512 if walker else 256,
        "seed": 1,
        "episode_steps": 125 if task == "reach_duplo" else 500,
    }
    assert {key: getattr(config, key) for key in expected} == expected
    assert {key: value for key, value in config.agent.items() if not isinstance(value, dict)} == {
        "_target_": "drqv2.DrQV2Agent",
        "device": "auto",
        "use_tb": True,
        "lr": 8e-5 if humanoid else 1e-4,
        "feature_dim": 100 if humanoid else 50,
        "hidden_dim": 1024,
        "critic_target_tau": 0.01,
        "update_every_steps": 2,
        "num_expl_steps": 2000,
        "stddev_schedule": schedule,
        "stddev_clip": 0.3,
    }


@pytest.mark.parametrize(
    ("overrides", "key", "value"),
    [
        ([], "task_name", "quadruped_walk"),
        (["num_train_frames=1e6"], "num_train_frames", 1_000_000),
        (["num_train_frames=null"], "train_steps", None),
        (["task=ball_in_cup_catch"], "num_train_frames", 1_100_000),
        (["task=Walker-Walk"], "batch_size", 512),
        (["task@_global_=walker_run"], "nstep", 1),
        (["task_name=point_mass_easy"], "task_name", "point_mass_easy"),
        (["task=point_mass_easy"], "task_name", "point_mass_easy"),
        (["stddev_schedule=linear(1,0.5,10)"], "stddev_schedule", "linear(1,0.5,10)"),
        (['experiment=it\'s "a/b" (2)'], "experiment", 'it\'s "a/b" (2)'),
        (["num_seed_frames=0"], "seed_steps", 0),
        (["offline=true", "demos.path=x"], "demo_batch_size", 256),
        (["camera=[1]"], "camera", 1),
        (["discount=1"], "discount", 1),
        (["loggers=[WandB]"], "loggers", ["wandb"]),
        (["proprio=[]"], "proprio", False),
        (
            ["eval_conditions=[color_easy,{name:b,wrappers:[]}]"],
            "eval_conditions",
            ["color_easy", {"name": "b", "wrappers": []}],
        ),
        (["experiment=7"], "experiment", "7"),
        (["preset=quick"], "task_name", "cartpole_balance"),
        (["preset=quick", "task=walker_walk"], "batch_size", 32),
        (["task=cup_catch", "preset=quick"], "task_name", "cup_catch"),
        (["agent.device=cpu"], "agent_device", "cpu"),
        (["camera=side", "image_size=64", "frame_stack=2"], "obs_shape", (6, 64, 64)),
    ],
)
def test_ordinary_spellings_work(overrides, key, value):
    found = getattr(configured(*overrides), key)
    assert found == value and type(found) is type(value)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("task=walker_wlak", "did you mean walker_walk"),
        ("task_name=nothing", "unknown task 'nothing'"),
        ("stddev_schedule=linear(1,2)", "stddev_schedule 'linear.1,2.' is not"),
        ("batch_size=0", "batch_size must be a whole number of at least 1, not 0"),
        ("batch_size=2.5", "batch_size must be"),
        ("batch_size=true", "batch_size must be"),
        ("replay_buffer_size=-3", "replay_buffer_size must be"),
        ("replay_buffer_size=1e30", "replay_buffer_size must be at most"),
        ("lr=nan", "lr must be a positive number, not nan"),
        ("discount=1.5", "discount must be"),
        ("replay.memory_gb=inf", "replay.memory_gb must be"),
        ("replay.codec=lz4", "replay.codec must be compressed or raw"),
        ("+replay.budget=3", "no setting replay.budget"),
        ("replay_buffer_size=499", "cannot hold one episode of 500 steps"),
        ("nstep=501", "nstep=501 is longer than an episode"),
        ("num_seed_frames=-1", "num_seed_frames must be a whole number of at least 0"),
        ("num_envs=257", "num_envs must be at most 256, not 257"),
        ("threads=many", "threads must be auto or a whole number of at least 1, not 'many'"),
        ("offline=true", "needs demos.path"),
        ("replay.window_images=true", "needs replay.window"),
        ("agent.update_every_steps=0", "agent.update_every_steps must be"),
        ("eval_conditions=[a,A]", "eval_conditions has the name 'A' twice"),
        ("eval_conditions=[colour_hard]", "unknown scene 'colour_hard'; the scenes are color_easy"),
        ("eval_conditions=[a/b]", "eval_conditions has the name 'a/b'"),
        ("eval_conditions=[{name:a,wrapper:[]}]", "try eval_conditions.wrappers"),
        ("camera=[]", "camera must be a list of 1 to 8"),
        ("eval_every_frames=1", "less than one step"),
        ("agent.augmentation=null", "agent.augmentation must be a mapping with a _target_"),
        ("agent.encoder=mine.Encoder", "agent.encoder must be"),
        ("device=tpu", "device must be"),
        ("batchsize=3", "batchsize is not a setting; did you mean batch_size"),
        ("eval_conditions=[Plain]", "the unchanged task's"),
        ("preset=fast", "preset/fast"),
        ("seed=1,2", "multirun"),
        ("lr=${nowhere}", "nowhere"),
        ("walker_walk", "not an override"),
        ("~nstep", "nstep is not set"),
    ],
)
def test_bad_values_are_refused_in_one_line(override, message):
    with pytest.raises(UserError, match=message) as error:
        configured(override)
    assert "\n" not in str(error.value)


@given(st.lists(st.text(max_size=400), max_size=4))
def test_any_overrides_give_one_safe_name(overrides):
    assert re.fullmatch(r"[\w=,.+-]{1,100}", run_name(overrides), re.ASCII)


def test_the_run_folder_stays_under_its_root():
    job = compose_job([f"experiment='../../{'x' * 300}'"])
    parts = job.folder.relative_to(Path.cwd()).parts
    assert job.new_folder and parts[0] == "exp_local" and len(parts) == 3 and len(parts[2]) < 120
    job = compose_job(["hydra.run.dir=mine"])
    assert (job.folder, job.new_folder) == (Path.cwd() / "mine", False)


def test_two_runs_in_one_second_get_two_folders(tmp_path):
    names = [RunFolder.create(tmp_path / "120000_default", new=True).path.name for _ in range(3)]
    assert names == ["120000_default", "120000_default-2", "120000_default-3"]


def test_only_what_changes_learning_tells_experiments_apart():
    plain = learning_settings(compose())
    assert learning_settings(compose(["seed=2", "preset=debug", "replay.codec=raw", "device=cpu"])) == plain
    changed = learning_settings(compose(["lr=1e-3", "precision=bf16", "+mine=1"]))
    assert {key for key in changed if changed[key] != plain.get(key)} == {"agent.lr", "precision", "mine"}


def test_config_yaml_and_the_settings_page_follow_the_declarations():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "settings_reference.py"))
    for path, text in script["documents"]().items():
        assert path.read_text() == text, "run scripts/settings_reference.py"
    assert SETTINGS.keys() <= set(re.findall(r"^\| `([\w.]+)`", script["PAGE"].read_text(), re.MULTILINE))


@pytest.mark.parametrize(("typed", "steps"), [("0.25", 0.25), ("1/4", 0.25), ("2.0", 2)])
def test_the_cadence_may_be_a_fraction(typed, steps):
    assert repr(configured(f"agent.update_every_steps={typed}").agent["update_every_steps"]) == repr(steps)
