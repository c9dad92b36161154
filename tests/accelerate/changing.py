"""Agents that change in ways which a graph would not follow by itself."""

from types import SimpleNamespace

import numpy as np
import torch

from drqv2.agent import Actor, Adam, DrQV2Agent

CHANGE_STEP = 12


class Weighted(DrQV2Agent):
    """Multiplies the rewards by `weight()`, and calls `change()` before one of its updates."""

    def update(self, batch, step):
        if step == CHANGE_STEP:
            self.change()
        return super().update(batch, step)

    def learn(self, batch, stddev):
        return super().learn(batch._replace(reward=batch.reward * self.weight()), stddev)

    def weight(self):
        return 1.0


def changing(first=None, read=None, change=None):
    """A class whose `held` starts as `first()`, weighs the rewards by `read(held)`, and is `change`d once."""

    class Changing(Weighted):
        def __init__(self, **settings):
            super().__init__(**settings)
            self.held = first and first(self)

        def weight(self):
            return read(self.held) if read else 1.0

        def change(self):
            change(self)

    return Changing


class FillsABuffer(Weighted):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.register_buffer("coefficient", torch.ones(()))

    def weight(self):
        return self.coefficient

    def change(self):
        self.coefficient.fill_(3)


def with_class_flag():
    class Flagged(Weighted):
        tripled = False

        def weight(self):
            return 3.0 if self.tripled else 1.0

        def change(self):
            Flagged.tripled = True

    return Flagged


class Schedule:
    value = 1.0


def on_device(agent, value=1.0):
    return torch.full((), value, device=agent.device)


def replace_actor(agent):
    agent.actor = Actor(agent.encoder.repr_dim, 2, 8, 32).to(agent.device)
    agent.actor_opt = Adam(agent.actor.parameters(), 1e-3)


def rebind_storage(agent):
    weight = agent.critic.Q1[0].weight
    weight.data = 2 * weight.data


def reload_optimiser(agent):
    agent.critic_opt.load_state_dict(agent.critic_opt.state_dict())


def clip_gradients(agent):
    weights = list(agent.critic.parameters())
    agent.critic_opt.register_step_pre_hook(lambda *_: torch.nn.utils.clip_grad_value_(weights, 1e-3))


def same(value):
    return value


# Each makes a new class, and the graph must be recorded again after its change.
CHANGES = {
    "dict": lambda: changing(
        lambda _: {"a": [1.0]}, lambda d: d["a"][0], lambda a: a.held["a"].insert(0, 3.0)
    ),
    "object": lambda: changing(
        lambda _: Schedule(), lambda s: s.value, lambda a: setattr(a.held, "value", 3.0)
    ),
    "namespace": lambda: changing(
        lambda _: SimpleNamespace(x=1.0), lambda n: n.x, lambda a: setattr(a.held, "x", 3.0)
    ),
    "float32": lambda: changing(lambda _: np.float32(1), same, lambda a: setattr(a, "held", np.float32(3))),
    "class flag": with_class_flag,
    "rebound tensor": lambda: changing(on_device, same, lambda a: setattr(a, "held", on_device(a, 3.0))),
    "rebound storage": lambda: changing(change=rebind_storage),
    "reloaded optimiser": lambda: changing(change=reload_optimiser),
    "replaced network": lambda: changing(change=replace_actor),
    "learning rate": lambda: changing(change=lambda a: a.critic_opt.param_groups[0].update(lr=0.1)),
    "frozen network": lambda: changing(change=lambda a: a.encoder.requires_grad_(False)),
    "step hook": lambda: changing(change=clip_gradients),
    "hook": lambda: changing(change=lambda a: a.actor.register_forward_hook(lambda _, __, mean: mean / 2)),
}
