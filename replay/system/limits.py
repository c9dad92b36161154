"""How much memory and CPU this process may use: the machine's, or less in a container or a batch job."""

import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

PROC_SELF = Path("/proc/self")


@dataclass(frozen=True)
class MemoryLimit:
    total: int  # bytes
    available: int  # bytes that could still be allocated, if every file cache were dropped
    source: str  # "this machine" or "the cgroup"

    @property
    def margin(self) -> int:
        """The bytes that must stay free, so that a program can still save its state."""
        return min(max(self.total // 20, 64_000_000), 512_000_000)


def memory_limit() -> MemoryLimit:
    """The limit that would be reached first: the machine's, this cgroup's or an ancestor's."""
    machine = psutil.virtual_memory()
    limits = [MemoryLimit(machine.total, machine.available, "this machine")]
    for folder in cgroup_folders("memory"):
        total = _cgroup_total(folder)
        if total < machine.total:
            limits.append(MemoryLimit(total, max(0, total - _unreclaimable(folder)), "the cgroup"))
    return min(limits, key=lambda limit: limit.available)


def usable_cpus() -> int:
    """The CPUs that can be kept busy, given the affinity mask, cgroup quotas and Slurm's allocation."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for folder in cgroup_folders("cpu"):
        match _numbers(folder, "cpu.max") or _numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:  # no quota is written "max" or "-1", which leaves only the period
                counts.append(math.ceil(quota / period))
    allocated = os.environ.get("SLURM_CPUS_PER_TASK", "")
    if allocated.isdecimal() and int(allocated) > 0:
        counts.append(int(allocated))
    return min(counts)


def cgroup_folders(controller: str) -> Iterator[Path]:
    """This process's cgroup for a controller and then its visible ancestors. None outside Linux."""
    memberships = {}
    for line in _read(PROC_SELF / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        memberships.update(dict.fromkeys(controllers.split(","), Path(path)))
    # A controller that no v1 hierarchy claims belongs to v2, whose line names no controllers.
    is_v1 = controller in memberships
    own = memberships.get(controller if is_v1 else "")
    for line in _read(PROC_SELF / "mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split(" ")
        wanted = (kind == "cgroup" and controller in options.split(",")) if is_v1 else kind == "cgroup2"
        if own is None or not wanted:
            continue
        root, mount_point = (Path(_unescape(field)) for field in mount.split(" ")[3:5])
        if own.is_relative_to(root):  # a container may mount only its own part of the tree
            inside = own.relative_to(root)
            yield from (mount_point / folder for folder in (inside, *inside.parents))
            return


def _cgroup_total(folder: Path) -> int:
    # Above memory.high, a job that has nothing to reclaim is throttled to a standstill.
    limits = _numbers(folder, "memory.max", "memory.high", "memory.limit_in_bytes")
    unlimited = 2**63
    # v1 also reports the limit of ancestors that a container cannot see.
    return min([*limits, _memory_stat(folder).get("hierarchical_memory_limit", unlimited)])


def _unreclaimable(folder: Path) -> int:
    used = sum(_numbers(folder, "memory.current", "memory.usage_in_bytes"))
    stat = _memory_stat(folder)
    # Not "cache" or "file": those include shared memory, which cannot be dropped.
    caches = ("active_file", "inactive_file", "slab_reclaimable")
    return max(0, used - sum(stat.get(f"total_{key}", stat.get(key, 0)) for key in caches))


def _memory_stat(folder: Path) -> dict[str, int]:
    pairs = re.findall(r"^(\w+) (\d+)$", _read(folder / "memory.stat"), re.MULTILINE)
    return {key: int(value) for key, value in pairs}


def _numbers(folder: Path, *names: str) -> list[int]:
    return [int(word) for name in names for word in _read(folder / name).split() if word.isdecimal()]


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
