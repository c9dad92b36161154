"""One environment's episodes, recorded so that a resume can play the open one again."""

import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from drqv2.data import DeviceReplay
from drqv2.envs import FrameStack, PhysicsDivergenceError, Step
from drqv2.loggers.video import Video
from drqv2.resources.randomness import moved_since, random_state
from drqv2.training.env_runner import BackgroundEnv


class EpisodeRecorder:
    """Plays an environment into the replay, and keeps what its last reset began from and the actions since.

    Args:
        number: Which of the replay's open episodes is this environment's.
        video: Returns the file in which to film the episode that began at a frame, if it is filmed.

    Attributes:
        observation: What the agent sees now.
        steps: The actions of this episode whose results have come. One more may be waiting.
        reward, frames, success: The episode's return, its length and its outcome so far.
    """

    observation: Any

    def __init__(
        self,
        number: int,
        env: BackgroundEnv,
        stack: FrameStack,
        replay: DeviceReplay,
        video: Callable[[int], Path | None] | None,
    ) -> None:
        self.number, self.env, self._stack, self._replay = number, env, stack, replay
        self._video_path, self._video = video, Video(None)
        self._start: Mapping[str, Any] | None = None
        self._end: Mapping[str, Any] | None = self._call("state_dict")  # None while an episode is open
        self._clear(first_frame=0)

    @property
    def is_open(self) -> bool:
        return self._end is None

    @property
    def can_be_saved(self) -> bool:
        """Whether playing the open episode again would repeat its random draws."""
        return not (self.is_open and self.env.shares_draws())

    @property
    def waiting_action(self) -> np.ndarray | None:
        return self._actions[-1].copy() if len(self._actions) > self.steps else None

    def start_reset(self, frame: int) -> None:
        self._start, self._end = self._end, None
        self._clear(frame)
        self.env.submit("reset")

    def finish_reset(self) -> None:
        """Raises `PhysicsDivergenceError` if the reset diverged."""
        step = self.env.result()
        self._replay.start_episode(step, self.number)
        self._video = Video(self._video_path(self._first_frame) if self._video_path else None)
        self._see(step, is_first=True)

    def start_step(self, action: np.ndarray) -> None:
        self._actions[self.steps :] = [np.array(action)]  # a copy, since a wrapper may write to its argument
        self._action = action
        self.env.submit("step", action)

    def store(self, step: Step) -> None:
        """Take the result of the step that was started."""
        self._replay.add(self._action, step, self.number)
        self._count(step)
        if step.last:
            self._close()

    def drop(self) -> None:
        """Give up the open episode. The next reset takes its steps out of the replay."""
        self._start = None
        self._clear(self._first_frame)
        self._close()

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {"start": self._start, "end": self._end}
        if self._start:
            actions = torch.from_numpy(np.array(self._actions))
            state |= {"actions": actions, "steps": self.steps, "first_frame": self._first_frame}
            state |= {"checksum": self._checksum(), "can_repeat": not self.env.shares_draws()}
        return state

    def restore(self, state: Mapping[str, Any], play_again: bool) -> bool:
        """Go on from a `state_dict`. Returns whether that is exact, as far as playing the episode shows.

        An open episode that does not repeat is dropped, and the next begins from its starting state.
        """
        is_exact = play_again
        if play_again and state["start"]:
            self._call("load_state_dict", state["start"])
            before = random_state()
            is_exact = self._repeats(state)
            if state["end"] and not (is_exact or state["can_repeat"]):
                # An episode need not repeat if it drew from a generator that the agent drew from too.
                is_exact = bool(moved_since(before) & moved_since(state["end"]["random"]))
        if state["end"] or not is_exact:
            self._start, self._end = None, state["end"] or state["start"]
            self._call("load_state_dict", self._end)
            self._clear(0)
            self._video.finish()
        return is_exact

    def finish_video(self) -> None:
        self._video.finish()

    def _repeats(self, state: Mapping[str, Any]) -> bool:
        """Play the recorded episode. One that has ended is only compared, since the replay has it already."""
        actions, steps, is_open = list(state["actions"].numpy()), state["steps"], not state["end"]
        self._end = state["start"]
        self.start_reset(state["first_frame"])
        try:
            self.finish_reset() if is_open else self._see(self.env.result(), is_first=True)
            for action in actions[:steps]:
                self.start_step(action)
                step = self.env.result()
                if step.last != (not is_open and self.steps + 1 == steps):
                    return False
                self.store(step) if is_open else self._count(step)
        except PhysicsDivergenceError:
            return False
        self._actions += actions[steps:]
        return self._checksum() == state["checksum"]

    def _count(self, step: Step) -> None:
        self.steps += 1
        self.reward += step.reward
        self.frames += step.frames
        self.success = step.extras.get("success")
        self._see(step)

    def _see(self, step: Step, is_first: bool = False) -> None:
        self.observation = self._stack.observe(step, is_first)
        self._video.add(step.frame)

    def _clear(self, first_frame: int) -> None:
        self._first_frame, self._actions = first_frame, list[np.ndarray]()
        self.steps, self.reward, self.frames, self.success = 0, 0.0, 0, None

    def _close(self) -> None:
        self._video.finish()
        self._end = self._call("state_dict")

    def _checksum(self) -> int:
        """Of the last observation and the return."""
        parts = self.observation if isinstance(self.observation, tuple) else [self.observation]
        return zlib.crc32(b"".join(np.asarray(part).tobytes() for part in (*parts, float(self.reward))))

    def _call(self, method: str, *arguments: Any) -> Any:
        self.env.submit(method, *arguments)
        return self.env.result()
