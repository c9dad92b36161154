# @package _global_
# The settings of DrM's authors.
defaults:
  - tier/hard
  - _self_

task_name: dog_run
lr: 8e-5
feature_dim: 100
