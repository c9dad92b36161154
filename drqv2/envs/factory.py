"""Builds an environment from a task's name."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from drqv2.envs.absl_logging import quiet_logging
from drqv2.envs.checks import CheckedEnvironment
from drqv2.envs.interface import Environment
from drqv2.envs.rendering import choose_renderer
from drqv2.envs.tasks import GYM, canonical_task_name, default_episode_frames, find_task
from drqv2.errors import UserError


def make_env(
    task_name: str,
    *,
    seed: int,
    action_repeat: int,
    image_size: int = 84,
    camera: int | str | Sequence[int | str] | None = None,
    episode_frames: int | None = None,
    wrappers: Sequence[Callable[[Environment], Environment]] = (),
    proprio: bool | Sequence[str] = False,
    kwargs: Mapping[str, Any] | None = None,
    factory: Callable[..., Any] | None = None,
    old_images: bool = False,
) -> Environment:
    """Build a task inside its wrappers. Raises `UserError` for an unknown task or camera.

    Args:
        task_name: Such as "cheetah_run" or "gym/Pendulum-v1".
        seed: Seeds the task and the wrappers.
        action_repeat: The number of frames, which are simulator steps, that each action lasts.
        image_size: The height and width of the images.
        camera: An index or a name, several of them, or None for the paper's camera.
        episode_frames: The time limit, or None for the task's own.
        wrappers: Each takes an environment and returns one. The first is innermost.
        proprio: The low-dimensional observations to put in `Step.extras["proprio"]`, or True for all.
        kwargs: For `gymnasium.make` or `factory`.
        factory: Returns a Gymnasium, a dm_env or one of our environments. `task_name` is then unused.
        old_images: Give an external environment the images that older runs were trained on: Gymnasium's
            camera stands still, and only uint8 observations are images.
    """
    sizes = {"action_repeat": action_repeat, "image_size": image_size, "episode_frames": episode_frames}
    for key, value in sizes.items():
        if value is not None and value < 1:
            raise UserError(f"{key} must be at least 1, not {value}")
    options: dict[str, Any] = {"seed": seed, "camera": camera, "proprio": proprio, **sizes}
    if is_external := bool(factory or (task_name := canonical_task_name(task_name)).startswith(GYM)):
        with quiet_logging():
            env = _external(task_name, factory, kwargs or {}, options | {"old_images": old_images})
    else:
        env = _control(task_name, options)
    task = env
    try:
        for wrap in wrappers:
            env = wrap(env)
        if wrappers:
            env.seed(seed)  # seeds each wrapper's generator too
        return CheckedEnvironment(env, task) if wrappers or is_external else env
    except BaseException:
        env.close()
        raise


def _control(task_name: str, options: dict[str, Any]) -> Environment:
    task = find_task(task_name)
    defaults: dict[str, Any] = {
        "camera": task.camera,
        "episode_frames": options["episode_frames"] or default_episode_frames(task_name),
    }
    choose_renderer()
    from drqv2.envs.control import ControlEnvironment  # dm_control fixes its renderer when imported

    return ControlEnvironment(task, **defaults | {k: v for k, v in options.items() if v is not None})


def _external(
    task_name: str, factory: Callable[..., Any] | None, kwargs: Mapping[str, Any], options: dict[str, Any]
) -> Environment:
    from drqv2.envs.external import environment, gym, simulators

    choose_renderer()
    made = factory(**kwargs) if factory else gym.make_gym(task_name.removeprefix(GYM), kwargs, options)
    simulator = simulators.adapt(made)
    try:
        return environment.ExternalEnvironment(simulator, **options)
    except BaseException:
        simulator.close()
        raise
