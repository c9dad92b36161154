# Upstream's name for the local launcher, with the keys of Hydra's submitit launcher.
defaults:
  - local

cpus_per_task: null # for each run; null divides the machine's
gpus_per_node: 1
nodes: 1
tasks_per_node: 1
# These need Slurm, and are refused by name.
timeout_min: null
mem_gb: null
name: null
submitit_folder: null
