"""DrQ-v2 with a latent-dynamics loss in the manner of SPR (Schwarzer et al., arXiv 2007.05929).

It looks five steps ahead, and takes two updates a step:

    python train.py preset=quick agent._target_=examples.latent_dynamics.SPRAgent \
        replay.window=5 replay.window_images=true agent.update_every_steps=0.5
"""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity

from drqv2.agent import Adam, Batch, DrQV2Agent, minimize
from drqv2.errors import UserError


class SPRAgent(DrQV2Agent):
    """From obs and the actions after it, predict what a slow copy of the encoder makes of each image."""

    capturable = True  # its update is tensor operations only, so a CUDA graph can replay it

    def __init__(self, lr: float, spr_weight: float = 2.0, latent_dim: int = 256, **settings: Any) -> None:
        super().__init__(lr=lr, **settings)
        self.spr_weight = spr_weight
        self.projection = nn.Sequential(
            nn.Linear(self.encoder.repr_dim, latent_dim), nn.LayerNorm(latent_dim)
        )
        self.dynamics = nn.Sequential(
            nn.Linear(latent_dim + self.action_dim, 2 * latent_dim),
            nn.ELU(),
            nn.Linear(2 * latent_dim, latent_dim),
            nn.LayerNorm(latent_dim),
        )
        self.prediction = nn.Linear(latent_dim, latent_dim)
        self.encoder_target = copy.deepcopy(self.encoder).requires_grad_(False)
        self.projection_target = copy.deepcopy(self.projection).requires_grad_(False)
        trained = self.projection, self.dynamics, self.prediction
        self.spr_opt = Adam([weight for network in trained for weight in network.parameters()], lr)

    def update_critic(self, batch: Batch, h: Tensor, next_h: Tensor, stddev: Tensor) -> dict[str, Tensor]:
        critic_loss, metrics = self.critic_loss(batch, h, next_h, stddev)
        spr_loss = self.spr_loss(batch, h[:, : self.encoder.repr_dim])  # without any proprioception
        minimize(critic_loss + self.spr_weight * spr_loss, self.encoder_opt, self.critic_opt, self.spr_opt)
        return metrics | {"spr_loss": spr_loss}

    def spr_loss(self, batch: Batch, features: Tensor) -> Tensor:
        """The mean cosine distance between prediction and target, over the steps inside the episode."""
        if "obs_window" not in batch.extras:
            raise UserError("this agent needs replay.window=K and replay.window_images=true")
        actions, images, mask = (
            batch.extras[name] for name in ("action_window", "obs_window", "window_mask")
        )
        latent, distances = self.projection(features), []
        for action, obs in zip(actions.unbind(1), images.unbind(1), strict=True):
            latent = self.dynamics(torch.cat([latent, action], dim=1))
            with torch.no_grad():
                target = self.projection_target(self.encoder_target(self.apply_augmentation(obs)))
            distances.append(1 - cosine_similarity(self.prediction(latent), target))
        return (torch.stack(distances, dim=1) * mask).sum() / mask.sum()

    @torch.no_grad()
    def update_target(self) -> None:
        super().update_target()
        for slow, fast in ((self.encoder_target, self.encoder), (self.projection_target, self.projection)):
            for target, weight in zip(slow.parameters(), fast.parameters(), strict=True):
                target.lerp_(weight, self.critic_target_tau)
