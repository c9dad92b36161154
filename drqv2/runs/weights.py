"""The weights of an earlier run, part by part, for a new run to start from."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from drqv2.config import Config, flatten
from drqv2.envs.tasks import TASKS
from drqv2.errors import UserError
from drqv2.runs import saved
from drqv2.runs.conventions import as_overrides, conventions, differences, group, how_to_allow
from drqv2.runs.folder import RunFolder
from drqv2.runs.stored_config import read_run_config, upgrade_config
from drqv2.runs.upstream.snapshot import is_upstream_snapshot, read_upstream_snapshot

log = logging.getLogger(__name__)

# Settings that must match, although other values may give the same shapes. An encoder alone may serve
# any scene, so only the order of its channels is fixed.
_ENCODER_NEEDS = {"frame_stack"}
_CAMERA_KEYS = {"camera", "env.kwargs.camera_id", "env.kwargs.camera_name"}
_ACTOR_NEEDS = _ENCODER_NEEDS | _CAMERA_KEYS | {"action_repeat", "image_size", "proprio"}
_CRITIC_NEEDS = _ACTOR_NEEDS | {"discount"}


@dataclass(frozen=True)
class _Source:
    """A file's state dict for each attribute of its agent, and its run's config if that is known."""

    path: Path
    step: int
    parts: dict[str, dict[str, Tensor]]
    values: dict[str, Any] | None


def load_initial_weights(agent: object, config: Config, *, check_only: bool = False) -> list[str]:
    """Load the newest weights that `init_from` has for each of `init_parts`, and return the parts' names.

    Raises `UserError` if they have other shapes, or come from settings that give them another meaning.
    """
    assert config.init_from
    sources, problems = _read_sources(Path(config.init_from))
    newest = {name: each for each in sources for name in each.parts}
    networks = _networks(agent)
    names = _chosen_parts(agent, newest, config)
    chosen = {name: (newest[name], name) for name in names}
    for name in names:
        for target in networks.keys() & {f"{name}_target", f"target_{name}"}:
            # A target that is missing, or older than its network, starts as a copy of that network.
            chosen[target] = newest[name], target if newest.get(target) is newest[name] else name

    for name, (source, stored_as) in chosen.items():
        _check_shapes(name, networks[name].state_dict(), source, stored_as, config)
    differing = _check_meaning(sources[-1], names, config)
    if check_only:
        return list(chosen)
    for name, (source, stored_as) in chosen.items():
        networks[name].load_state_dict(source.parts[stored_as])
    for problem in [*problems, *filter(None, [differing])]:
        log.warning(problem)
    for source in reversed(sources):
        if parts := ", ".join(name for name, (each, _) in chosen.items() if each is source):
            log.info(f"Starting with the {parts} of {source.path}, from its step {source.step:,}")
    if others := ", ".join(name for name in networks if name not in chosen):
        log.info(f"Not taken from {config.init_from}: {others}")
    return list(chosen)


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


def _read_sources(path: Path) -> tuple[list[_Source], list[str]]:
    """A file, or a folder's newest usable policy and snapshot, oldest first; and why any was passed over."""
    if not path.is_dir():
        return [_read(path)], []
    folder, sources, problems = RunFolder(path), [], []
    for newest_first in (map(folder.policy, reversed(folder.policy_frames)), folder.snapshots):
        for file in newest_first:
            try:
                sources.append(_read(file))
                break
            except saved.UnreadableError as error:
                problems.append(str(error))
    if not sources:
        raise UserError("; ".join(problems) or f"init_from={path} has no snapshot or policy")
    return sorted(sources, key=lambda source: source.step), problems


def _read(path: Path) -> _Source:
    if is_upstream_snapshot(path):
        upstream, values = read_upstream_snapshot(path, whole=True), None
        with suppress(UserError):
            values = read_run_config(path.resolve().parent)
        return _Source(path, upstream.step, upstream.policy, values)
    stored = saved.load(path, saved.SNAPSHOT, saved.POLICY)
    parts: dict[str, Any] = {}
    for key, value in stored["agent" if "agent" in stored else "policy"].items():
        part, _, name = key.partition(".")
        parts.setdefault(part, {}).update({name: value} if name else value if isinstance(value, dict) else {})
    weights = (weight for part in parts.values() for weight in part.values() if isinstance(weight, Tensor))
    if any(weight.isnan().any() for weight in weights):
        raise saved.UnreadableError(f"{path} has weights that are NaN")
    return _Source(path, stored["progress"]["step"], parts, upgrade_config(stored["config"]))


