import itertools
from dataclasses import astuple, replace

import pytest
import torch

from drqv2.agent import DrQV2Agent
from drqv2.build.planning import plan_run
from drqv2.check import forecast, timing
from drqv2.check.setup import Setup
from drqv2.check.timing import Timings
from drqv2.config import Config, compose, compose_job
from drqv2.data import DeviceReplay
from drqv2.loggers import stopwatch
from drqv2.resources.hardware import Hardware
from drqv2.training import collector
from replay.system.limits import memory_limit
from tests.training.runs import TINY, wrapped_in

CHEETAH = ["task=cheetah_run", "replay_buffer_num_workers=4", "capture=false", "agent.hidden_dim=16"]


def setup_for(*overrides, device="cuda", cpus=16):
    config = Config.from_values(compose(overrides))
    hardware = Hardware.assuming(config, torch.device(device), cpus)
    return Setup(config, hardware, plan_run(config, hardware))


def milliseconds(acting=1, stepping=0, sampling=1, updating=2, evaluating=2):
    stages = acting, stepping, sampling, updating
    return Timings(*(each / 1000 for each in (*stages, sum(stages), evaluating)))


@pytest.fixture
def free_memory(monkeypatch):
    def set_to(gigabytes):
        limit = replace(memory_limit(), available=gigabytes * 10**9)
        monkeypatch.setattr(forecast, "memory_limit", lambda: limit)

    set_to(1000)
    return set_to


@pytest.mark.parametrize(
    ("times", "overrides", "device", "limit", "step_milliseconds"),
    [
        (milliseconds(updating=50), ["eval_workers=2"], "cuda", "updating", 52),
        (milliseconds(acting=50), ["eval_workers=2"], "cuda", "updating", 53),
        (milliseconds(sampling=50), ["eval_workers=2"], "cuda", "sampling", 53),
        (milliseconds(evaluating=30), ["eval_workers=2"], "cuda", "evaluating", 15),
        (milliseconds(evaluating=30), ["eval_process=false"], "cuda", "evaluating", 34),
        (milliseconds(evaluating=30), ["eval_every_frames=null"], "cpu", "updating", 4),
        (milliseconds(stepping=9), ["overlap_env=false", "num_envs=16"], "cpu", "stepping", 15),
    ],
)
def test_the_forecast_names_the_limit_and_its_advice_is_accepted(
    times, overrides, device, limit, step_milliseconds
):
    setup = setup_for(*CHEETAH, *overrides, device=device)
    expected = forecast.forecast(setup, times, 16)
    assert (expected.limit, expected.frames_per_second) == (limit, pytest.approx(2000 / step_milliseconds))
    assert expected.hours == pytest.approx(setup.config.num_train_frames / expected.frames_per_second / 3600)
    assert expected.advice
    for advice in expected.advice:
        assert Config.from_values(compose_job([*CHEETAH, *overrides, *advice.split()]).values) != setup.config


@pytest.mark.parametrize(
    ("stepping", "overrides", "cpus", "advised"),
    [
        (12, ["eval_every_frames=null"], 16, "num_envs=4 3.2"),  # four keep the loop busy
        (12, ["eval_every_frames=null", "num_envs=2"], 16, "num_envs=7 3.2"),
        (12, ["eval_every_frames=null"], 2, "num_envs=2 2.0"),
        (12, ["eval_every_frames=null"], 1, None),
        (12, ["eval_workers=2"], 16, "num_envs=2 2.0"),  # evaluation could not keep up with more
        (12, ["eval_workers=1"], 16, None),
        (0.4, ["eval_every_frames=null"], 16, None),
    ],
)
def test_more_environments_are_advised_when_the_loop_waits_for_them(
    monkeypatch, free_memory, stepping, overrides, cpus, advised
):
    setup, times = setup_for(*CHEETAH, *overrides, cpus=cpus), milliseconds(stepping=stepping, evaluating=16)

    def measure(more):
        return replace(times, loop=max(0.005, times.loop * setup.config.num_envs / more.config.num_envs))

    monkeypatch.setattr(timing, "measure", measure)
    advice = forecast.forecast(setup, times, cpus).advice
    found = [f"{key} {effect.split()[-5]}" for key, effect in advice.items() if key.startswith("num_envs")]
    assert found == [advised] * bool(advised)


@pytest.mark.parametrize(
    ("gigabytes", "gain", "advised"), [(1000, 2, True), (1000, 1.1, False), (1, 2, False)]
)
def test_more_environments_must_fit_and_prove_faster(monkeypatch, free_memory, gigabytes, gain, advised):
    free_memory(gigabytes)
    times = milliseconds(stepping=12)
    monkeypatch.setattr(timing, "measure", lambda more: replace(times, loop=times.loop / gain))
    advice = forecast.forecast(setup_for(*CHEETAH, "eval_every_frames=null"), times, 16).advice
    assert ("num_envs=4" in advice) == advised


@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["episode_frames=10", "agent.update_every_steps=0.5", "eval_every_frames=null"],
        ["num_envs=2", wrapped_in()],
    ],
)
def test_each_stage_gets_its_own_time_and_the_warm_up_is_left_out(monkeypatch, overrides):
    """The trainer's clock moves only in these calls, so its timers are exact."""
    clock = [0.0]

    def taking(owner, name, seconds, first_seconds):
        method, costs = getattr(owner, name), iter([first_seconds])

        def call(*args, **kwargs):
            clock[0] += next(costs, seconds)
            return method(*args, **kwargs)

        monkeypatch.setattr(owner, name, call)

    ticks = itertools.count(step=1e-9)
    monkeypatch.setattr(stopwatch, "perf_counter", lambda: clock[0] + next(ticks))
    taking(collector, "act_all", 1, 1000)
    taking(DrQV2Agent, "act", 1, 1000)  # in evaluations
    taking(DeviceReplay, "sample", 8, 1000)
    taking(DrQV2Agent, "update", 40, 1000)
    setup = setup_for(*TINY, *overrides, device="cpu")
    updates = 1 / setup.config.agent["update_every_steps"]
    acting = 1 / setup.config.num_envs
    expected = acting, 0, 8 * updates, 40 * updates, acting + 48 * updates, 1
    assert astuple(timing.measure(setup)) == pytest.approx(expected, abs=1e-6)
