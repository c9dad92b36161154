import json
import re

import pytest

from drqv2 import cli
from drqv2.accelerate import capture
from drqv2.build.agent import make_agent
from drqv2.build.planning import plan_run
from drqv2.check import comparisons
from drqv2.check.setup import Setup
from drqv2.config import Config, compose
from drqv2.data.cache import ImageCache
from drqv2.resources.hardware import Hardware
from tests.training.runs import TINY


def check(*arguments):
    with pytest.raises(SystemExit) as stop:
        cli.check(arguments)
    return stop.value.code


def record(*overrides):
    config = Config.from_values(compose([*TINY, *overrides]))
    hardware = Hardware.find(config)
    return Setup(config, hardware, plan_run(config, hardware))


@pytest.fixture(scope="module")
def setup():
    return record()


@pytest.mark.slow
def test_a_sound_machine_passes_and_the_json_says_the_same(tmp_path, capsys):
    assert check(*TINY, "replay.priority_exponent=0.6", f"out={tmp_path / 'new' / 'check.json'}") == 0
    found, printed = json.loads((tmp_path / "new" / "check.json").read_text()), capsys.readouterr().out
    assert [each["agrees"] for each in found["comparisons"].values()] == [True] * 4
    assert found["renderer"]["card"] in printed and f"limited by {found['limit']}" in printed
    assert found["hours"] == pytest.approx(160 / found["frames_per_second"] / 3600)


@pytest.mark.slow
def test_a_mismatch_exits_1(monkeypatch, capsys):
    for name, agrees in zip(comparisons.COMPARISONS, [True, None, False, True], strict=True):
        result = comparisons.Comparison(agrees, "")
        monkeypatch.setitem(comparisons.COMPARISONS, name, lambda _, result=result: result)
    assert check(*TINY) == 1
    assert re.findall(r"(\w[\w ]*?) +MISMATCH", capsys.readouterr().out) == ["cached and decoded"]


@pytest.mark.parametrize("argument", ["dry_run=true", "resume=somewhere", "out=.", "batchsize=3"])
def test_what_it_would_ignore_is_refused_by_name(argument, capsys):
    assert check(argument) == 1
    assert argument.partition("=")[0] in capsys.readouterr().err


def test_a_device_that_computes_otherwise_is_found(setup, monkeypatch):
    errors = [0.0, 0.1]

    def faulty(config, device):
        agent, error = make_agent(config, device), errors.pop()
        agent.encoder.register_forward_hook(lambda module, inputs, output: output.roll(int(10 * error)))
        return agent

    monkeypatch.setattr("drqv2.check.comparisons.make_agent", faulty)
    assert comparisons.device_with_cpu(setup).agrees is False


@pytest.mark.slow
def test_a_wrong_graph_is_a_mismatch_and_no_graph_is_not(setup, monkeypatch):
    monkeypatch.setattr(capture, "record", lambda run, _: lambda: {k: v + 1 for k, v in run().items()})
    assert comparisons.captured_with_eager(setup).agrees is False
    monkeypatch.setattr(capture, "record", lambda *_: 1 / 0)
    assert comparisons.captured_with_eager(setup).agrees is None


def test_a_wrong_cache_is_found(setup, monkeypatch):
    gather = ImageCache.gather
    monkeypatch.setattr(ImageCache, "gather", lambda *given: gather(*given) + 1)
    assert comparisons.cached_with_decoded(setup).agrees is False


@pytest.mark.slow
def test_a_resume_that_loses_state_is_found(setup, monkeypatch):
    monkeypatch.setattr("drqv2.training.state.set_random_state", lambda state: None)
    assert comparisons.resumed_with_unbroken(setup).agrees is False
