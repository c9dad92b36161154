import logging

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from drqv2.accelerate.compilation import CompiledUpdate
from tests.agent.small import small_agent, train


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.slow
def test_the_update_is_one_graph_whatever_the_noise(caplog):
    eager, compiled = small_agent(), small_agent()
    backend = CompileCounterWithBackend("aot_eager")
    compiled.compiled_learn = CompiledUpdate(compiled.learn, compiled, compiled.device, backend=backend)

    for expected, actual in zip(train(eager, 5), train(compiled, 5), strict=True):
        assert actual == pytest.approx(expected, rel=1e-3, abs=1e-4)
    assert not compiled.compiled_learn.failed, caplog.text
    assert backend.frame_count == 1
    assert compiled.state_dict().keys() == eager.state_dict().keys()
    assert compiled.actor_opt.steps == 5


def test_a_failure_halfway_is_undone_and_warned_of_once(monkeypatch, caplog):
    eager, compiled = small_agent(), small_agent()

    def fails_after_updating(update, **options):
        def run(*inputs):
            update(*inputs)
            raise RuntimeError("no graph today\nand a long explanation")

        return run

    monkeypatch.setattr(torch, "compile", fails_after_updating)
    compiled.accelerate(compile=True, precision="fp32")
    with caplog.at_level(logging.WARNING):
        assert train(compiled, 4) == train(eager, 4)
    (warning,) = caplog.messages
    assert "no graph today" in warning
    assert "\n" not in warning


@pytest.mark.cuda
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-2), ("bf16", 1e-1)])
def test_cuda_graphs_agree_with_eager(monkeypatch, caplog, precision, tolerance):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    eager, compiled = small_agent(device="cuda"), small_agent(device="cuda")
    compiled.accelerate(compile=True, precision=precision)
    with torch._inductor.config.patch(fallback_random=True):  # the same draws as eager
        for expected, actual in zip(train(eager, 6), train(compiled, 6), strict=True):
            assert actual == pytest.approx(expected, rel=tolerance, abs=tolerance)
    assert not compiled.compiled_learn.failed, caplog.text
