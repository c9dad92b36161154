# @package _global_
defaults:
  - tier/hard
  - _self_

task_name: humanoid_stand
lr: 8e-5
feature_dim: 100
