"""Where a learner's batches come from."""

from dataclasses import dataclass
from typing import Protocol

import torch

from drqv2.agent import Batch
from drqv2.agent.interface import IMPORTANCE_WEIGHT


class BatchSource(Protocol):
    """A `DeviceReplay` over the run's own steps or over stored episodes, or a `Mix`."""

    @property
    def can_sample(self) -> bool: ...

    def sample(self) -> Batch:
        """The next batch, on the agent's device."""


@dataclass
class Mix:
    """Each batch has the replay's transitions, and then those of the stored episodes."""

    replay: BatchSource
    stored: BatchSource

    @property
    def can_sample(self) -> bool:
        return self.replay.can_sample

    def sample(self) -> Batch:
        own, stored = self.replay.sample(), self.stored.sample()
        theirs = {IMPORTANCE_WEIGHT: torch.ones_like(stored.reward), **stored.extras}  # drawn uniformly
        extras = {name: torch.cat([tensor, theirs[name]]) for name, tensor in own.extras.items()}
        return Batch._make([*map(torch.cat, zip(own[:5], stored[:5], strict=True)), extras])
