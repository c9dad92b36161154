"""DrM (Xu et al., 2023, arXiv 2310.19668): DrQ-v2, steered by the share of dormant units in its actor."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from drqv2.agent.agent import DrQV2Agent, Metrics, summarise
from drqv2.agent.interface import Batch
from drqv2.agent.networks import init_orthogonal, mlp, trunk
from drqv2.agent.optimizer import Adam, minimize
from drqv2.agent.schedules import evaluate_on_device, segments
from drqv2.errors import UserError


class Value(nn.Module):
    """Features to the value of the state."""

    def __init__(self, repr_dim: int, feature_dim: int, hidden_dim: int, proprio_dim: int) -> None:
        super().__init__()
        self.trunk = trunk(repr_dim, feature_dim, proprio_dim)
        self.V = mlp(feature_dim + proprio_dim, hidden_dim, 1)

    def forward(self, h: Tensor) -> Tensor:
        return self.V(self.trunk(h))


class DrMAgent(DrQV2Agent):
    """Takes `DrQV2Agent`'s arguments, and those that cfgs/agent/drm.yaml describes.

    The dormant ratio and the step of awakening stay on the device, so no update waits to read them.
    """

    dormant_ratio: Tensor
    awakened_at: Tensor  # a step, or -1
    step: Tensor

    def __init__(
        self,
        *,
        dormant_threshold: float = 0.025,
        target_dormant_ratio: float = 0.2,
        dormant_temp: float = 10,
        target_lambda: float = 0.6,
        lambda_temp: float = 50,
        expectile: float = 0.9,
        perturb_every_steps: int = 100_000,
        perturb_rate: float = 2,
        min_perturb_factor: float = 0.2,
        max_perturb_factor: float = 0.9,
        **settings: Any,
    ) -> None:
        if min_perturb_factor > max_perturb_factor:
            raise UserError(
                f"agent.min_perturb_factor={min_perturb_factor} is above agent.max_perturb_factor"
            )
        super().__init__(**settings)
        self.dormant_threshold, self.target_dormant_ratio = dormant_threshold, target_dormant_ratio
        self.dormant_temp, self.lambda_temp = dormant_temp, lambda_temp
        self.target_lambda, self.expectile = target_lambda, expectile
        self.perturb_every_steps, self.perturb_rate = perturb_every_steps, perturb_rate
        self.perturb_factors = min_perturb_factor, max_perturb_factor
        self.awake_schedule = segments(settings["stddev_schedule"])

        sizes = self.encoder.repr_dim, settings["feature_dim"], settings["hidden_dim"], self.proprio_dim
        with torch.device("meta" if self.device.type == "meta" else "cpu"):
            self.value = Value(*sizes)
        self.register_buffer("dormant_ratio", torch.ones(()))
        self.register_buffer("awakened_at", torch.tensor(-1))
        self.register_buffer("step", torch.tensor(0), persistent=False)
        self.to(self.device)
        self.value_opt = Adam(self.value.parameters(), settings["lr"])

    def stddev_at(self, step: int) -> Tensor:
        self.step.fill_(step)  # in place, which is how a captured update learns the step
        return self._stddev()

    def update(self, batch: Batch, step: int) -> Metrics:
        if step % self.perturb_every_steps == 0:
            self.perturb()
        return super().update(batch, step)

    def learn(self, batch: Batch, stddev: Tensor) -> Metrics:
        h, next_h = self.encode_batch(batch)
        self.measure_dormancy(h.detach())
        stddev = self._stddev()
        metrics = {"batch_reward": batch.reward, "value_loss": self.update_value(h.detach(), batch.action)}
        metrics |= self.update_critic(batch, h, next_h, stddev) | self.update_actor(h.detach(), stddev)
        self.update_target()
        return summarise(
            metrics | {"dormant_ratio": self.dormant_ratio, "stddev": stddev, "blend": self._blend()}
        )

    @torch.no_grad()
    def measure_dormancy(self, h: Tensor) -> None:
        """Set the dormant ratio, and awaken if this is the first time that it is under its target."""
        first, _, second, _, last = self.actor.policy
        hidden = first(self.actor.trunk(h)).relu()
        deeper = second(hidden).relu()
        outputs = self.actor.trunk[0](h[:, : self.encoder.repr_dim]), hidden, deeper, last(deeper)
        scores = [output.abs().mean(dim=0) for output in outputs]
        is_dormant = torch.cat([score < self.dormant_threshold * score.mean() for score in scores])
        self.dormant_ratio.copy_(is_dormant.float().mean())
        may_awaken = (self.awakened_at < 0) & (self.step > self.num_expl_steps)
        awakens = may_awaken & (self.dormant_ratio < self.target_dormant_ratio)
        self.awakened_at.copy_(torch.where(awakens, self.step, self.awakened_at))

    def update_value(self, h: Tensor, action: Tensor) -> Tensor:
        with torch.no_grad():
            q = torch.minimum(*self.critic(h, action))
        error = self.value(h) - q
        loss = (torch.where(error > 0, 1 - self.expectile, self.expectile) * error**2).mean()
        minimize(loss, self.value_opt)
        return loss

    def target_value(self, next_h: Tensor, stddev: Tensor) -> Tensor:
        blend = self._blend()
        return blend * self.value(next_h) + (1 - blend) * super().target_value(next_h, stddev)

    @torch.no_grad()
    def perturb(self) -> None:
        """Move the linear layers towards new ones, the more so the more are dormant. Frozen parts stay."""
        kept = (1 - self.perturb_rate * self.dormant_ratio).clamp(*self.perturb_factors)
        networks = self.actor, self.critic, self.critic_target, self.value
        optimizers = self.actor_opt, self.critic_opt, self.critic_opt, self.value_opt
        for network, optimizer in zip(networks, optimizers, strict=True):
            for layer in network.modules() if optimizer.weights else ():
                if isinstance(layer, nn.Linear):
                    fresh = copy.deepcopy(layer).cpu().apply(init_orthogonal).to(self.device)
                    for weight, new in zip(layer.parameters(), fresh.parameters(), strict=True):
                        weight.lerp_(new, 1 - kept)
        for optimizer in (self.encoder_opt, self.actor_opt, self.critic_opt, self.value_opt):
            optimizer.restart()

    def _stddev(self) -> Tensor:
        dormant = torch.sigmoid(self.dormant_temp * (self.dormant_ratio - self.target_dormant_ratio))
        scheduled = evaluate_on_device(*self.awake_schedule, (self.step - self.awakened_at).float())
        return torch.where(self.awakened_at < 0, dormant, torch.maximum(dormant, scheduled))

    def _blend(self) -> Tensor:
        excess = self.dormant_ratio - self.target_dormant_ratio
        return self.target_lambda * torch.sigmoid(-self.lambda_temp * excess)
