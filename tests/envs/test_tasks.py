import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from drqv2.envs import PAPER_TASKS, action_size, bytes_per_frame, canonical_task_name, default_episode_frames
from drqv2.envs.tasks import MANIPULATION, TASKS
from drqv2.errors import UserError

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("Walker-Walk", "walker_walk"),
        ("ball_in_cup_catch", "cup_catch"),
        ("reach_duplo_vision", "reach_duplo"),
        ("point_mass_easy", "point_mass_easy"),
        ("humanoid_CMU_run", "humanoid_cmu_run"),
        ("lift_brick_features", "lift_brick"),
    ],
)
def test_ordinary_spellings(spelling, name):
    assert canonical_task_name(spelling) == name


@pytest.mark.parametrize(
    ("wrong", "hint"),
    [("walker_wlak", "walker_walk"), ("hopper", "hopper_stand, hopper_hop"), ("", "paper's")],
)
def test_unknown_task_suggests_names(wrong, hint):
    with pytest.raises(UserError, match=hint):
        canonical_task_name(wrong)


def test_task_facts():
    assert [default_episode_frames(name) for name in ("walker_walk", "reach_duplo")] == [1000, 250]
    assert action_size("humanoid_run") == 21
    with pytest.raises(UserError, match="episode_frames"):
        default_episode_frames("lqr_lqr_2_1")


@pytest.mark.slow
def test_the_table_lists_exactly_the_tasks_of_dm_control():
    # Without GL, in a child. The dog takes seconds to load, and its tasks share one body.
    code = """
import json
from dm_control import manipulation, suite
facts = {}
for domain, name in suite.ALL_TASKS:
    if domain != "dog" or name == "stand":
        env = suite.load(domain, name)
    facts[f"{domain}/{name}"] = [env.action_spec().shape[0], env._step_limit]
env = manipulation.load("reach_duplo_features")
for name in manipulation.get_environments_by_tag("features"):
    frames = env._time_limit / env.control_timestep()
    facts["manipulation/" + name.removesuffix("_features")] = [env.action_spec().shape[0], frames]
print(json.dumps(facts))
"""
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"MUJOCO_GL": "off"})
    assert json.loads(output) == {
        f"{task.domain}/{task.name}": [task.action_size, task.episode_frames or float("inf")]
        for task in TASKS.values()
    }
    assert TASKS["reach_duplo"].domain == MANIPULATION


def test_names_and_facts_load_no_simulator():
    code = """
import sys, drqv2.envs as envs
envs.default_episode_frames(envs.canonical_task_name("point_mass_easy"))
print(sorted({"dm_control", "mujoco", "torch", "OpenGL"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "[]\n"


def test_each_task_file_names_its_task_and_has_an_allowance():
    drm = ["dog_run", "dog_stand", "dog_trot", "dog_walk", "manipulator_bring_ball"]
    files, names = sorted((ROOT / "cfgs" / "task").glob("*.yaml")), sorted([*PAPER_TASKS, *drm])
    assert [yaml.safe_load(file.read_text())["task_name"] for file in files] == names
    assert [file.stem for file in files] == names and all(map(bytes_per_frame, names))


def test_allowances_keep_a_million_frames_small():
    for name in PAPER_TASKS:
        assert 0 < bytes_per_frame(name) < (2000 if name.startswith(("cartpole", "reacher")) else 10_000)
    assert bytes_per_frame("point_mass_easy") is None
