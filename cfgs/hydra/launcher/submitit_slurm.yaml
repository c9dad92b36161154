# Upstream's name for the slurm launcher, with the other keys of Hydra's submitit launcher.
defaults:
  - slurm

submitit_folder: null # for Slurm's own logs; null is a folder inside the sweep's
stderr_to_stdout: true
nodes: 1
tasks_per_node: 1
cpus_per_gpu: null
gpus_per_task: null
