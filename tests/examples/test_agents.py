"""The one-file examples of docs/extending.md."""

import copy

import pytest
import torch

from drqv2.errors import UserError
from examples.latent_dynamics import SPRAgent
from tests.agent.small import random_batch, small_agent, train
from tests.training.runs import results, run, snapshot

SPR = ["agent._target_=examples.latent_dynamics.SPRAgent", "replay.window=5", "replay.window_images=true"]


@pytest.mark.slow
def test_spr_lowers_its_loss_with_two_updates_a_step(tmp_path):
    run(tmp_path, *SPR, "agent.update_every_steps=0.5", "num_train_frames=80", "capture=true")
    first, last = (row["spr_loss"] for row in results(tmp_path, "train") if row.get("spr_loss"))
    assert float(last) < float(first)
    assert snapshot(tmp_path)["agent"]["spr_opt.steps"] == 2 * 20
    assert "eagerly" not in (tmp_path / "train.log").read_text()


def test_spr_ignores_what_lies_past_an_episodes_end():
    agent, batch = small_agent(cls=SPRAgent), random_batch()
    features, mask = agent.encode(batch.obs), torch.tensor([True, False]).repeat(8, 1)

    def loss(*images):
        torch.manual_seed(0)
        extras = {
            "obs_window": torch.stack(images, 1),
            "action_window": torch.ones(8, 2, 2),
            "window_mask": mask,
        }
        return agent.spr_loss(batch._replace(extras=extras), features)

    assert loss(batch.obs, batch.obs) == loss(batch.obs, 0 * batch.obs) != loss(0 * batch.obs, batch.obs)
    with pytest.raises(UserError, match="window_images=true"):
        agent.update(batch, 0)


@pytest.mark.slow
def test_the_pretrained_resnet_stays_as_it_was_while_the_critic_learns():
    pytest.importorskip("timm")
    from examples.frozen_resnet import FrozenResNet

    agent, obs = small_agent(encoder=FrozenResNet).train(), random_batch().obs
    encoder, critic = copy.deepcopy(agent.encoder.state_dict()), agent.critic.trunk[0].weight.clone()
    train(agent, 2)
    torch.testing.assert_close(agent.encoder.state_dict(), encoder, rtol=0, atol=0)
    assert not agent.critic.trunk[0].weight.equal(critic)
    each_image = torch.cat([agent.encoder(image) for image in obs.split(3, dim=1)], dim=1)
    torch.testing.assert_close(agent.encoder(obs), each_image, rtol=1e-4, atol=1e-4)
