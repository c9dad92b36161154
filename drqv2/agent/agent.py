"""DrQ-v2 (Yarats, Fergus, Lazaric and Pinto, 2021): acting, and one update."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from drqv2.agent.augmentation import RandomShift, for_each_view
from drqv2.agent.interface import IMPORTANCE_WEIGHT, TD_ERROR, Batch
from drqv2.agent.networks import Actor, Critic, Encoder, evaluating
from drqv2.agent.noise import entropy, log_probability, noisy
from drqv2.agent.optimizer import Adam, call_frozen, minimize
from drqv2.schedules import parse_schedule
from drqv2.validation import Flag, Fraction, LayerWidth, Natural, NotNegative, Positive, checks_arguments

Metrics = dict[str, Tensor]


class DrQV2Agent(nn.Module):
    """The paper's agent. Each module and optimiser attribute, a subclass's too, is in `state_dict()`.

    Args:
        obs_shape: (channels, height, width) of a stacked uint8 observation.
        action_shape: (actions,). Actions lie in [-1, 1].
        update_every_steps: The trainer's interval between updates. 0.25 is four updates a step.
        num_expl_steps: Until this step, `act` explores uniformly at random.
        stddev_schedule: The exploration noise: a number, or text such as "linear(1.0,0.1,500000)".
        stddev_clip: The bound on the noise that is added to actions inside an update.
        encoder: Takes `obs_shape`, and returns a module with a `repr_dim`. The default is `Encoder`.
        augmentation: Returns a module that maps a batch of observations to one of the same shape.
        views: The number of cameras in an observation. Each is augmented on its own.
        proprio_dim: The length of the low-dimensional observation, which joins the features after the trunk.

    Raises:
        UserError: If a setting is out of range, or the images are too small for the encoder.
    """

    encoder_passes = 1  # how many batches an update encodes with a gradient; the memory plan counts them

    @checks_arguments("agent.")
    def __init__(
        self,
        obs_shape: Sequence[int],
        action_shape: Sequence[int],
        device: torch.device | str,
        lr: Positive,
        feature_dim: LayerWidth,
        hidden_dim: LayerWidth,
        critic_target_tau: Fraction,
        num_expl_steps: Natural,
        update_every_steps: Positive,
        stddev_schedule: str | float,
        stddev_clip: NotNegative,
        use_tb: Flag = True,  # upstream's key; the metrics are cheap, so they are always computed
        encoder: Callable[[tuple[int, ...]], Any] | None = None,  # a module with `repr_dim`
        augmentation: Callable[[], nn.Module] | None = None,
        views: int = 1,
        proprio_dim: int = 0,
    ) -> None:
        super().__init__()
        self.device = torch.device(device)
        (self.action_dim,) = action_shape
        self.critic_target_tau = critic_target_tau
        self.num_expl_steps = num_expl_steps
        self.update_every_steps = update_every_steps
        self.stddev = parse_schedule(stddev_schedule, "agent.stddev_schedule")
        self.stddev_clip = stddev_clip
        self.views, self.proprio_dim = views, proprio_dim

        # Drawn on the CPU, so that a seed gives the same first weights on every device.
        with torch.device("meta" if self.device.type == "meta" else "cpu"):
            self.augmentation = (augmentation or RandomShift)()
            self.encoder: Any = (encoder or Encoder)(tuple(obs_shape))
            sizes = self.encoder.repr_dim, self.action_dim, feature_dim, hidden_dim, proprio_dim
            self.actor, self.critic = Actor(*sizes), Critic(*sizes)
            self.critic_target = copy.deepcopy(self.critic).requires_grad_(False)
        self.to(self.device)  # a subclass may use these networks in its constructor
        self.encoder_opt = Adam(self.encoder.parameters(), lr)
        self.actor_opt = Adam(self.actor.parameters(), lr)
        self.critic_opt = Adam(self.critic.parameters(), lr)

    @torch.no_grad()
    def act(self, obs: Any, step: int, eval_mode: bool) -> np.ndarray:
        if eval_mode:
            return self.mean_action(*self._stacked([obs]))[0].cpu().numpy()
        return DrQV2Agent.act_batch(self, [obs], step)[0]  # a subclass's act_batch may call act

    @torch.no_grad()
    def act_batch(self, observations: Sequence[Any], step: int) -> np.ndarray:
        """An exploring action for each environment. Environment i is at `step + i`."""
        uniform_count = min(max(self.num_expl_steps - step, 0), len(observations))
        actions = np.empty((len(observations), self.action_dim), np.float32)
        if uniform_count < len(observations):
            actions[:] = (
                self.exploring_action(self.stddev_at(step), *self._stacked(observations)).cpu().numpy()
            )
        if uniform_count:
            uniform = torch.empty(uniform_count, self.action_dim, device=self.device).uniform_(-1, 1)
            actions[:uniform_count] = uniform.cpu().numpy()
        return actions

    def mean_action(self, obs: Tensor, proprio: Tensor | None = None) -> Tensor:
        with evaluating(self.encoder):
            return self.actor(self._joined(self.encoder(obs), proprio))

    def exploring_action(self, stddev: Tensor, *observed: Tensor) -> Tensor:
        return noisy(self.mean_action(*observed), stddev)

    def stddev_at(self, step: int) -> Tensor:
        """The noise's deviation, as a tensor, so that it is not a constant in a captured graph."""
        return torch.full((), self.stddev(step), device=self.device)

    def update(self, batch: Batch, step: int) -> Metrics:
        return self.learn(batch, self.stddev_at(step))

    def learn(self, batch: Batch, stddev: Tensor) -> Metrics:
        h, next_h = self.encode_batch(batch)
        critic_metrics = self.update_critic(batch, h, next_h, stddev)
        actor_metrics = self.update_actor(h.detach(), stddev)
        self.update_target()
        return summarise({"batch_reward": batch.reward, **critic_metrics, **actor_metrics})

    def encode_batch(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """What the actor and the critic take, for `obs` and, without a gradient, for `next_obs`."""
        h = self._joined(self.encode(batch.obs), batch.extras.get("proprio"))
        with torch.no_grad():
            return h, self._joined(self.encode(batch.next_obs), batch.extras.get("next_proprio"))

    def encode(self, obs: Tensor) -> Tensor:
        return self.apply_encoder(self.apply_augmentation(obs))

    def apply_augmentation(self, obs: Tensor) -> Tensor:
        return for_each_view(self.augmentation, obs, self.views)

    def apply_encoder(self, images: Tensor) -> Tensor:
        return self.encoder(images)

    def target_value(self, next_h: Tensor, stddev: Tensor) -> Tensor:
        next_action = noisy(self.actor(next_h), stddev, self.stddev_clip)
        return torch.minimum(*self.critic_target(next_h, next_action))

    def critic_loss(self, batch: Batch, h: Tensor, next_h: Tensor, stddev: Tensor) -> tuple[Tensor, Metrics]:
        with torch.no_grad():
            y = batch.reward + batch.discount * self.target_value(next_h, stddev)
        return self.regression_loss(batch, h, y)

    def regression_loss(self, batch: Batch, h: Tensor, y: Tensor) -> tuple[Tensor, Metrics]:
        """The squared errors of both critic heads at (h, action) against the target `y`."""
        q1, q2 = self.critic(h, batch.action)
        metrics = {"critic_target_q": y, "critic_q1": q1, "critic_q2": q2}
        if (weight := batch.extras.get(IMPORTANCE_WEIGHT)) is None:
            loss = mse_loss(q1, y) + mse_loss(q2, y)
        else:
            loss = (weight * ((q1 - y) ** 2 + (q2 - y) ** 2)).mean()
            metrics[TD_ERROR] = ((q1 - y).abs() + (q2 - y).abs()) / 2
        return loss, metrics | {"critic_loss": loss}

    def update_critic(self, batch: Batch, h: Tensor, next_h: Tensor, stddev: Tensor) -> Metrics:
        loss, metrics = self.critic_loss(batch, h, next_h, stddev)
        minimize(loss, self.encoder_opt, self.critic_opt)
        return metrics

    def update_actor(self, h: Tensor, stddev: Tensor) -> Metrics:
        _, q, metrics = self.policy_value(h, h, stddev)
        minimize(-q.mean(), self.actor_opt)
        return metrics

    def policy_value(
        self, actor_h: Tensor, critic_h: Tensor, stddev: Tensor
    ) -> tuple[Tensor, Tensor, Metrics]:
        """The actor's noisy action at `actor_h`, the critic's value of it at `critic_h`, and metrics."""
        mean = self.actor(actor_h)
        action = noisy(mean, stddev, self.stddev_clip)
        q = torch.minimum(*call_frozen(self.critic, critic_h, action))
        metrics = {
            "actor_loss": -q.detach().mean(),
            "actor_logprob": log_probability(action.detach(), mean.detach(), stddev),
            "actor_ent": entropy(self.action_dim, stddev),
        }
        return action, q, metrics

    @torch.no_grad()
    def update_target(self) -> None:
        for target, weight in zip(self.critic_target.parameters(), self.critic.parameters(), strict=True):
            target.lerp_(weight, self.critic_target_tau)

    def policy_state_dict(self) -> dict[str, Any]:
        return {
            part: {name: tensor.contiguous() for name, tensor in getattr(self, part).state_dict().items()}
            for part in ("encoder", "actor")
        }

    def load_policy_state_dict(self, state: Mapping[str, Any]) -> None:
        self.encoder.load_state_dict(state["encoder"])
        self.actor.load_state_dict(state["actor"])

    def after_init_from(self, parts: Sequence[str]) -> None:
        """Called before a new run's first step, with the names of the parts that `init_from` loaded."""

    def get_extra_state(self) -> dict[str, Any]:
        """The state of a subclass's torch.optim optimisers and schedulers, which are not modules."""
        state = {}
        for name, value in vars(self).items():
            if isinstance(value, Optimizer):
                state[name] = value.state_dict()
            elif isinstance(value, LRScheduler):  # its constructor makes its functions and tables again
                state[name] = {key: item for key, item in value.state_dict().items() if _is_plain(item)}
        return state

    def set_extra_state(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            getattr(self, name).load_state_dict(value)

    def _joined(self, h: Tensor, proprio: Tensor | None) -> Tensor:
        return torch.cat([h, proprio], dim=1) if self.proprio_dim and proprio is not None else h

    def _stacked(self, observations: Sequence[Any]) -> list[Tensor]:
        """The pixels as one batch on the device, followed by any proprioception."""
        fields = zip(*observations, strict=True) if self.proprio_dim else [observations]
        return [torch.from_numpy(np.stack(field)).to(self.device) for field in fields]


def summarise(metrics: Metrics) -> Metrics:
    """Each metric's mean. The TD errors stay one for each transition, because they become its priority."""
    return {
        name: each.detach() if name == TD_ERROR else each.detach().mean() for name, each in metrics.items()
    }


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return value is None or type(value) in (bool, int, float, str, Tensor)
