"""Every setting, declared once. scripts/settings_reference.py writes config.yaml and the docs from here."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from drqv2.config import kinds
from drqv2.config.declaration import declared, learning, operational, scoring
from drqv2.config.kinds import Auto
from drqv2.validation import (
    AbsolutePath,
    Count,
    Device,
    Flag,
    Fraction,
    LayerWidth,
    Model,
    Natural,
    Positive,
    Text,
    number,
    whole,
)

OFFLINE, NO_EVALUATION, NO_SNAPSHOTS = "offline=true", "eval_every_frames=null", "save_snapshot=false"


class DemosConfig(Model):
    path: AbsolutePath | None = learning(
        None, "a folder or file of episodes: upstream's, V-D4RL's or DreamerV2's"
    )
    fraction: Annotated[float, number("above 0 and below 1", gt=0, lt=1)] = learning(
        0.5, "their share of each batch", "demos.path=null", OFFLINE
    )


class ReplayConfig(Model):
    codec: Literal["compressed", "raw"] = operational(
        "compressed", "how images are stored; both are lossless"
    )
    memory_gb: Annotated[float, number("a positive number", 100_000, gt=0)] | None = operational(
        None, "the byte budget; null is enough for the task", OFFLINE
    )
    dir: AbsolutePath | None = operational(
        None, "keep the buffer in files here instead of in memory", OFFLINE
    )
    device_cache: Flag | Auto = operational(
        "auto", "keep raw frames on the agent's device; auto does on CUDA if they fit"
    )
    extra_fields: list[Text] = learning([], "names from the environment's extras, such as physics_state")
    window: Annotated[int, whole(0, 10_000)] = learning(
        0, "also sample this many consecutive actions and rewards"
    )
    window_images: Flag = learning(False, "and the observation that each of those actions led to")
    priority_exponent: Annotated[float, number("from 0 to 8", ge=0, le=8)] | None = learning(
        None, "draw in proportion to the TD error to this power, such as 0.6; null is uniform", OFFLINE
    )
    importance_exponent: kinds.ExponentSchedule = learning(
        0.4, "the power of the weights that correct for priorities", "replay.priority_exponent=null", OFFLINE
    )


class SnapshotConfig(Model):
    every_frames: Count | None = operational(100_000, "frames between snapshots", NO_SNAPSHOTS)
    every_minutes: Positive | None = operational(
        10, "minutes between them, if that comes sooner", NO_SNAPSHOTS
    )
    replay: Literal["keep", "drop", "never"] = operational(
        "keep", "keep, drop (when the run completes) or never (do not save it)", NO_SNAPSHOTS
    )
    replay_dir: AbsolutePath | None = operational(
        None,
        "scratch space for the saved replay; null is the run folder",
        NO_SNAPSHOTS,
        "snapshot.replay=never",
    )
    every_policy: Flag = operational(False, "keep the policy of every evaluation", NO_EVALUATION)
    best_by: Literal["episode_reward", "success"] = operational(
        "episode_reward", "the column of eval.csv that chooses the best policy; or success", NO_EVALUATION
    )
    refill_replay: Flag = operational(
        False, "if the saved replay is lost, go on from the weights and collect a new one", NO_SNAPSHOTS
    )


class Settings(Model):
    """The settings that are stored with a run."""

    model_config = ConfigDict(extra="ignore")  # keys that interpolations use; unused.py refuses the rest

    task_name: kinds.TaskName = learning(
        ..., "the environment alone, where task=NAME also loads its settings", heading="The task"
    )
    num_train_frames: Count | None = operational(..., "the length of the run; null has no end")
    stddev_schedule: kinds.NoiseSchedule = learning(..., "the deviation of the exploration noise, by step")
    frame_stack: Annotated[int, whole(1, 256)] = learning(3, "images in an observation")
    action_repeat: Annotated[int, whole(1, 100_000)] = learning(2, "frames (simulator steps) for each action")
    image_size: Annotated[int, whole(1, 4096)] = learning(84, "the height and width, in pixels")
    camera: kinds.Cameras | None = learning(None, "a [list] gives several views; null is the task's default")
    old_images: Flag = learning(
        False, "true in older Gymnasium and factory runs: a still camera, only uint8 images"
    )
    proprio: kinds.FlagOrNames = learning(
        False, "low-dimensional observations to add: a [list], or true for all"
    )
    env: kinds.EnvironmentNode = learning(
        {"kwargs": {}}, "env.kwargs goes to gymnasium.make; +env._target_=module.function is your own factory"
    )
    episode_frames: Annotated[int, whole(1, 10**8)] | None = learning(
        None, "null is the task's own time limit"
    )
    num_envs: Annotated[int, whole(1, 256)] = learning(1, "training environments, side by side", OFFLINE)
    env_timeout_seconds: Positive | None = operational(
        120, "how long one of those may take over a step or a reset", "num_envs=1"
    )
    train_wrappers: list[kinds.Wrapper] = learning(
        [], "each {_target_: a drqv2.envs.Wrapper, ...its keys}", OFFLINE
    )
    eval_wrappers: list[kinds.Wrapper] = scoring([], "the same, for evaluation")
    skip_diverged_episodes: Flag = operational(
        False, "end an episode whose physics diverges and go on, instead of stopping"
    )
    stop_if_dead: Flag = operational(False, "end a run early once its health columns show that it is dead")

    seed: kinds.Seed = learning(
        1, "seeds the environment, the weights, the noise and the replay", heading="Learning"
    )
    discount: Fraction = learning(0.99, "the discount for each step")
    nstep: Annotated[int, whole(1, 100_000)] = learning(3, "steps in a return")
    batch_size: Annotated[int, whole(1, 10**7)] = learning(256, "transitions in an update")
    num_seed_frames: Natural = learning(4000, "frames before the first update", OFFLINE)
    lr: Positive = learning(1e-4, "Adam's learning rate")
    feature_dim: LayerWidth = learning(50, "the width of the actor's and the critic's trunks")
    agent: kinds.AgentNode = learning(..., "the agent's class, and its own keys")
    import_paths: list[AbsolutePath] = operational([], "folders in which to look for a _target_")

    init_from: AbsolutePath | None = learning(
        None,
        "a run folder, a snapshot or a policy with the first weights",
        heading="Starting from earlier work",
    )
    init_parts: list[Text] | None = learning(
        None, "which parts to take, such as [encoder]; null is all that it has", "init_from=null"
    )
    allow_mismatch: list[kinds.Comparable] = operational(
        [],
        "settings, such as [camera], in which init_from or the demos may differ from this run",
        "init_from=null demos.path=null",
    )
    freeze: list[Text] = learning([], "parts that do not learn")
    demos: DemosConfig = Field(default_factory=DemosConfig)
    offline: Flag = learning(False, "learn from demos.path alone; a resume may turn it off, to go on online")

    replay_buffer_size: Count = learning(1_000_000, "transitions held", OFFLINE, heading="Replay")
    replay_buffer_num_workers: Annotated[int, whole(0, 128)] | Auto = operational(
        "auto", "processes that decode batches; auto follows the job's cores", "replay.device_cache=true"
    )
    replay: ReplayConfig = Field(default_factory=ReplayConfig)

    eval_every_frames: Count | None = operational(
        10_000, "frames between evaluations; null for none", heading="Evaluation"
    )
    num_eval_episodes: Annotated[int, whole(1, 10**6)] = operational(10, "episodes in each", NO_EVALUATION)
    eval_conditions: kinds.Conditions = operational(
        [], "more conditions to score under: scenes, or {name: NAME, wrappers: [...]}", NO_EVALUATION
    )
    eval_process: Flag | Auto = operational(
        "auto", "evaluate in other processes; auto does when there are cores to spare", NO_EVALUATION
    )
    eval_workers: Annotated[int, whole(1, 128)] | Auto = operational(
        "auto", "processes that play an evaluation's episodes side by side", NO_EVALUATION
    )

    experiment: Text = operational("exp", "a name by which reports and trackers group runs", heading="Output")
    use_tb: Flag = operational(True, "write TensorBoard's log")
    loggers: list[kinds.Tracker] = operational(
        [], "trackers: wandb, mlflow, or {_target_: a class of your own}"
    )
    save_video: Flag = operational(True, "film each evaluation's first episode", NO_EVALUATION)
    save_train_video: Flag = operational(False, "film training episodes as the agent sees them", OFFLINE)
    max_videos: Annotated[int, whole(1, 10**6)] | None = operational(
        None,
        "videos of each kind, spread evenly over the run; null films every time",
        "save_video=false save_train_video=false",
    )

    save_snapshot: Flag = operational(True, "false saves nothing to resume from", heading="Snapshots")
    snapshot: SnapshotConfig = Field(default_factory=SnapshotConfig)

    device: Device = operational("auto", "auto is CUDA if there is a card", heading="The machine")
    threads: Annotated[int, whole(1, 1024)] | Auto = operational(
        "auto", "torch's CPU threads; auto is the CPUs this job was given"
    )
    gpu_share: Fraction = operational(
        1.0, "the fraction of the card's memory that this run may plan on", "agent.device=cpu"
    )
    software_rendering: Flag = operational(
        False, "let a cluster's GPU job render on the CPU, where the card offers no EGL"
    )
    precision: Literal["auto", "fp32", "tf32", "bf16"] = learning(
        "auto", "fp32, tf32 or bf16; auto is tf32 on CUDA and fp32 on a CPU"
    )
    capture: Flag | Auto = operational(
        "auto", "replay the update and acting as CUDA graphs; auto does on CUDA, for code known to be safe"
    )
    compile: Flag = operational(False, "run the update through torch.compile")
    deterministic: Flag = operational(False, "use only CUDA kernels that repeat bit for bit")
    overlap_env: Flag = operational(True, "step the environment while the update runs", OFFLINE)


class Invocation(Model):
    """The settings that belong to one command, and are never stored."""

    model_config = ConfigDict(extra="ignore")

    resume: Text | None = operational(None, "a run folder to continue", heading="This command only")
    dry_run: Flag = operational(False, "print the plan and stop")
    trust: Flag = operational(False, "let a downloaded run import and call the classes that it names")


SETTINGS = dict([*declared(Settings), *declared(Invocation)])
"""Every setting, by dotted key. The agent's own keys are not among them."""
