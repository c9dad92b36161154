"""A table of the tasks, so that checking a config needs no simulator. A test compares it with dm_control."""

import difflib
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from drqv2.errors import UserError

MANIPULATION = "manipulation"
GYM, FACTORY = "gym/", "env/"  # prefixes of the tasks that are not DeepMind Control's

PAPER_TASKS = (
    "acrobot_swingup",
    "cartpole_balance",
    "cartpole_balance_sparse",
    "cartpole_swingup",
    "cartpole_swingup_sparse",
    "cheetah_run",
    "cup_catch",
    "finger_spin",
    "finger_turn_easy",
    "finger_turn_hard",
    "hopper_hop",
    "hopper_stand",
    "humanoid_run",
    "humanoid_stand",
    "humanoid_walk",
    "pendulum_swingup",
    "quadruped_run",
    "quadruped_walk",
    "reach_duplo",
    "reacher_easy",
    "reacher_hard",
    "walker_run",
    "walker_stand",
    "walker_walk",
)


class Task(NamedTuple):
    domain: str  # dm_control's names
    name: str
    action_size: int
    episode_frames: int | None
    camera: int | str


def _suite(
    domain: str, names: str, action_size: int, *, episode_frames: int | None = 1000, camera: int = 0
) -> dict[str, Task]:
    prefix = "cup" if domain == "ball_in_cup" else domain.lower()
    return {
        f"{prefix}_{name}": Task(domain, name, action_size, episode_frames, camera) for name in names.split()
    }


def _manipulation(names: str) -> dict[str, Task]:
    return {name: Task(MANIPULATION, name, 9, 250, "front_close") for name in names.split()}


TASKS = {
    **_suite("acrobot", "swingup swingup_sparse", 1),
    **_suite("ball_in_cup", "catch", 2),
    **_suite("cartpole", "balance balance_sparse swingup swingup_sparse two_poles three_poles", 1),
    **_suite("cheetah", "run", 6),
    **_suite("dog", "stand walk trot run fetch", 38),
    **_suite("finger", "spin turn_easy turn_hard", 2),
    **_suite("fish", "upright swim", 5),
    **_suite("hopper", "stand hop", 4),
    **_suite("humanoid", "stand walk run run_pure_state", 21),
    **_suite("humanoid_CMU", "stand walk run", 56),
    **_suite("lqr", "lqr_2_1", 1, episode_frames=None),
    **_suite("lqr", "lqr_6_2", 2, episode_frames=None),
    **_suite("manipulator", "bring_ball bring_peg insert_ball insert_peg", 5),
    **_suite("pendulum", "swingup", 1),
    **_suite("point_mass", "easy hard", 2),
    **_suite("quadruped", "walk run escape fetch", 12, camera=2),
    **_suite("reacher", "easy hard", 2),
    **_suite("stacker", "stack_2 stack_4", 5),
    **_suite("swimmer", "swimmer6", 5),
    **_suite("swimmer", "swimmer15", 14),
    **_suite("walker", "stand walk run", 6),
    **_manipulation("reach_duplo reach_site lift_brick lift_large_box place_brick place_cradle"),
    **_manipulation("stack_2_bricks stack_2_bricks_moveable_base stack_2_of_3_bricks_random_order"),
    **_manipulation("stack_3_bricks stack_3_bricks_random_order"),
    **_manipulation("reassemble_3_bricks_fixed_order reassemble_5_bricks_random_order"),
}

_ALIASES = {"ball_in_cup_catch": "cup_catch"} | {
    f"{name}_{variant}": name
    for name, task in TASKS.items()
    if task.domain == MANIPULATION
    for variant in ("vision", "features")
}


def canonical_task_name(name: str) -> str:
    """Return the spelling that configs, folders and reports use. Raises `UserError` for an unknown task."""
    kind, _, rest = str(name).strip().partition("/")
    if rest and f"{kind.lower()}/" in (GYM, FACTORY):
        return f"{kind.lower()}/{rest}"
    spelled = "_".join(str(name).lower().replace("-", " ").split())
    spelled = _ALIASES.get(spelled, spelled)
    if spelled in TASKS:
        return spelled
    near = [known for known in TASKS if known.startswith(f"{spelled}_")]
    near = near or difflib.get_close_matches(spelled, TASKS)
    hint = f"did you mean {', '.join(near)}?" if near else f"the paper's tasks are {', '.join(PAPER_TASKS)}"
    if re.search(r"-v\d+$", str(name)):
        hint = f"for Gymnasium's, write task={GYM}{name}"
    raise UserError(f"unknown task {name!r}; {hint}")


def is_external(task_name: str) -> bool:
    """Whether the task is Gymnasium's or the user's own, so that only starting it shows what it yields."""
    return task_name.startswith((GYM, FACTORY))


def has_still_camera(values: Mapping[str, Any]) -> bool:
    """Whether a config leaves one of Gymnasium's walking bodies before a camera that does not follow it."""
    is_walking = re.match(
        r"gym/(.*:)?(Ant|HalfCheetah|Hopper|Humanoid|Swimmer|Walker2d)", values["task_name"]
    )
    has_own = values["env"].get("kwargs", {}).keys() & {"camera_id", "camera_name"}
    return bool(values.get("old_images") and is_walking and values["camera"] is None and not has_own)


def find_task(task_name: str) -> Task:
    return TASKS[canonical_task_name(task_name)]


def default_episode_frames(task_name: str) -> int:
    """Return the task's own time limit, in frames."""
    frames = find_task(task_name).episode_frames
    if frames is None:
        raise UserError(f"{task_name} has no time limit of its own; set one, such as episode_frames=1000")
    return frames


def action_size(task_name: str) -> int:
    return find_task(task_name).action_size
