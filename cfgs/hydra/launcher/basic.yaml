# Plain -m: one job at a time on this machine.
_target_: drqv2.sweeps.local.Local
max_jobs: 1
