"""Every setting with its rule, and the checks that involve several. cfgs/config.yaml says what each means."""

import copy
import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, Self

from drqv2.config import rules
from drqv2.config.rules import Rule, flag, fraction, list_of, one_of, positive, positive_up_to, unless, whole
from drqv2.envs import canonical_task_name, default_episode_frames
from drqv2.envs.tasks import FACTORY, GYM, TASKS, is_external
from drqv2.errors import UserError

Count = Annotated[int, whole(1)]
CountOrNone = Annotated[int | None, unless(None, whole(1))]
Flag = Annotated[bool, flag]
FlagOrAuto = Annotated[bool | str, unless("auto", flag)]
PathOrNone = Annotated[str | None, unless(None, rules.path)]
Wrappers = Annotated[list[dict[str, Any]], list_of(rules.component)]

_LAYER_WIDTH = whole(1, 16_384)
# An agent may have any keys. These mean the same for every agent, and the default agent needs them all.
_AGENT_RULES = {
    "device": rules.device,
    "lr": positive,
    "feature_dim": _LAYER_WIDTH,
    "hidden_dim": _LAYER_WIDTH,
    "critic_target_tau": fraction,
    "update_every_steps": whole(1),
    "num_expl_steps": whole(0),
    "stddev_schedule": rules.schedule,
    "stddev_clip": rules.not_negative,
}
_OPTIONAL_AGENT_RULES = {"use_tb": flag, "encoder": rules.component, "augmentation": rules.component}
_SHARE = rules.number("from 0 to 1", lambda value: 0 <= value <= 1)
_DRM_RULES = {
    **dict.fromkeys(("dormant_threshold", "target_dormant_ratio", "target_lambda", "expectile"), _SHARE),
    **dict.fromkeys(("dormant_temp", "lambda_temp", "perturb_rate"), rules.not_negative),
    **dict.fromkeys(("min_perturb_factor", "max_perturb_factor"), _SHARE),
    "perturb_every_steps": whole(1),
}
DRQV2, DRM = ("drqv2.DrQV2Agent", "drqv2.agent.DrQV2Agent"), "drqv2.agent.DrMAgent"
# The keys of the default encoder and augmentation.
_PART_RULES = {
    "drqv2.agent.Encoder": {"channels": whole(1, 2048), "layers": whole(1, 64)},
    "drqv2.agent.RandomShift": {"pad": whole(0, 4096)},
}
# A config of the first release, stored or copied from config.yaml, does not have these.
_ADDED_LATER = {
    "skip_diverged_episodes": False,
    "replay.device_cache": "auto",
    "eval_workers": "auto",
    "snapshot.refill_replay": False,
    "gpu_share": 1.0,
    "software_rendering": False,
    "capture": "auto",
    "proprio": False,
    "env": {"kwargs": {}},
    "loggers": [],
    "init_from": None,
    "init_parts": None,
    "freeze": [],
    "demos.path": None,
    "demos.fraction": 0.5,
    "replay.priority_exponent": None,
    "replay.importance_exponent": 0.4,
    "snapshot.best_by": "episode_reward",
}
_TEXT_KEYS = (
    *("task", "preset", "sweep", "task_name", "experiment", "resume", "import_paths"),
    *("replay.dir", "replay.extra_fields", "snapshot.replay_dir", "init_from", "demos.path"),
    *("hydra.run", "hydra.sweep", "hydra.sweeper.params", "hydra.searchpath"),
    *("hydra.job.name", "hydra.job.env_set", "hydra.job.env_copy"),
    *(f"hydra.launcher.{key}" for key in ("name", "partition", "account", "qos", "constraint", "exclude")),
    *(f"hydra.launcher.{key}" for key in ("comment", "gres", "setup")),
)


def is_within(key: str, group: str) -> bool:
    return key == group or key.startswith(f"{group}.")


def is_text_key(key: str) -> bool:
    """Whether a dotted key holds a name or a path, which stays as typed even if it looks like a number."""
    return any(is_within(key, group) for group in _TEXT_KEYS)


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested settings as one mapping with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def _field_rules(section: type) -> dict[str, Rule]:
    return {
        each.name: each.type.__metadata__[0] for each in fields(section) if hasattr(each.type, "__metadata__")
    }


