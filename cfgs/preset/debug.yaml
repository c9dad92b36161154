# @package _global_
# One process that does one thing at a time, for breakpoints and profilers.
replay_buffer_num_workers: 0
eval_process: false
overlap_env: false
compile: false
capture: false
