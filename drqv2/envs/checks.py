"""The outermost layer: it checks what wrappers return, and undoes what they do to the simulator."""

from typing import Any

import numpy as np
from PIL import Image

from drqv2.envs.interface import Environment, Step
from drqv2.envs.saved_model import SavedModel
from drqv2.envs.wrappers import Wrapper
from drqv2.errors import DivergenceError, UserError

_LARGEST_REWARD = float(np.finfo(np.float32).max)  # the replay stores float32


def checked_action(action: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The action as float64. Raises `DivergenceError` if it is not finite."""
    action = np.asarray(action, dtype=np.float64)
    if action.shape != shape:
        raise ValueError(f"expected an action of shape {shape}, not {action.shape}")
    if not np.isfinite(action).all():
        raise DivergenceError(f"the action is not finite: {action.tolist()}")
    return action


def _renders(wrapper: Environment) -> bool:
    return isinstance(wrapper, Wrapper) and type(wrapper).render is not Wrapper.render


class CheckedEnvironment:
    """A proxy for `env`, with the same attributes and the same `state_dict`, and checks every `Step`.

    `reset` and `step` raise `DivergenceError` for a reward that is not finite, and `UserError` for a
    discount outside [0, 1] or an image that is not uint8 of shape `frame_shape`. The message names the
    wrappers. Every episode begins from the model that the wrappers' constructors left.
    """

    def __init__(self, env: Environment, task: Environment | None = None) -> None:
        for name in ("frame_shape", "action_shape"):
            if (shape := tuple(getattr(env, name))) != (planned := tuple(getattr(task or env, name))):
                raise UserError(
                    f"a wrapper changes {name} from {planned} to {shape}, which the memory plan and the "
                    "agent cannot follow; crop or convert images in agent.encoder, and actions in the agent"
                )
        self._env: Environment = env._env if isinstance(env, CheckedEnvironment) else env
        self._image_shape = tuple(env.frame_shape)
        self._layers = [self._env]  # from the outermost wrapper to the task
        while (inner := getattr(self._layers[-1], "env", None)) is not None:
            self._layers.append(inner)
        self._is_plain_task = len(self._layers) == 1 and hasattr(type(self._env), "skip_episode")
        self._saved: SavedModel = (
            env._saved
            if isinstance(env, CheckedEnvironment)
            else SavedModel(() if self._is_plain_task else getattr(self.innermost, "parts", ()))
        )
        self._frame: np.ndarray | None = None
        self._films_frames = False

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_env"), name)

    def reset(self) -> Step:
        # Restore the model only if a wrapper may have changed it. An environment's own changes must last.
        if len(self._layers) > 1 and getattr(self.innermost, "is_exposed", True):
            self._saved.restore_model()
        return self._check_image(self._env.reset())

    def step(self, action: np.ndarray) -> Step:
        step = self._check_image(self._env.step(action))
        if not abs(self._number("reward", step.reward)) <= _LARGEST_REWARD:
            raise DivergenceError(f"{self._source} returned a reward of {step.reward}, which is not finite")
        if not 0 <= self._number("discount", step.discount) <= 1:
            raise UserError(f"{self._source} returned a discount of {step.discount}, outside [0, 1]")
        return step

    def render(self, size: int = 256) -> np.ndarray:
        """Once a wrapper with no `render` of its own has changed the agent's image, return that, enlarged."""
        if self._frame is not None and not self._films_frames and not all(map(_renders, self._layers[:-1])):
            self._films_frames = not np.array_equal(self._frame, getattr(self.innermost, "last_frame", 0))
        if self._frame is None or not self._films_frames:
            return self._env.render(size)
        return np.array(Image.fromarray(self._frame[..., :3]).resize((size, size), Image.Resampling.NEAREST))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Load the state into the simulator as it was built, so that earlier episodes leave no trace."""
        self._saved.restore_model()
        self._saved.restore_numbers()
        self._env.load_state_dict(state)

    def skip_episode(self) -> None:
        """Advance the state as `reset` does. Only a task without wrappers can leave out the image."""
        if self._is_plain_task:
            self._env.skip_episode()  # type: ignore[attr-defined]
            return
        try:
            self.reset()
        finally:
            self.load_state_dict(self._env.state_dict())

    def close(self) -> None:
        self._saved = SavedModel(())
        self._env.close()

    @property
    def innermost(self) -> Environment:
        return self._layers[-1]

    def seed_wrappers(self, seed: int) -> None:
        """Seed each wrapper's `rng`, and nothing else. Unlike `seed`, this is safe during an episode."""
        for layer in self._layers:
            if isinstance(layer, Wrapper):
                layer._seed_rng(seed)

    @property
    def _source(self) -> str:
        names = [type(layer).__name__ for layer in reversed(self._layers[:-1])]
        if len(names) > 1:
            return f"one of the wrappers {', '.join(names)}"
        return f"the wrapper {names[0]}" if names else "the environment"

    def _check_image(self, step: Step) -> Step:
        if not hasattr(step, "frame"):
            raise UserError(f"{self._source} returned {type(step).__name__}, not a drqv2.envs.Step")
        image = step.frame
        if not isinstance(image, np.ndarray):
            found = type(image).__name__
        elif image.dtype != np.uint8 or image.shape != self._image_shape:
            found = f"{image.dtype} of shape {image.shape}"
        else:
            self._frame = image
            return step
        raise UserError(
            f"{self._source} returned an image that is {found}, not a uint8 array of shape "
            f"{self._image_shape}; crop or convert images in agent.encoder"
        )

    def _number(self, name: str, value: Any) -> float:
        try:
            return float(np.asarray(value).item() + 0.0)
        except (TypeError, ValueError):
            raise UserError(f"{self._source} returned a {name} of {value!r}, not a number") from None
