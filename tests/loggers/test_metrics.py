import gc

import pytest
import torch

from drqv2.errors import DivergenceError
from drqv2.loggers.metrics import Metrics


@pytest.fixture
def metrics():
    return Metrics(torch.device("cpu"))


def test_means_cover_every_update_since_the_last_row(metrics):
    for step in range(1500):
        metrics.add({"loss": torch.tensor(float(step))} | ({"odd": 2} if step % 2 else {}), step)
    assert metrics.take_means() == {"loss": 749.5, "odd": 2}
    metrics.add({"loss": torch.tensor([1.0, 3.0])}, 1500)
    assert metrics.take_means() == {"loss": 2}
    assert metrics.take_means() == {}


def test_the_first_step_whose_loss_was_not_finite_is_named(metrics):
    for step in range(0, 2000, 2):
        metrics.add({"entropy": float("inf"), "loss": float("nan") if step >= 1200 else 1.0}, step)
    with pytest.raises(DivergenceError, match="at step 1,200, loss was"):
        metrics.take_means()


@pytest.mark.slow
def test_no_tensor_is_kept_from_an_update(metrics):
    def tensors():
        gc.collect()
        return sum(type(each) is torch.Tensor for each in gc.get_objects())

    metrics.add({"loss": torch.ones(())}, 0)
    before = tensors()
    for step in range(1, 100):
        metrics.add({"loss": torch.ones(())}, step)
    assert tensors() <= before


def test_summing_metrics_does_not_wait_for_the_device():
    metrics = Metrics(torch.device("meta"))  # where reading a value raises
    for step in range(2):
        metrics.add({"loss": torch.ones((), device="meta"), "plain": 1.0}, step)
    with pytest.raises((RuntimeError, NotImplementedError), match="meta"):
        metrics.take_means()
