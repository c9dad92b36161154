# @package _global_
defaults:
  - tier/easy
  - _self_

task_name: walker_walk
nstep: 1
batch_size: 512
