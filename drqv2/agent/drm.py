"""DrM (Xu et al., 2023, arXiv 2310.19668): DrQ-v2, steered by the share of dormant units in its actor."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from drqv2.agent.agent import DrQV2Agent, Metrics, summarise
from drqv2.agent.interface import Batch
from drqv2.agent.networks import init_orthogonal, mlp, trunk
from drqv2.agent.optimizer import Adam, minimize, trained_weights
from drqv2.errors import UserError
from drqv2.schedules import Periodic, evaluate_on_device, segments
from drqv2.validation import Count, NotNegative, Share, checks_arguments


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

    @checks_arguments("agent.")
    def __init__(
        self,
        *,
        dormant_threshold: Share = 0.025,
        target_dormant_ratio: Share = 0.2,
        dormant_temp: NotNegative = 10,
        target_lambda: Share = 0.6,
        lambda_temp: NotNegative = 50,
        expectile: Share = 0.9,
        perturb_every_steps: Count | None = 100_000,
        perturb_rate: NotNegative = 2,
        min_perturb_factor: Share = 0.2,
        max_perturb_factor: Share = 0.9,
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
        self.perturbation = Periodic(perturb_every_steps, self.update_every_steps)
        self.perturb_rate, self.perturb_factors = perturb_rate, (min_perturb_factor, max_perturb_factor)
        self.schedule = segments(settings["stddev_schedule"])
        self.schedule_caps_noise = False

        widths = int(settings["feature_dim"]), int(settings["hidden_dim"])
        with torch.device("meta" if self.device.type == "meta" else "cpu"):
            self.value = Value(self.encoder.repr_dim, *widths, self.proprio_dim)
        self.register_buffer("dormant_ratio", torch.ones(()))
        self.register_buffer("awakened_at", torch.tensor(-1))
        self.register_buffer("step", torch.tensor(0), persistent=False)
        self.to(self.device)
        self.value_opt = Adam(self.value.parameters(), settings["lr"])

    def stddev_at(self, step: int) -> Tensor:
        self.step.fill_(step)  # in place, which is how a captured update learns the step
        return self._stddev()

    def update(self, batch: Batch, step: int) -> Metrics:
        if self.perturbation.is_due(step):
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
            for layer in network.modules() if trained_weights(optimizer) else ():
                if isinstance(layer, nn.Linear):
                    fresh = copy.deepcopy(layer).cpu().apply(init_orthogonal).to(self.device)
                    for weight, new in zip(layer.parameters(), fresh.parameters(), strict=True):
                        weight.lerp_(new, 1 - kept)
        for optimizer in (self.encoder_opt, self.actor_opt, self.critic_opt, self.value_opt):
            optimizer.restart()

    def after_init_from(self, parts: Sequence[str]) -> None:
        """Keep what was loaded from being undone by DrM's initial noise, or by an untrained value network."""
        self.schedule_caps_noise = "actor" in parts
        if "critic" in parts and "value" not in parts:  # V(h) starts as Q2(h, 0)
            head, width = self.critic.Q2.state_dict(), self.value.V.state_dict()["0.weight"].shape[1]
            self.value.trunk.load_state_dict(self.critic.trunk.state_dict())
            self.value.V.load_state_dict(head | {"0.weight": head["0.weight"][:, :width]})

    def get_extra_state(self) -> dict[str, Any]:
        own = {
            "last_update_step": self.perturbation.last_step,
            "schedule_caps_noise": self.schedule_caps_noise,
        }
        return super().get_extra_state() | own

    def set_extra_state(self, state: dict[str, Any]) -> None:
        state = dict(state)  # older snapshots have neither key
        self.perturbation.last_step = state.pop("last_update_step", None)
        self.schedule_caps_noise = state.pop("schedule_caps_noise", False)
        super().set_extra_state(state)

    def _stddev(self) -> Tensor:
        dormant = torch.sigmoid(self.dormant_temp * (self.dormant_ratio - self.target_dormant_ratio))
        scheduled = evaluate_on_device(*self.schedule, (self.step - self.awakened_at).float())
        stddev = torch.where(self.awakened_at < 0, dormant, torch.maximum(dormant, scheduled))
        if self.schedule_caps_noise:
            return torch.minimum(stddev, evaluate_on_device(*self.schedule, self.step.float()))
        return stddev

    def _blend(self) -> Tensor:
        excess = self.dormant_ratio - self.target_dormant_ratio
        return self.target_lambda * torch.sigmoid(-self.lambda_temp * excess)
