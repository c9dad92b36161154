import io
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from drqv2.accelerate.wrapper import accelerated
from drqv2.agent import Adam, Batch, DrQV2Agent, Encoder, RandomShift, act_all, minimize
from tests.agent.small import random_batch, small_agent, train

OBS = random_batch().obs[0].numpy()


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True, map_location="cpu")


class WithTwoMoreOptimisers(DrQV2Agent):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.head = nn.Linear(self.encoder.repr_dim, 1)
        self.head_opt = Adam(self.head.parameters(), 1e-3)
        self.offset = nn.Parameter(torch.zeros(()))
        self.offset_opt = torch.optim.SGD([self.offset], lr=0.1, momentum=0.9)

    def update_critic(self, batch, h, next_h, stddev):
        loss, metrics = self.critic_loss(batch, h, next_h, stddev)
        head_loss = (self.head(h) - batch.reward).square().mean()
        minimize(loss + head_loss, self.encoder_opt, self.critic_opt, self.head_opt)
        self.offset_opt.zero_grad()
        (self.offset - 1).square().backward()
        self.offset_opt.step()
        return metrics | {"head_loss": head_loss, "offset": self.offset}


@pytest.mark.parametrize("cls", [DrQV2Agent, WithTwoMoreOptimisers])
@pytest.mark.slow
def test_a_saved_agent_continues_exactly(cls):
    agent, resumed = small_agent(0, cls), small_agent(1, cls)
    train(agent, 3)
    resumed.load_state_dict(through_a_file(agent.state_dict()))
    assert train(resumed, 3) == train(agent, 3)


def test_a_saved_policy_acts_the_same():
    agent, player = small_agent(0), small_agent(1)
    policy = through_a_file(agent.policy_state_dict())
    player.load_policy_state_dict(policy)
    assert policy.keys() == {"encoder", "actor"}
    np.testing.assert_array_equal(player.act(OBS, 0, True), agent.act(OBS, 0, True))


def test_evaluation_draws_nothing():
    agent = small_agent(encoder=lambda shape: with_dropout(Encoder(shape)))
    before = torch.get_rng_state()
    action = agent.act(OBS, 0, eval_mode=True)
    assert (action.shape, action.dtype) == ((2,), np.float32)
    assert torch.equal(torch.get_rng_state(), before)
    assert agent.encoder.training


def with_dropout(encoder):
    encoder.convnet.append(nn.Dropout())
    return encoder


@pytest.mark.slow
def test_exploration_is_uniform_at_first_and_then_follows_the_schedule():
    agent = small_agent(stddev_schedule="linear(5.0,0.1,100)")

    def actions(step):
        return np.array([agent.act(OBS, step, eval_mode=False) for _ in range(300)])

    assert actions(9).std() == pytest.approx(3**-0.5, rel=0.1)
    assert np.abs(actions(10)).max() == np.float32(1 - 1e-6)  # the noise is not clipped, but the action is
    assert (actions(100) - agent.act(OBS, 100, True)).std() == pytest.approx(0.1, rel=0.15)


@pytest.mark.parametrize("proprio_dim", [0, 3])
def test_a_batch_of_environments_explores_as_each_would_at_its_own_step(proprio_dim):
    agent = small_agent(stddev_schedule=0, proprio_dim=proprio_dim)
    observations = list(random_batch(4).obs.numpy())
    if proprio_dim:
        observations = list(zip(observations, torch.randn(4, 3).numpy(), strict=True))
    greedy = [agent.act(obs, 0, eval_mode=True) for obs in observations]
    for step, follows_policy in ((6, [0, 0, 0, 0]), (8, [0, 0, 1, 1]), (10, [1, 1, 1, 1])):
        actions = act_all(agent, observations, step)
        assert (actions.shape, actions.dtype) == ((4, 2), np.float32)
        assert np.isclose(actions, greedy, atol=1e-5).all(axis=1).tolist() == follows_policy


def test_an_overridden_act_is_called_for_each_environment():
    class OwnAct(DrQV2Agent):
        def act(self, obs, step, eval_mode):
            return np.float32([step, 0])

    class OwnBatch(OwnAct):
        def act_batch(self, observations, step):
            return np.float32([[-step, 0]] * len(observations))

    assert act_all(small_agent(cls=OwnAct), [OBS] * 3, 5)[:, 0].tolist() == [5, 6, 7]
    assert act_all(small_agent(cls=OwnBatch), [OBS] * 3, 5)[:, 0].tolist() == [-5] * 3


def test_each_step_moves_only_its_own_networks():
    agent, batch, stddev = small_agent(), random_batch(), torch.tensor(0.5)

    def moved_by(step):
        before = {name: weight.clone() for name, weight in agent.named_parameters()}
        step()
        return {name.split(".")[0] for name, w in agent.named_parameters() if not w.equal(before[name])}

    h = agent.encode(batch.obs)
    assert moved_by(lambda: agent.update_critic(batch, h, h.detach(), stddev)) == {"encoder", "critic"}
    assert moved_by(lambda: agent.update_actor(h.detach(), stddev)) == {"actor"}
    assert moved_by(agent.update_target) == {"critic_target"}


def test_a_terminal_target_is_the_reward_alone():
    batch = random_batch()
    (metrics,) = train(small_agent(), 1, batch._replace(discount=torch.zeros_like(batch.discount)))
    assert metrics["critic_target_q"] == metrics["batch_reward"]


def test_no_noise_leaves_the_metrics_finite():
    (metrics,) = train(small_agent(stddev_schedule=0), 1)
    assert np.isfinite(list(metrics.values())).all()


def test_an_update_runs_on_the_meta_device():
    """There a host synchronisation, or a tensor left on the CPU, raises."""
    metrics = small_agent(device="meta").update(random_batch(device="meta"), 0)
    assert len(metrics) == 8
    assert all(value.is_meta and value.dim() == 0 and not value.requires_grad for value in metrics.values())


@pytest.mark.slow
def test_bf16_stays_close_to_fp32():
    agent = small_agent(cls=accelerated(DrQV2Agent, "bf16"))
    (actual,), (expected,) = train(agent, 1), train(small_agent(), 1)
    assert actual != expected
    assert actual == pytest.approx(expected, abs=0.05)


@pytest.mark.slow
def test_it_learns_to_point_at_a_bright_half():
    agent = small_agent(
        obs_shape=(3, 12, 12),
        action_shape=(1,),
        num_expl_steps=0,
        encoder=partial(Encoder, channels=8, layers=2),
        augmentation=partial(RandomShift, pad=1),
    )
    images = torch.zeros(2, 3, 12, 12, dtype=torch.uint8)
    images[0, :, :, :6] = images[1, :, :, 6:] = 255
    goals = torch.tensor([[-0.5], [0.5]])
    for step in range(400):
        side, action = torch.randint(2, (32,)), 2 * torch.rand(32, 1) - 1
        reward = 1 - (action - goals[side]).abs()
        agent.update(Batch(images[side], action, reward, torch.zeros(32, 1), images[side]), step)
    np.testing.assert_allclose([agent.act(image.numpy(), 0, True) for image in images], goals, atol=0.2)


@pytest.mark.cuda
def test_a_cuda_update_does_not_wait_for_the_host_and_resumes_on_the_cpu():
    agent, batch = small_agent(device="cuda"), random_batch(device="cuda")
    agent.update(batch, 0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        agent.update(batch, 1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    on_cpu = small_agent(1)
    on_cpu.load_state_dict(through_a_file(agent.state_dict()))
    np.testing.assert_allclose(on_cpu.act(OBS, 0, True), agent.act(OBS, 0, True), atol=1e-2)
