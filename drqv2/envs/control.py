"""A DeepMind Control task with action repeat, actions scaled to [-1, 1], and image observations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from drqv2.envs.absl_logging import quiet_logging
from drqv2.envs.cameras import Cameras
from drqv2.envs.checks import checked_action
from drqv2.envs.contexts import use_context
from drqv2.envs.interface import VIDEO_SIZE, PhysicsDivergenceError, Step
from drqv2.envs.proprio import proprio_vector
from drqv2.envs.scenes import Scene
from drqv2.envs.simulator import PhysicsError, load_simulator
from drqv2.envs.tasks import Task

UNBOUNDED = 1e10  # how MuJoCo reports an actuator without limits


class ControlEnvironment:
    """Implements `Environment`; `make_env` builds it and describes the arguments.

    An episode depends only on the actions and on one random generator, so that is all `state_dict` holds.
    """

    def __init__(
        self,
        task: Task,
        *,
        seed: int,
        action_repeat: int,
        image_size: int,
        camera: int | str | Sequence[int | str],
        episode_frames: int,
        proprio: bool | Sequence[str] = False,
    ) -> None:
        self._action_repeat = action_repeat
        self._image_size = image_size
        self._views = [camera] if isinstance(camera, int | str) else list(camera)
        self._proprio = proprio
        self._episode_frames = episode_frames
        self._frames_left = 0
        self.scenes: list[Scene] = []  # the wrappers that take part in rendering

        self._random = np.random.RandomState()
        self.seed(seed)
        self._simulator = load_simulator(task, self._random, observed=bool(proprio))
        self._make_cameras()
        for view in self._views:
            self._cameras.check(view)

        bounds = self._simulator.action_spec()
        self._low = np.where(bounds.minimum <= -UNBOUNDED, -1, bounds.minimum).astype(np.float32)
        high = np.where(bounds.maximum >= UNBOUNDED, 1, bounds.maximum).astype(np.float32)
        self._half_range = (high - self._low).astype(np.float64) / 2

        self.action_bounds = self._low, high
        self.action_shape: tuple[int, ...] = bounds.shape
        self.frame_shape: tuple[int, ...] = (image_size, image_size, 3 * len(self._views))

    @property
    def physics(self) -> Any:
        """dm_control's `Physics`. Manipulation tasks replace it at every reset."""
        return self._simulator.physics

    @property
    def parts(self) -> list[Any]:
        """What a wrapper may change."""
        return [self.physics.model.ptr]

    @property
    def step_seconds(self) -> float:
        """Simulated time that one action lasts."""
        return self._simulator.control_timestep() * self._action_repeat

    def skip_episode(self) -> None:
        """Advance the random generator by one episode, without rendering. A task uses it only at reset."""
        self._frames_left = 0
        use_context(self.physics)  # a reset may upload a terrain, or free the old model's textures
        try:
            with quiet_logging():
                self._outcome = self._simulator.reset()
        except PhysicsError as error:
            raise PhysicsDivergenceError(f"the physics diverged during a reset: {error}") from error
        finally:
            if self.physics is not self._cameras_physics:
                self._make_cameras()

    def reset(self) -> Step:
        self.skip_episode()
        self._frames_left = self._episode_frames
        return self._observe(reward=0.0, discount=1.0, frames=0)

    def step(self, action: np.ndarray) -> Step:
        if not self._frames_left:
            raise RuntimeError("no episode is under way; call reset() first")
        control = self._to_control(action)
        reward, discount, frames = 0.0, 1.0, 0
        while frames < self._action_repeat and self._frames_left:
            try:
                self._outcome = outcome = self._simulator.step(control)
            except PhysicsError as error:
                self._frames_left = 0
                raise PhysicsDivergenceError(f"the physics diverged: {error}") from error
            reward += discount * float(outcome.reward)
            discount *= float(outcome.discount)
            frames += 1
            self._frames_left = 0 if outcome.last() else self._frames_left - 1
        return self._observe(reward, discount, frames)

    def seed(self, seed: int) -> None:
        self._random.seed(seed % 2**32)  # a RandomState takes 32 bits

    def frame(self) -> np.ndarray:
        """Render the image of the agent's cameras."""
        return np.dstack([self._cameras.render(view, self._image_size, self.scenes) for view in self._views])

    def render(self, size: int = VIDEO_SIZE) -> np.ndarray:
        return self._cameras.render(0, size, self.scenes)

    def state_dict(self) -> dict[str, Any]:
        algorithm, key, *position = self._random.get_state()
        return {"random": [algorithm, np.asarray(key).tolist(), *position]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._random.set_state(tuple(state["random"]))
        self._frames_left = 0

    def close(self) -> None:
        use_context(self.physics)
        self.physics.free()

    def _make_cameras(self) -> None:
        self._cameras_physics = self.physics
        self._cameras = Cameras(self.physics, self._image_size)

    def _to_control(self, action: np.ndarray) -> np.ndarray:
        action = checked_action(action, self.action_shape)
        return (self._low + self._half_range * (action + 1)).astype(np.float32)

    def _observe(self, reward: float, discount: float, frames: int) -> Step:
        extras = {"physics_state": self.physics.get_state().astype(np.float32)}
        if self._proprio:
            extras["proprio"] = proprio_vector(self._outcome.observation, self._proprio)
        self.last_frame = self.frame()
        return Step(self.last_frame.copy(), reward, discount, not self._frames_left, extras, frames)
