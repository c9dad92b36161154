import platform
from pathlib import Path

import pytest
import torch

from drqv2.config import Config, compose
from drqv2.resources import hardware


def warnings_about(caplog, *overrides):
    hardware.Hardware.find(Config.from_values(compose(["device=cpu", *overrides])))
    return caplog.text


@pytest.mark.parametrize("supported", [False, True])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_bf16_is_warned_of_where_the_cpu_lacks_it(monkeypatch, caplog, precision, supported):
    monkeypatch.setattr(hardware, "_has_bf16_convolutions", lambda: supported)
    warned = "try precision=fp32" in warnings_about(caplog, f"precision={precision}")
    assert warned == (precision == "bf16" and not supported)


def test_torch_says_whether_this_cpu_has_bf16():
    cpu = Path("/proc/cpuinfo")
    if not cpu.exists() or platform.machine() != "x86_64":
        pytest.skip("needs the flags of an x86 CPU")
    flags = set(cpu.read_text().split())
    expected = {"avx512bw", "avx512vl", "avx512dq"} <= flags or "avx_ne_convert" in flags
    assert hardware._has_bf16_convolutions() == expected


@pytest.mark.parametrize("threads", [2, 3])
def test_more_threads_than_cpus_are_warned_of(monkeypatch, caplog, threads):
    monkeypatch.setattr(hardware, "usable_cpus", lambda: 2)
    assert ("try threads=2" in warnings_about(caplog, f"threads={threads}")) == (threads > 2)


@pytest.mark.parametrize(("conditions", "workers"), [("[]", 2), ("[color_easy]", 4)])
def test_each_evaluation_episode_can_have_a_worker(conditions, workers):
    config = Config.from_values(compose(["num_eval_episodes=2", f"eval_conditions={conditions}"]))
    assert hardware.Hardware.assuming(config, torch.device("cuda"), 32).eval_workers == workers
