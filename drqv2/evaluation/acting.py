"""Chooses where an evaluation's agent acts: on the CPU, or on the run's device if that is faster."""

import logging
from collections.abc import Callable, Mapping
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
import torch

from drqv2.agent import Agent
from drqv2.envs import Observation
from drqv2.resources.randomness import own_randomness

log = logging.getLogger(__name__)

TRIALS = 9
TOLERANCE = 0.02  # for actions in [-1, 1]; TF32 keeps three decimal digits


class ActingDevice:
    """Holds an agent on the CPU and, unless `device` is the CPU too, a second one on `device`.

    With `force_device` there is one agent, on `device`, and nothing is measured.
    """

    def __init__(self, make_agent: Callable[[str], Agent], device: str, force_device: bool) -> None:
        self._device = device
        self._agent = make_agent(device if force_device else "cpu")
        self._device_agent: Agent | None = None
        if device != "cpu" and not force_device:
            try:
                with own_randomness(0):
                    self._device_agent = make_agent(device)
            except Exception as error:  # a full card, or whatever a user's agent raises there
                self._fall_back(error)

    def choose_agent(
        self,
        policy: Mapping[str, Any] | None,
        obs_shape: tuple[int, ...],
        step: int,
        proprio: np.ndarray | None = None,
    ) -> Agent:
        """Load `policy`, if there is one, and return the agent that acts faster at this moment.

        If the device fails or gives other actions than the CPU, this warns and keeps to the CPU from then on.
        """
        if policy is not None:
            self._agent.load_policy_state_dict(policy)
        if self._device_agent is None:
            return self._agent

        stacks = np.random.default_rng(0).integers(256, size=(TRIALS, *obs_shape), dtype=np.uint8)
        observations = [pixels if proprio is None else Observation(pixels, proprio) for pixels in stacks]
        generator_state = torch.get_rng_state()
        expected, cpu_seconds = _time_acting(self._agent, observations, step)
        try:
            # On the device, those draws would come from the generator that training uses.
            if not torch.equal(generator_state, torch.get_rng_state()):
                raise ValueError("the agent draws random numbers with eval_mode")
            self._device_agent.load_policy_state_dict(self._agent.policy_state_dict())
            actions, device_seconds = _time_acting(self._device_agent, observations, step)
            if not np.allclose(actions, expected, rtol=0, atol=TOLERANCE, equal_nan=True):
                raise ValueError("its actions differ from the CPU's")
        except Exception as error:
            self._fall_back(error)
            return self._agent
        return self._device_agent if device_seconds < cpu_seconds else self._agent

    def _fall_back(self, error: Exception) -> None:
        self._device_agent = None
        cause = str(error).partition("\n")[0] or type(error).__name__
        log.warning(f"evaluations act on the CPU, not on {self._device}: {cause}")


def _time_acting(agent: Agent, observations: list[Any], step: int) -> tuple[np.ndarray, float]:
    """Return the actions and the median seconds for one, which leaves out the slow first call."""
    actions, seconds = [], []
    for obs in observations:
        start = perf_counter()
        actions.append(np.array(agent.act(obs, step, eval_mode=True)))
        seconds.append(perf_counter() - start)
    return np.stack(actions), median(seconds)
