# DrQ+BC (Lu et al., arXiv 2206.04779), for offline=true. It keeps DrQ-v2's other keys.
_target_: drqv2.agent.DrQBCAgent
bc_weight: 2.5 # the weight of the critic's value beside the cloning loss; 0 is pure cloning
