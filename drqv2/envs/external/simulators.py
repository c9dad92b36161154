"""One interface over Gymnasium's, dm_env's and this package's environments."""

import gc
import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from drqv2.envs.contexts import find_parts, free_contexts, renderers, use_context
from drqv2.envs.plain_values import decode, encode, load_attributes, save_attributes
from drqv2.errors import UserError

Camera = int | str | None
_TRACKING_CAMERA = 1  # mujoco.mjtCamera.mjCAMERA_TRACKING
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
    observation = getattr(observation, "spaces", observation)  # Gymnasium's Dict and Tuple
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
        self._renderers: list[Any] = []
        self._mujoco: Any = None  # Gymnasium's renderer

    def reset(self, seed: int) -> Outcome:
        raise NotImplementedError

    def step(self, action: np.ndarray) -> Outcome:
        raise NotImplementedError

    def render(self, camera: Camera, size: int) -> np.ndarray | None:
        """An image of any size, or None if there is no such camera."""
        return None

    def bounds(self) -> dict[str, tuple[float, float]]:
        """The lowest and the highest value of each observation that declares them."""
        return {}

    def follow_body(self, first: Outcome) -> None:
        """Have the default camera follow a body that walks away. Call it after the first image."""

    def state_dict(self) -> list[Any]:
        """The state of each layer: its own `state_dict`, or the plain attributes of a user's wrapper."""
        return [
            encode(layer.state_dict(), f"{type(layer).__name__}.state_dict()")
            if _has_state(layer)
            else save_attributes(layer)
            for layer in self._stateful_layers()
        ]

    def load_state_dict(self, states: list[Any]) -> None:
        if len(layers := self._stateful_layers()) != len(states):
            raise UserError("the environment has gained or lost a wrapper or a state_dict since it was saved")
        for layer, state in zip(layers, states, strict=True):
            if _has_state(layer):
                layer.load_state_dict(decode(state))
            else:
                load_attributes(layer, state)

    def find_renderers(self) -> None:
        """Call it after the first image, for which the environment may have made one."""
        self._renderers = renderers(find_parts(self.env))

    def close(self) -> None:
        self.find_renderers()
        for renderer in self._renderers:
            free_contexts(renderer)
        if hasattr(self.env, "close"):
            self.env.close()
        if self._renderers:  # what is collected later would free the textures of another environment
            self.env = self._mujoco = renderer = None
            self._renderers = []
            gc.collect()

    def use_own_context(self) -> None:
        for renderer in self._renderers:
            use_context(renderer)

    def _stateful_layers(self) -> list[Any]:
        """Return, from the outermost inwards, the user's wrappers and whatever has a `state_dict`."""
        layers, layer = [], self.env
        while hasattr(layer, "step"):
            attributes = getattr(layer, "__dict__", {})
            inner = attributes.get("env", attributes.get("_env"))
            is_users_wrapper = hasattr(inner, "step") and not type(layer).__module__.startswith("gymnasium.")
            if is_users_wrapper or _has_state(layer):
                layers.append(layer)
            layer = None if inner is layer else inner
        return layers

    def _set_bounds(self, space: Any, low: Any, high: Any) -> None:
        if low is None or np.dtype(space.dtype).kind != "f":
            raise UserError(f"the actions are {space}, and DrQ-v2 needs one array of continuous ones")
        self.low, self.high = (np.broadcast_to(np.asarray(b, space.dtype), space.shape) for b in (low, high))
        if not (np.abs([self.low, self.high], dtype=np.float64) < 1e10).all():
            raise UserError(f"the actions are unbounded, {space}; give them finite bounds")


def _has_state(layer: Any) -> bool:
    return all(callable(getattr(type(layer), name, None)) for name in ("state_dict", "load_state_dict"))


def _bounds(spaces: Any, low: str, high: str) -> dict[str, tuple[float, float]]:
    bounded = {name: space for name, space in named(spaces).items() if hasattr(space, low)}
    return {
        name: (float(np.min(getattr(space, low))), float(np.max(getattr(space, high))))
        for name, space in bounded.items()
        if np.size(getattr(space, low))
    }


class GymnasiumSimulator(Simulator):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        space = env.action_space
        self._set_bounds(space, getattr(space, "low", None), getattr(space, "high", None))
        self.time_limit = getattr(getattr(env, "spec", None), "max_episode_steps", None)
        self._mujoco = getattr(getattr(env, "unwrapped", env), "mujoco_renderer", None)

    def reset(self, seed: int) -> Outcome:
        if not _takes_seed(self.env.reset):
            raise UserError(f"the environment's reset takes no seed; {_OLD_GYM}")
        observation, info = _checked_result("reset", self.env.reset(seed=seed), 2)
        return Outcome(named(observation), info=info)

    def step(self, action: np.ndarray) -> Outcome:
        observation, reward, terminated, truncated, info = _checked_result("step", self.env.step(action), 5)
        return Outcome(named(observation), reward, float(not terminated), bool(terminated or truncated), info)

    def render(self, camera: Camera, size: int) -> np.ndarray | None:
        if getattr(self.env, "render_mode", None) != "rgb_array":
            return None
        if camera is None or not self._mujoco:
            return self.env.render() if camera in (None, 0) else None
        names = self._camera_names()
        if camera not in (*names, *range(len(names))):
            return None
        own, self._mujoco.camera_id = (
            self._mujoco.camera_id,
            names.index(camera) if camera in names else camera,
        )
        image = self.env.render()
        self._mujoco.camera_id = own
        return image

    def bounds(self) -> dict[str, tuple[float, float]]:
        return _bounds(getattr(self.env, "observation_space", None), "low", "high")

    def follow_body(self, first: Outcome) -> None:
        renderer, task = self._mujoco, getattr(self.env, "unwrapped", self.env)
        if not (renderer and renderer.viewer and renderer.camera_id == -1):
            return
        view = renderer.default_cam_config or {}
        modules = map(inspect.getmodule, type(task).__mro__)
        if any(view is getattr(module, "DEFAULT_CAMERA_CONFIG", None) for module in modules):
            view = {}  # the user did not choose it
        if getattr(task, "camera_id", None) is not None or "lookat" in view:
            return
        has_camera = "track" in self._camera_names()
        if has_camera and not view:
            renderer.camera_id = self._camera_names().index("track")
        elif has_camera or "x_position" in first.info:
            renderer.camera_id = None  # Gymnasium then leaves the camera's type alone
            renderer.viewer.cam.type, renderer.viewer.cam.trackbodyid = _TRACKING_CAMERA, 1

    def _camera_names(self) -> list[Any]:
        return [self._mujoco.model.camera(index).name for index in range(self._mujoco.model.ncam)]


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

    def bounds(self) -> dict[str, tuple[float, float]]:
        specs = self.env.observation_spec() if hasattr(self.env, "observation_spec") else {}
        return _bounds(specs, "minimum", "maximum")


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
