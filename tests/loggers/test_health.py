import pytest
import torch

from drqv2.evaluation.request import mean_discounted_return
from drqv2.loggers import health
from drqv2.loggers.health import Health
from drqv2.runs.columns import HEALTH_COLUMNS
from tests.agent.small import random_batch, small_agent
from tests.training.runs import PARTS, assert_same_run, assert_same_weights, results, resume, run, stopped_at


def measured(agent, batch=None, discounted_return=0.0):
    meter = Health(agent)
    meter.offer(batch or random_batch(), updates=0)
    meter.measure_if_due()
    return meter.columns(discounted_return)


@pytest.fixture
def often(monkeypatch):
    monkeypatch.setattr(health, "UPDATES_APART", 3)


@torch.no_grad()
def test_each_column_has_the_value_that_the_weights_were_set_to_give():
    agent, batch = small_agent(), random_batch()
    batch.obs[:, :3] = 7
    convolution = agent.encoder.convnet[-1]
    convolution.bias[:8], convolution.bias[8:] = -1e3, 1e3
    for layers, silent in ((agent.actor.policy, 8), (agent.critic.Q1, 32), (agent.critic.Q2, 0)):
        for layer in layers[::2]:
            layer.weight.zero_()
            layer.bias.fill_(1)
        layers[0].bias[:silent] = -1
    agent.actor.policy[-1].bias.copy_(torch.tensor([-20.0, 0.0]))
    agent.critic.Q1[-1].bias.fill_(50)
    agent.critic.Q2[-1].bias.fill_(42)
    assert measured(agent, batch, discounted_return=40) == {
        "changing_pixels": 0.6667,
        "dead_features": 8 / 32,
        "action_saturation": 0.5,
        "action_spread": 0,
        "actor_dormant": 8 / 64,
        "critic_dormant": 32 / 128,
        "value_gap": 2,
    }


@pytest.mark.parametrize("size", [4, 31, 32, 33, 100, 256])
def test_it_looks_at_32_observations_from_all_over_the_batch(size):
    agent, batch, sizes = small_agent(), random_batch(size), []
    agent.encoder = type("Counting", (torch.nn.Module,), {"forward": lambda _, obs: sizes.append(len(obs))})()
    measured(agent, batch)
    assert sizes == [min(size, 32)]


def test_an_agent_has_the_columns_of_the_parts_that_it_has(caplog):
    caplog.set_level("INFO")
    agent = small_agent()
    del agent.critic
    assert set(HEALTH_COLUMNS) - set(measured(agent)) == {"critic_dormant", "value_gap"}
    assert list(measured(object())) == ["changing_pixels"] and "lacks some health columns" in caplog.text


def test_a_batch_too_small_to_show_anything_is_not_measured():
    assert measured(small_agent(), random_batch(3)) == {}


def test_a_critic_with_one_head_gives_the_batchs_mean_value():
    agent = small_agent()
    agent.critic = type("One", (torch.nn.Module,), {"forward": lambda *_: torch.arange(8.0)[:, None]})()
    assert measured(agent)["value_gap"] == 3.5


@pytest.mark.cuda
def test_measuring_never_waits_for_the_card():
    agent, batch = small_agent(device="cuda"), random_batch(device="cuda")
    meter = Health(agent)
    torch.cuda.set_sync_debug_mode("error")
    try:
        meter.offer(batch, updates=0)
        meter.measure_if_due()
        torch.cuda.set_sync_debug_mode("default")
        columns = meter.columns(0)
        torch.cuda.set_sync_debug_mode("error")
        assert meter.columns(0) == columns and set(columns) == set(HEALTH_COLUMNS)  # it was read once
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_the_discounted_return_goes_on_past_a_time_limit_but_not_past_a_termination():
    assert mean_discounted_return([2] * 5, [0.9] * 5) == pytest.approx(20)
    assert mean_discounted_return([1, 2, 4], [0.5, 0.5, 0]) == pytest.approx((3 + 4 + 4) / 3)
    assert mean_discounted_return([1, 1], [1, 1]) == 1.5
    assert mean_discounted_return([], []) == 0


def test_measuring_changes_no_bit_even_of_an_encoder_that_notices_every_call(tmp_path, monkeypatch, often):
    touchy = f"agent.encoder._target_={PARTS}.TouchyEncoder"
    rows = results(run(tmp_path / "measured", touchy), "train")
    assert set(HEALTH_COLUMNS) <= set(rows[-1]) and len({row["action_spread"] for row in rows}) == len(rows)
    monkeypatch.setattr(Health, "offer", lambda *_: None)
    assert "action_spread" not in results(run(tmp_path / "plain", touchy), "train")[-1]
    assert_same_weights(tmp_path / "measured", tmp_path / "plain")


def test_the_columns_do_not_depend_on_stops_or_on_when_evaluations_end(tmp_path, often):
    rows = results(run(tmp_path / "straight"), "train")
    assert [row["frame"] for row in rows if "value_gap" not in row] == [60]  # the first interval
    with stopped_at(59):
        run(tmp_path / "other", "eval_process=true")
    assert_same_run(resume(tmp_path / "other"), tmp_path / "straight")


def test_an_agents_own_metric_keeps_its_column(tmp_path):
    settings = f"agent._target_={PARTS}.SelfExamining", "agent.update_every_steps=20"
    rows = results(run(tmp_path, *settings), "train")
    assert {row.get("action_saturation") for row in rows} == {7, None}  # some rows have had no update
    assert all("dead_features" in row for row in rows)
