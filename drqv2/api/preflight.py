"""Everything that can be found wrong with a run on this machine before it has made or allocated anything."""

import logging
from pathlib import Path

from drqv2.agent.runtime import configure_torch
from drqv2.build import check_camera, check_wrappers
from drqv2.config import Config
from drqv2.resources.hardware import Hardware
from drqv2.resources.plan import Plan, check_disk, check_fits, example_extras, make_plan
from drqv2.runs.files import check_writable
from replay.system.limits import memory_limit

log = logging.getLogger(__name__)


def preflight(config: Config, hardware: Hardware, folder: Path, *, dry_run: bool, require_gpu: bool) -> Plan:
    """Print the plan, and refuse a run that could not go through. A dry run needs no renderer as a rule."""
    configure_torch(hardware.device, hardware.threads, config.precision, config.deterministic)
    check_wrappers(config)
    if not dry_run:
        hardware.check_renderer(require_gpu)
        check_camera(config)
        if config.saves_replay and config.snapshot.replay_dir:
            check_writable(Path(config.snapshot.replay_dir))

    limit, extras = memory_limit(), example_extras(config)
    plan = make_plan(config, hardware, extras)
    log.info(plan.describe(limit))
    check_fits(plan, limit, config, hardware, extras)
    check_disk(plan, config, folder)
    return plan
