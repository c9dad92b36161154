# @package _global_
# The paper's medium tasks.
defaults:
  - common/paper
  - _self_

hydra:
  sweeper:
    params:
      task: >-
        acrobot_swingup, cartpole_swingup_sparse, cheetah_run, finger_turn_easy, finger_turn_hard,
        hopper_hop, quadruped_run, quadruped_walk, reach_duplo, reacher_easy, reacher_hard, walker_run
