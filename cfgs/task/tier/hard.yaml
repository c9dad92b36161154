# @package _global_
num_train_frames: 30100000
stddev_schedule: linear(1.0,0.1,2000000)
