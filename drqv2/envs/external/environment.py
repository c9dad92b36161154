"""A `Simulator` with action repeat, actions scaled to [-1, 1], seeded episodes and images of one size."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from drqv2.envs.checks import checked_action
from drqv2.envs.contexts import find_parts
from drqv2.envs.external.images import RENDER, as_bytes, as_rgb, find_images, is_image
from drqv2.envs.external.simulators import Camera, Outcome, Simulator
from drqv2.envs.interface import Step
from drqv2.envs.proprio import proprio_vector
from drqv2.errors import UserError

_LONGEST_UNDECLARED_EPISODE, _TRUNCATIONS_COMPARED = 5000, 3


class ExternalEnvironment:
    """Implements `Environment`; `make_env` builds it and describes the arguments.

    Each episode is reset with a seed from one generator, so that is the state which a resume needs,
    with the environment's own `state_dict` if it has one.

    Attributes:
        is_exposed: Whether a wrapper has asked for `source` or `physics`, and so may change them.
    """

    def __init__(
        self,
        simulator: Simulator,
        *,
        seed: int,
        action_repeat: int,
        image_size: int,
        camera: Camera | Sequence[Camera],
        episode_frames: int | None,
        proprio: bool | Sequence[str],
        old_images: bool = False,
    ) -> None:
        self._simulator, self._action_repeat, self._image_size = simulator, action_repeat, image_size
        self._views = [camera] if isinstance(camera, Camera) else list(camera)
        self._proprio, self._frames_left = proprio, 0
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._success: float | None = None
        self.is_exposed = False
        self.action_bounds = tuple(
            each.astype(np.float32).ravel() for each in (simulator.low, simulator.high)
        )
        self.action_shape: tuple[int, ...] = (simulator.low.size,)
        self.frame_shape: tuple[int, ...] = (image_size, image_size, 3 * len(self._views))

        # Gymnasium aims its camera at the first scene that it draws, so that must be the same every time.
        self._outcome = simulator.reset(0)
        self._image_names = find_images(self._outcome.observations, only_bytes=old_images)
        self._bounds = simulator.bounds() if self._image_names else {}
        self._observe(0.0, 1.0, 0)
        simulator.find_renderers()
        if not old_images and camera in (None, RENDER):
            simulator.follow_body(self._outcome)
        self.episode_frames = episode_frames or simulator.time_limit or self._find_time_limit()
        self.seed(seed)

    @property
    def source(self) -> Any:
        """What Gymnasium or the factory made."""
        self.is_exposed = True
        return self._simulator.env

    @property
    def physics(self) -> Any:
        """dm_control's `Physics`, or the unwrapped Gymnasium environment, which has `model` and `data`."""
        return getattr(self.source, "physics", None) or getattr(self.source, "unwrapped", self.source)

    @property
    def parts(self) -> list[Any]:
        """What a wrapper may change."""
        return find_parts(self._simulator.env)

    def reset(self) -> Step:
        self._simulator.use_own_context()
        self._outcome = self._simulator.reset(int(self._random.integers(2**31)))
        self._frames_left, self._success = self.episode_frames, None
        return self._observe(reward=0.0, discount=1.0, frames=0)

    def step(self, action: np.ndarray) -> Step:
        if not self._frames_left:
            raise RuntimeError("no episode is under way; call reset() first")
        control = self._to_control(checked_action(action, self.action_shape))
        self._simulator.use_own_context()
        reward, discount, frames = 0.0, 1.0, 0
        while frames < self._action_repeat and self._frames_left:
            self._outcome = outcome = self._simulator.step(control.copy())
            reward += discount * np.asarray(outcome.reward, np.float64).item()
            discount *= outcome.discount
            frames += outcome.frames
            self._frames_left = 0 if outcome.last else max(self._frames_left - outcome.frames, 0)
            self._note_success(outcome)
        return self._observe(reward, discount, frames)

    def seed(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)

    def render(self, size: int = 256) -> np.ndarray:
        self._simulator.use_own_context()
        return as_rgb(self._image(self._views[0], size), size)

    def state_dict(self) -> dict[str, Any]:
        return {"random": self._random.bit_generator.state, "layers": self._simulator.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._random.bit_generator.state = state["random"]
        if "layers" in state:
            self._simulator.load_state_dict(state["layers"])
        elif state["simulator"]:  # format 1 has only that of a `drqv2.envs.Environment`, as it is
            self._simulator.env.load_state_dict(state["simulator"])
        self._frames_left = 0

    def close(self) -> None:
        self._simulator.close()

    def _to_control(self, action: np.ndarray) -> np.ndarray:
        low, high = self._simulator.low, self._simulator.high
        return np.clip(low + (high - low) * (action.reshape(low.shape) + 1) / 2, low, high).astype(low.dtype)

    def _note_success(self, outcome: Outcome) -> None:
        """`success` counts if it was ever true (Meta-World's rule), and `is_success` at the end."""
        if "is_success" in outcome.info:
            self._success = float(bool(outcome.info["is_success"]))
        elif "success" in outcome.info:
            self._success = float(bool(self._success or outcome.info["success"]))

    def _observe(self, reward: float, discount: float, frames: int) -> Step:
        images = [self._image(view, self._image_size) for view in self._views]
        extras = dict(self._outcome.extras)
        if self._proprio:
            seen = [self._image_name(view) for view in self._views]
            observations = self._outcome.observations.items()
            others = {name: value for name, value in observations if not (name in seen or is_image(value))}
            extras["proprio"] = self._same_shape("proprio", proprio_vector(others, self._proprio))
        if self._success is not None:
            extras["success"] = np.array(self._success, np.float32)
        self.last_frame = np.dstack([as_rgb(image, self._image_size) for image in images])
        return Step(self.last_frame.copy(), reward, discount, not self._frames_left, extras, frames)

    def _image_name(self, camera: Camera) -> str | None:
        """The image observation with this name or index."""
        names = self._image_names
        choices: dict[Camera, str] = {**{name: name for name in names}, **dict(enumerate(names))}
        return choices.get(camera or 0)

    def _image(self, camera: Camera, size: int) -> np.ndarray:
        """The camera's image observation, or else what the simulator renders."""
        image: Any = None
        if name := self._image_name(camera):
            if name not in self._outcome.observations:
                raise UserError(f"the environment's observations no longer have the image {name!r}")
            is_first = f"camera {camera or 0}" not in self._shapes
            image = as_bytes(name, self._outcome.observations[name], self._bounds.get(name), is_first)
        elif camera == RENDER or not self._image_names:
            image = self._simulator.render(None if camera == RENDER else camera, size)
        if image is None and camera is not None:
            listed = f"; its image observations are {self._image_names}" if self._image_names else ""
            raise UserError(f"camera={camera!r} is not one of this environment's cameras{listed}")
        if image is None:
            raise UserError(
                "the environment gives no image: it needs an image among its observations, "
                'or render_mode="rgb_array"'
            )
        if not is_image(image):
            found = f"{np.asarray(image).dtype} of shape {np.shape(image)}"
            raise UserError(f"the environment rendered {found}, which is not a uint8 image")
        return self._same_shape(f"camera {camera or 0}", image) if size == self._image_size else image

    def _same_shape(self, name: str, array: np.ndarray) -> np.ndarray:
        if (first := self._shapes.setdefault(name, array.shape)) != array.shape:
            raise UserError(f"the shape of the environment's {name} changed from {first} to {array.shape}")
        return array

    def _find_time_limit(self) -> int:
        """Where episodes are cut off. A truncation may have other causes, so several must agree."""
        limit = self._frames_until_truncation(0)
        if not limit or any(
            self._frames_until_truncation(seed) != limit for seed in range(1, _TRUNCATIONS_COMPARED)
        ):
            raise UserError(
                "the environment has no time limit of its own; set one, such as episode_frames=1000"
            )
        return limit

    def _frames_until_truncation(self, seed: int) -> int | None:
        """An episode that terminates says nothing of how long others last, so it is passed over."""
        control, seeds = self._to_control(np.zeros(self.action_shape)), np.random.default_rng(seed)
        frames, is_over = 0, True
        for _ in range(_LONGEST_UNDECLARED_EPISODE):
            if is_over:
                self._simulator.reset(int(seeds.integers(2**31)))
                frames = 0
            outcome = self._simulator.step(control.copy())
            frames, is_over = frames + outcome.frames, outcome.last
            if outcome.last and outcome.discount:
                return frames
        return None
