"""The memory and disk that a run will take, worked out before any of it is allocated."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

from drqv2.accelerate.runtime import activation_bytes
from drqv2.config import Config
from drqv2.data import cache_bytes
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
# Allowances, not measurements.
_CUDA_LIBRARY_BYTES = 2.5e9
_CUDA_CONTEXT_BYTES = 0.5e9  # on the card, of each further process
_CARD_SPARE_BYTES = 2e9  # cuDNN's workspaces, the renderer, and the copy that checks a captured step
_COMPILER_BYTES = 1e9
_TRACKER_BYTES = 250e6
# The host memory of an evaluation worker by its device, beside its environments and its agent.
EVALUATION_WORKER_BYTES = {"cpu": 250e6, "cuda": 2e9}


@dataclass(frozen=True)
class Plan:
    """Bytes by part: `memory` is the host's PSS, and `card` is empty on a CPU."""

    spec: EnvSpec
    layout: Layout
    device_cache: bool
    eval_workers: int
    memory: dict[str, int]
    card: dict[str, int]
    disk: dict[str, int]
    demos: Layout | None = None

    @property
    def total(self) -> int:
        return sum(self.memory.values())

    @property
    def summed_rss(self) -> int:
        """The total if shared pages count once for each process that maps them, as they do in RSS."""
        replay = self.layout.reserved_bytes + self.layout.slot_bytes
        first_env, further_env = self.spec.memory_bytes
        libraries = _LIBRARY_BYTES + max(first_env - further_env, 0) + _CUDA_LIBRARY_BYTES * bool(self.card)
        workers = self.layout.settings.num_workers * (replay + _WORKER_LIBRARY_BYTES)
        own_replay = self.layout.reserved_bytes - self.memory["replay"]  # mapped files count too
        if self.demos:
            workers += self.demos.settings.num_workers * (self.memory["demos"] + _WORKER_LIBRARY_BYTES)
        return round(self.total + own_replay + workers + self.eval_workers * libraries)

    @property
    def image_bytes(self) -> int:
        """What a stored image is expected to take."""
        return _image_bytes(self.spec, self.layout.settings.codec)

    def transitions_within(self, budget: float) -> int:
        """About how many transitions a replay of `budget` bytes holds."""
        capacity, images = (
            self.layout.settings.capacity,
            (budget - self.layout.fixed_bytes) / self.image_bytes,
        )
        return capacity if images >= self.layout.rows else int(capacity * images / self.layout.rows)

    def describe(self, limit: MemoryLimit, card_bytes: int = 0) -> str:
        settings, held = self.layout.settings, self.transitions_within(self.layout.reserved_bytes)
        replay = f"{settings.capacity:,} transitions, {settings.codec}"
        if held < settings.capacity:
            is_estimate = self.spec.compressed_bytes or settings.codec == "raw"
            needed = at_least_gb(self.layout.budget_for(self.image_bytes))
            replay = f"{'about' if is_estimate else 'at least'} {held:,} of {replay}"
            replay += f"; replay.memory_gb={needed} holds them all"
        if self.spec.is_sampled and settings.codec == "compressed":
            replay += f", at {self.image_bytes:,} bytes an image, sized from a sample of real ones"
        notes = {
            "demos": f"{self.demos.settings.capacity:,} transitions" if self.demos else "",
            "replay": replay + (f", in {settings.directory}" if settings.directory else ""),
            "workers": f"{settings.num_workers}" + ", idle beside the device cache" * self.device_cache,
            "allowed": f"what {limit.source} has left, of {limit.total / GB:.2f} GB",
        }
        if not settings.num_workers:
            del notes["workers"]
        rows = {**self.memory, "total": self.total, "allowed": limit.available}
        lines = [f"  {name:13}{size / GB:7.2f} GB  {notes.get(name, '')}" for name, size in rows.items()]
        if self.card:
            lines.append(f"On the card: {_listed(self.card)}, of {card_bytes / GB:.2f} GB for this run")
        return "\n".join(["Memory plan", *map(str.rstrip, lines), f"Disk, at most: {_listed(self.disk)}"])


