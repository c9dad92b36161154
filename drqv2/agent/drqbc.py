"""DrQ+BC (Lu et al., 2022, arXiv 2206.04779): DrQ-v2 for stored data, whose actions the actor stays near."""

from typing import Any

from torch import Tensor
from torch.nn.functional import mse_loss

from drqv2.agent.agent import DrQV2Agent, Metrics, summarise
from drqv2.agent.interface import Batch
from drqv2.agent.optimizer import minimize
from drqv2.validation import NotNegative, checks_arguments


class DrQBCAgent(DrQV2Agent):
    """Takes `DrQV2Agent`'s arguments. `bc_weight` weighs the critic's value, so 0 is pure cloning."""

    @checks_arguments("agent.")
    def __init__(self, *, bc_weight: NotNegative = 2.5, **settings: Any) -> None:
        super().__init__(**settings)
        self.bc_weight = bc_weight

    def learn(self, batch: Batch, stddev: Tensor) -> Metrics:
        h, next_h = self.encode_batch(batch)
        critic_metrics = self.update_critic(batch, h, next_h, stddev)
        actor_metrics = self.update_cloning_actor(h.detach(), batch.action, stddev)
        self.update_target()
        return summarise({"batch_reward": batch.reward, **critic_metrics, **actor_metrics})

    def update_cloning_actor(self, h: Tensor, stored_action: Tensor, stddev: Tensor) -> Metrics:
        action, q, metrics = self.policy_value(h, h, stddev)
        weight = self.bc_weight / q.detach().abs().mean()
        bc_loss = mse_loss(action, stored_action)
        minimize(weight * -q.mean() + bc_loss, self.actor_opt)
        return metrics | {"actor_bc_loss": bc_loss}
