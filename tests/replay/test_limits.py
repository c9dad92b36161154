import json
import os
import sys
from types import SimpleNamespace

import psutil
import pytest

from replay.system import limits
from replay.system.limits import MemoryLimit, memory_limit, usable_cpus
from tests.cgroups import memory_cgroup

MACHINE = MemoryLimit(10_000, 8_000, "this machine")


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Lays out cgroup files as the kernel would, on a machine with 64 CPUs."""
    monkeypatch.setattr(limits, "PROC_SELF", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=10_000, available=8_000))
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)

    def lay_out(membership, files, root="/"):
        controllers = membership.split(":")[1]
        filesystem = f"cgroup cgroup rw,{controllers}" if controllers else "cgroup2 cgroup2 rw"
        (tmp_path / "cgroup").write_text(membership + "\n")
        (tmp_path / "mountinfo").write_text(
            f"1 0 8:1 / / rw - ext4 /dev/sda rw\n2 1 0:2 {root} {tmp_path}/my\\040fs rw - {filesystem}\n"
        )
        for name, content in files.items():
            path = tmp_path / "my fs" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{content}\n")

    return lay_out


def test_without_proc_the_machine_is_the_limit(system, monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity")
    assert memory_limit() == MACHINE
    assert usable_cpus() == os.cpu_count()


@pytest.mark.parametrize("limit_file", ["memory.max", "memory.high"])
def test_v2_ancestor_binds_and_only_file_cache_is_reclaimable(system, limit_file):
    files = {
        "job/step/memory.max": "max",
        f"job/{limit_file}": 4000,
        "job/memory.current": 3000,
        "job/memory.stat": "anon 500\nfile 2500\nshmem 1500\nactive_file 400\ninactive_file 600",
    }
    system("0::/job/step", files)
    assert memory_limit() == MemoryLimit(4000, 2000, "the cgroup")


def test_v1_container_that_sees_only_its_own_cgroup(system):
    files = {
        "memory.limit_in_bytes": 2**63 - 4096,
        "memory.usage_in_bytes": 1000,
        "memory.stat": "inactive_file 1\nhierarchical_memory_limit 3000\ntotal_inactive_file 300",
    }
    system("4:memory:/docker/abc", files, root="/docker/abc")
    assert memory_limit() == MemoryLimit(3000, 2300, "the cgroup")


def test_a_busy_machine_binds_before_a_roomy_cgroup(system):
    system("0::/", {"memory.max": 9000, "memory.current": 100})
    assert memory_limit() == MACHINE


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("1:cpu,cpuacct:/a", {"a/cpu.cfs_quota_us": 400_000, "a/cpu.cfs_period_us": 100_000}, 4),
        ("1:cpu,cpuacct:/a", {"a/cpu.cfs_quota_us": -1, "a/cpu.cfs_period_us": 100_000}, 64),
    ],
)
def test_cpu_quotas(system, membership, files, expected):
    system(membership, files)
    assert usable_cpus() == expected


@pytest.mark.parametrize(("value", "expected"), [("6", 6), ("128", 64), ("0", 64), ("many", 64)])
def test_slurm_allocation(system, monkeypatch, value, expected):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", value)
    assert usable_cpus() == expected


ALLOCATE = """
import json, mmap, os, sys
from replay.system.limits import memory_limit
before = memory_limit()
shared = mmap.mmap(-1, 60_000_000)
for _ in range(60):
    shared.write(bytes(1_000_000))
print(json.dumps([before.source, before.total, before.available - memory_limit().available]))
"""


def test_shared_memory_uses_up_a_real_cgroup():
    with memory_cgroup(2**28) as cgroup:
        source, total, used = json.loads(cgroup.run([sys.executable, "-c", ALLOCATE], check=True).stdout)
    assert (source, total) == ("the cgroup", 2**28)
    assert used == pytest.approx(60e6, rel=0.1)
    assert not cgroup.folder.exists()
