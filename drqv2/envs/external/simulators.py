"""One interface over Gymnasium's, dm_env's and this package's environments."""

import gc
import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from drqv2.errors import UserError

Camera = int | str | None
_OLD_GYM = "it must have Gymnasium's interface, and not the old Gym's"


class Outcome(NamedTuple):
    """What a reset or one call of a simulator's `step` led to."""

    observations: dict[str, Any]
    reward: Any = 0.0
    discount: float = 1.0
    last: bool = False
    info: Mapping[str, Any] = {}
    extras: Mapping[str, np.ndarray] = {}
    frames: int = 1


def named(observation: Any, name: str = "") -> dict[str, Any]:
    """Nested observations by dotted name. One that has no name is called "observation"."""
    if not isinstance(observation, Mapping | tuple):
        return {name or "observation": observation}
    items = observation.items() if isinstance(observation, Mapping) else enumerate(observation)
    parts = (named(value, f"{name}.{key}" if name else str(key)) for key, value in items)
    return {key: value for part in parts for key, value in part.items()}


class Simulator:
    """Adapts `env`. `low` and `high` bound its actions, and `time_limit` is the one that it declares."""

    low: np.ndarray
    high: np.ndarray
    time_limit: int | None = None

    def __init__(self, env: Any) -> None:
        self.env = env

    def reset(self, seed: int) -> Outcome:
        raise NotImplementedError

    def step(self, action: np.ndarray) -> Outcome:
        raise NotImplementedError

    def render(self, camera: Camera, size: int) -> np.ndarray | None:
        """An image of any size, or None if there is no such camera."""
        return None

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take back what `state_dict` returned."""

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def _set_bounds(self, space: Any, low: Any, high: Any) -> None:
        if low is None or np.dtype(space.dtype).kind != "f":
            raise UserError(f"the actions are {space}, and DrQ-v2 needs one array of continuous ones")
        self.low, self.high = (np.broadcast_to(np.asarray(b, space.dtype), space.shape) for b in (low, high))
        if not (np.abs([self.low, self.high], dtype=np.float64) < 1e10).all():
            raise UserError(f"the actions are unbounded, {space}; give them finite bounds")


class GymnasiumSimulator(Simulator):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        space = env.action_space
        self._set_bounds(space, getattr(space, "low", None), getattr(space, "high", None))
        self.time_limit = getattr(getattr(env, "spec", None), "max_episode_steps", None)
        self._mujoco: Any = getattr(getattr(env, "unwrapped", env), "mujoco_renderer", None)
        self._own_camera = self._mujoco and self._mujoco.camera_id

    def reset(self, seed: int) -> Outcome:
        self._use_own_gl_context()
        if not _takes_seed(self.env.reset):
            raise UserError(f"the environment's reset takes no seed; {_OLD_GYM}")
        observation, info = _checked_result("reset", self.env.reset(seed=seed), 2)
        return Outcome(named(observation), info=info)

    def step(self, action: np.ndarray) -> Outcome:
        self._use_own_gl_context()
        observation, reward, terminated, truncated, info = _checked_result("step", self.env.step(action), 5)
        return Outcome(named(observation), reward, float(not terminated), bool(terminated or truncated), info)

    def render(self, camera: Camera, size: int) -> np.ndarray | None:
        if getattr(self.env, "render_mode", None) != "rgb_array":
            return None
        if self._mujoco:
            names = [self._mujoco.model.camera(index).name for index in range(self._mujoco.model.ncam)]
            if camera not in (None, *names, *range(len(names))):
                return None
            index = names.index(camera) if isinstance(camera, str) else camera
            self._mujoco.camera_id = self._own_camera if camera is None else index
            self._use_own_gl_context()
        return self.env.render() if self._mujoco or camera in (None, 0) else None

    def close(self) -> None:
        # Left to the garbage collector, these would free the textures of whichever context is then current.
        if viewer := self._use_own_gl_context():
            viewer.con.free()
        super().close()
        if viewer:
            self._mujoco.viewer, self._mujoco._viewers, viewer = None, {}, None
            gc.collect()

    def _use_own_gl_context(self) -> Any:
        """Gymnasium draws in the current context, which may be another environment's."""
        if viewer := self._mujoco and self._mujoco.viewer:
            viewer.make_context_current()
        return viewer


def _takes_seed(reset: Any) -> bool:
    parameters = inspect.signature(reset).parameters.values()
    return any(each.name == "seed" or each.kind == each.VAR_KEYWORD for each in parameters)


def _checked_result(method: str, result: Any, length: int) -> tuple[Any, ...]:
    if not isinstance(result, tuple | list) or len(result) != length:
        raise UserError(f"the environment's {method} does not return {length} values; {_OLD_GYM}")
    return tuple(result)


class DmEnvSimulator(Simulator):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        spec = env.action_spec()
        if not hasattr(spec, "dtype"):
            raise UserError(f"the actions are {spec}, and DrQ-v2 needs one array of continuous ones")
        self._set_bounds(spec, getattr(spec, "minimum", -np.inf), getattr(spec, "maximum", np.inf))

    def reset(self, seed: int) -> Outcome:
        # dm_env has no way to seed. These are its own method, the composer's generator and the suite's.
        task = getattr(self.env, "task", None)
        for holder in (self.env, getattr(self.env, "random_state", None), getattr(task, "random", None)):
            if callable(getattr(holder, "seed", None)):
                holder.seed(seed)  # type: ignore[union-attr]
        return Outcome(named(self.env.reset().observation))

    def step(self, action: np.ndarray) -> Outcome:
        step = self.env.step(action)
        return Outcome(named(step.observation), step.reward, float(step.discount), step.last())

    def render(self, camera: Camera, size: int) -> np.ndarray | None:
        try:
            return self.env.physics.render(size, size, camera_id=camera or 0)
        except (AttributeError, ValueError):
            return None


class OwnSimulator(Simulator):
    """An object with the methods of `drqv2.envs.Environment`."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.high = np.ones(env.action_shape, np.float32)
        self.low = -self.high

    def reset(self, seed: int) -> Outcome:
        self.env.seed(seed)
        return self._outcome(self.env.reset())

    def step(self, action: np.ndarray) -> Outcome:
        return self._outcome(self.env.step(action))

    def state_dict(self) -> dict[str, Any]:
        return self.env.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.env.load_state_dict(state)

    @staticmethod
    def _outcome(step: Any) -> Outcome:
        extras = dict(step.extras)
        observations = {"frame": step.frame} | {
            name: extras[name] for name in extras if "success" not in name
        }
        return Outcome(
            observations, step.reward, step.discount, step.last, extras, extras, max(step.frames, 1)
        )


def adapt(env: Any) -> Simulator:
    """Choose the adapter by what `env` has, so that it needs no base class."""
    kinds = {"action_space": GymnasiumSimulator, "action_spec": DmEnvSimulator, "action_shape": OwnSimulator}
    for attribute, kind in kinds.items():
        if hasattr(env, attribute):
            return kind(env)
    raise UserError(
        f"env._target_ returned a {type(env).__name__}, which is not a Gymnasium environment, a dm_env one "
        "or a drqv2.envs.Environment"
    )
