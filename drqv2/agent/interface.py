"""What the trainer gives an agent, and what it asks of one."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

# With prioritised replay, `Batch.extras` has the first, and `update` returns the second. Both are (batch, 1).
IMPORTANCE_WEIGHT, TD_ERROR = "importance_weight", "td_error"


class Batch(NamedTuple):
    """Transitions on the agent's device, valid until the next update."""

    obs: Tensor  # uint8 (batch, frame_stack * 3, height, width), channels-last in memory
    action: Tensor  # (batch, actions)
    reward: Tensor  # (batch, 1): the discounted n-step sum
    discount: Tensor  # (batch, 1): the weight of next_obs's value
    next_obs: Tensor
    extras: Mapping[str, Tensor] = MappingProxyType({})


class Agent(Protocol):
    """Anything that `agent._target_` may name."""

    update_every_steps: float  # 0.25 is four updates a step

    def act(self, obs: Any, step: int, eval_mode: bool) -> np.ndarray:
        """A float32 action in [-1, 1]. With `eval_mode`, nothing is drawn.

        `obs` is one uint8 observation, or the pair (pixels, proprio) if the run has `proprio`.
        """

    def update(self, batch: Batch, step: int) -> dict[str, Tensor]:
        """Learn from one batch. The metrics are 0-d tensors on the device, valid until the next update."""

    def state_dict(self) -> dict[str, Any]:
        """Everything that an exact resume needs, as tensors and plain values."""

    def load_state_dict(self, state: Mapping[str, Any], /) -> Any: ...

    def policy_state_dict(self) -> dict[str, Any]:
        """Only what `act` needs."""

    def load_policy_state_dict(self, state: Mapping[str, Any], /) -> None: ...


def act_all(agent: Any, observations: Sequence[Any], step: int) -> np.ndarray:
    """Exploring actions of shape (environments, actions). Environment i is at `step + i`.

    It is one call of the optional `act_batch`, unless that would bypass an `act` that a subclass overrides.
    """
    for owner in (agent, *type(agent).__mro__):
        members = getattr(owner, "__dict__", {})
        if "act_batch" in members:
            return agent.act_batch(observations, step)
        if "act" in members:
            break
    return np.stack([agent.act(obs, step + index, eval_mode=False) for index, obs in enumerate(observations)])


def stack_channels(frames: Tensor) -> Tensor:
    """Copy the replay's (batch, stack, height, width, colours) to (batch, stack * colours, height, width)."""
    return torch.cat(frames.unbind(1), dim=-1).permute(0, 3, 1, 2)
