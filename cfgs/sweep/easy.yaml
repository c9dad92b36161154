# @package _global_
# The paper's easy tasks.
defaults:
  - common/paper
  - _self_

hydra:
  sweeper:
    params:
      task: >-
        cartpole_balance, cartpole_balance_sparse, cartpole_swingup, cup_catch, finger_spin, hopper_stand,
        pendulum_swingup, walker_stand, walker_walk
