"""Tiny snapshots and run folders, laid out as upstream's program writes them."""

import sys
import types
from unittest import mock

import torch
from torch import nn

import drqv2

CLASSES = {
    "DrQV2Agent": type("DrQV2Agent", (), {"__module__": "drqv2"}),
    **{name: type(name, (nn.Module,), {"__module__": "drqv2"}) for name in ("Encoder", "Actor", "Critic")},
}
Timer = type("Timer", (), {"__module__": "utils"})

# Episodes of 10 steps. The two keys after the blank line are not upstream's; they keep the run small.
CONFIG = """\
frame_stack: 3
action_repeat: 2
discount: 0.99
num_seed_frames: 20
eval_every_frames: 40
num_eval_episodes: 1
save_snapshot: true
replay_buffer_size: 1000000
replay_buffer_num_workers: 0
nstep: 3
batch_size: 4
seed: 1
device: cpu
save_video: false
save_train_video: false
use_tb: false
experiment: exp
lr: 0.0001
feature_dim: 8
agent:
  _target_: drqv2.DrQV2Agent
  obs_shape: ???
  action_shape: ???
  device: ${device}
  lr: ${lr}
  critic_target_tau: 0.01
  update_every_steps: 2
  use_tb: ${use_tb}
  num_expl_steps: 10
  hidden_dim: 16
  feature_dim: ${feature_dim}
  stddev_schedule: ${stddev_schedule}
  stddev_clip: 0.3
num_train_frames: 100
stddev_schedule: linear(1.0,0.1,100)
task_name: cartpole_balance

image_size: 16
episode_frames: 20
"""


def make_agent():
    """An agent for `CONFIG` whose classes and attributes have upstream's names, after three steps of Adam."""

    def network(kind, **layers):
        module = CLASSES[kind]()
        for name, each in layers.items():
            module.add_module(name, nn.Sequential(*each))
        return module

    def trunk():
        return nn.Linear(32, 8), nn.LayerNorm(8), nn.Tanh()

    def head(inputs):
        return nn.Linear(inputs, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 1)

    agent = CLASSES["DrQV2Agent"]()
    convolutions = nn.Conv2d(9, 32, 3, 2), *(nn.Conv2d(32, 32, 3) for _ in range(3))
    agent.encoder = network("Encoder", convnet=[m for each in convolutions for m in (each, nn.ReLU())])
    agent.actor = network("Actor", trunk=trunk(), policy=head(8))
    for name in ("critic", "critic_target"):
        setattr(agent, name, network("Critic", trunk=trunk(), Q1=head(9), Q2=head(9)))
    for name in ("encoder", "actor", "critic"):
        # Not constructed, because that imports the compiler.
        optimizer = torch.optim.Adam.__new__(torch.optim.Adam)
        weights = list(getattr(agent, name).parameters())
        optimizer.defaults, optimizer.param_groups = {"lr": 1e-4}, [{"params": weights, "lr": 1e-4}]
        optimizer.state = {
            w: {"step": torch.tensor(3.0), "exp_avg": torch.randn(w.shape), "exp_avg_sq": torch.rand(w.shape)}
            for w in weights
        }
        setattr(agent, f"{name}_opt", optimizer)
    return agent


def save(path, agent, **changes):
    utils = types.ModuleType("utils")
    utils.Timer = Timer
    with mock.patch.dict(sys.modules, utils=utils), mock.patch.dict(vars(drqv2), CLASSES):
        torch.save(
            {"agent": agent, "timer": Timer(), "_global_step": 12, "_global_episode": 3, **changes}, path
        )


def write_run(folder, agent):
    """A run without its buffer/, whose snapshot is of frame 60 and whose logs go on to frame 80."""
    (folder / ".hydra").mkdir(parents=True)
    (folder / ".hydra/config.yaml").write_text(CONFIG)
    save(folder / "snapshot.pt", agent, _global_step=30)
    for name, frames in (("train", (40, 60, 80)), ("eval", (0, 40, 80))):
        rows = [f"{frame / 20},20.0,{900.0 + frame},{frame},{frame / 2},{100.0 * frame}" for frame in frames]
        header = "episode,episode_length,episode_reward,frame,step,total_time"
        (folder / f"{name}.csv").write_text("\r\n".join([header, *rows, ""]))
    return folder
