"""The wrapper that runs an agent's equations captured, compiled or in lower precision."""

import logging
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor, nn

from drqv2.accelerate.capture import Tensors
from drqv2.accelerate.graph import Graph
from drqv2.accelerate.safety import unknown_code
from drqv2.accelerate.watch import reachable
from drqv2.agent import Adam, Batch, DrQV2Agent

log = logging.getLogger(__name__)

ACTING, UPDATE = "acting", "the update"
Mode = Literal["eager", "compile", "capture", "auto"]  # auto captures only code that is known to be safe


class Accelerated(DrQV2Agent):
    """Comes before an agent's class in the method order, so it wraps that class's overrides too.

    It does not wrap `update` or `act`: what an agent does in them still runs in Python at every step.
    """

    bf16 = False
    step_graphs: dict[str, Graph] = {}  # noqa: RUF012 (replaced, never changed)

    def use_graphs(self, mode: Mode) -> None:
        """From now on, run `learn` as a graph, and acting too if the mode captures."""
        if mode == "auto" and (cause := unknown_code(self)):
            log.warning(f"the agent runs eagerly, and not as CUDA graphs: {cause}")
        elif mode != "eager":
            names = [UPDATE] if mode == "compile" else [ACTING, UPDATE]
            self.step_graphs = {name: Graph(name, self, mode) for name in names}

    def learn(self, batch: Batch, stddev: Tensor) -> Tensors:
        return self._run_step(UPDATE, super().learn, batch, stddev)

    def exploring_action(self, stddev: Tensor, *observed: Tensor) -> Tensor:
        act = super().exploring_action
        return self._run_step(ACTING, lambda *inputs: {"action": act(*inputs)}, stddev, *observed)["action"]

    def apply_encoder(self, images: Tensor) -> Tensor:
        if not self.bf16:
            return super().apply_encoder(images)
        # The encoder alone: it is most of the work, and bf16 would round a value of 100 to the nearest 0.5.
        with torch.autocast(self.device.type, torch.bfloat16):
            return super().apply_encoder(images).float()

    def _run_step(self, name: str, step: Callable[..., Tensors], *inputs: Any) -> Tensors:
        return self.step_graphs[name](step, *inputs) if name in self.step_graphs else step(*inputs)


def accelerated(agent_class: type[DrQV2Agent], precision: str = "fp32") -> type[Accelerated]:
    """The agent's class inside `Accelerated`. It has the same name, arguments and state."""
    same = {"__module__": agent_class.__module__, "capturable": vars(agent_class).get("capturable")}
    return type(agent_class.__name__, (Accelerated, agent_class), same | {"bf16": precision == "bf16"})


def move_to_device(agent: nn.Module, device: str) -> None:
    """Move the agent's modules and buffers, and its optimisers' state with them."""
    agent.to(device)
    for _, optimizer in reachable(agent):
        if isinstance(optimizer, Adam):
            optimizer.prepare_state()
        elif isinstance(optimizer, torch.optim.Optimizer) and optimizer.state:
            optimizer.load_state_dict(optimizer.state_dict())  # loading puts the state beside its parameters
