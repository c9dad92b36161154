"""One of several training environments, in a process of its own. Its images come through shared memory."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from drqv2.envs import Environment, Step
from drqv2.errors import UserError
from drqv2.resources.randomness import seed_cpu
from drqv2.training.env_runner import EnvRunner
from replay.system.child import Child
from replay.system.region import Region

# With no threads of its own, Mesa's software renderer draws on the calling one.
_ONE_CORE = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "LP_NUM_THREADS": "0"}
_START_SECONDS = 600  # on top of the timeout, because many processes may import from one slow disk
_CLOSE_SECONDS = 1


class EnvProcess:
    """A `BackgroundEnv` with global generators of its own. The first `result` waits for it to be built.

    Args:
        number: Which of the run's environments this is. With the run's `seed`, it decides the episodes.
        make_env: Must be picklable.
        timeout: The seconds that a call may take before `result` raises `WorkerError`, or None for no limit.
    """

    def __init__(
        self,
        number: int,
        make_env: Callable[[], Environment],
        frame_shape: tuple[int, ...],
        seed: int,
        timeout: float | None,
    ) -> None:
        region = Region.reserve({"frame": (frame_shape, np.dtype(np.uint8))})
        self._frame, self._timeout = region.arrays["frame"], timeout
        self._allowed = timeout and timeout + _START_SECONDS
        own_seed = int(np.random.SeedSequence(seed, spawn_key=[number]).generate_state(1)[0])
        with region.file:
            arguments = make_env, region, own_seed
            options: dict[str, Any] = {"descriptors": [region.file.fileno()], "environment": _ONE_CORE}
            self.child = Child(f"environment {number}", _SharingRunner, *arguments, **options)

    def submit(self, method: str, *arguments: Any) -> None:
        self.child.submit(method, *arguments)
        self._allowed = self._timeout

    def wait(self) -> None:
        self.child.wait(timeout=self._allowed)

    def result(self) -> Any:
        value = self.child.result(timeout=self._allowed)
        return value._replace(frame=self._frame.copy()) if isinstance(value, Step) else value

    def shares_draws(self) -> bool:
        return False

    def close(self) -> None:
        """Let the environment close, if it does so soon, and end the process."""
        self.child.submit("close")
        with suppress(Exception):  # the run's own outcome matters more
            while self.child.unanswered:
                self.child.result(timeout=_CLOSE_SECONDS)
        self.child.close()


class _SharingRunner(EnvRunner):
    """Leaves each image in shared memory, and returns the rest of the step."""

    def __init__(self, make_env: Callable[[], Environment], region: Region, seed: int) -> None:
        self._frame = region.arrays["frame"]
        seed_cpu(seed)
        super().__init__(make_env)
        self.env.seed(seed)
        seed_cpu(seed)  # the environment may have imported torch
        self._has_seeded_torch = "torch" in sys.modules

    def reset(self) -> Step:
        return self._shared(super().reset())

    def step(self, action: np.ndarray) -> Step:
        return self._shared(super().step(action))

    def _shared(self, step: Step) -> Step:
        if not self._has_seeded_torch and "torch" in sys.modules:
            raise UserError(
                "an environment imported torch in a reset or a step, too late to seed its generator; "
                "import torch at the top of your module"
            )
        self._frame[...] = step.frame
        return Step(self._frame[:0], *step[1:])
