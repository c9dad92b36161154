# @package _global_
defaults:
  - tier/easy
  - _self_

task_name: cartpole_swingup
