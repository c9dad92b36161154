"""Stand-ins for a fast GPU, which leave little in a training run but the loop's own cost."""

import time
from typing import Any

import numpy as np
from recording import record

from drqv2.agent import Batch, DrQV2Agent
from drqv2.data import cache, device_replay
from drqv2.envs import Environment, Step, Wrapper

UPDATE_SECONDS, QUEUED_SECONDS = 0.010, 0.003
EPISODE_STEPS = 500


class SleepingAgent(DrQV2Agent):
    """Has the real agent's state to snapshot and as many metrics to log, but sleeps instead of learning."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        # A card would gather and stack the images, as part of the update's time.
        cache.ImageCache.gather = lambda self, indices: indices
        device_replay._observations = lambda frames, settings: (frames, frames, None)
        device_replay.same_batch = lambda *batches: True

    def act(self, obs: np.ndarray, step: int, eval_mode: bool) -> np.ndarray:
        return np.zeros(self.action_dim, np.float32)

    def update(self, batch: Batch, step: int) -> dict[str, Any]:
        start = time.perf_counter()
        time.sleep(UPDATE_SECONDS)
        return {"slept": time.perf_counter() - start} | _metrics(batch)


class QueuingAgent(SleepingAgent):
    """An update queues its time and returns, and acting waits for the queue. Evaluation acts for real."""

    busy_until = 0.0

    def act(self, obs: np.ndarray, step: int, eval_mode: bool) -> np.ndarray:
        if eval_mode:
            return DrQV2Agent.act(self, obs, step, eval_mode)
        time.sleep(max(0.0, self.busy_until - time.perf_counter()))
        return super().act(obs, step, eval_mode)

    def update(self, batch: Batch, step: int) -> dict[str, Any]:
        self.busy_until = max(self.busy_until, time.perf_counter()) + QUEUED_SECONDS
        return _metrics(batch)


class RecordedFrames(Wrapper):
    """Plays recorded episodes of a task in place of the simulator and its renderer."""

    def __init__(self, env: Environment, task: str, episodes: int = 1) -> None:
        super().__init__(env)
        self._episodes, self._resets = record(task, episodes=episodes, steps=EPISODE_STEPS), 0

    def reset(self) -> Step:
        self._images, self._steps = self._episodes[self._resets % len(self._episodes)], 0
        self._resets += 1
        return Step(self._images[0], 0.0, 1.0, False, {}, 0)

    def step(self, action: np.ndarray) -> Step:
        self._steps += 1
        return Step(self._images[self._steps], 1.0, 1.0, self._steps == EPISODE_STEPS, {}, 2)


def _metrics(batch: Batch) -> dict[str, Any]:
    return {f"metric_{index}": batch.reward[index, 0] for index in range(7)}
