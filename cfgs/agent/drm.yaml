# DrM (Xu et al., arXiv 2310.19668), with its authors' settings. It keeps DrQ-v2's other keys.
_target_: drqv2.agent.DrMAgent
dormant_threshold: 0.025 # a unit is dormant below this share of its layer's mean output
target_dormant_ratio: 0.2 # the agent awakens below this ratio
dormant_temp: 10 # how sharply the noise follows the ratio
target_lambda: 0.6 # the value network's largest share of the target
lambda_temp: 50 # how sharply that share follows the ratio
expectile: 0.9 # of the value network's regression
perturb_every_steps: 100000 # steps between perturbations; null is none
perturb_rate: 2 # how much the ratio lowers the share of each weight that is kept
min_perturb_factor: 0.2 # the least that is kept
max_perturb_factor: ${by_task:0.9,{dog_stand:0.6,dog_walk:0.6,dog_trot:0.6,dog_run:0.6,dog_fetch:0.6,humanoid_run:0.6,cheetah_run:1.0}} # the most that is kept
