"""What is found out before a run starts: the hardware, the plan, and whether the one fits the other."""

import logging
import re
import uuid
from pathlib import Path
from typing import Any

from drqv2.accelerate.runtime import configure_torch
from drqv2.api.resolving import Resolved
from drqv2.build.environment_checks import check_environments
from drqv2.build.planning import measure, plan_run
from drqv2.config import Config
from drqv2.resources.fit import check_disk, check_memory
from drqv2.resources.hardware import Hardware
from drqv2.resources.plan import Plan
from drqv2.runs.files import check_writable
from drqv2.runs.origin import describe_origin
from replay.system.limits import memory_limit

log = logging.getLogger(__name__)


def plan_and_check(found: Resolved, require_gpu: bool) -> tuple[Config, Hardware, Plan]:
    """Print the plan, and refuse a run that this machine could not finish. The config comes back measured."""
    config, resumption = found.config, found.resumption
    hardware = Hardware.find(config, require_gpu)
    if not hardware.is_cuda:  # the count changes the last bits, so a resume must have the same
        config = Config.from_values(config.values | {"threads": hardware.threads})
    if not found.is_dry_run:
        hardware.check_renderer(require_gpu and not config.software_rendering)
    config = measure(config)
    configure_torch(hardware.device, hardware.threads, hardware.precision, config.deterministic)
    if not found.is_dry_run:
        check_environments(config, shares_process=not hardware.eval_workers)
        if config.saves_replay and config.snapshot.replay_dir:
            check_writable(Path(config.snapshot.replay_dir))
    limit = memory_limit()
    capacity, saved = (resumption.replay_capacity, resumption.snapshot["replay"]) if resumption else (0, None)
    plan = plan_run(config, hardware, capacity, not resumption, saved)
    log.info(plan.describe(limit, hardware.card_bytes))
    check_memory(plan, limit, hardware.card_bytes)
    check_disk(plan, config, found.folder.path)
    return config, hardware, plan


def run_metadata(found: Resolved, config: Config, hardware: Hardware, plan: Plan) -> dict[str, Any]:
    """Run metadata stored in each snapshot."""
    renderer, resumption = hardware.renderer, found.resumption
    log.info(
        f"Training {config.task_name} on {hardware.gpu_name or 'the CPU'} with threads={hardware.threads}, "
        f"rendering with {renderer.backend} ({renderer.name})"
    )
    task = re.sub(r"\W", "_", config.task_name)
    origin = describe_origin(renderer.name, hardware.gpu_name)
    if resumption:
        resumption.warn_of_changes(origin)
    return {
        "config": config.values,
        "overrides": found.overrides,
        "origin": origin,
        "run_id": (resumption and resumption.snapshot["run_id"]) or f"{task[:50]}-{uuid.uuid4().hex[:12]}",
        "replay_capacity": plan.layout.settings.capacity,
    }
