"""This project's buffer as a contender."""

import math
import tempfile

import numpy as np
from replay_peers.workload import ACTION_SHAPE, EPISODE_STEPS, FRAME_SHAPE, Step, Workload

from drqv2.envs import bytes_per_frame
from replay import ReplayBuffer
from replay.core.layout import REFERENCE_SLOTS


class Ours:
    def __init__(
        self, workload: Workload, codec: str, workers: int, saved: bool = False, window: int = 0
    ) -> None:
        self._folder = tempfile.TemporaryDirectory() if saved else None
        allowance = bytes_per_frame(workload.task) or math.prod(FRAME_SHAPE)  # as the trainer would reserve
        self.buffer = ReplayBuffer(
            workload.capacity,
            FRAME_SHAPE,
            ACTION_SHAPE,
            nstep=workload.nstep,
            batch_size=workload.batch_size,
            num_workers=workers,
            codec=codec,
            expected_frame_bytes=allowance if codec == "compressed" else None,
            max_episode_steps=EPISODE_STEPS,
            min_episode_steps=EPISODE_STEPS,
            window=window,
            window_images=window > 0,
            save_to=self._folder.name if self._folder else None,
        )

    def add(self, step: Step) -> None:
        if step.first:
            self.buffer.start_episode(step.frame)
        self.buffer.add(step.next_frame, step.action, step.reward, 1.0, step.last)

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        batch = self.buffer.sample()
        return batch.obs, batch.next_obs


def bytes_used(recording: np.ndarray) -> float:
    """Bytes per transition of a million, everything counted, on frames that the reference has not seen.

    A recording played twice would meet its own frames in the reference. So its first 100 frames or so,
    after which a reference is made, only supply it, and the episodes up to the next renewal are counted.
    """
    rows = recording.shape[1]
    seen, unseen = np.split(recording, [math.ceil(100 / rows)])
    unseen = unseen[: 3 * len(seen)]
    options = {"codec": "compressed", "memory_bytes": 10**8, "max_episode_steps": rows}
    with ReplayBuffer(20_000, FRAME_SHAPE, ACTION_SHAPE, **options) as buffer:

        def used_after(*episodes: np.ndarray) -> int:
            for first, *frames in episodes:
                buffer.start_episode(first)
                for frame in frames:
                    buffer.add(frame, np.zeros(ACTION_SHAPE), 0, 1)
                buffer.end_episode()
            return buffer.stats().used_bytes

        before = used_after(*seen, seen[0, :2])  # the last brings the reference into use
        per_row = (used_after(*unseen) - before) / (len(unseen) * rows)
        return per_row * (1 + 1 / EPISODE_STEPS) + REFERENCE_SLOTS * buffer.layout.reference_bytes / 1e6
