"""Other libraries' buffers as contenders. Each is imported only in the process that measures it."""

from typing import Any

import numpy as np
from replay_peers.workload import (
    ACTION_SHAPE,
    DISCOUNT,
    EPISODE_STEPS,
    FRAME_SHAPE,
    FRAME_STACK,
    STACK_SHAPE,
    Step,
    Workload,
)

# Stable-Baselines3 refuses to tell time limits from terminations once it shares obs with next_obs.
_SHARED_NEXT = {"optimize_memory_usage": True, "handle_timeout_termination": False}


class StableBaselines3:
    def __init__(self, workload: Workload, kind: str) -> None:
        from gymnasium.spaces import Box
        from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer

        self._batch_size = workload.batch_size
        common = (workload.capacity, Box(0, 255, STACK_SHAPE, np.uint8), Box(-1, 1, ACTION_SHAPE), "cpu")
        self._buffer: Any
        if kind == "n-step":
            self._buffer = NStepReplayBuffer(*common, n_steps=workload.nstep, gamma=DISCOUNT)
        elif kind == "optimize_memory_usage":
            self._buffer = ReplayBuffer(*common, **_SHARED_NEXT)
        else:
            from sb3_extra_buffers.compressed import CompressedReplayBuffer

            self._buffer = CompressedReplayBuffer(*common, compression_method=kind, **_SHARED_NEXT)

    def add(self, step: Step) -> None:
        outcome = np.array([step.reward]), np.array([step.last]), [{"TimeLimit.truncated": step.last}]
        self._buffer.add(step.obs[None], step.next_obs[None], step.action[None], *outcome)

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        batch = self._buffer.sample(self._batch_size)
        return batch.observations.numpy(), batch.next_observations.numpy()


class Cpprb:
    """One-step transitions: its `Nstep` does not work together with `next_of`."""

    def __init__(self, workload: Workload) -> None:
        from cpprb import ReplayBuffer

        self._batch_size = workload.batch_size
        pixels = {"shape": (*FRAME_SHAPE, FRAME_STACK), "dtype": np.uint8}  # it wants the stack last
        fields = {"obs": pixels, "act": {"shape": ACTION_SHAPE}, "rew": {}, "done": {}}
        self._buffer = ReplayBuffer(workload.capacity, fields, next_of="obs", stack_compress="obs")

    def add(self, step: Step) -> None:
        obs, next_obs = (np.moveaxis(x, 0, -1) for x in (step.obs, step.next_obs))
        self._buffer.add(obs=obs, next_obs=next_obs, act=step.action, rew=step.reward, done=0)
        if step.last:
            self._buffer.on_episode_end()

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        batch = self._buffer.sample(self._batch_size)
        return batch["obs"], batch["next_obs"]


class TorchRLStacks:
    """Its plain storage of whole one-step transitions."""

    def __init__(self, workload: Workload) -> None:
        from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer

        storage = LazyTensorStorage(workload.capacity)
        self._buffer = TensorDictReplayBuffer(storage=storage, batch_size=workload.batch_size)

    def add(self, step: Step) -> None:
        self._buffer.add(_tensordict(step, obs=step.obs, next_obs=step.next_obs))

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        batch = self._buffer.sample()
        return batch["obs"].numpy(), batch["next_obs"].numpy()


class TorchRLSlices:
    """Each frame once, drawn as slices of an episode, of which `obs` and `next_obs` are overlapping views.

    The stacks at an episode's start, which repeat its first frame, are never drawn.
    """

    def __init__(self, workload: Workload) -> None:
        from torchrl.data import LazyTensorStorage, SliceSampler, TensorDictReplayBuffer

        self._length, self._episode = FRAME_STACK + workload.nstep, 0
        self._weights = DISCOUNT ** np.arange(workload.nstep, dtype=np.float32)
        self._buffer = TensorDictReplayBuffer(
            storage=LazyTensorStorage(workload.capacity + workload.capacity // EPISODE_STEPS),
            sampler=SliceSampler(slice_len=self._length, traj_key="episode", cache_values=True),
            batch_size=workload.batch_size * self._length,
        )

    def add(self, step: Step) -> None:
        self._episode += step.first
        for frame in [step.frame, step.next_frame] if step.first else [step.next_frame]:
            self._buffer.add(_tensordict(step, frame=frame, episode=self._episode))

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        batch = self._buffer.sample()
        self.returns = batch["reward"].numpy().reshape(-1, self._length)[:, FRAME_STACK:] @ self._weights
        frames = batch["frame"].numpy().reshape(-1, self._length, *FRAME_SHAPE)
        return frames[:, :FRAME_STACK], frames[:, -FRAME_STACK:]


def _tensordict(step: Step, **fields: Any) -> Any:
    from tensordict import TensorDict

    return TensorDict({"action": step.action, "reward": np.float32(step.reward), **fields}, [])
