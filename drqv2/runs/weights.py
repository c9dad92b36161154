"""The weights of an earlier run, part by part, for a new run to start from."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from drqv2.errors import UserError
from drqv2.runs import saved
from drqv2.runs.folder import RunFolder
from drqv2.runs.upstream.snapshot import is_upstream_snapshot, read_upstream_snapshot


@dataclass(frozen=True)
class Weights:
    """`parts` has a state dict for each of the agent's attributes that the file holds, such as "encoder"."""

    path: Path
    step: int
    parts: dict[str, dict[str, Tensor]]

    @classmethod
    def read(cls, path: Path) -> "Weights":
        """Read a snapshot (ours or upstream's), or a policy. A folder gives its snapshot if it has one."""
        if path.is_dir():
            folder = RunFolder(path)
            if not (files := [*folder.snapshots, *map(folder.policy, folder.policy_frames[-1:])]):
                raise UserError(f"init_from={path} has no snapshot or policy")
            path = files[0]
        if is_upstream_snapshot(path):
            upstream = read_upstream_snapshot(path, also=("critic", "critic_target"))
            return cls(path, upstream.step, upstream.policy)
        stored = saved.load(path, saved.SNAPSHOT, saved.POLICY)
        parts: dict[str, Any] = {}
        for key, value in stored["agent" if "agent" in stored else "policy"].items():
            part, _, name = key.partition(".")
            parts.setdefault(part, {}).update(
                {name: value} if name else value if isinstance(value, dict) else {}
            )
        return cls(path, stored["progress"]["step"], parts)

    def fitting_parts(self, agent: object, names: Sequence[str] | None) -> list[str]:
        """The parts to load: `names` and their targets, or all that both have. Raises if one does not fit."""
        shared = [name for name in _networks(agent) if name in self.parts]
        for name in names or ():
            find_part(agent, name, "init_parts")
            if name not in shared:
                raise UserError(f"init_parts names {name}, but {self.path} has only {', '.join(shared)}")
        chosen = [name for name in shared if names is None or {name, name.removesuffix("_target")} & {*names}]
        if not chosen:
            raise UserError(f"init_from={self.path} and init_parts leave no part of the agent to load")
        for part in chosen:
            ours, theirs = (
                {key: tuple(getattr(value, "shape", ())) for key, value in state.items()}
                for state in (getattr(agent, part).state_dict(), self.parts[part])
            )
            if key := next((key for key in ours | theirs if ours.get(key) != theirs.get(key)), None):
                raise UserError(
                    f"{part}.{key} is {theirs.get(key, 'missing')} in {self.path} and "
                    f"{ours.get(key, 'missing')} in this run; init_parts can leave the {part} out"
                )
        return chosen


def find_part(agent: object, name: str, key: str) -> nn.Module:
    """The agent's network of this name. `key` is the setting that an error blames."""
    if name not in (networks := _networks(agent)):
        raise UserError(f"{key} names {name}, but the agent's parts are {', '.join(networks) or 'none'}")
    return networks[name]


def _networks(agent: object) -> dict[str, nn.Module]:
    attributes = dict(agent.named_children()) if isinstance(agent, nn.Module) else vars(agent)
    return {
        name: each
        for name, each in attributes.items()
        if isinstance(each, nn.Module) and not isinstance(each, Optimizer) and each.state_dict()
    }
