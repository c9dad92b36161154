"""SVEA, SADA and their strong augmentations."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from drqv2.agent import DrQV2Agent, RandomShift, SADAAgent, SVEAAgent
from drqv2.agent.augmentation import for_each_view
from drqv2.agent.strong_augmentation import convolve, make_strong_augmentation, rotate
from drqv2.errors import UserError
from tests.agent.small import random_batch, small_agent, train

KINDS = ["conv", "overlay", "rotate", "shift"]


def gradients(agent, *parts):
    """Those of the first update, from Adam's first mean."""
    states = [state for part in parts for state in getattr(agent, f"{part}_opt").state.values()]
    return [state["exp_avg"] / 0.1 for state in states]


@pytest.mark.parametrize("weighted", [False, True])
def test_with_the_identity_svea_gives_drqv2s_numbers(weighted):
    extras = {"proprio": torch.rand(8, 3), "next_proprio": torch.rand(8, 3)}
    batch = random_batch()._replace(
        extras=extras | ({"importance_weight": torch.rand(8, 1)} if weighted else {})
    )
    results = []
    for cls, settings in ((DrQV2Agent, {}), (SVEAAgent, {"strong_augmentation": "identity"})):
        agent = small_agent(cls=cls, proprio_dim=3, **settings)
        first = agent.update(batch, 0), gradients(agent, "encoder", "critic", "actor")
        results.append([*first, agent.update(batch, 1), agent.update(batch, 2)])
    assert ("td_error" in results[1][0]) == weighted
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-6)


class Invert(nn.Module):
    def forward(self, images):
        return 255 - images


@pytest.mark.parametrize("cls", [SVEAAgent, SADAAgent])
def test_the_gradients_follow_the_equations(cls):
    agent, batch = small_agent(cls=cls, strong_augmentation=Invert, stddev_schedule=0), random_batch()
    before = copy.deepcopy(agent)
    train(agent, 1)

    torch.manual_seed(1)
    obs, next_obs = RandomShift()(batch.obs), RandomShift()(batch.next_obs)
    h, strong_h, next_h = map(before.encoder, (obs, 255 - obs, next_obs))
    y = (
        batch.reward
        + batch.discount * torch.min(*before.critic_target(next_h, before.actor(next_h))).detach()
    )
    loss = sum(F.mse_loss(q, y) / 2 for each in (h, strong_h) for q in before.critic(each, batch.action))
    expected = torch.autograd.grad(loss, [*before.encoder.parameters(), *before.critic.parameters()])
    seen = [h, strong_h] if cls is SADAAgent else [h]
    values = [torch.min(*agent.critic(h.detach(), before.actor(each.detach()))) for each in seen]
    expected += torch.autograd.grad(-torch.cat(values).mean(), list(before.actor.parameters()))
    torch.testing.assert_close(gradients(agent, "encoder", "critic", "actor"), list(expected))


def test_the_grouped_convolution_is_each_samples_own():
    obs, kernels = random_batch().obs, torch.randn(8, 3, 3, 3, 3)
    for stack, kernel, actual in zip(obs, kernels, convolve(obs, kernels), strict=True):
        images = F.pad(stack.reshape(3, 3, 21, 21) / 255, [1] * 4, mode="replicate")
        expected = 255 * F.conv2d(images, kernel).sigmoid()
        torch.testing.assert_close(actual, expected.flatten(0, 1), rtol=0, atol=1e-3)


def test_a_rotation_is_about_the_centre_and_fills_from_the_edge():
    obs = random_batch(4).obs
    for turns, actual in enumerate(rotate(obs, torch.arange(4) * math.pi / 2)):
        torch.testing.assert_close(actual, obs[turns].rot90(turns, (1, 2)).float(), rtol=0, atol=0.01)
    assert rotate(torch.full_like(obs, 200), torch.ones(4)).round().unique().tolist() == [200]


def test_an_overlay_is_the_mean_with_a_crop_of_a_photograph():
    overlay, obs = make_strong_augmentation("overlay", "folder", 21), random_batch(64).obs
    rows, columns = torch.meshgrid(torch.arange(32), torch.arange(32), indexing="ij")
    overlay.photos[..., 0], overlay.photos[..., 1] = rows, columns
    overlay.photos[..., 2] = torch.arange(512).view(-1, 1, 1) // 2
    crops = (2 * overlay(obs) - obs)[:, :3]
    corners = crops[:, :, :1, :1]
    assert (crops - corners == torch.stack([rows, columns, 0 * rows])[:, :21, :21]).all()
    assert corners[:, :2].unique().tolist() == list(range(12)) and len(corners[:, 2].unique()) > 40


@pytest.mark.parametrize("kind", [*KINDS, KINDS])
def test_a_draw_is_shared_by_a_stack_but_not_by_samples_or_cameras(kind):
    torch.manual_seed(0)
    obs = random_batch().obs[:1, :3].repeat(4, 6, 1, 1)  # one image, at three times and from two cameras
    changed = for_each_view(make_strong_augmentation(kind, None, 21), obs, views=2).float()
    assert changed.shape == obs.shape and changed.min() >= 0 and changed.max() < 255.001
    first, *later = changed.unflatten(1, (3, 2, 3)).unbind(1)
    torch.testing.assert_close(later, [first, first], rtol=0, atol=1e-3)
    assert len(first.flatten(0, 1).unique(dim=0)) == 8


def test_one_of_several_is_drawn_for_each_sample():
    torch.manual_seed(0)
    obs = random_batch(400, image_size=4).obs
    unchanged = (
        (make_strong_augmentation(["conv", "identity", "rotate"], None, 4)(obs) == obs).flatten(1).all(1)
    )
    assert unchanged.float().mean().item() == pytest.approx(1 / 3, abs=0.07)


@pytest.mark.parametrize("choice", ["convolution", [], ["conv", "conv"], None, [["conv"]], {"pad": 2}])
def test_an_unknown_augmentation_is_refused(choice):
    with pytest.raises(UserError, match="must be one of conv, overlay, rotate, shift, identity"):
        small_agent(cls=SVEAAgent, strong_augmentation=choice)
