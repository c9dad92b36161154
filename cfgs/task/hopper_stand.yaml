# @package _global_
defaults:
  - tier/easy
  - _self_

task_name: hopper_stand
