# @package _global_
num_train_frames: 3100000
stddev_schedule: linear(1.0,0.1,500000)
