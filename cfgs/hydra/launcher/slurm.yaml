# A Slurm job array. docs/sweeps.md lists its keys.
_target_: drqv2.sweeps.slurm.Slurm
