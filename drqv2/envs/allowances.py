"""How many bytes the compressed replay sets aside for a frame of each of the paper's tasks."""

from drqv2.envs.tasks import PAPER_TASKS

_BY_DOMAIN = {
    "acrobot": 1500,
    "cartpole": 1400,
    "cheetah": 4700,
    "cup": 2500,
    "finger": 3000,
    "hopper": 6000,
    "humanoid": 9400,
    "pendulum": 1500,
    "quadruped": 9400,
    "reach": 7000,
    "reacher": 1400,
    "walker": 7000,
}


def bytes_per_frame(task_name: str) -> int | None:
    """The allowance for the unmodified task at 84x84, or None if it has none."""
    return _BY_DOMAIN[task_name.partition("_")[0]] if task_name in PAPER_TASKS else None
