# @package _global_
defaults:
  - tier/medium
  - _self_

task_name: finger_turn_easy