def _checked(section: type, values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Apply each field's rule, and write the result back, so that what is stored is what was used."""
    if not isinstance(values, dict):
        raise UserError(f"{prefix[:-1]} is a group of settings, not {values!r}")
    checked = {}
    for name, rule in _field_rules(section).items():
        if (value := values.get(name, copy.deepcopy(_ADDED_LATER.get(prefix + name, "???")))) == "???":
            raise UserError(
                f"{prefix}{name} is not set; a file of your own can inherit it, with "
                "`defaults: [config, _self_]` or, in task/, `defaults: [walker_walk, _self_]`"
            )
        checked[name] = values[name] = rule(prefix + name, value)
    if prefix and (unknown := [str(name) for name in values if name not in checked]):
        near = difflib.get_close_matches(unknown[0], checked) or checked
        raise UserError(
            f"there is no setting {prefix}{unknown[0]}; try {' or '.join(prefix + n for n in near)}"
        )
    return checked


def _apply(key_rules: Mapping[str, Rule], key: str, node: dict[str, Any]) -> dict[str, Any]:
    return node | {
        name: rule(f"{key}.{name}", node[name]) for name, rule in key_rules.items() if name in node
    }


def _agent(key: str, node: Any) -> dict[str, Any]:
    node = _apply(_AGENT_RULES | _OPTIONAL_AGENT_RULES, key, rules.component(key, node))
    node = _apply(_DRM_RULES if node["_target_"] == DRM else {}, key, node)
    if node["_target_"] in (*DRQV2, DRM) and (missing := [name for name in _AGENT_RULES if name not in node]):
        raise UserError(f"agent.{missing[0]} is not set, and {node['_target_']} needs it")
    for part in node.keys() & {"encoder", "augmentation"}:
        node[part] = _apply(_PART_RULES.get(node[part]["_target_"], {}), f"{key}.{part}", node[part])
    return node


def _task_name(key: str, name: Any) -> str:
    """a suite or manipulation task, or gym/ID"""
    return canonical_task_name(name)


def task_name_of(values: Mapping[str, Any]) -> str:
    """The task's name in logs and reports. With `env._target_`, `task_name` is only a label."""
    name, env = str(values["task_name"]), values.get("env")
    if not (target := isinstance(env, dict) and env.get("_target_")):
        return canonical_task_name(name)
    if name.startswith(GYM):
        raise UserError(f"task={name} and env._target_={target} both choose the environment; give only one")
    return FACTORY + (str(target) if name in TASKS else name.removeprefix(FACTORY))


def _env(key: str, node: Any) -> dict[str, Any]:
    """a mapping"""
    if not (isinstance(node, dict) and isinstance(node.get("kwargs", {}), dict)):
        raise UserError(f"env and env.kwargs must be mappings, not {node!r}")
    if "_target_" not in node and (others := sorted(node.keys() - {"kwargs"})):
        raise UserError(f"env.{others[0]} needs an env._target_; gymnasium.make gets env.kwargs.{others[0]}")
    return {"kwargs": {}} | node


@dataclass(frozen=True)
class DemosConfig:
    """The `demos.*` settings."""

    path: PathOrNone
    fraction: Annotated[float, rules.number("above 0 and below 1", lambda value: 0 < value < 1)]


@dataclass(frozen=True)
class ReplayConfig:
    """The `replay.*` settings."""

    codec: Annotated[str, one_of("compressed", "raw")]
    memory_gb: Annotated[float | None, unless(None, positive_up_to(100_000))]
    dir: PathOrNone
    device_cache: FlagOrAuto
    extra_fields: Annotated[list[str], list_of(rules.text)]
    window: Annotated[int, whole(0, 10_000)]
    priority_exponent: Annotated[
        float | None, unless(None, rules.number("from 0 to 8", lambda v: 0 <= v <= 8))
    ]
    importance_exponent: Annotated[str | float, rules.exponent_schedule]


@dataclass(frozen=True)
class SnapshotConfig:
    """The `snapshot.*` settings."""

    every_frames: CountOrNone
    every_minutes: Annotated[float | None, unless(None, positive)]
    replay: Annotated[str, one_of("keep", "drop", "never")]
    replay_dir: PathOrNone
    every_policy: Flag
    refill_replay: Flag
    best_by: Annotated[str, one_of("episode_reward", "success")]


@dataclass(frozen=True)
class Config:
    """The checked settings of one run. Build it with `from_values`; docs/settings.md describes each field."""

    task_name: Annotated[str, _task_name]
    frame_stack: Annotated[int, whole(1, 256)]
    action_repeat: Annotated[int, whole(1, 100_000)]
    image_size: Annotated[int, whole(1, 4096)]
    camera: Annotated[int | str | list[int | str] | None, unless(None, rules.cameras)]
    proprio: Annotated[bool | list[str], rules.flag_or_names]
    env: Annotated[dict[str, Any], _env]
    episode_frames: Annotated[int | None, unless(None, whole(1, 10**8))]
    train_wrappers: Wrappers
    eval_wrappers: Wrappers
    skip_diverged_episodes: Flag

    seed: Annotated[int, whole(0, 2**32 - 1)]
    discount: Annotated[float, fraction]
    nstep: Annotated[int, whole(1, 100_000)]
    batch_size: Annotated[int, whole(1, 10**7)]
    num_seed_frames: Count
    num_train_frames: CountOrNone
    lr: Annotated[float, positive]
    feature_dim: Annotated[int, _LAYER_WIDTH]
    stddev_schedule: Annotated[str | float, rules.schedule]
    agent: Annotated[dict[str, Any], _agent]
    import_paths: Annotated[list[str], list_of(rules.path)]

    init_from: PathOrNone
    init_parts: Annotated[list[str] | None, unless(None, list_of(rules.text))]
    freeze: Annotated[list[str], list_of(rules.text)]
    demos: DemosConfig

    replay_buffer_size: Count
    replay_buffer_num_workers: Annotated[int | str, unless("auto", whole(0, 128))]
    replay: ReplayConfig

    eval_every_frames: CountOrNone
    num_eval_episodes: Annotated[int, whole(1, 10**6)]
    eval_process: FlagOrAuto
    eval_workers: Annotated[int | str, unless("auto", whole(1, 128))]

    experiment: Annotated[str, rules.text]
    use_tb: Flag
    loggers: Annotated[list[Any], list_of(rules.tracker)]
    save_video: Flag
    save_train_video: Flag
    max_videos: Annotated[int | None, unless(None, whole(1, 10**6))]
    save_snapshot: Flag
    snapshot: SnapshotConfig

    device: Annotated[str, rules.device]
    threads: Annotated[int | str, unless("auto", whole(1, 1024))]
    gpu_share: Annotated[float, fraction]
    software_rendering: Flag
    precision: Annotated[str, one_of("auto", "fp32", "tf32", "bf16")]
    capture: FlagOrAuto
    compile: Flag
    deterministic: Flag
    overlap_env: Flag

    values: dict[str, Any]
    """The same as plain values, with any keys of the user's own: what is stored with a run."""

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        """Check a resolved config. Raises `UserError` naming the first key that is wrong."""
        own = {key: copy.deepcopy(value) for key, value in values.items() if key not in ("resume", "dry_run")}
        if own.get("task_name", "???") != "???":
            own["task_name"] = task_name_of(own)
        config = cls(
            **_checked(cls, own),
            replay=ReplayConfig(**_checked(ReplayConfig, own.get("replay", {}), "replay.")),
            snapshot=SnapshotConfig(**_checked(SnapshotConfig, own.get("snapshot", {}), "snapshot.")),
            demos=DemosConfig(**_checked(DemosConfig, own.setdefault("demos", {}), "demos.")),
            values=own,
        )
        config._check_together()
        return config

    @property
    def agent_device(self) -> str:
        return self.agent.get("device", self.device)

    @property
    def obs_shape(self) -> tuple[int, int, int]:
        return (3 * self.views * self.frame_stack, self.image_size, self.image_size)

    @property
    def views(self) -> int:
        return len(self.camera) if isinstance(self.camera, list) else 1

    @property
    def measured(self) -> dict[str, Any]:
        """What `drqv2.build.measure` found in the environment and the demonstrations. Snapshots keep it."""
        return self.values.get("measured", {})

    @property
    def time_limit(self) -> int | None:
        """An episode's most frames, or None for an external task that has not been measured."""
        if is_external(self.task_name):
            return self.episode_frames or self.measured.get("env", {}).get("episode_frames")
        return self.episode_frames or default_episode_frames(self.task_name)

    @property
    def episode_steps(self) -> int:
        return math.ceil((self.time_limit or 1) / self.action_repeat)

    @property
    def demo_batch_size(self) -> int:
        return round(self.demos.fraction * self.batch_size) if self.demos.path else 0

    @property
    def seed_steps(self) -> int:
        return self.num_seed_frames // self.action_repeat

    @property
    def train_steps(self) -> int | None:
        return self.num_train_frames and self.num_train_frames // self.action_repeat

    @property
    def eval_every_steps(self) -> int | None:
        return self.eval_every_frames and self.eval_every_frames // self.action_repeat

    @property
    def saves_replay(self) -> bool:
        return self.save_snapshot and self.snapshot.replay != "never"

    def _check_together(self) -> None:
        if self.compile and self.capture is True:
            raise UserError("compile=true and capture=true are two ways to run the update; choose one")
        if self.eval_process is False and self.eval_workers not in ("auto", 1):
            raise UserError(
                f"eval_workers={self.eval_workers} needs processes, which eval_process=false forbids; "
                "add eval_process=true"
            )
        if self.task_name.startswith(FACTORY) and "_target_" not in self.env:
            raise UserError(f"task={self.task_name} needs +env._target_=module.function")
        if self.env["kwargs"] and not is_external(self.task_name):
            raise UserError(f"env.kwargs is for task=gym/ID, and {self.task_name} is DeepMind Control's")
        if self.demos.path and not 0 < self.demo_batch_size < self.batch_size:
            raise UserError(
                f"demos.fraction={self.demos.fraction} of batch_size={self.batch_size} leaves no room for "
                "the demonstrations, or none for the agent's own steps"
            )
        steps = self.episode_steps
        if self.replay_buffer_size < steps:
            raise UserError(
                f"replay_buffer_size={self.replay_buffer_size} cannot hold one episode of {steps} steps"
            )
        if self.nstep > steps and not is_external(self.task_name):
            raise UserError(f"nstep={self.nstep} is longer than an episode of {steps} steps")
        if self.seed_steps < steps:
            raise UserError(
                f"num_seed_frames={self.num_seed_frames} is too few: only finished episodes are sampled, "
                f"and the first {'may end' if is_external(self.task_name) else 'ends'} "
                f"at frame {steps * self.action_repeat}"
            )
        for key in ("num_train_frames", "eval_every_frames"):
            if (frames := getattr(self, key)) and frames < self.action_repeat:
                raise UserError(f"{key}={frames} is less than one step of action_repeat={self.action_repeat}")


SETTINGS: dict[str, Rule] = {
    **{name: rule for name, rule in _field_rules(Config).items() if name != "agent"},
    **{f"agent.{name}": rule for name, rule in (_AGENT_RULES | _OPTIONAL_AGENT_RULES).items()},
    **{f"agent.encoder.{name}": rule for name, rule in _PART_RULES["drqv2.agent.Encoder"].items()},
    **{f"agent.augmentation.{name}": rule for name, rule in _PART_RULES["drqv2.agent.RandomShift"].items()},
    **{f"agent.{name}": rule for name, rule in _DRM_RULES.items()},
    **{f"demos.{name}": rule for name, rule in _field_rules(DemosConfig).items()},
    **{f"replay.{name}": rule for name, rule in _field_rules(ReplayConfig).items()},
    **{f"snapshot.{name}": rule for name, rule in _field_rules(SnapshotConfig).items()},
    "resume": unless(None, rules.path),
    "dry_run": flag,
}
"""The rule of every setting, by dotted key."""
