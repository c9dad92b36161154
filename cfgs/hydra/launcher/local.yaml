# Several jobs at once on this machine, spread over its GPUs, with its CPUs divided among them.
_target_: drqv2.sweeps.local.Local
max_jobs: null # at once; null is one for each GPU (or for every two CPUs), as far as memory allows
runs_per_gpu: null # runs that share a card; null is one, unless max_jobs asks for more
