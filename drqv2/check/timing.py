"""How long each stage of a run takes here, and from that its speed."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from time import perf_counter

import torch

from drqv2.build.agent import make_learner
from drqv2.check.comparisons import first_observation
from drqv2.check.sample import Sample

_SECONDS_PER_STAGE, _FEWEST_CALLS, _MOST_CALLS = 3.0, 3, 200


@dataclass(frozen=True)
class Timings:
    """Median seconds for one call, with nothing else running.

    Attributes:
        stepping: One action, with its repeats and its image.
        sampling: One batch: gathered from the device cache if the plan has one, or else decoded by one core.
    """

    acting: float
    stepping: float
    sampling: float
    updating: float


def measure(sample: Sample) -> Timings:
    config, device = sample.config, sample.hardware.device
    agent, step = make_learner(config, sample.hardware), 10**9  # past any random exploration
    with sample.replay(cache=sample.plan.device_cache) as replay:
        sampling, batch = _median_seconds(replay.sample, device), replay.sample()
    observation = first_observation(sample, batch)
    return Timings(
        acting=_median_seconds(lambda: agent.act(observation, step, eval_mode=False), device),
        stepping=median(sample.step_seconds),
        sampling=sampling,
        updating=_median_seconds(lambda: agent.update(batch, step), device),
    )


def _median_seconds(call: Callable[[], object], device: torch.device) -> float:
    call()  # the first call compiles, captures and allocates
    seconds: list[float] = []
    while len(seconds) < _FEWEST_CALLS or (sum(seconds) < _SECONDS_PER_STAGE and len(seconds) < _MOST_CALLS):
        start = perf_counter()
        call()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        seconds.append(perf_counter() - start)
    return median(seconds)
