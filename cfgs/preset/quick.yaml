# @package _global_
# Cut down so that it learns on two CPU cores: a small encoder pays for an update at every step.
# These are not the paper's settings.
defaults:
  - override /task: cartpole_balance

num_train_frames: 100000
action_repeat: 4
image_size: 56
nstep: 3
batch_size: 32
lr: 3e-4
stddev_schedule: linear(1.0,0.2,5000)
num_eval_episodes: 3
replay_buffer_num_workers: 1
max_videos: 2
agent:
  hidden_dim: 256
  num_expl_steps: 1000
  update_every_steps: 1
  encoder:
    channels: 16
  augmentation:
    pad: 2
