"""From a task's name to an environment."""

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
    """Build a task, inside `wrappers` (the first is innermost). `None` means the paper's choice."""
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
        # Seeding through the wrappers reaches their random states too.
        for wrap in wrappers:
            env = wrap(env)
        if wrappers:
            env.seed(seed)
    except BaseException:
        env.close()
        raise
    return env
