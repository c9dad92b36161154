defaults:
  - _self_
  - task: quadruped_walk
  - sweep: null
  - preset: null

# The task. Its file in task/ also sets task_name, num_train_frames and stddev_schedule.
frame_stack: 3
action_repeat: 2
image_size: 84
camera: null # an index or a name; null is the paper's
episode_frames: null # null is the task's own time limit
train_wrappers: [] # each {_target_: a drqv2.envs.Wrapper, ...its keys}
eval_wrappers: []
skip_diverged_episodes: false # end an episode whose physics diverges and go on, instead of stopping

# Learning
seed: 1
discount: 0.99
nstep: 3
batch_size: 256
num_seed_frames: 4000
lr: 1e-4
feature_dim: 50
agent:
  _target_: drqv2.DrQV2Agent
  device: ${device}
  lr: ${lr}
  feature_dim: ${feature_dim}
  hidden_dim: 1024
  critic_target_tau: 0.01
  update_every_steps: 2
  num_expl_steps: 2000
  stddev_schedule: ${stddev_schedule}
  stddev_clip: 0.3
  use_tb: ${use_tb}
  encoder: # give these keys of their own like so: +agent.encoder.channels=16
    _target_: drqv2.agent.Encoder
  augmentation:
    _target_: drqv2.agent.RandomShift
import_paths: [] # folders in which to look for a _target_; --config-dir is added

# Replay
replay_buffer_size: 1000000
replay_buffer_num_workers: auto # processes that decode batches; auto follows the job's cores
replay:
  codec: compressed # or raw
  memory_gb: null # the byte budget; null is enough for the task
  dir: null # keep the buffer in files here instead of in memory
  device_cache: auto # keep raw frames on the agent's device; auto does on CUDA if they fit
  extra_fields: [] # names from the environment's extras, such as physics_state
  window: 0 # also sample this many consecutive actions and rewards

# Evaluation
eval_every_frames: 10000
num_eval_episodes: 10
eval_process: auto # true, false, or auto: when there are cores to spare
eval_workers: auto # processes that play an evaluation's episodes side by side

# Output
experiment: exp
use_tb: true
save_video: true
save_train_video: false
max_videos: null # of each kind, spread evenly over the run; null films every time

# Snapshots
save_snapshot: true
resume: null # a run folder
snapshot:
  every_frames: 100000 # or every_minutes, whichever comes first
  every_minutes: 10
  replay: keep # keep, drop (when the run completes) or never (do not save it)
  replay_dir: null # scratch space for the saved replay; null is the run folder
  every_policy: false # keep the policy of every evaluation
  refill_replay: false # if the saved replay is lost, go on from the weights and collect a new one

# The machine
device: auto
threads: auto # torch's CPU threads; auto is the CPUs this job was given
gpu_share: 1.0 # the fraction of the card's memory that this run may plan on
software_rendering: false # let a cluster's GPU job render on the CPU, where the card offers no EGL
precision: auto # fp32, tf32 or bf16; auto is tf32 on CUDA and fp32 on a CPU
capture: auto # replay the update and acting as CUDA graphs; auto does on CUDA
compile: false
deterministic: false
overlap_env: true # step the environment while the update runs
dry_run: false

hydra:
  run:
    dir: exp_local/${now:%Y.%m.%d}/${now:%H%M%S}_${run_name:}
  sweep:
    dir: exp/${now:%Y.%m.%d}/${now:%H%M%S}_sweep
    subdir: auto # the task, the seed and whatever else is swept
  job:
    name: train
    chdir: false
