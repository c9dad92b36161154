"""A captured or compiled step gives the eager step's results, whatever the agent does."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from drqv2.accelerate import capture
from drqv2.accelerate.wrapper import ACTING, UPDATE, accelerated, move_to_device
from drqv2.agent import Adam, DrMAgent, DrQBCAgent, DrQV2Agent, Encoder, SADAAgent, SVEAAgent, act_all
from tests.accelerate.changing import CHANGES, FillsABuffer, changing
from tests.agent.small import random_batch, small_agent, train

pytestmark = pytest.mark.slow

ENCODER = partial(Encoder, channels=2, layers=1)
ALL_STRONG = {"strong_augmentation": ["conv", "overlay", "rotate", "shift"]}


@pytest.fixture(autouse=True)
def repeatable_kernels(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)


@pytest.fixture
def compiled_graphs(monkeypatch):
    """Compile with the real tracer but without generating code, which takes minutes. Lists the graphs."""
    graphs = []
    torch.compiler.reset()
    compile = partial(torch.compile, backend=lambda graph, inputs: graphs.append(graph) or graph)
    monkeypatch.setattr(torch, "compile", lambda run, mode, **options: compile(run, **options))
    return graphs


def graphs_of(agent, mode):
    agent.use_graphs(mode)
    return agent.step_graphs


def play(cls, mode, device="cuda", steps=5, acts=False, **settings):
    """The agent's graphs, and all that came of its updates: their outputs, its state and the next draw."""
    np.random.seed(0)
    agent = small_agent(
        cls=cls if mode == "eager" else accelerated(cls), device=device, encoder=ENCODER, **settings
    )
    move_to_device(agent, device)
    graphs, outputs = {} if mode == "eager" else graphs_of(agent, mode), []
    for step in range(10, 10 + steps):
        batch = random_batch(device=device)
        batch = batch._replace(obs=batch.obs + step, extras={"a": batch.reward + step})
        if acts:
            outputs += act_all(agent, batch.obs[:2].cpu().numpy(), step).flatten().tolist()
        outputs += [value.item() for value in agent.update(batch, step).values()]
    tensors = [value for value in agent.state_dict().values() if torch.is_tensor(value)]
    state = torch.cat([tensor.cpu().flatten().double() for tensor in tensors]).tolist()
    return graphs, outputs + state + torch.rand(1, device=device).tolist()


class ReadsExtras(DrQV2Agent):
    capturable = True

    def learn(self, batch, stddev):
        return super().learn(batch, stddev) | {"a": batch.extras["a"].mean()}


class LoadsAState(DrQV2Agent):
    capturable = True

    def update(self, batch, step):
        if step == 12:
            self.load_state_dict(
                {k: v * 2 if torch.is_tensor(v) else v for k, v in self.state_dict().items()}
            )
        return super().update(batch, step)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("cls", "settings"),
    [
        (ReadsExtras, {}),
        (LoadsAState, {}),
        (DrMAgent, {"perturb_every_steps": 2}),
        (DrQBCAgent, {}),
        (SADAAgent, ALL_STRONG),
        (SVEAAgent, {"strong_augmentation": "overlay", "overlay_images": "photos"}),
    ],
)
def test_known_code_is_recorded_once_and_gives_the_eager_bits(cls, settings, caplog, monkeypatch):
    recordings, record = [], capture.record
    monkeypatch.setattr(capture, "record", lambda *arguments: recordings.append(1) or record(*arguments))
    graphs, results = play(cls, "auto", acts=True, **settings)
    assert results == play(cls, "eager", acts=True, **settings)[1]
    assert graphs[ACTING].is_recorded and graphs[UPDATE].is_recorded and len(recordings) == 2
    assert not caplog.records


def test_a_cpu_runs_the_step_over_the_same_fixed_buffers():
    graphs, results = play(ReadsExtras, "capture", "cpu", acts=True)
    assert results == play(ReadsExtras, "eager", "cpu", acts=True)[1]
    assert graphs[UPDATE].is_recorded


