# A Slurm job array. The keys are the usual ones of Hydra's submitit launcher, with `wait` and `runs_per_gpu`.
_target_: drqv2.sweeps.slurm.Slurm
wait: true # false submits and returns
name: drqv2
partition: null
account: null
qos: null
constraint: null
exclude: null
comment: null
gpus_per_node: 1 # null or 0 for none
gres: null # such as gpu:a100:1, which then stands in for gpus_per_node
runs_per_gpu: 1 # runs in one job, which share its card, CPUs and memory
cpus_per_task: 8
mem_gb: null # null is the plan of the largest job and a margin
mem_per_cpu: null
mem_per_gpu: null
timeout_min: 1440
signal_delay_s: 120 # how long before the time limit a job saves and requeues itself
max_num_timeout: 2 # time-outs in a row without progress that are forgiven; those with progress always are
array_parallelism: 256
setup: null # shell lines to run first, such as ['module load cuda']
additional_parameters: {} # other sbatch options: +hydra.launcher.additional_parameters.mail_type=FAIL
