"""Every setting with its rule, and the checks that involve several. cfgs/config.yaml says what each means."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, Self, get_args

from drqv2.config import rules
from drqv2.config.rules import flag, fraction, list_of, one_of, positive, unless, whole
from drqv2.envs import canonical_task_name, default_episode_frames
from drqv2.errors import UserError

Count = Annotated[int, whole(1)]
CountOrNone = Annotated[int | None, unless(None, whole(1))]
Flag = Annotated[bool, flag]
FlagOrAuto = Annotated[bool | str, unless("auto", flag)]
PathOrNone = Annotated[str | None, unless(None, rules.path)]
PositiveOrNone = Annotated[float | None, unless(None, positive)]
Wrappers = Annotated[list[dict[str, Any]], list_of(rules.component)]

# An agent may have any keys. These have a meaning that every agent shares.
_AGENT_RULES = {
    "device": rules.device,
    "lr": positive,
    "feature_dim": whole(1),
    "hidden_dim": whole(1),
    "critic_target_tau": fraction,
    "update_every_steps": whole(1),
    "num_expl_steps": whole(0),
    "stddev_schedule": rules.schedule,
    "stddev_clip": rules.not_negative,
    "encoder": rules.component,
    "augmentation": rules.component,
}


def _checked(section: type, values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Apply each field's rule, and write the result back, so that what is stored is what was used."""
    if not isinstance(values, dict):
        raise UserError(f"{prefix[:-1]} is a group of settings, not {values!r}")
    checked = {}
    for field in fields(section):
        if rule := get_args(field.type)[1:] if hasattr(field.type, "__metadata__") else None:
            if field.name not in values:
                raise UserError(f"{prefix}{field.name} is not set")
            checked[field.name] = values[field.name] = rule[0](prefix + field.name, values[field.name])
    if prefix and (unknown := values.keys() - checked.keys()):
        raise UserError(f"there is no setting {prefix}{min(unknown)}")
    return checked


def _agent(key: str, node: Any) -> dict[str, Any]:
    node = rules.component(key, node)
    return node | {
        name: rule(f"agent.{name}", node[name]) for name, rule in _AGENT_RULES.items() if name in node
    }


@dataclass(frozen=True)
class ReplayConfig:
    codec: Annotated[str, one_of("compressed", "raw")]
    memory_gb: PositiveOrNone
    dir: PathOrNone
    device_cache: FlagOrAuto
    extra_fields: Annotated[list[str], list_of(rules.text)]
    window: Annotated[int, whole(0, 10_000)]


@dataclass(frozen=True)
class SnapshotConfig:
    every_frames: CountOrNone
    every_minutes: PositiveOrNone
    replay: Annotated[str, one_of("keep", "drop", "never")]
    replay_dir: PathOrNone
    every_policy: Flag
    refill_replay: Flag


@dataclass(frozen=True)
class Config:
    task_name: Annotated[str, lambda _, name: canonical_task_name(name)]
    frame_stack: Count
    action_repeat: Count
    image_size: Annotated[int, whole(1, 4096)]
    camera: Annotated[int | str | None, unless(None, rules.camera)]
    episode_frames: CountOrNone
    train_wrappers: Wrappers
    eval_wrappers: Wrappers
    skip_diverged_episodes: Flag

    seed: Annotated[int, whole(0, 2**32 - 1)]
    discount: Annotated[float, fraction]
    nstep: Count
    batch_size: Count
    num_seed_frames: Count
    num_train_frames: CountOrNone
    lr: Annotated[float, positive]
    feature_dim: Count
    stddev_schedule: Annotated[str | float, rules.schedule]
    agent: Annotated[dict[str, Any], _agent]
    import_paths: Annotated[list[str], list_of(rules.path)]

    replay_buffer_size: Count
    replay_buffer_num_workers: Annotated[int | str, unless("auto", whole(0, 128))]
    replay: ReplayConfig

    eval_every_frames: CountOrNone
    num_eval_episodes: Count
    eval_process: FlagOrAuto
    eval_workers: Annotated[int | str, unless("auto", whole(1, 128))]

    experiment: Annotated[str, rules.text]
    use_tb: Flag
    save_video: Flag
    save_train_video: Flag
    max_videos: CountOrNone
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
        config = cls(
            **_checked(cls, own),
            replay=ReplayConfig(**_checked(ReplayConfig, own.get("replay", {}), "replay.")),
            snapshot=SnapshotConfig(**_checked(SnapshotConfig, own.get("snapshot", {}), "snapshot.")),
            values=own,
        )
        config._check_together()
        return config

    @property
    def agent_device(self) -> str:
        return self.agent.get("device", self.device)

    @property
    def obs_shape(self) -> tuple[int, int, int]:
        return (3 * self.frame_stack, self.image_size, self.image_size)

    @property
    def episode_steps(self) -> int:
        return math.ceil((self.episode_frames or default_episode_frames(self.task_name)) / self.action_repeat)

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
        steps = self.episode_steps
        if self.replay_buffer_size < steps:
            raise UserError(
                f"replay_buffer_size={self.replay_buffer_size} cannot hold one episode of {steps} steps"
            )
        if self.nstep > steps:
            raise UserError(f"nstep={self.nstep} is longer than an episode of {steps} steps")
        if self.seed_steps < steps:
            raise UserError(
                f"num_seed_frames={self.num_seed_frames} is too few: only finished episodes are sampled, "
                f"and the first ends at frame {steps * self.action_repeat}"
            )
        for key in ("num_train_frames", "eval_every_frames"):
            if (frames := getattr(self, key)) and frames < self.action_repeat:
                raise UserError(f"{key}={frames} is less than one step of action_repeat={self.action_repeat}")
