"""Captured steps. Without a card, a recorder of torch's operators stands in for the CUDA graph."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from drqv2.accelerate import capture
from drqv2.agent import DrQV2Agent
from tests.agent.small import random_batch, small_agent


class Tape(TorchDispatchMode):
    """Like a graph, it repeats operators on the same memory, runs no Python, and cannot read a value."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        result = operator(*args, **kwargs or {})
        if operator.namespace == "aten" and not operator.is_view:
            self.calls.append((operator, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for operator, args, kwargs, result in self.calls:
            for old, new in zip(tree_leaves(result), tree_leaves(operator(*args, **kwargs)), strict=True):
                if old is not None and old is not new:
                    old.copy_(new)


def record_on_tape(run, device):
    with Tape() as tape:
        outputs = run()
    return lambda: (tape.replay(), outputs)[1]


@pytest.fixture(params=["tape", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request, monkeypatch):
    if request.param == "tape":
        monkeypatch.setattr(capture, "record", record_on_tape)
        return "cpu"
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    return "cuda"


def play(agent, captured, between=lambda agent, step: None):
    """Act and update on changing inputs. Returns all that came out, the final state and the next draw."""
    if captured:
        agent.capture_steps()
    torch.manual_seed(1)
    outputs = []
    for step in range(10, 16):
        batch = random_batch(device=agent.device)
        batch = batch._replace(
            obs=batch.obs + step, reward=batch.reward * step, extras={"a": batch.reward + step}
        )
        outputs.append(agent.act(batch.obs[0].cpu().numpy(), step, eval_mode=False).tolist())
        outputs.append({name: value.item() for name, value in agent.update(batch, step).items()})
        between(agent, step)
    state = {key: value.tolist() for key, value in agent.state_dict().items() if torch.is_tensor(value)}
    return outputs, state, torch.rand(1, device=agent.device).item()


class ReadsExtras(DrQV2Agent):
    def learn(self, batch, stddev):
        return super().learn(batch, stddev) | {"a": batch.extras["a"].mean()}


@pytest.mark.slow
def test_captured_steps_give_the_bits_of_eager_ones(device, caplog):
    agent = small_agent(cls=ReadsExtras, device=device)
    assert play(agent, True) == play(small_agent(cls=ReadsExtras, device=device), False)
    assert [step.is_captured for step in agent.captured.values()] == [True, True]
    assert not caplog.records


@pytest.mark.slow
def test_a_cpu_runs_the_step_over_the_same_fixed_buffers():
    agent = small_agent()
    assert play(agent, True) == play(small_agent(), False)
    assert agent.captured["update"].is_captured


@pytest.mark.slow
def test_a_captured_agent_follows_a_loaded_state(device):
    other = small_agent(seed=5, device=device).state_dict()

    def load(agent, step):
        if step == 12:
            agent.load_state_dict(other)

    assert play(small_agent(device=device), True, load) == play(small_agent(device=device), False, load)


class Synchronises(DrQV2Agent):
    def update_actor(self, h, stddev):
        return super().update_actor(h, stddev) if h.mean().item() > 0 else {}


class Counts(DrQV2Agent):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.count = 0

    def update_target(self):
        self.count += 1
        if self.count % 4 == 0:
            super().update_target()


class ReplacesABuffer(DrQV2Agent):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.register_buffer("total", torch.zeros((), device=self.device))

    def learn(self, batch, stddev):
        self.total = self.total + batch.reward.mean()
        return super().learn(batch, stddev)


class UsesTorchsAdam(DrQV2Agent):
    def __init__(self, **settings):
        super().__init__(**settings)
        del self.actor_opt
        self.actor_opt = torch.optim.Adam(self.actor.parameters())


@pytest.mark.parametrize(
    ("cls", "cause"),
    [
        (Synchronises, "capturing|synchroniz"),
        (Counts, "count changes in Python"),
        (ReplacesABuffer, "changes total differently"),
        (UsesTorchsAdam, "actor_opt is not a drqv2.agent.Adam"),
    ],
)
@pytest.mark.slow
def test_an_update_that_cannot_be_captured_runs_eagerly_from_an_unchanged_state(device, caplog, cls, cause):
    agent = small_agent(cls=cls, device=device)
    assert play(agent, True) == play(small_agent(cls=cls, device=device), False)
    assert any(word in agent.captured["update"].failure for word in cause.split("|"))
    assert sum("the update is not captured" in message for message in caplog.messages) == 1


@pytest.mark.slow
def test_a_graph_that_repeats_its_random_draws_is_refused(monkeypatch):
    def record(run, device):
        def replay():
            with torch.random.fork_rng([]):
                return run()

        return replay

    monkeypatch.setattr(capture, "record", record)
    agent = small_agent()
    assert play(agent, True) == play(small_agent(), False)
    assert all("random draws" in step.failure for step in agent.captured.values())


@pytest.mark.parametrize(
    "change",
    [lambda agent: setattr(agent.critic_opt, "lr", 0.1), lambda agent: agent.encoder.requires_grad_(False)],
)
@pytest.mark.slow
def test_a_later_change_in_python_takes_effect(device, change):
    def between(agent, step):
        if step == 12:
            change(agent)

    assert play(small_agent(device=device), True, between) == play(small_agent(device=device), False, between)


def test_an_action_is_not_overwritten_by_the_next(device):
    agent, obs = small_agent(device=device), np.zeros((9, 21, 21), np.uint8)
    agent.capture_steps()
    assert (agent.act(obs, 10, eval_mode=False) != agent.act(obs, 10, eval_mode=False)).all()
