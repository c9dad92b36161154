# Upstream's name for it.
defaults: [slurm]
