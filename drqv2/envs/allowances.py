"""The bytes that the compressed replay reserves for one image of each task that has a file."""

from drqv2.envs.tasks import PAPER_TASKS

# From scripts/benchmarks/measure_allowances.py. Measure again when the codec or the simulator changes.
_BY_DOMAIN = {
    "acrobot": 1000,
    "cartpole": 1000,
    "cheetah": 3300,
    "cup": 1000,
    "dog": 9500,
    "finger": 3200,
    "hopper": 3200,
    "humanoid": 8100,
    "manipulator": 1000,
    "pendulum": 1000,
    "quadruped": 9100,
    "reach": 3800,
    "reacher": 1500,
    "walker": 5700,
}
_MEASURED = (*PAPER_TASKS, "dog_stand", "dog_walk", "dog_trot", "dog_run", "manipulator_bring_ball")


def bytes_per_frame(task_name: str) -> int | None:
    """Return the bytes for an 84x84 image of the unmodified task, or None if it was not measured."""
    return _BY_DOMAIN[task_name.partition("_")[0]] if task_name in _MEASURED else None
