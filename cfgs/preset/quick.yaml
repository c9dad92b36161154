# @package _global_
# Cut down so that it learns on two CPU cores. These are not the paper's settings.
defaults:
  - override /task: cartpole_balance

num_train_frames: 100000
action_repeat: 4
nstep: 3
batch_size: 32
lr: 3e-4
stddev_schedule: linear(1.0,0.1,10000)
num_eval_episodes: 3
replay_buffer_num_workers: 1
max_videos: 2
agent:
  hidden_dim: 256
  num_expl_steps: 1000
