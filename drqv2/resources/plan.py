"""The memory and disk that a run will take, worked out before any of it is allocated."""

import logging
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from drqv2.agent.runtime import activation_bytes
from drqv2.build import make_agent, make_environment
from drqv2.config import Config
from drqv2.config.experiment import flatten
from drqv2.errors import UserError
from drqv2.resources.hardware import Hardware
from drqv2.resources.replay_settings import GB, frame_allowance, replay_layout
from drqv2.resources.stopping import memory_margin
from drqv2.runs.state_copy import tensors_in
from drqv2.training.evaluations import MILESTONES
from replay import Layout
from replay.core.layout import REFERENCE_SLOTS
from replay.system.limits import MemoryLimit

log = logging.getLogger(__name__)

# PSS measured with the CPU build of torch and Mesa's software renderer.
_LIBRARY_BYTES = 400e6  # Python, torch, MuJoCo and the renderer
_ENVIRONMENT_BYTES = 120e6  # mostly the shadow map
_EVALUATOR_LIBRARY_BYTES = 250e6  # their code is shared with the trainer
_WORKER_BYTES = 20e6
_CUDA_BYTES = 2.5e9  # an allowance for CUDA's libraries, not a measurement
_COMPILER_BYTES = 1e9  # likewise


@dataclass(frozen=True)
class Plan:
    memory: dict[str, int]
    """Bytes of PSS, by part."""
    disk: dict[str, int]
    layout: Layout

    @property
    def total(self) -> int:
        return sum(self.memory.values())

    def describe(self, limit: MemoryLimit) -> str:
        s = self.layout.settings
        notes = {
            "replay": f"{s.capacity:,} transitions, {s.codec}{f', in {s.directory}' if s.directory else ''}"
        }
        rows = {**self.memory, "total": self.total, "allowed": limit.available}
        notes["allowed"] = f"what {limit.source} has left, of {limit.total / GB:.2f} GB"
        lines = [
            f"  {name:12}{size / GB:8.2f} GB  {notes.get(name, '')}".rstrip() for name, size in rows.items()
        ]
        disk = ", ".join(f"{name} {size / GB:.2f} GB" for name, size in self.disk.items())
        return "\n".join(["Memory plan", *lines, f"Disk, at most: {disk}"])


def example_extras(config: Config) -> Mapping[str, np.ndarray]:
    """Only the environment knows the shapes of its extras, so one is started if any are to be stored."""
    if not config.replay.extra_fields:
        return {}
    env = make_environment(config, for_training=True)
    try:
        return env.reset().extras
    finally:
        env.close()


def make_plan(config: Config, hardware: Hardware, extras: Mapping[str, np.ndarray]) -> Plan:
    """Reserves no replay, and needs neither the hardware that it plans for nor a renderer."""
    layout = replay_layout(config, extras, Path())
    state, policy = _agent_bytes(config)

    trainer = (
        _LIBRARY_BYTES + _ENVIRONMENT_BYTES + state * config.save_snapshot + _COMPILER_BYTES * config.compile
    )
    if hardware.is_cuda:
        trainer += _CUDA_BYTES
    else:
        gradients = state / 4  # weights, their two moments and the target are the rest
        hidden_dim = config.agent.get("hidden_dim", 1024)
        trainer += state + gradients + activation_bytes(config.obs_shape, config.batch_size, hidden_dim)
    evaluation = _ENVIRONMENT_BYTES + state + _EVALUATOR_LIBRARY_BYTES * hardware.eval_process
    memory = {
        "replay": 0 if config.replay.dir else layout.reserved_bytes,
        "batch slots": layout.slot_bytes,
        "trainer": trainer,
        "workers": layout.settings.num_workers * (_WORKER_BYTES + REFERENCE_SLOTS * layout.reference_bytes),
        "evaluation": evaluation if config.eval_every_frames else 0,
    }
    disk = _disk(config, layout, state, policy)
    return Plan({name: round(size) for name, size in memory.items()}, disk, layout)


