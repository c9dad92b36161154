"""Environment wrappers whose state is saved in snapshots."""

from copy import deepcopy
from typing import Any

import numpy as np

from drqv2.envs.interface import Environment, Step
from drqv2.envs.plain_values import decode, encode, load_attributes, save_attributes
from drqv2.errors import UserError


class Wrapper:
    """Forwards every call to `env`, and its `physics`, `source`, `action_bounds`, `step_seconds` and `frame`.

    Override `observe`, `begin_episode` or any other method, but keep the shapes of images and actions.
    Draw random numbers from `self.rng`, which is seeded with the environment. Attributes that hold plain
    values of up to 1 MB are saved in snapshots. What is changed in the model lasts for one episode.

    Attributes:
        saved_attributes: Names to save whatever their size, or else to fail.
        unsaved_attributes: Names that belong to the process, and are never saved or restored.
    """

    saved_attributes: tuple[str, ...] = ()
    unsaved_attributes: tuple[str, ...] = ()

    def __init__(self, env: Environment) -> None:
        self.env = env
        self._depth: int = env._depth + 1 if isinstance(env, Wrapper) else 1
        self._seed_rng(0)

    def __getattr__(self, name: str) -> Any:
        # Not properties, so that a subclass may assign these names.
        if name in ("physics", "source", "action_bounds", "step_seconds", "frame"):
            return getattr(self.env, name)
        return object.__getattribute__(self, name)

    def begin_episode(self) -> None:
        """Called before each reset."""

    def observe(self, step: Step) -> Step:
        """Return the result of a reset or an action, changed as you like."""
        return step

    @property
    def action_shape(self) -> tuple[int, ...]:
        return self.env.action_shape

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return self.env.frame_shape

    def reset(self) -> Step:
        self.begin_episode()
        return self.observe(self.env.reset())

    def step(self, action: np.ndarray) -> Step:
        return self.observe(self.env.step(action))

    def seed(self, seed: int) -> None:
        self.env.seed(seed)
        self._seed_rng(seed)

    def render(self, size: int = 256) -> np.ndarray:
        return self.env.render(size)

    def state_dict(self) -> dict[str, Any]:
        owner, named = type(self).__name__, self.saved_attributes
        values = {name: encode(getattr(self, name), f"{owner}.{name}") for name in named}
        values |= save_attributes(self, (*named, *self._unsaved))
        return {"env": self.env.state_dict(), "rng": self.rng.bit_generator.state, "values": values}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.env.load_state_dict(state["env"])
        self.rng.bit_generator.state = state["rng"]
        if "values" in state:
            others = dict(state["values"])
            named = {name: decode(others.pop(name)) for name in self.saved_attributes if name in others}
            load_attributes(self, others, (*self.saved_attributes, *self._unsaved))
        else:  # format 1 has only the named ones, as they are
            named = deepcopy(state["attributes"])
        for name, value in named.items():
            setattr(self, name, value)

    def close(self) -> None:
        self.env.close()

    @property
    def _unsaved(self) -> tuple[str, ...]:
        return ("env", "rng", "_depth", *self.unsaved_attributes)

    def _seed_rng(self, seed: int) -> None:
        self.rng = np.random.default_rng([seed, self._depth])  # stacked wrappers draw different numbers


class ColorTint(Wrapper):
    """Scales each colour channel by a factor within 1 ± `strength`, drawn anew for every episode."""

    def __init__(self, env: Environment, strength: float = 0.3) -> None:
        if not 0 <= strength <= 1:
            raise UserError(f"ColorTint's strength must be between 0 and 1, not {strength}")
        super().__init__(env)
        self.strength = strength
        self._gains = np.ones(3)

    def begin_episode(self) -> None:
        self._gains = self.rng.uniform(1 - self.strength, 1 + self.strength, size=3)

    def observe(self, step: Step) -> Step:
        return step._replace(
            frame=self._tint(step.frame), extras={**step.extras, "tint": self._gains.astype(np.float32)}
        )

    def render(self, size: int = 256) -> np.ndarray:
        return self._tint(self.env.render(size))

    def _tint(self, image: np.ndarray) -> np.ndarray:
        return np.minimum(image * np.resize(self._gains, image.shape[-1]), 255).astype(np.uint8)
