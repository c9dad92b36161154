"""A run that is planned and about to start."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from drqv2.config import Config
from drqv2.resources.hardware import Hardware
from drqv2.resources.plan import Plan
from drqv2.runs.folder import RunFolder
from drqv2.runs.resuming import Resumption
from drqv2.runs.status import RunStatus


@dataclass(frozen=True)
class Run:
    """`metadata` is stored in each of its snapshots. `resumption` is None for a new run."""

    config: Config
    hardware: Hardware
    plan: Plan
    folder: RunFolder
    status: RunStatus
    metadata: Mapping[str, Any]
    resumption: Resumption | None
