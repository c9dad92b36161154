# @package _global_
defaults:
  - tier/medium
  - _self_

task_name: cartpole_swingup_sparse
