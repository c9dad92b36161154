"""SADA (Almuzairee, Hansen and Christensen, 2024, arXiv 2405.17416): SVEA, and the actor is augmented too."""

from torch import Tensor

from drqv2.agent.agent import Metrics
from drqv2.agent.optimizer import minimize
from drqv2.agent.svea import SVEAAgent


class SADAAgent(SVEAAgent):
    """The actor acts on both halves of `h`, and the critic judges both actions at the first half."""

    def update_actor(self, h: Tensor, stddev: Tensor) -> Metrics:
        _, q, metrics = self.policy_value(h, h.chunk(2)[0].repeat(2, 1), stddev)
        minimize(-q.mean(), self.actor_opt)
        return metrics
