# @package _global_
# Every stage, on short episodes, in under a minute. It learns nothing.
defaults:
  - override /task: cartpole_balance

episode_frames: 40
num_train_frames: 400
num_seed_frames: 80
eval_every_frames: 200
num_eval_episodes: 1
batch_size: 16
replay_buffer_size: 100
replay_buffer_num_workers: 2
save_train_video: true
max_videos: 3
threads: 1 # as quick as more at this size, and unhurt by a busy machine
agent:
  hidden_dim: 64
  num_expl_steps: 40
snapshot:
  every_frames: 200