CASES = CHANGES | {"buffer": lambda: FillsABuffer}


@pytest.mark.cuda
@pytest.mark.parametrize("case", CASES)
def test_a_captured_update_follows_a_change(case):
    graphs, results = play(CASES[case](), "capture")
    assert results == play(CASES[case](), "eager")[1]
    assert graphs[UPDATE].is_recorded


@pytest.mark.parametrize(
    "case",
    [
        "buffer",
        "dict",
        "object",
        "float32",
        "class flag",
        "rebound tensor",
        "reloaded optimiser",
        "replaced network",
        "step hook",
    ],
)
def test_a_compiled_update_follows_a_change(case, compiled_graphs, caplog):
    graphs, results = play(CASES[case](), "compile", "cpu")
    np.testing.assert_allclose(results, play(CASES[case](), "eager", "cpu")[1], rtol=1e-3, atol=1e-4)
    assert graphs[UPDATE].is_recorded, caplog.text
    if case == "buffer":  # neither it nor the changing noise is a constant of the graph
        assert len(compiled_graphs) == 1


def test_a_compiled_update_that_fails_halfway_is_undone_and_warned_of_once(monkeypatch, caplog):
    def fails_after_updating(run, **options):
        run()
        raise RuntimeError("no graph today\nand a long explanation")

    monkeypatch.setattr(torch, "compile", fails_after_updating)
    assert play(DrQV2Agent, "compile", "cpu")[1] == play(DrQV2Agent, "eager", "cpu")[1]
    (warning,) = caplog.messages
    assert "no graph today" in warning and "\n" not in warning


@pytest.mark.cuda(real=True)
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-2), ("bf16", 1e-1)])
def test_compiled_cuda_graphs_agree_with_eager(monkeypatch, caplog, precision, tolerance):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.compiler.reset()
    eager, compiled = (
        small_agent(device="cuda"),
        small_agent(cls=accelerated(DrQV2Agent, precision), device="cuda"),
    )
    graphs = graphs_of(compiled, "compile")
    with torch._inductor.config.patch(fallback_random=True):  # the same draws as eager
        for expected, actual in zip(train(eager, 6), train(compiled, 6), strict=True):
            assert actual == pytest.approx(expected, rel=tolerance, abs=tolerance)
    assert graphs[UPDATE].is_recorded, caplog.text


class Synchronises(DrQV2Agent):
    def update_actor(self, h, stddev):
        return super().update_actor(h, stddev) if h.mean().item() > 0 else {}


class Counts(DrQV2Agent):
    count = 0

    def update_target(self):
        self.count += 1
        if self.count % 4 == 0:
            super().update_target()


class ReplacesABuffer(DrQV2Agent):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.register_buffer("total", torch.zeros(()))

    def learn(self, batch, stddev):
        self.total = self.total + batch.reward.mean()
        return super().learn(batch, stddev)


@dataclass(slots=True)
class Slotted:
    value: float = 1.0


class UsesTorchsAdam(DrQV2Agent):
    def __init__(self, **settings):
        super().__init__(**settings)
        del self.actor_opt
        self.actor_opt = torch.optim.Adam(self.actor.parameters())


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("cls", "cause"),
    [
        (Synchronises, "capturing|synchroniz"),
        (Counts, "agent.count changes in Python"),
        (ReplacesABuffer, "agent.total changes in Python"),
        (UsesTorchsAdam, "step is not a tensor on cuda"),
        (
            changing(lambda _: torch.ones(()), lambda x: x, lambda a: a.held.fill_(3)),
            "held is not a tensor on",
        ),
        (
            changing(lambda _: np.ones(1), lambda x: x.item(), lambda a: a.held.fill(3)),
            "held is not a tensor on",
        ),
        (changing(None, lambda _: torch.rand(()), lambda _: None), "random numbers on the host"),
        (changing(None, lambda _: np.random.rand(), lambda _: None), "random numbers on the host"),
        (
            changing(lambda _: np.random.default_rng(0), lambda rng: rng.random(), lambda _: None),
            "held is a random generator",
        ),
        (
            changing(lambda _: Slotted(), lambda s: s.value, lambda a: setattr(a.held, "value", 3.0)),
            "held has __slots__",
        ),
    ],
)
def test_an_update_that_cannot_be_captured_runs_eagerly_from_an_unchanged_state(caplog, cls, cause):
    graphs, results = play(cls, "capture")
    assert results == play(cls, "eager")[1]
    assert any(words in graphs[UPDATE].failure for words in cause.split("|"))
    assert sum("the update is not captured" in message for message in caplog.messages) == 1


