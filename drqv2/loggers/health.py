"""The health columns: what the agent's networks do on one batch."""

import copy
import logging
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from drqv2.agent import Batch
from drqv2.resources.randomness import moved_since, random_state, set_random_state
from drqv2.runs.columns import HEALTH_COLUMNS

log = logging.getLogger(__name__)

UPDATES_APART = 100
OBSERVATIONS = 32  # the same at any batch size, because fewer observations leave more features at zero
FEWEST_OBSERVATIONS = 4  # fewer may well be the same image
SATURATED, DORMANT = 0.99, 0.025  # the second is from Sokar et al., 2023, arXiv 2302.12902
_ACTIVATIONS = nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Mish


class Health:
    """Measures every `UPDATES_APART` updates, and keeps the result on the device until a row needs it."""

    def __init__(self, agent: Any) -> None:
        self._agent = agent
        self._due: tuple[Tensor, Tensor | None] | None = None
        self._names: list[str] = []
        self._values = torch.empty(0)
        self._has_failed, self._left_to_agent = False, set[str]()

    def offer(self, batch: Batch, updates: int) -> None:
        """Keep some of the batch, if update number `updates` is one to measure at."""
        if not updates % UPDATES_APART and len(batch.obs) >= FEWEST_OBSERVATIONS:
            size, proprio = len(batch.obs), batch.extras.get("proprio")
            rows = slice(0, size - size % OBSERVATIONS or None, max(1, size // OBSERVATIONS))
            self._due = batch.obs[rows].clone(), None if proprio is None else proprio[rows].clone()

    @torch.no_grad()
    def measure_if_due(self) -> None:
        """Call it while no environment steps on a thread, because it puts back the global generators."""
        if not self._due:
            return
        observed, self._due, measured, generators = self._due, None, {}, random_state()
        try:
            for name, value in measurements(self._agent, *observed):
                measured[name] = value.float()
        except Exception as error:  # a user's networks may take other arguments
            if not self._has_failed:
                log.info(f"train.csv lacks some health columns for this agent ({error!r})")
            self._has_failed = True
        if moved_since(generators):
            set_random_state(generators)
        self._names, self._values = list(measured), torch.stack(list(measured.values()))

    def columns(self, discounted_return: float | None, metrics: Iterable[str] = ()) -> dict[str, float]:
        """The last measurement, with the critic's value as its excess over `discounted_return`.

        A column that has ever been among the agent's `metrics` is the agent's, and is left out.
        """
        self._left_to_agent |= set(metrics) & set(HEALTH_COLUMNS)
        self._values = self._values.cpu()
        columns = dict(zip(self._names, self._values.tolist(), strict=True))
        if (value := columns.pop("value", None)) is not None and discounted_return is not None:
            columns["value_gap"] = value - discounted_return
        return {
            name: float(f"{each:.4g}") for name, each in columns.items() if name not in self._left_to_agent
        }

    def state_dict(self) -> dict[str, Any]:
        return {"names": self._names, "values": self._values, "left_to_agent": sorted(self._left_to_agent)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._names, self._values = list(state["names"]), state["values"]
        self._left_to_agent = set(state["left_to_agent"])


def measurements(agent: Any, obs: Tensor, proprio: Tensor | None) -> Iterator[tuple[str, Tensor]]:
    """Each figure that the agent has the parts for. The first part that is missing raises."""
    yield "changing_pixels", (obs != obs[:1]).any(dim=0).float().mean()
    h = _stand_in(agent.encoder)(obs)
    yield "dead_features", (h == 0).all(dim=0).float().mean()

    h = torch.cat([h, proprio], dim=1) if proprio is not None and agent.proprio_dim else h
    action, dormant = _with_dormancy(agent.actor, h)
    yield "action_saturation", (action.abs() > SATURATED).float().mean()
    yield "action_spread", action.std(dim=0, correction=0).mean()
    if dormant is not None:
        yield "actor_dormant", dormant

    values, dormant = _with_dormancy(agent.critic, h, action)
    heads = [values] if isinstance(values, Tensor) and values.dim() < 3 else list(values)
    yield "value", torch.stack(heads).amin(dim=0).mean()
    if dormant is not None:
        yield "critic_dormant", dormant


def _with_dormancy(network: nn.Module, *inputs: Tensor) -> tuple[Any, Tensor | None]:
    """The network's output, and the share of its hidden units that are far less active than their layer."""
    network, is_dormant = _stand_in(network), []

    def record(_module: nn.Module, _inputs: Any, output: Tensor) -> None:
        activity = output.abs().mean(dim=0).flatten()
        is_dormant.append(activity <= DORMANT * activity.mean())

    for module in network.modules():
        if isinstance(module, _ACTIVATIONS):
            module.register_forward_hook(record)
    output = network(*inputs)
    return output, torch.cat(is_dormant).float().mean() if is_dormant else None


def _stand_in(network: nn.Module) -> nn.Module:
    """A copy that shares the weights and has no hooks, so that calling it leaves no trace in the agent."""
    replaced: dict[int, Any] = {id(weight): weight for weight in network.parameters()}
    for module in network.modules():
        replaced |= {id(hooks): OrderedDict() for hooks in (module._forward_hooks, module._forward_pre_hooks)}
    stand_in = copy.deepcopy(network, replaced)
    for module in stand_in.modules():
        module.training = False  # not eval(), in which a layer may change the shared weights
    return stand_in
