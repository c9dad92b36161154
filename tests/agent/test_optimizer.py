"""Adam is what users expect of a torch.optim.Optimizer."""

import copy

import torch
from torch import nn

from drqv2.agent import Adam, DrQV2Agent, minimize
from tests.agent.small import small_agent, train


def test_groups_a_scheduler_clipping_and_frozen_weights_give_the_bits_of_torchs_adam():
    def fit(make):
        torch.manual_seed(0)
        net = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 1))
        net[0].requires_grad_(False)
        optimizer = make([{"params": net[:2].parameters()}, {"params": net[2].parameters(), "lr": 0.1}], 0.01)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        for step in range(5):
            net[0].requires_grad_(step >= 3)
            optimizer.zero_grad()
            net(torch.randn(8, 4)).square().mean().backward()
            nn.utils.clip_grad_norm_(net.parameters(), 0.1)
            optimizer.step()
            scheduler.step()
        return [weight.tolist() for weight in net.parameters()]

    assert fit(Adam) == fit(lambda groups, lr: torch.optim.Adam(groups, lr, fused=True))


def test_a_step_hook_sees_the_gradients_of_minimize():
    weight = nn.Parameter(torch.ones(3))
    optimizer = Adam([weight], 0.1)
    optimizer.register_step_pre_hook(lambda *_: nn.utils.clip_grad_value_([weight], 0.5))
    minimize(10 * weight.sum(), optimizer)
    torch.testing.assert_close(optimizer.state[weight]["exp_avg"], torch.full((3,), 0.05))
    assert weight.grad is None


class Scheduled(DrQV2Agent):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.scheduler = torch.optim.lr_scheduler.LambdaLR(self.critic_opt, lambda count: 0.5**count)

    def update(self, batch, step):
        metrics = super().update(batch, step)
        self.scheduler.step()
        return metrics


def test_a_scheduled_agent_resumes_exactly():
    agent, resumed = small_agent(cls=Scheduled), small_agent(seed=1, cls=Scheduled)
    train(agent, 3)
    resumed.load_state_dict(copy.deepcopy(agent.state_dict()))
    assert train(resumed, 3) == train(agent, 3)
    assert resumed.critic_opt.lr == 1e-3 * 0.5**6


def test_a_frozen_encoder_stays_as_it_is():
    agent = small_agent()
    before = copy.deepcopy(agent.encoder.requires_grad_(False).state_dict())
    train(agent, 2)
    torch.testing.assert_close(agent.encoder.state_dict(), before, rtol=0, atol=0)
