"""The replay buffer inside Stable-Baselines3's SAC, TD3 and DQN.

DQN("CnnPolicy", env, replay_buffer_class=FrameReplayBuffer,
    replay_buffer_kwargs={"frame_stack": 4, "memory_bytes": 1_500_000_000})
"""

from contextlib import suppress
from typing import Any, NoReturn

import numpy as np
import torch
from numpy.typing import ArrayLike

from replay.buffer import ReplayBuffer
from replay.core.checks import StepChecks
from replay.core.layout import Layout
from replay.core.sampling import Batch
from replay.core.stacks import StackLayout, without_padding
from replay.settings import Settings
from replay.system.interrupts import uninterrupted

try:
    from gymnasium import spaces
    from stable_baselines3.common import buffers
    from stable_baselines3.common.type_aliases import ReplayBufferSamples
    from stable_baselines3.common.vec_env import VecNormalize
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"{error}; replay.sb3 needs the sb3 extra, or: pip install stable-baselines3", name=error.name
    ) from error

OPTIONS = (
    "batch_size",
    "codec",
    "compression_level",
    "directory",
    "memory_bytes",
    "min_episode_steps",
    "num_workers",
    "priority_exponent",
    "seed",
)
_ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


class FrameReplayBuffer(buffers.ReplayBuffer):
    """Stores each frame of stacked uint8 observations once, compressed if `memory_bytes` is given.

    `n_steps` and `gamma` are those of Stable-Baselines3's `NStepReplayBuffer`. `OPTIONS` are passed on to
    `replay.ReplayBuffer`.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        frame_stack: int,
        stack_axis: int | None = None,
        n_steps: int = 1,
        gamma: float | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(observation_space, spaces.Box):
            _refuse(f"{type(observation_space).__name__} observations", "they must be a Box of uint8")
        if observation_space.dtype != np.uint8:
            _refuse(f"{observation_space.dtype} observations", "keep pixels as uint8, and unnormalised")
        if optimize_memory_usage:
            _refuse("optimize_memory_usage=True", "leave it out, as each frame is stored once anyway")
        if unknown := sorted(options.keys() - OPTIONS):
            _refuse(unknown[0], f"it takes frame_stack, stack_axis, n_steps, gamma, {', '.join(OPTIONS)}")
        if n_steps != 1 and gamma is None:
            raise ValueError(f"n_steps={n_steps} needs the model's gamma in replay_buffer_kwargs too")
        if gamma is not None and not 0 <= gamma <= 1:
            raise ValueError(f"gamma must be between 0 and 1, not {gamma}")

        # Not the parent's constructor, which allocates the arrays that this class replaces.
        per_env = max(buffer_size // n_envs, 1)
        buffers.BaseBuffer.__init__(self, per_env, observation_space, action_space, device, n_envs)
        self.optimize_memory_usage = False
        self.handle_timeout_termination = handle_timeout_termination
        self.n_steps, self.gamma = n_steps, gamma
        self._stacks = StackLayout(observation_space.shape, frame_stack, stack_axis)
        self._keywords = {
            "capacity": per_env * n_envs,
            "frame_shape": self._stacks.frame_shape,
            "action_shape": (self.action_dim,),
            "action_dtype": self._maybe_cast_dtype(action_space.dtype),
            "frame_stack": frame_stack,
            "num_envs": n_envs,
            "nstep": n_steps,
            "window": n_steps,  # rewards are summed here, because VecNormalize clips each one first
            "discount": 1.0,  # so that a batch's discount is 0 exactly where an episode terminated
            "sample_unfinished": True,
            "short_windows": True,
            "codec": "raw" if options.get("memory_bytes") is None else "compressed",
            "batch_size": 32,  # only `sample` is told the real size, and draws as many of these as it needs
            "min_episode_steps": 10,
            "seed": np.random.randint(2**31),  # follows the model's seed
            **options,
        }
        Layout(Settings(**self._keywords))  # refuses bad settings now
        self._replay: ReplayBuffer | None = None
        self._latest: dict[int, np.ndarray] = {}  # the newest observation of each open episode

    @property
    def replay(self) -> ReplayBuffer:
        """The buffer underneath. It is reserved at first use, so a model that only acts pays nothing."""
        if self._replay is None:
            self._replay = ReplayBuffer(**self._keywords)
        return self._replay

    @uninterrupted
    def add(
        self,
        obs: np.ndarray,
        next_obs: np.ndarray,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        obs, next_obs = self._pixels(obs), self._pixels(next_obs)
        stacks, next_stacks = self._sliding_stacks(obs, next_obs)
        actions = np.asarray(action).reshape(self.n_envs, self.action_dim)
        actions = actions.astype(self.replay.settings.action_dtype)
        reward, done = _assigned(reward, (self.n_envs,)), _assigned(done, (self.n_envs,))
        timeouts = _assigned(
            [info.get("TimeLimit.truncated", False) for info in infos]
            if self.handle_timeout_termination
            else 0,
            (self.n_envs,),
        )
        checks, steps = StepChecks(self.replay.settings), []
        for env in range(self.n_envs):  # all are checked before any is stored
            steps.append(checks.step(actions[env], reward[env], float(timeouts[env] or not done[env])))
        for env, step in enumerate(steps):
            latest = self._latest.pop(env, None)
            # Also true after a reset that no `done` announced, as when `learn` is called again.
            if latest is None or not np.array_equal(latest, obs[env]):
                *earlier, frame = without_padding(stacks[env])
                self.replay.end_episode(env)
                self.replay.start_episode(frame, earlier=earlier, env=env)
            self.replay.add(next_stacks[env, -1], **step, env=env)
            if not done[env]:
                self._latest[env] = next_obs[env].copy()
        self.pos = (self.pos + 1) % self.buffer_size
        self.full |= self.pos == 0

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> ReplayBufferSamples:
        if self._keywords.get("priority_exponent") is not None:
            _refuse("sample() with priority_exponent", "the model must call sample_prioritised()")
        return self._sample(batch_size, env)[0]

    def sample_prioritised(
        self, batch_size: int, importance_exponent: float, env: VecNormalize | None = None
    ) -> tuple[ReplayBufferSamples, np.ndarray, torch.Tensor]:
        """A batch, its ids for `replay.update_priorities`, and its importance weights, (batch_size, 1)."""
        if batch_size != self.replay.settings.batch_size:  # weights are relative to one batch's largest
            raise ValueError(f"sample_prioritised needs batch_size={batch_size} in replay_buffer_kwargs too")
        samples, batch = self._sample(batch_size, env, importance_exponent)
        return samples, np.asarray(batch.ids), torch.as_tensor(batch.weight, device=self.device)

    def _sample(
        self, batch_size: int, env: VecNormalize | None, importance_exponent: float | None = None
    ) -> tuple[ReplayBufferSamples, Batch]:
        if batch_size < 0:
            raise ValueError(f"batch_size must not be negative, but is {batch_size}")
        obs, next_obs = (np.empty((batch_size, *self._stacks.shape), np.uint8) for _ in range(2))
        parts = []
        for start in range(0, max(batch_size, 1), self.replay.settings.batch_size):
            batch = self.replay.sample(importance_exponent)
            for whole, part in ((obs, batch.obs), (next_obs, batch.next_obs)):
                self._stacks.frames(whole)[start : start + len(part)] = part[: batch_size - start]
            parts.append((batch.action, batch.extras["reward_window"][..., 0], batch.discount, batch.steps))
        actions, rewards, alive, steps = (np.concatenate(p)[:batch_size] for p in zip(*parts, strict=True))

        powers = np.float32(1 if self.gamma is None else self.gamma) ** np.arange(
            self.n_steps + 1, dtype="f4"
        )
        weights = powers[:-1] * (np.arange(self.n_steps) < steps)
        returns = (self._normalize_reward(rewards, env) * weights).sum(axis=1, keepdims=True)
        fields = [
            self._normalize_obs(obs, env),
            actions,
            self._normalize_obs(next_obs, env),
            1 - alive,
            returns,
        ]
        if self.gamma is not None:  # otherwise the model uses its own
            fields.append(powers[steps])
        return ReplayBufferSamples(*(torch.as_tensor(field, device=self.device) for field in fields)), batch

    def size(self) -> int:
        """Transitions held per environment."""
        return 0 if self._replay is None else len(self._replay) // self.n_envs

    def reset(self) -> None:
        """Empty the buffer, and give its memory back until the next step is added."""
        super().reset()
        if self._replay is not None:
            self._replay.close()
        self._replay, self._latest = None, {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_latest": {}}  # a pickled replay has no episode open

    def __getattr__(self, name: str) -> NoReturn:
        hint = (
            ": frames are stored once, not as arrays of transitions; use sample()" if name in _ARRAYS else ""
        )
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}{hint}")

    def _get_samples(self, batch_inds: np.ndarray, env: VecNormalize | None = None) -> NoReturn:
        _refuse("sampling by index", "use sample()")

    def _pixels(self, observations: ArrayLike) -> np.ndarray:
        """The observations as uint8 (n_envs, *shape), from anything that holds exactly such values."""
        given, expected = np.asarray(observations), (self.n_envs, *self._stacks.shape)
        if given.shape == expected and given.dtype == np.uint8:
            return given
        with suppress(ValueError), np.errstate(invalid="ignore"):
            pixels = _assigned(given, expected, np.uint8)
            if (pixels == given).all():
                return pixels
        raise ValueError(
            f"this buffer has n_envs={self.n_envs}, so observations must be whole numbers from 0 to 255 of "
            f"shape {expected}, not {given.dtype} {given.shape}"
        )

    def _sliding_stacks(self, obs: np.ndarray, next_obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        layout = self._stacks
        stacks, next_stacks = layout.frames(obs), layout.frames(next_obs)
        if not np.array_equal(stacks[:, 1:], next_stacks[:, :-1]):
            raise ValueError(
                f"the observations are not sliding stacks of {layout.count} frames along axis {layout.axis} "
                f"of {layout.shape}, their shape inside the model: "
                "check frame_stack and stack_axis, and that no wrapper changes the pixels after stacking"
            )
        return stacks, next_stacks


def _assigned(values: ArrayLike, shape: tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
    """Broadcast and cast by assignment, as the stock buffer does."""
    array: np.ndarray = np.empty(shape, dtype)
    array[...] = np.asarray(values)
    return array


def _refuse(what: str, advice: str) -> NoReturn:
    raise ValueError(f"FrameReplayBuffer does not support {what}: {advice}")
