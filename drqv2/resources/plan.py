"""The memory and disk that a run will take, worked out before any of it is allocated."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import torch

from drqv2 import targets
from drqv2.config import Config
from drqv2.data import cache_bytes
from drqv2.data.device_replay import at_least_gb
from drqv2.envs.spec import EnvSpec
from drqv2.envs.tasks import is_external
from drqv2.errors import UserError
from drqv2.resources.hardware import Hardware
from drqv2.runs.folder import MILESTONES
from replay import Layout, Settings
from replay.core.layout import REFERENCE_SLOTS
from replay.system.limits import MemoryLimit

GB = 1e9

# PSS measured with the CPU build of torch and Mesa's software renderer.
_LIBRARY_BYTES = 320e6  # Python and torch
_WORKER_BYTES = 20e6
_WORKER_LIBRARY_BYTES = 30e6  # Python and NumPy, which PSS counts once
_ENV_PROCESS_BYTES = 80e6  # beside its environment
_CUDA_BUILD_BYTES = 150e6  # more for torch's CUDA build on a CPU: in each process, and once in shared files
# Allowances, not measurements.
_CUDA_LIBRARY_BYTES = 2.5e9
_CUDA_CONTEXT_BYTES = 0.5e9  # on the card, of each further process
_CARD_SPARE_BYTES = 2e9  # cuDNN's workspaces, the renderer, and the copy that checks a captured step
_COMPILER_BYTES = 1e9
_TRACKER_BYTES = 250e6
_TORCH_BYTES = {"cpu": 170e6, "cuda": 500e6}  # in an environment's process, if a user's code imports it
# The host memory of an evaluation worker by the run's device, beside its environment and its agent.
EVALUATION_WORKER_BYTES = {"cpu": 250e6, "cuda": 2e9}


class AgentBytes(NamedTuple):
    state: int
    policy: int
    activations: int


@dataclass(frozen=True)
class Plan:
    """Bytes by part: `memory` is the host's PSS, and `card` is empty on a CPU.

    Attributes:
        layout: The run's own replay. An offline run has none, and then this is the smallest possible.
        demos: The buffer of the stored episodes, if there are any.
        decode_workers: The workers of each buffer. With the device cache, they start only if it is dropped.
        summed_rss: The total if shared pages count once for each process that maps them, as they do in RSS.
    """

    spec: EnvSpec
    layout: Layout
    demos: Layout | None
    device_cache: bool
    decode_workers: int
    memory: dict[str, int]
    card: dict[str, int]
    disk: dict[str, int]
    summed_rss: int

    @property
    def total(self) -> int:
        return sum(self.memory.values())

    @property
    def image_bytes(self) -> int:
        """What a stored image is expected to take."""
        return _image_bytes(self.spec, self.layout, self.layout.settings.codec)

    def transitions_within(self, budget: float) -> int:
        """About how many transitions a replay of `budget` bytes holds."""
        images = (budget - self.layout.fixed_bytes) / self.image_bytes
        return int(self.layout.settings.capacity * min(images / self.layout.rows, 1))

    def describe(self, limit: MemoryLimit, card_bytes: int = 0) -> str:
        notes = {
            "replay": self._describe_replay(),
            "demos": f"{self.demos.settings.capacity:,} transitions" if self.demos else "",
            "workers": f"{self.decode_workers}"
            + ", started only if the device cache fails" * self.device_cache,
            "environments": f"{self.layout.settings.num_envs} processes, which need a core each",
            "allowed": f"what {limit.source} has left, of {limit.total / GB:.2f} GB",
        }
        rows = {**self.memory, "total": self.total, "allowed": limit.available}
        lines = [f"  {name:13}{size / GB:7.2f} GB  {notes.get(name, '')}" for name, size in rows.items()]
        if self.card:
            lines.append(f"On the card: {_listed(self.card)}, of {card_bytes / GB:.2f} GB for this run")
        return "\n".join(["Memory plan", *map(str.rstrip, lines), f"Disk, at most: {_listed(self.disk)}"])

    def _describe_replay(self) -> str:
        settings, held = self.layout.settings, self.transitions_within(self.layout.reserved_bytes)
        text = f"{settings.capacity:,} transitions, {settings.codec}"
        if held < settings.capacity:
            is_estimate = self.spec.compressed_bytes or settings.codec == "raw"
            needed = at_least_gb(self.layout.budget_for(self.image_bytes))
            text = f"{'about' if is_estimate else 'at least'} {held:,} of {text}"
            text += f"; replay.memory_gb={needed} holds them all"
        if self.layout.grown[1]:
            text += f", at the {self.image_bytes:,} bytes an image that it has grown to"
        elif self.spec.is_sampled and settings.codec == "compressed":
            text += f", at {self.image_bytes:,} bytes an image, sized from a sample of real ones"
        return text + (f", in {settings.directory}" if settings.directory else "")


def make_plan(
    config: Config,
    spec: EnvSpec,
    hardware: Hardware,
    agent: AgentBytes,
    min_capacity: int = 0,
    grown: Sequence[int] = (0, 0),
) -> Plan:
    """Allocates nothing, and needs no card. `grown` is the size that a resumed replay has grown to."""
    layout = replay_layout(config, spec, hardware.replay_workers, min_capacity, grown)
    demos = _demos_layout(config, layout.settings)
    buffers = [each for each in (None if config.offline else layout, demos) if each]
    window = (
        config.replay.window * config.replay.window_images * math.prod(spec.obs_shape(config.frame_stack))
    )
    # The gradients are a quarter of the weights, moments and target. A window is made beside the last one.
    update = 1.25 * agent.state + agent.activations + 2 * config.batch_size * window
    env_processes = config.num_envs if config.num_envs > 1 and not config.offline else 0
    card: dict[str, float] = {}
    if hardware.is_cuda:
        card = {
            "update": 2 * update + _CARD_SPARE_BYTES,
            "evaluation": hardware.eval_workers * _CUDA_CONTEXT_BYTES,
        }
        card |= {"environments": env_processes * _CUDA_CONTEXT_BYTES} if env_processes else {}

    # Each snapshot has the priorities as text, as do the copy in memory and the two that are resumable.
    priorities = 11 * layout.rows * (layout.settings.priority_exponent is not None)
    first_env, env = spec.memory_bytes
    libraries = _LIBRARY_BYTES + max(first_env - env, 0) + _CUDA_LIBRARY_BYTES * hardware.is_cuda
    cuda_build = _CUDA_BUILD_BYTES if torch.version.cuda and not hardware.is_cuda else 0
    libraries += 2 * cuda_build
    evaluators = max(1, hardware.eval_workers) if config.eval_every_frames else 0
    may_import_torch = targets.names_users_code([config.env, config.train_wrappers])
    env_process = (
        env + _ENV_PROCESS_BYTES + (_TORCH_BYTES[hardware.device.type] + cuda_build) * may_import_torch
    )
    memory = {
        "replay": 0 if config.replay.dir else layout.reserved_bytes,
        "demos": demos.reserved_bytes if demos else 0,
        "batch slots": sum(each.slot_bytes for each in buffers),
        "trainer": libraries
        + env * (not env_processes and not config.offline)
        + update * (not hardware.is_cuda)
        + (agent.state + 3 * priorities) * config.save_snapshot
        + _COMPILER_BYTES * config.compile,
        "environments": env_processes * env_process,
        "workers": sum(
            hardware.replay_workers * (_WORKER_BYTES + REFERENCE_SLOTS * each.reference_bytes)
            for each in buffers
        ),
        "evaluation": evaluators * (env + agent.state)
        + hardware.eval_workers * (EVALUATION_WORKER_BYTES[hardware.device.type] + cuda_build),
        "trackers": len(config.loggers) * _TRACKER_BYTES,
    }
    memory = {
        name: size for name, size in memory.items() if (not config.offline if name == "replay" else size)
    }

    cached, cache = config.replay.device_cache is True, sum(map(cache_bytes, buffers))
    if config.replay.device_cache == "auto" and hardware.is_cuda:
        cached = cache + sum(card.values()) <= hardware.card_bytes
    if cached:
        (card if hardware.is_cuda else memory)["device cache"] = cache
        layout, demos = _without_workers(layout), demos and _without_workers(demos)

    counted_again = (
        layout.reserved_bytes * bool(config.replay.dir)
        + hardware.replay_workers
        * sum(b.reserved_bytes + b.slot_bytes + _WORKER_LIBRARY_BYTES for b in buffers)
        + hardware.eval_workers * libraries
        + env_processes * (max(first_env - env, 0) + _WORKER_LIBRARY_BYTES)
    )
    summed_rss = round(sum(memory.values()) + counted_again)
    disk = _disk(config, spec, layout, agent.state + 2 * priorities, agent.policy)
    host, on_card, on_disk = (
        {name: round(size) for name, size in part.items()} for part in (memory, card, disk)
    )
    return Plan(spec, layout, demos, cached, hardware.replay_workers, host, on_card, on_disk, summed_rss)


def replay_layout(
    config: Config, spec: EnvSpec, workers: int, min_capacity: int = 0, grown: Sequence[int] = (0, 0)
) -> Layout:
    """The buffer that a config asks for. It reserves no more than the run can fill, or `min_capacity`."""
    producible = max(config.train_steps or config.replay_buffer_size, spec.episode_steps, min_capacity)
    is_estimated = config.replay.codec == "compressed" and config.replay.memory_gb is None
    try:
        settings = Settings(
            capacity=1 if config.offline else min(config.replay_buffer_size, producible),
            frame_shape=spec.frame_shape,
            action_shape=spec.action_shape,
            frame_stack=config.frame_stack,
            nstep=config.nstep,
            discount=config.discount,
            batch_size=1 if config.offline else config.batch_size - config.demo_batch_size,
            num_workers=workers,
            seed=config.seed,
            codec=config.replay.codec,
            memory_bytes=None if config.replay.memory_gb is None else 2**62,
            expected_frame_bytes=(spec.compressed_bytes or math.prod(spec.frame_shape))
            if is_estimated
            else None,
            directory=config.replay.dir,
            max_episode_steps=spec.episode_steps,
            min_episode_steps=spec.min_episode_steps,
            num_envs=config.num_envs,
            extra_fields=dict(spec.extras),
            window=config.replay.window,
            window_images=config.replay.window_images,
            short_windows=is_external(config.task_name),  # its episodes may be shorter than nstep
            priority_exponent=config.replay.priority_exponent,
            save_to=Path() if config.saves_replay else None,  # the trainer's buffer gets the real folder
        )
    except ValueError as error:
        raise UserError(f"replay: {error}") from error

    unbounded = Layout(settings, grown)
    if config.replay.memory_gb is None:
        return unbounded
    if (budget := round(config.replay.memory_gb * GB)) < unbounded.smallest_budget:
        raise UserError(
            f"replay.memory_gb={config.replay.memory_gb} is too small for the index and one episode, "
            f"which need replay.memory_gb={at_least_gb(unbounded.smallest_budget)}"
        )
    return Layout(replace(settings, memory_bytes=budget), grown)


def _demos_layout(config: Config, like: Settings) -> Layout | None:
    """A second buffer for exactly the stored episodes. It has no budget, so none is ever evicted."""
    if not config.demos.path:
        return None
    found, codec = config.measured["demos"], config.replay.codec if config.offline else "compressed"
    settings = replace(
        like,
        capacity=found["transitions"],
        batch_size=config.demo_batch_size,
        seed=like.seed + 2**32,  # no run has this seed, so the two buffers draw independently
        codec=codec,
        memory_bytes=None,
        expected_frame_bytes=found["image_bytes"] if codec == "compressed" else None,
        max_episode_steps=found["longest_episode"],
        min_episode_steps=found["transitions"] // found["episodes"],
        num_envs=1,
        directory=None,
        save_to=None,
        priority_exponent=None,
    )
    return Layout(settings)


def _without_workers(layout: Layout) -> Layout:
    return Layout(replace(layout.settings, num_workers=0), layout.grown)


def _image_bytes(spec: EnvSpec, layout: Layout, codec: str = "compressed") -> int:
    compressed = max(spec.compressed_bytes or layout.settings.frame_bytes, layout.grown[1])
    return (
        min(compressed, layout.settings.frame_bytes) if codec == "compressed" else layout.settings.frame_bytes
    )


def _listed(sizes: dict[str, int]) -> str:
    return ", ".join(f"{name} {size / GB:.2f} GB" for name, size in sizes.items())


def _disk(config: Config, spec: EnvSpec, layout: Layout, state: int, policy: int) -> dict[str, float]:
    frames = config.num_train_frames or MILESTONES[-1]
    policies = 4 + sum(milestone <= frames for milestone in MILESTONES)
    if config.snapshot.every_policy and config.eval_every_frames:
        policies += frames // config.eval_every_frames
    snapshots = 3 * config.save_snapshot  # two kept, and one being written
    disk: dict[str, float] = {"snapshots": snapshots * state + policies * policy}
    if config.saves_replay:
        # What has left the buffer stays on disk while the older snapshot needs it.
        since_older = 2 * (config.snapshot.every_frames or 0) // config.action_repeat
        rows = min(layout.rows * 1.05 + since_older, max(layout.rows, config.train_steps or math.inf))
        disk["saved replay"] = rows * (_image_bytes(spec, layout) + layout.row_bytes)
    if config.replay.dir:
        disk["replay.dir"] = layout.reserved_bytes
    return disk
