# @package _global_
defaults:
  - tier/medium
  - _self_

task_name: walker_run
nstep: 1
batch_size: 512