def _agent_bytes(config: Config) -> tuple[int, int]:
    """Of its whole state, and of its policy.

    Meta tensors take no memory, but a user's code may read its tensors, or keep them in its module.
    """
    targets = (str(value) for key, value in flatten(config.agent).items() if key.endswith("_target_"))
    agent = make_agent(config, "meta" if all(target.startswith("drqv2.") for target in targets) else "cpu")
    return _bytes(agent.state_dict()), _bytes(agent.policy_state_dict())


def _bytes(state: Any) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors_in(state))


def _disk(config: Config, layout: Layout, state: int, policy: int) -> dict[str, int]:
    frames = config.num_train_frames or MILESTONES[-1]
    policies = 4 + sum(milestone <= frames for milestone in MILESTONES)
    if config.snapshot.every_policy and config.eval_every_frames:
        policies += frames // config.eval_every_frames
    disk = {"snapshots": 3 * state * config.save_snapshot + policies * policy}  # two kept, one being written
    if config.saves_replay:
        # What has left the buffer stays on disk while the older snapshot needs it.
        since_older = 2 * (config.snapshot.every_frames or 0) // config.action_repeat
        rows = min(layout.rows * 1.05 + since_older, max(layout.rows, config.train_steps or np.inf))
        disk["saved replay"] = round(rows * (frame_allowance(config) + layout.row_bytes))
    if config.replay.dir:
        disk["replay.dir"] = layout.reserved_bytes
    return disk


def check_fits(
    plan: Plan, limit: MemoryLimit, config: Config, hardware: Hardware, extras: Mapping[str, np.ndarray]
) -> None:
    room = limit.available - memory_margin(limit)
    if plan.total <= room:
        return
    cures = {}
    for kind, override, changed in _smaller_runs(config, plan, room):
        try:
            if kind not in cures and make_plan(changed, hardware, extras).total <= room:
                cures[kind] = override
        except UserError:
            continue
    advice = (
        f"it would fit with {' or '.join(cures.values())}"
        if cures
        else "no smaller replay or batch would fit"
    )
    raise UserError(
        f"this run needs {plan.total / GB:.2f} GB and {memory_margin(limit) / GB:.2f} GB to spare, "
        f"but {limit.source} has {limit.available / GB:.2f} GB available; {advice}"
    )


def _smaller_runs(config: Config, plan: Plan, room: int) -> Iterator[tuple[str, str, Config]]:
    """Candidates, the least drastic of each kind first."""

    def with_replay(**changes: Any) -> Config:
        return replace(config, replay=replace(config.replay, **changes))

    yield "codec", "replay.codec=compressed", with_replay(codec="compressed")
    yield "disk", "replay.dir=FOLDER_ON_A_FAST_DISK", with_replay(dir="FOLDER")
    replay_room = room - (plan.total - plan.memory["replay"])
    if replay_room > 0 and plan.memory["replay"]:
        budget = float(f"{0.94 * replay_room / GB:.2g}")
        yield "budget", f"replay.memory_gb={budget:g}", with_replay(memory_gb=budget)
        size = int(float(f"{0.9 * plan.layout.settings.capacity * replay_room / plan.memory['replay']:.2g}"))
        if size >= config.episode_steps:
            yield "size", f"replay_buffer_size={size}", replace(config, replay_buffer_size=size)
    else:
        for batch in (config.batch_size >> shift for shift in range(1, config.batch_size.bit_length())):
            override = f"replay.dir=FOLDER_ON_A_FAST_DISK batch_size={batch}"
            yield "batch", override, replace(with_replay(dir="FOLDER"), batch_size=batch)


def check_disk(plan: Plan, config: Config, folder: Path) -> None:
    """A full disk is certain for `replay.dir`, which is reserved, and only likely for the rest."""
    places = {
        "snapshots": folder,
        "saved replay": config.snapshot.replay_dir or folder,
        "replay.dir": config.replay.dir,
    }
    for name, size in plan.disk.items():
        place = Path(places[name] or folder).absolute()
        free = shutil.disk_usage(next(path for path in (place, *place.parents) if path.exists())).free
        if size > free:
            problem = f"{name} needs {size / GB:.2f} GB in {place}, which has {free / GB:.2f} GB free"
            if name == "replay.dir":
                raise UserError(problem)
            log.warning(problem)
