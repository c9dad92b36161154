# @package _global_
# All 24 tasks of the paper.
defaults:
  - common/paper
  - _self_

hydra:
  sweeper:
    params:
      task: >-
        acrobot_swingup, cartpole_balance, cartpole_balance_sparse, cartpole_swingup,
        cartpole_swingup_sparse, cheetah_run, cup_catch, finger_spin, finger_turn_easy, finger_turn_hard,
        hopper_hop, hopper_stand, humanoid_run, humanoid_stand, humanoid_walk, pendulum_swingup,
        quadruped_run, quadruped_walk, reach_duplo, reacher_easy, reacher_hard, walker_run, walker_stand,
        walker_walk
