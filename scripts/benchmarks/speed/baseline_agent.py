"""Our stand-in for upstream's agent: the same networks and update, in plain eager PyTorch.

It keeps upstream's costs on purpose: shifts interpolated in float, the default memory format, three plain
Adams, gradients for the critic in the actor's step, and eight `.item()` calls.
"""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Normal
from torch.nn import functional

from drqv2.agent import Actor, Critic, Encoder, linear
from drqv2.agent.noise import noisy
from drqv2.schedules import parse_schedule

PAD = 4


class BaselineAgent:
    def __init__(self, obs_shape: tuple[int, ...], action_dim: int, device: str, settings: dict[str, Any]):
        linear.HAS_ONEDNN = False  # plain nn.Linear; the baseline has a process to itself
        self.device, self.settings = device, settings
        self.stddev = parse_schedule(settings["stddev_schedule"])
        encoder = Encoder(obs_shape).to(memory_format=torch.contiguous_format)
        sizes = encoder.repr_dim, action_dim, settings["feature_dim"], settings["hidden_dim"]
        self.convnet = nn.Sequential(*encoder.convnet, nn.ReLU()).to(device)
        for layer in self.convnet:
            if isinstance(layer, nn.ReLU):
                layer.inplace = False
        self.actor, self.critic = Actor(*sizes).to(device), Critic(*sizes).to(device)
        self.critic_target = copy.deepcopy(self.critic)
        self.encoder_opt, self.actor_opt, self.critic_opt = (
            torch.optim.Adam(network.parameters(), settings["lr"], foreach=False)
            for network in (self.convnet, self.actor, self.critic)
        )

    def encode(self, obs: Tensor) -> Tensor:
        return self.convnet(obs / 255 - 0.5).flatten(1)

    @torch.no_grad()
    def act(self, obs: np.ndarray, step: int, eval_mode: bool) -> np.ndarray:
        mean = self.actor(self.encode(torch.as_tensor(obs, device=self.device)[None]))
        return (mean if eval_mode else noisy(mean, self.stddev(step)))[0].cpu().numpy()

    def update(self, batch: list[Tensor], step: int) -> dict[str, float]:
        obs, action, reward, discount, next_obs = (field.to(self.device) for field in batch)
        stddev, clip = self.stddev(step), self.settings["stddev_clip"]
        obs, next_obs = interpolated_shift(obs.float()), interpolated_shift(next_obs.float())
        h = self.encode(obs)
        with torch.no_grad():
            next_h = self.encode(next_obs)
            next_action = noisy(self.actor(next_h), stddev, clip)
            y = reward + discount * torch.minimum(*self.critic_target(next_h, next_action))

        q1, q2 = self.critic(h, action)
        critic_loss = functional.mse_loss(q1, y) + functional.mse_loss(q2, y)
        logged = {"batch_reward": reward, "critic_target_q": y, "critic_q1": q1, "critic_q2": q2}
        metrics = {name: value.mean().item() for name, value in logged.items()}
        metrics["critic_loss"] = critic_loss.item()
        descend(critic_loss, self.critic_opt, self.encoder_opt)

        mean = self.actor(h.detach())
        action, normal = noisy(mean, stddev, clip), Normal(mean, stddev)
        actor_loss = -torch.minimum(*self.critic(h.detach(), action)).mean()
        descend(actor_loss, self.actor_opt)
        metrics["actor_loss"] = actor_loss.item()
        metrics["actor_logprob"] = normal.log_prob(action).sum(-1).mean().item()
        metrics["actor_ent"] = normal.entropy().sum(-1).mean().item()

        tau = self.settings["critic_target_tau"]
        with torch.no_grad():
            for target, weight in zip(self.critic_target.parameters(), self.critic.parameters(), strict=True):
                target.copy_((1 - tau) * target + tau * weight)
        return metrics


def descend(loss: Tensor, *optimizers: torch.optim.Optimizer) -> None:
    for optimizer in optimizers:
        optimizer.zero_grad()
    loss.backward()
    for optimizer in optimizers:
        optimizer.step()


def interpolated_shift(images: Tensor) -> Tensor:
    batch, _, size, _ = images.shape
    padded = functional.pad(images, [PAD] * 4, mode="replicate")
    pixels = torch.arange(size, device=images.device)
    grid = torch.stack(torch.meshgrid(pixels, pixels, indexing="xy"), dim=-1)
    grid = grid + torch.randint(2 * PAD + 1, (batch, 1, 1, 2), device=images.device)
    return functional.grid_sample(padded, (2 * grid + 1) / (size + 2 * PAD) - 1, align_corners=False)
