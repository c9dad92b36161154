"""Stand-ins for a fast GPU, which leave little in a training run but the loop's own cost."""

import time
from typing import Any

import numpy as np
from recording import record

from drqv2.agent import Batch, DrQV2Agent
from drqv2.data import feeder
from drqv2.envs import Environment, Step, Wrapper

UPDATE_SECONDS = 0.010
TASK, EPISODE_STEPS = "cartpole_swingup", 500


class SleepingAgent(DrQV2Agent):
    """Has the real agent's state to snapshot and as many metrics to log, but sleeps instead of learning."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        feeder.stack_channels = lambda frames: frames  # a GPU would do this, as part of its 10 ms

    def act(self, obs: np.ndarray, step: int, eval_mode: bool) -> np.ndarray:
        return np.zeros(self.action_dim, np.float32)

    def update(self, batch: Batch, step: int) -> dict[str, Any]:
        start = time.perf_counter()
        time.sleep(UPDATE_SECONDS)
        slept = time.perf_counter() - start
        return {"slept": slept} | {f"metric_{index}": batch.reward[index, 0] for index in range(7)}


class RecordedFrames(Wrapper):
    """Plays a recorded episode in place of the simulator and its renderer."""

    def __init__(self, env: Environment) -> None:
        super().__init__(env)
        (self._frames,) = record(TASK, episodes=1, steps=EPISODE_STEPS)
        self._steps = 0

    def reset(self) -> Step:
        self._steps = 0
        return Step(self._frames[0], 0.0, 1.0, False, {}, 0)

    def step(self, action: np.ndarray) -> Step:
        self._steps += 1
        return Step(self._frames[self._steps], 1.0, 1.0, self._steps == EPISODE_STEPS, {}, 2)
