defaults:
  - _self_
  - task: quadruped_walk
  - agent: null
  - sweep: null
  - preset: null

# The task
# task_name, set by the task's file: the environment alone, where task=NAME also loads its settings
# num_train_frames, set by the task's file: the length of the run; null has no end
# stddev_schedule, set by the task's file: the deviation of the exploration noise, by step
frame_stack: 3 # images in an observation
action_repeat: 2 # frames (simulator steps) for each action
image_size: 84 # the height and width, in pixels
camera: null # a [list] gives several views; null is the task's default
old_images: false # true in older Gymnasium and factory runs: a still camera, only uint8 images
proprio: false # low-dimensional observations to add: a [list], or true for all
env: {kwargs: {}} # env.kwargs goes to gymnasium.make; +env._target_=module.function is your own factory
episode_frames: null # null is the task's own time limit
num_envs: 1 # training environments, side by side
env_timeout_seconds: 120 # how long one of those may take over a step or a reset
train_wrappers: [] # each {_target_: a drqv2.envs.Wrapper, ...its keys}
eval_wrappers: [] # the same, for evaluation
skip_diverged_episodes: false # end an episode whose physics diverges and go on, instead of stopping
stop_if_dead: false # end a run early once its health columns show that it is dead

# Learning
seed: 1 # seeds the environment, the weights, the noise and the replay
discount: 0.99 # the discount for each step
nstep: 3 # steps in a return
batch_size: 256 # transitions in an update
num_seed_frames: 4000 # frames before the first update
lr: 1e-4 # Adam's learning rate
feature_dim: 50 # the width of the actor's and the critic's trunks
agent:
  _target_: drqv2.DrQV2Agent
  device: ${device}
  lr: ${lr}
  feature_dim: ${feature_dim}
  hidden_dim: 1024 # the width of the actor's and the critic's heads
  critic_target_tau: 0.01 # how far the target critic moves at each update
  update_every_steps: 2 # steps between updates; 0.25 is four updates a step
  num_expl_steps: 2000 # steps with uniformly random actions
  stddev_schedule: ${stddev_schedule}
  stddev_clip: 0.3 # the bound on the noise inside an update
  use_tb: ${use_tb}
  encoder: # its class; the default takes +agent.encoder.channels=32 and +agent.encoder.layers=4
    _target_: drqv2.agent.Encoder
  augmentation: # its class; the default takes +agent.augmentation.pad=4, the largest shift in pixels
    _target_: drqv2.agent.RandomShift
import_paths: [] # folders in which to look for a _target_

# Starting from earlier work
init_from: null # a run folder, a snapshot or a policy with the first weights
init_parts: null # which parts to take, such as [encoder]; null is all that it has
allow_mismatch: [] # settings, such as [camera], in which init_from or the demos may differ from this run
freeze: [] # parts that do not learn
demos:
  path: null # a folder or file of episodes: upstream's, V-D4RL's or DreamerV2's
  fraction: 0.5 # their share of each batch
offline: false # learn from demos.path alone; a resume may turn it off, to go on online

# Replay
replay_buffer_size: 1000000 # transitions held
replay_buffer_num_workers: auto # processes that decode batches; auto follows the job's cores
replay:
  codec: compressed # how images are stored; both are lossless
  memory_gb: null # the byte budget; null is enough for the task
  dir: null # keep the buffer in files here instead of in memory
  device_cache: auto # keep raw frames on the agent's device; auto does on CUDA if they fit
  extra_fields: [] # names from the environment's extras, such as physics_state
  window: 0 # also sample this many consecutive actions and rewards
  window_images: false # and the observation that each of those actions led to
  priority_exponent: null # draw in proportion to the TD error to this power, such as 0.6; null is uniform
  importance_exponent: 0.4 # the power of the weights that correct for priorities

# Evaluation
eval_every_frames: 10000 # frames between evaluations; null for none
num_eval_episodes: 10 # episodes in each
eval_conditions: [] # more conditions to score under: scenes, or {name: NAME, wrappers: [...]}
eval_process: auto # evaluate in other processes; auto does when there are cores to spare
eval_workers: auto # processes that play an evaluation's episodes side by side

# Output
experiment: exp # a name by which reports and trackers group runs
use_tb: true # write TensorBoard's log
loggers: [] # trackers: wandb, mlflow, or {_target_: a class of your own}
save_video: true # film each evaluation's first episode
save_train_video: false # film training episodes as the agent sees them
max_videos: null # videos of each kind, spread evenly over the run; null films every time

# Snapshots
save_snapshot: true # false saves nothing to resume from
snapshot:
  every_frames: 100000 # frames between snapshots
  every_minutes: 10 # minutes between them, if that comes sooner
  replay: keep # keep, drop (when the run completes) or never (do not save it)
  replay_dir: null # scratch space for the saved replay; null is the run folder
  every_policy: false # keep the policy of every evaluation
  best_by: episode_reward # the column of eval.csv that chooses the best policy; or success
  refill_replay: false # if the saved replay is lost, go on from the weights and collect a new one

# The machine
device: auto # auto is CUDA if there is a card
threads: auto # torch's CPU threads; auto is the CPUs this job was given
gpu_share: 1.0 # the fraction of the card's memory that this run may plan on
software_rendering: false # let a cluster's GPU job render on the CPU, where the card offers no EGL
precision: auto # fp32, tf32 or bf16; auto is tf32 on CUDA and fp32 on a CPU
capture: auto # replay the update and acting as CUDA graphs; auto does on CUDA, for code known to be safe
compile: false # run the update through torch.compile
deterministic: false # use only CUDA kernels that repeat bit for bit
overlap_env: true # step the environment while the update runs

# This command only
resume: null # a run folder to continue
dry_run: false # print the plan and stop
trust: false # let a downloaded run import and call the classes that it names

hydra:
  run:
    dir: exp_local/${now:%Y.%m.%d}/${now:%H%M%S}_${run_name:}
  sweep:
    dir: exp/${now:%Y.%m.%d}/${now:%H%M%S}_sweep
    subdir: auto # the task, the seed and whatever else is swept
  job:
    name: train
    chdir: false
