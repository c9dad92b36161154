"""The update against a second implementation, written plainly from the paper's equations."""

import copy

import pytest
import torch
from torch.nn import functional as F

from tests.agent.small import SETTINGS, random_batch, small_agent


def shift(images):
    corners, size = torch.randint(9, (len(images), 2)), images.shape[-1]
    padded = F.pad(images.double(), [4] * 4, mode="replicate")
    return torch.stack(
        [each[:, y : y + size, x : x + size] for each, (y, x) in zip(padded, corners, strict=True)]
    )


def layer(weights, name):
    return weights[f"{name}.weight"], weights[f"{name}.bias"]


def encode(weights, images):
    x = shift(images) / 255 - 0.5
    for index in (0, 2, 4, 6):
        x = F.conv2d(x, *layer(weights, f"encoder.convnet.{index}"), stride=1 if index else 2).relu()
    return x.reshape(len(x), -1)


def trunk(weights, name, h):
    x = F.linear(h, *layer(weights, f"{name}.trunk.0"))
    return F.layer_norm(x, x.shape[1:], *layer(weights, f"{name}.trunk.1")).tanh()


def mlp(weights, name, x):
    for index in (0, 2):
        x = F.linear(x, *layer(weights, f"{name}.{index}")).relu()
    return F.linear(x, *layer(weights, f"{name}.4"))


def policy(weights, h, stddev):
    mean = mlp(weights, "actor.policy", trunk(weights, "actor", h)).tanh()
    action = mean + (stddev * torch.randn(mean.shape)).clamp(-0.3, 0.3)
    return action + (action.clamp(-1 + 1e-6, 1 - 1e-6) - action).detach()


def values(weights, name, h, action):
    x = torch.cat([trunk(weights, name, h), action], dim=1)
    return mlp(weights, f"{name}.Q1", x), mlp(weights, f"{name}.Q2", x)


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


@pytest.mark.slow
def test_five_updates_follow_the_equations():
    agent, batch = small_agent(), random_batch()
    first = {name: weight.detach().double() for name, weight in agent.named_parameters()}
    weights = {name: weight.clone().requires_grad_() for name, weight in first.items()}
    critic_opt, actor_opt = (
        torch.optim.Adam([weights[name] for name in weights if name.startswith(parts)], SETTINGS["lr"])
        for parts in (("encoder.", "critic."), "actor.")
    )
    for step in range(0, 100, 20):
        torch.manual_seed(step)
        metrics = copy.deepcopy(agent.update(batch, step))

        torch.manual_seed(step)
        stddev = 1.0 - 0.9 * step / 100
        h, next_h = encode(weights, batch.obs), encode(weights, batch.next_obs)
        next_value = torch.min(*values(weights, "critic_target", next_h, policy(weights, next_h, stddev)))
        target = (batch.reward + batch.discount * next_value).detach()
        critic_loss = sum(((q - target) ** 2).mean() for q in values(weights, "critic", h, batch.action))
        descend(critic_opt, critic_loss)
        h = h.detach()
        actor_loss = -torch.min(*values(weights, "critic", h, policy(weights, h, stddev))).mean()
        descend(actor_opt, actor_loss)
        for name in weights:
            if name.startswith("critic_target."):
                weights[name] = (0.99 * weights[name] + 0.01 * weights[name.replace("_target", "")]).detach()

        assert metrics["critic_loss"].item() == pytest.approx(critic_loss.item(), rel=1e-4)
        assert metrics["actor_loss"].item() == pytest.approx(actor_loss.item(), rel=1e-4)

    for name, weight in agent.named_parameters():
        assert (weight - weights[name]).norm() < 0.01 * (weights[name] - first[name]).norm(), name
