"""DrQ-v2 with another encoder, whose features must also predict where the physics will be."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import smooth_l1_loss

from drqv2.agent import Adam, Batch, DrQV2Agent, minimize
from drqv2.errors import UserError


class StridedEncoder(nn.Module):
    """Halves the image three times, so it is far cheaper than the paper's encoder."""

    capturable = True  # it is tensor operations only, so a CUDA graph can replay it

    def __init__(self, obs_shape: Sequence[int], channels: int = 32) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for inputs in (obs_shape[0], channels, channels):
            self.layers.extend([nn.Conv2d(inputs, channels, 3, stride=2, padding=1), nn.ELU()])
        self.repr_dim = self(torch.zeros(1, *obs_shape)).shape[1]

    def forward(self, obs: Tensor) -> Tensor:
        return self.layers(obs / 255 - 0.5).flatten(1)


class StatePredictionAgent(DrQV2Agent):
    """From the features and the `horizon` actions that lead to next_obs, predict its physics state."""

    capturable = True

    def __init__(self, state_dim: int, horizon: int, state_weight: float, lr: float, **settings: Any) -> None:
        super().__init__(lr=lr, **settings)
        self.state_dim, self.state_weight = state_dim, state_weight
        inputs = self.encoder.repr_dim + horizon * self.action_dim
        # As attributes, both are moved to the device and saved in snapshots.
        self.predictor = nn.Sequential(nn.Linear(inputs, 256), nn.ELU(), nn.Linear(256, state_dim))
        self.predictor_opt = Adam(self.predictor.parameters(), lr)

    def update_critic(self, batch: Batch, h: Tensor, next_h: Tensor, stddev: Tensor) -> dict[str, Tensor]:
        critic_loss, metrics = self.critic_loss(batch, h, next_h, stddev)
        state_loss = self.state_loss(batch, h)
        loss = critic_loss + self.state_weight * state_loss
        minimize(loss, self.encoder_opt, self.critic_opt, self.predictor_opt)
        return {**metrics, "state_loss": state_loss}

    def state_loss(self, batch: Batch, h: Tensor) -> Tensor:
        state = batch.extras["next_physics_state"]
        if state.shape[1] != self.state_dim:
            raise UserError(f"this task needs agent.state_dim={state.shape[1]}, not {self.state_dim}")
        actions = batch.extras["action_window"].flatten(1)
        return smooth_l1_loss(self.predictor(torch.cat([h, actions], dim=1)), state)
