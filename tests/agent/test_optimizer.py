"""Adam is what users expect of a torch.optim.Optimizer."""

import copy

import pytest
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


def test_a_plain_adams_state_loads_though_it_lacks_some_moments():
    def layers():
        torch.manual_seed(0)
        return nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 1, 1)).to(memory_format=torch.channels_last)

    theirs, ours, images = layers(), layers(), torch.randn(2, 3, 5, 5)
    their_adam, our_adam = torch.optim.Adam(theirs.parameters(), 0.01), Adam(ours.parameters(), 0.5)
    theirs[0](images).square().sum().backward()
    their_adam.step()
    their_adam.zero_grad()
    ours.load_state_dict(theirs.state_dict())
    state = copy.deepcopy(their_adam.state_dict())
    state["state"][0] |= {
        "step": 1,
        "exp_avg": state["state"][0]["exp_avg"].contiguous(),
    }  # as torch 1.x has it
    our_adam.load_state_dict(state)
    for network, optimizer in ((theirs, their_adam), (ours, our_adam)):
        minimize(network(images).square().sum(), optimizer)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert [each["step"].item() for each in our_adam.state_dict()["state"].values()] == [2, 2, 1, 1]


def test_the_released_layout_of_the_moments_loads():
    weight = nn.Parameter(torch.ones(2))
    holder = nn.ModuleDict({"opt": Adam([weight], 0.1)})
    settings = [{"lr": 0.2, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.0}]
    moments = {"opt.mean_0": torch.ones(2), "opt.square_0": torch.ones(2)}
    holder.load_state_dict({"opt.steps": torch.tensor(1e6), "opt.settings": settings, **moments})
    minimize(weight.sum(), holder.opt)
    assert weight.tolist() == pytest.approx([0.8, 0.8])


def test_a_frozen_encoder_stays_as_it_is():
    agent = small_agent()
    before = copy.deepcopy(agent.encoder.requires_grad_(False).state_dict())
    train(agent, 2)
    torch.testing.assert_close(agent.encoder.state_dict(), before, rtol=0, atol=0)
