"""The buffer that a config asks for."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from drqv2.config import Config
from drqv2.envs import action_size, bytes_per_frame
from drqv2.errors import UserError
from replay import Layout, Settings

GB = 1e9


def frame_allowance(config: Config) -> int:
    """Bytes to allow for a compressed frame. What was measured holds only for the unmodified task."""
    unmodified = config.image_size == 84 and config.camera is None and not config.train_wrappers
    return (unmodified and bytes_per_frame(config.task_name)) or 3 * config.image_size**2


def replay_layout(config: Config, extras: Mapping[str, np.ndarray], save_to: Path | None) -> Layout:
    """`extras` is an example of what the environment returns, for the shapes of `replay.extra_fields`."""
    if missing := set(config.replay.extra_fields) - extras.keys():
        raise UserError(
            f"replay.extra_fields asks for {min(missing)!r}, but the environment has {sorted(extras)}"
        )
    producible = max(config.train_steps or config.replay_buffer_size, config.episode_steps)
    fields = {name: np.asarray(extras[name]) for name in config.replay.extra_fields}
    try:
        settings = Settings(
            capacity=min(config.replay_buffer_size, producible),
            frame_shape=(config.image_size, config.image_size, 3),
            action_shape=(action_size(config.task_name),),
            frame_stack=config.frame_stack,
            nstep=config.nstep,
            discount=config.discount,
            batch_size=config.batch_size,
            num_workers=4
            if config.replay_buffer_num_workers == "auto"
            else int(config.replay_buffer_num_workers),
            seed=config.seed,
            codec=config.replay.codec,
            memory_bytes=2**62,
            directory=config.replay.dir,
            max_episode_steps=config.episode_steps,
            # A wrapper may end episodes early, and each then brings a reset frame.
            min_episode_steps=min(10, config.episode_steps)
            if config.train_wrappers
            else config.episode_steps,
            extra_fields={name: (value.shape, value.dtype) for name, value in fields.items()},
            window=config.replay.window,
            save_to=save_to if config.saves_replay else None,
        )
    except ValueError as error:
        raise UserError(f"replay: {error}") from error

    unbounded = Layout(settings)
    if config.replay.memory_gb is None:
        compressed = config.replay.codec == "compressed"
        budget = unbounded.budget_for(frame_allowance(config)) if compressed else unbounded.reserved_bytes
    elif (budget := round(config.replay.memory_gb * GB)) < unbounded.smallest_budget:
        raise UserError(
            f"replay.memory_gb={config.replay.memory_gb} is too small for the index and one episode, "
            f"which need {at_least_gb(unbounded.smallest_budget)}"
        )
    return Layout(replace(settings, memory_bytes=budget))


def at_least_gb(size: int) -> str:
    return f"{np.ceil(size / 1e6) / 1000:g}"