def test_a_graph_that_repeats_its_random_draws_is_refused(monkeypatch):
    def record(run, device):
        def replay():
            with torch.random.fork_rng([]):
                return run()

        return replay

    monkeypatch.setattr(capture, "record", record)
    graphs, results = play(DrQV2Agent, "capture", "cpu", acts=True)
    assert results == play(DrQV2Agent, "eager", "cpu", acts=True)[1]
    assert all("random draws" in graph.failure and graph.mismatched for graph in graphs.values())


@pytest.mark.cuda
def test_an_action_is_not_overwritten_by_the_next():
    agent = small_agent(
        cls=accelerated(DrQV2Agent), device="cuda", stddev_schedule=0.01
    )  # too little to clamp
    agent.use_graphs("capture")
    obs = np.zeros((9, 21, 21), np.uint8)
    first = agent.act(obs, 10, eval_mode=False)
    kept, second = first.copy(), agent.act(obs, 10, eval_mode=False)
    assert first.tolist() == kept.tolist() != second.tolist()


class Undeclared(ReadsExtras):
    """Its parent's declaration is not its own."""


class OwnLayer(nn.Identity):
    pass


@pytest.mark.parametrize(
    ("cls", "alter", "named"),
    [
        (Undeclared, lambda agent: None, "Undeclared does not declare `capturable = True`"),
        (ReadsExtras, lambda agent: agent.encoder.convnet.append(OwnLayer()), "OwnLayer does not declare"),
        (
            DrQV2Agent,
            lambda agent: agent.actor.register_forward_hook(lambda *_: None),
            "actor._forward_hooks",
        ),
        (DrQV2Agent, lambda agent: agent.actor_opt.register_step_pre_hook(print), "step_pre_hooks"),
        (DrQV2Agent, lambda agent: setattr(agent, "update_target", lambda: None), "agent.update_target"),
    ],
)
def test_auto_leaves_unknown_code_eager_and_says_how_to_opt_in(caplog, cls, alter, named):
    alter(agent := small_agent(cls=accelerated(cls)))
    assert graphs_of(agent, "auto") == {}
    (line,) = caplog.messages
    assert named in line and ("capturable = True" in line or "capture=true" in line)


def test_auto_stops_capturing_when_unknown_code_arrives():
    agent, batch = small_agent(cls=accelerated(DrQV2Agent)), random_batch()
    graph = graphs_of(agent, "auto")[UPDATE]
    agent.update(batch, 0)
    agent.augmentation = OwnLayer()
    for step in (1, 2):
        agent.update(batch, step)
    assert "OwnLayer" in graph.failure


@pytest.mark.cuda
def test_optimisers_that_were_made_on_the_cpu_move_with_their_weights():
    agent = small_agent(device="cuda")
    agent.head = nn.Linear(2, 2)
    agent.head_opt, agent.sgd = (
        Adam(agent.head.parameters(), 1),
        torch.optim.SGD(agent.head.parameters(), 1, 0.9),
    )
    agent.head(torch.ones(2)).sum().backward()
    agent.sgd.step()
    move_to_device(agent, "cuda")
    for optimizer in (agent.head_opt, agent.sgd):
        assert {each.device.type for each in optimizer.state[agent.head.weight].values()} == {"cuda"}
