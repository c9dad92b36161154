"""Builds an environment from a task's name."""

from collections.abc import Callable, Sequence

from drqv2.envs.interface import Environment
from drqv2.envs.rendering import choose_renderer
from drqv2.envs.tasks import default_episode_frames, find_task
from drqv2.errors import UserError


def make_env(
    task_name: str,
    *,
    seed: int,
    action_repeat: int,
    image_size: int = 84,
    camera: int | str | None = None,
    episode_frames: int | None = None,
    wrappers: Sequence[Callable[[Environment], Environment]] = (),
) -> Environment:
    """Build a task inside its wrappers. Raises `UserError` for an unknown task or camera.

    Args:
        task_name: Such as "cheetah_run".
        seed: Seeds the task and the wrappers.
        action_repeat: The number of frames, which are simulator steps, that each action lasts.
        image_size: The height and width of the images.
        camera: An index or a name, or None for the paper's camera.
        episode_frames: The time limit, or None for the task's own.
        wrappers: Each takes an environment and returns one. The first is innermost.
    """
    task = find_task(task_name)
    if episode_frames is None:
        episode_frames = default_episode_frames(task_name)
    sizes = {"action_repeat": action_repeat, "image_size": image_size, "episode_frames": episode_frames}
    for key, value in sizes.items():
        if value < 1:
            raise UserError(f"{key} must be at least 1, not {value}")

    choose_renderer()
    from drqv2.envs.control import ControlEnvironment  # dm_control fixes its renderer when imported

    env: Environment = ControlEnvironment(
        task,
        seed=seed,
        action_repeat=action_repeat,
        image_size=image_size,
        camera=task.camera if camera is None else camera,
        episode_frames=episode_frames,
    )
    try:
        for wrap in wrappers:
            env = wrap(env)
        if wrappers:
            env.seed(seed)  # seeds each wrapper's generator too
    except BaseException:
        env.close()
        raise
    return env
