"""An agent and a batch small enough to update in milliseconds."""

import torch

from drqv2.agent import Batch, DrQV2Agent, stack_channels

SETTINGS = {
    "obs_shape": (9, 21, 21),
    "action_shape": (2,),
    "device": "cpu",
    "lr": 1e-3,
    "feature_dim": 8,
    "hidden_dim": 32,
    "critic_target_tau": 0.01,
    "num_expl_steps": 10,
    "update_every_steps": 2,
    "stddev_schedule": "linear(1.0,0.1,100)",
    "stddev_clip": 0.3,
}


def small_agent(seed=0, cls=DrQV2Agent, **settings):
    torch.manual_seed(seed)
    return cls(**SETTINGS | settings)


def random_batch(size=8, image_size=21, device="cpu"):
    generator = torch.Generator().manual_seed(0)
    frames = torch.randint(256, (2, size, 3, image_size, image_size, 3), generator=generator).byte()
    action, reward, discount = torch.rand(size, 4, generator=generator).split([2, 1, 1], dim=1)
    fields = stack_channels(frames[0]), action, reward, discount, stack_channels(frames[1])
    return Batch(*(field.to(device) for field in fields))


def train(agent, updates, batch=None):
    """Seeded updates; returns the metrics of each as floats."""
    batch = batch or random_batch(device=agent.device)
    torch.manual_seed(1)
    return [{k: v.item() for k, v in agent.update(batch, step).items()} for step in range(updates)]
