# @package _global_
# The paper's hard tasks.
defaults:
  - common/paper
  - _self_

hydra:
  sweeper:
    params:
      task: >-
        humanoid_run, humanoid_stand, humanoid_walk
