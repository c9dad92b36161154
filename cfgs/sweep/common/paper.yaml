# @package _global_
# Ten seeds, with little left on disk by each run that completes.
max_videos: 10
snapshot:
  replay: drop

hydra:
  sweeper:
    params:
      seed: range(1,11)
