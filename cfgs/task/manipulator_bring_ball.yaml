# @package _global_
# The settings of DrM's authors.
defaults:
  - tier/hard
  - _self_

task_name: manipulator_bring_ball
lr: 8e-5
