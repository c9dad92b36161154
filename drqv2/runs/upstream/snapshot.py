"""The weights and counters inside upstream's snapshot.pt, which is a pickle of its live agent."""

import pickletools
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from drqv2.errors import UserError
from drqv2.runs.upstream.unpickling import Archive, StoredTensor

_CRITIC_LAYERS = ("trunk.0", "trunk.1", *(f"Q{head}.{layer}" for head in (1, 2) for layer in (0, 2, 4)))
_LAYERS = {
    "encoder": ("convnet.0", "convnet.2", "convnet.4", "convnet.6"),
    "actor": ("trunk.0", "trunk.1", "policy.0", "policy.2", "policy.4"),
    "critic": _CRITIC_LAYERS,
    "critic_target": _CRITIC_LAYERS,
}
Tensors = dict[str, torch.Tensor]


@dataclass(frozen=True)
class UpstreamSnapshot:
    policy: dict[str, Tensors]  # a state dict for each network, on the CPU
    step: int
    episode: int
    adam: dict[str, dict[str, Tensors]]  # by network and weight, for those weights that have any state


def is_upstream_snapshot(path: str | Path) -> bool:
    """Whether the file claims to be upstream's. False for one too damaged to tell."""
    try:
        with zipfile.ZipFile(path) as file:
            instructions = pickletools.genops(Archive(file).read("data.pkl"))
            # The timer identifies the snapshots of forks too, which then get a precise refusal.
            return any(
                operation.name == "GLOBAL" and argument in ("drqv2 DrQV2Agent", "utils Timer")
                for operation, argument, _ in instructions
            )
    except Exception:  # damage can surface as nearly any type
        return False


def read_upstream_snapshot(path: str | Path, whole: bool = False) -> UpstreamSnapshot:
    """Read the encoder and the actor, and if `whole`, the critics and Adam's state too."""
    try:
        with zipfile.ZipFile(path) as file:
            return _read(Archive(file), whole)
    except OSError as error:
        cause = error.strerror or str(error)
    except zipfile.BadZipFile as error:
        cause = f"it is truncated, damaged or not written by torch.save ({error})"
    except Exception as error:  # damage can surface as nearly any type
        cause = str(error).partition("\n")[0] or type(error).__name__
    raise UserError(f"Cannot read {path} as a snapshot of upstream DrQ-v2: {cause}")


def _read(archive: Archive, whole: bool) -> UpstreamSnapshot:
    saved = archive.objects()
    agent, networks = _entry(saved, "agent"), _LAYERS if whole else ("encoder", "actor")
    policy = {network: _state_dict(archive, network, _entry(agent, network)) for network in networks}
    step, episode = _entry(saved, "_global_step"), _entry(saved, "_global_episode")
    if not all(isinstance(count, int) and count >= 0 for count in (step, episode)):
        raise ValueError("its step and episode are not counts")
    trained = ("encoder", "actor", "critic") if whole else ()
    return UpstreamSnapshot(policy, step, episode, {name: _adam(archive, agent, name) for name in trained})


def _state_dict(archive: Archive, network: str, module: object) -> Tensors:
    stored = dict(_parameters(module))
    expected = {f"{layer}.{kind}" for layer in _LAYERS[network] for kind in ("weight", "bias")}
    if differing := sorted(expected ^ stored.keys()):
        raise ValueError(f"its {network} is not DrQ-v2's: it differs in {differing[0]!r}")
    weights = {name: archive.tensor(tensor) for name, tensor in stored.items()}
    if not all(weight.isfinite().all() for weight in weights.values()):
        raise ValueError(f"its {network} has weights that are not finite")
    return weights


def _adam(archive: Archive, agent: object, network: str) -> dict[str, Tensors]:
    by_weight, found = _entry(_entry(agent, f"{network}_opt"), "state"), {}
    for name, weight in _parameters(_entry(agent, network)):
        if {"exp_avg", "exp_avg_sq"} <= (state := by_weight.get(weight, {})).keys():
            found[name] = {  # the step is an int before torch 1.12
                key: archive.tensor(value) if isinstance(value, StoredTensor) else torch.tensor(float(value))
                for key, value in state.items()
            }
    return found


def _parameters(module: object, prefix: str = "") -> Iterator[tuple[str, StoredTensor]]:
    for name, tensor in _entry(module, "_parameters").items():
        if isinstance(tensor, StoredTensor):
            yield prefix + name, tensor
    for name, child in _entry(module, "_modules").items():
        yield from _parameters(child, f"{prefix}{name}.")


def _entry(holder: object, key: str) -> Any:
    entries = getattr(holder, "attributes", holder)
    if not isinstance(entries, dict) or key not in entries:
        raise ValueError(f"it has no {key!r}")
    return entries[key]