def make_plan(
    config: Config, spec: EnvSpec, hardware: Hardware, state: int, policy: int, min_capacity: int = 0
) -> Plan:
    """Plan for an agent whose state and policy take these bytes. Allocates nothing, and needs no card."""
    layout = replay_layout(config, spec, hardware.replay_workers, min_capacity)
    activations = activation_bytes(
        spec.obs_shape(config.frame_stack), config.batch_size, config.agent.get("hidden_dim", 1024)
    )
    update = 1.25 * state + activations  # the gradients are a quarter of the weights, moments and target
    contexts = _CUDA_CONTEXT_BYTES * hardware.eval_workers * hardware.is_cuda
    card = {"update": 2 * update + _CARD_SPARE_BYTES, "evaluation": contexts} if hardware.is_cuda else {}

    cached = config.replay.device_cache is True
    demos = _demos_layout(config, layout.settings)
    cache = cache_bytes(layout) + (cache_bytes(demos) if demos else 0)
    if config.replay.device_cache == "auto" and hardware.is_cuda:
        cached = cache + sum(card.values()) <= hardware.card_bytes
    if cached and config.replay_buffer_num_workers == "auto":
        layout = replay_layout(config, spec, 0, min_capacity)
        demos = _demos_layout(config, layout.settings)
    # Each snapshot has the priorities as text, as do the copy in memory and the two that are resumable.
    priorities = 11 * layout.rows * (layout.settings.priority_exponent is not None)

    first_env, further_env = spec.memory_bytes
    trainer = _LIBRARY_BYTES + first_env + (_CUDA_LIBRARY_BYTES if hardware.is_cuda else update)
    evaluators = max(1, hardware.eval_workers) if config.eval_every_frames else 0
    memory = {
        "replay": 0 if config.replay.dir else layout.reserved_bytes,
        "batch slots": layout.slot_bytes,
        "trainer": trainer
        + (state + 3 * priorities) * config.save_snapshot
        + _COMPILER_BYTES * config.compile,
        "workers": layout.settings.num_workers * (_WORKER_BYTES + REFERENCE_SLOTS * layout.reference_bytes),
        "evaluation": evaluators * (further_env + state)
        + hardware.eval_workers * EVALUATION_WORKER_BYTES[hardware.device.type],
    }
    if demos:
        workers = demos.settings.num_workers * (_WORKER_BYTES + REFERENCE_SLOTS * demos.reference_bytes)
        memory["demos"] = demos.reserved_bytes + demos.slot_bytes + workers
    if config.loggers:
        memory["trackers"] = len(config.loggers) * _TRACKER_BYTES
    if cached:
        (card if hardware.is_cuda else memory)["device cache"] = cache
    disk = _disk(config, spec, layout, state + 2 * priorities, policy)
    host, on_card, on_disk = (
        {name: round(size) for name, size in part.items()} for part in (memory, card, disk)
    )
    return Plan(spec, layout, cached, hardware.eval_workers, host, on_card, on_disk, demos)


def replay_layout(config: Config, spec: EnvSpec, workers: int, min_capacity: int = 0) -> Layout:
    """The buffer that a config asks for. It reserves no more than the run can fill, or `min_capacity`."""
    producible = max(config.train_steps or config.replay_buffer_size, spec.episode_steps, min_capacity)
    try:
        settings = Settings(
            capacity=min(config.replay_buffer_size, producible),
            frame_shape=spec.frame_shape,
            action_shape=spec.action_shape,
            frame_stack=config.frame_stack,
            nstep=config.nstep,
            discount=config.discount,
            batch_size=config.batch_size - config.demo_batch_size,
            num_workers=workers,
            seed=config.seed,
            codec=config.replay.codec,
            memory_bytes=2**62,
            directory=config.replay.dir,
            max_episode_steps=spec.episode_steps,
            min_episode_steps=spec.min_episode_steps,
            extra_fields=dict(spec.extras),
            window=config.replay.window,
            short_windows=is_external(config.task_name),  # its episodes may be shorter than nstep
            priority_exponent=config.replay.priority_exponent,
            save_to=Path() if config.saves_replay else None,  # the trainer's buffer gets the real folder
        )
    except ValueError as error:
        raise UserError(f"replay: {error}") from error

    unbounded = Layout(settings)
    if config.replay.memory_gb is None:
        compressed = settings.codec == "compressed"
        budget = unbounded.budget_for(_image_bytes(spec)) if compressed else unbounded.reserved_bytes
    elif (budget := round(config.replay.memory_gb * GB)) < unbounded.smallest_budget:
        raise UserError(
            f"replay.memory_gb={config.replay.memory_gb} is too small for the index and one episode, "
            f"which need replay.memory_gb={at_least_gb(unbounded.smallest_budget)}"
        )
    return Layout(replace(settings, memory_bytes=budget))


def _demos_layout(config: Config, like: Settings) -> Layout | None:
    """A second buffer that holds exactly the demonstrations, so that none is ever evicted."""
    if not config.demos.path:
        return None
    found = config.measured["demos"]
    settings = replace(
        like,
        capacity=found["transitions"],
        batch_size=config.demo_batch_size,
        seed=like.seed + 2**32,  # no run has this seed, so the two buffers draw independently
        codec="compressed",
        memory_bytes=2**62,
        max_episode_steps=found["longest_episode"],
        min_episode_steps=found["transitions"] // found["episodes"],
        num_envs=1,
        directory=None,
        save_to=None,
        priority_exponent=None,
    )
    return Layout(replace(settings, memory_bytes=Layout(settings).budget_for(found["image_bytes"])))


def at_least_gb(size: int) -> str:
    return f"{math.ceil(size / 1e6) / 1000:g}"


def _image_bytes(spec: EnvSpec, codec: str = "compressed") -> int:
    return (codec == "compressed" and spec.compressed_bytes) or math.prod(spec.frame_shape)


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
        disk["saved replay"] = rows * (_image_bytes(spec) + layout.row_bytes)
    if config.replay.dir:
        disk["replay.dir"] = layout.reserved_bytes
    return disk
