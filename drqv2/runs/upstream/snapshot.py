"""The policy inside upstream's snapshot.pt, which is a pickle of its live agent."""

import pickletools
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from drqv2.errors import UserError
from drqv2.runs.upstream.unpickling import Archive, StoredTensor

LAYERS = {
    "encoder": ("convnet.0", "convnet.2", "convnet.4", "convnet.6"),
    "actor": ("trunk.0", "trunk.1", "policy.0", "policy.2", "policy.4"),
}
_CRITIC_LAYERS = ("trunk.0", "trunk.1", *(f"Q{head}.{layer}" for head in (1, 2) for layer in (0, 2, 4)))


@dataclass(frozen=True)
class UpstreamSnapshot:
    policy: dict[str, dict[str, torch.Tensor]]  # the state dicts of "encoder" and "actor", on the CPU
    step: int
    episode: int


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


def read_upstream_snapshot(path: str | Path, also: Sequence[str] = ()) -> UpstreamSnapshot:
    """`also` may name "critic" and "critic_target", which then join `policy`."""
    try:
        with zipfile.ZipFile(path) as file:
            return _read(Archive(file), [*LAYERS, *also])
    except OSError as error:
        cause = error.strerror or str(error)
    except zipfile.BadZipFile as error:
        cause = f"it is truncated, damaged or not written by torch.save ({error})"
    except Exception as error:  # as above
        cause = str(error).partition("\n")[0] or type(error).__name__
    raise UserError(f"Cannot read {path} as a snapshot of upstream DrQ-v2: {cause}")


def _read(archive: Archive, networks: Sequence[str]) -> UpstreamSnapshot:
    saved = archive.objects()
    agent = _entry(saved, "agent")
    policy = {network: _state_dict(archive, network, _entry(agent, network)) for network in networks}
    step, episode = _entry(saved, "_global_step"), _entry(saved, "_global_episode")
    if not all(isinstance(count, int) and count >= 0 for count in (step, episode)):
        raise ValueError("its step and episode are not counts")
    return UpstreamSnapshot(policy, step, episode)


def _state_dict(archive: Archive, network: str, module: object) -> dict[str, torch.Tensor]:
    stored = dict(_parameters(module))
    expected = {
        f"{layer}.{kind}" for layer in LAYERS.get(network, _CRITIC_LAYERS) for kind in ("weight", "bias")
    }
    if differing := sorted(expected ^ stored.keys()):
        raise ValueError(f"its {network} is not DrQ-v2's: it differs in {differing[0]!r}")
    weights = {name: archive.tensor(tensor) for name, tensor in stored.items()}
    if not all(weight.isfinite().all() for weight in weights.values()):
        raise ValueError(f"its {network} has weights that are not finite")
    return weights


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