def _chosen_parts(agent: object, available: Iterable[str], config: Config) -> list[str]:
    shared = [name for name in _networks(agent) if name in available]
    for name in config.init_parts or ():
        find_part(agent, name, "init_parts")
        if name not in shared:
            raise UserError(f"init_parts names {name}, but {config.init_from} has only {', '.join(shared)}")
    if not (chosen := [name for name in shared if config.init_parts is None or name in config.init_parts]):
        raise UserError(f"init_from={config.init_from} and init_parts leave no part of the agent to load")
    return chosen


def _settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that shape an agent's weights or give them their meaning."""
    agent = flatten(values["agent"], "agent.")
    sizes = ("agent.feature_dim", "agent.hidden_dim", "agent.encoder.")
    shaping = {key: value for key, value in agent.items() if key.startswith(sizes)}
    return conventions(values) | {"discount": values["discount"]} | shaping


def _check_shapes(
    name: str, state: Mapping[str, Any], source: _Source, stored_as: str, config: Config
) -> None:
    ours, theirs = (
        {key: tuple(getattr(value, "shape", ())) for key, value in each.items()}
        for each in (state, source.parts[stored_as])
    )
    if not (keys := differences(theirs, ours)):
        return
    now = _settings(config.values)
    then = _settings(source.values) if source.values else now | _upstream_sizes(source.parts)
    matching = as_overrides(then, differences(then, now))
    raise UserError(
        f"{name}.{keys[0]} is {theirs.get(keys[0], 'missing')} in {source.path} and "
        f"{ours.get(keys[0], 'missing')} in this run; {f'{matching} would match, or ' * bool(matching)}"
        f"init_parts can leave the {name} out"
    )


def _upstream_sizes(parts: Mapping[str, Mapping[str, Tensor]]) -> dict[str, int]:
    """The settings that show in the shapes of upstream's weights."""
    return {
        "image_size": 84,
        "frame_stack": parts["encoder"]["convnet.0.weight"].shape[1] // 3,
        "agent.feature_dim": len(parts["actor"]["trunk.0.weight"]),
        "agent.hidden_dim": len(parts["actor"]["policy.0.weight"]),
    }


def _check_meaning(source: _Source, parts: Sequence[str], config: Config) -> str | None:
    """Refuse a source whose settings these parts need and this run lacks. Returns a warning of any others."""
    others = set(parts) - {"encoder"}
    if not source.values:  # an encoder needs only frame_stack, which its shapes show
        if others and "action_repeat" not in config.allow_mismatch:
            raise UserError(
                f"{source.path} has no readable .hydra/config.yaml beside it, so its action_repeat is "
                f"unknown; put that file back, or {how_to_allow(['action_repeat'], config.allow_mismatch)} "
                "takes the weights anyway"
            )
        return None
    then, now = _settings(source.values), _settings(config.values)
    needs = _CRITIC_NEEDS if others - {"actor"} else _ACTOR_NEEDS if others else _ENCODER_NEEDS
    domains = {TASKS[task].domain for task in (then.get("task"), now.get("task")) if task in TASKS}
    if others and len(domains) > 1:  # the actions move another body
        needs = needs | {"task"}
    differing = differences(then, now)
    refused = [key for key in differing if key in needs and group(key) not in config.allow_mismatch]
    keys = refused or differing
    problem = (
        f"{source.path} was trained with {as_overrides(then, keys)}, "
        f"and this run has {as_overrides(now, keys)}"
    )
    if refused:
        raise UserError(
            f"{problem}; give the former, or {how_to_allow(refused, config.allow_mismatch)} "
            "to take the weights anyway"
        )
    return problem if keys else None
