# @package _global_
defaults:
  - tier/medium
  - _self_

task_name: quadruped_walk
