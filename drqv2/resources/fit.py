"""Refusing a plan that does not fit the host's memory, the card or the disk."""

import logging
import math
import shutil
from pathlib import Path

from drqv2.config import Config
from drqv2.errors import UserError
from drqv2.resources.plan import GB, Plan
from replay.system.limits import MemoryLimit

log = logging.getLogger(__name__)


def check_memory(plan: Plan, limit: MemoryLimit, card_bytes: int = 0) -> None:
    """Raise `UserError`, with overrides that would fit, if the plan needs more than is available."""
    if "device cache" in plan.card and plan.card["device cache"] > card_bytes:
        raise UserError(
            f"the device cache needs {plan.card['device cache'] / GB:.2f} GB, but this run has "
            f"{card_bytes / GB:.2f} GB of the card; it would fit with replay.device_cache=false"
        )
    excess = plan.total + limit.margin - limit.available
    if excess <= 0:
        return
    advice = "it would not fit even with no replay, so lower batch_size, image_size, num_envs or eval_workers"
    if plan.memory.get("demos", 0) >= excess:
        advice = "it would fit with fewer episodes in demos.path"
    if cures := _cures(plan, excess):
        advice = f"it would fit with {' or '.join(cures)}"
    raise UserError(
        f"this run needs {plan.total / GB:.2f} GB and {limit.margin / GB:.2f} GB to spare, "
        f"but {limit.source} has {limit.available / GB:.2f} GB available; {advice}"
    )


def _cures(plan: Plan, excess: int) -> list[str]:
    """Overrides that each free `excess` bytes, the least drastic first."""
    layout, cures = plan.layout, []
    if plan.memory.get("device cache", 0) >= excess:
        cures.append("replay.device_cache=false")
    if (room := plan.memory.get("replay", 0) - excess) < 0:
        return cures
    compressed = plan.spec.compressed_bytes
    if layout.settings.codec == "raw" and compressed and layout.budget_for(compressed) <= 0.98 * room:
        cures.append("replay.codec=compressed replay.memory_gb=null")
    cures.append("replay.dir=FOLDER_ON_A_FAST_DISK")
    # A little less than the room, which other programs change from one moment to the next.
    if (budget := math.floor(0.95 * room / 1e7) * 1e7) >= layout.smallest_budget:
        cures.append(
            f"replay.memory_gb={budget / GB:g} (for {plan.transitions_within(budget):,} transitions)"
        )
    return cures


def check_disk(plan: Plan, config: Config, folder: Path) -> None:
    """Refuse a `replay.dir` that has no room. Only warn of the other files, whose sizes are upper bounds."""
    places = {"saved replay": config.snapshot.replay_dir, "replay.dir": config.replay.dir}
    for name, size in plan.disk.items():
        place = Path(places.get(name) or folder).absolute()
        free = shutil.disk_usage(next(path for path in (place, *place.parents) if path.exists())).free
        if size > free:
            problem = f"{name} needs {size / GB:.2f} GB in {place}, which has {free / GB:.2f} GB free"
            if name == "replay.dir":
                raise UserError(problem)
            log.warning(problem)
