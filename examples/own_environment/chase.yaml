# python train.py --config-dir examples/own_environment --config-name chase
defaults:
  - config
  - override preset: quick
  - _self_

env:
  _target_: chase.Chase
  radius: 0.1
action_repeat: 1
num_seed_frames: 1000
num_train_frames: 10000
eval_every_frames: 2000
num_eval_episodes: 20
snapshot:
  best_by: success
