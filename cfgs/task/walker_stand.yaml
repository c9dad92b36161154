# @package _global_
defaults:
  - tier/easy
  - _self_

task_name: walker_stand
nstep: 1
batch_size: 512
