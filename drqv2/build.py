"""The one place where settings become objects: config, spec, plan, then the trainer and its parts."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import torch

from drqv2 import targets
from drqv2.agent import Agent
from drqv2.config import Config
from drqv2.config.experiment import flatten
from drqv2.data import DeviceReplay
from drqv2.envs import CheckedEnvironment, Environment, make_env
from drqv2.envs.spec import EnvSpec, task_spec
from drqv2.errors import UserError
from drqv2.evaluation import EvaluationPool, Request, evaluation_seed
from drqv2.loggers.logger import Logger
from drqv2.loggers.memory_columns import MemoryColumns
from drqv2.loggers.video import wants_video
from drqv2.resources.hardware import Hardware
from drqv2.resources.plan import Plan, make_plan
from drqv2.resources.randomness import random_state, seed_everything, set_random_state
from drqv2.resources.stopping import StopCheck, StopSignals
from drqv2.runs.folder import RunFolder
from drqv2.runs.resuming import Resumption
from drqv2.runs.state_copy import state_bytes
from drqv2.runs.status import RunStatus
from drqv2.training.checkpoints import Checkpoints
from drqv2.training.env_thread import EnvThread
from drqv2.training.evaluations import Evaluations, OnEval
from drqv2.training.schedule import Schedule
from drqv2.training.snapshots import Snapshots
from drqv2.training.trainer import Trainer
from replay import ReplayBuffer, ReplayShrunkWarning

log = logging.getLogger(__name__)

_AGENT_METHODS = ("act", "update", "load_state_dict", "policy_state_dict", "load_policy_state_dict")


@dataclass(frozen=True)
class Run:
    """A run that is planned and about to start. `metadata` is stored in each of its snapshots."""

    config: Config
    hardware: Hardware
    plan: Plan
    folder: RunFolder
    status: RunStatus
    metadata: Mapping[str, Any]
    resumption: Resumption | None


def env_spec(config: Config) -> EnvSpec:
    """The training environment's spec, without its extras. Needs no simulator."""
    return task_spec(config.task_name, wrapped=bool(config.train_wrappers), **_env_options(config))


def make_environment(config: Config, *, for_training: bool) -> Environment:
    targets.extend_import_path(config.import_paths)
    nodes = config.train_wrappers if for_training else config.eval_wrappers
    wrappers = [targets.factory(node) for node in nodes]
    env = make_env(config.task_name, seed=config.seed, wrappers=wrappers, **_env_options(config))
    for name in ("frame_shape", "action_shape"):
        if (shape := tuple(getattr(env, name))) != (planned := getattr(env_spec(config), name)):
            env.close()
            raise UserError(
                f"a wrapper changes {name} from {planned} to {shape}, which the memory plan and the agent "
                "cannot follow; crop or convert images in agent.encoder, and actions in the agent"
            )
    return CheckedEnvironment(env) if wrappers else env


def make_agent(config: Config, device: str) -> Agent:
    targets.extend_import_path(config.import_paths)
    agent_class, spec = targets.find_class(config.agent["_target_"], _AGENT_METHODS), env_spec(config)
    node: dict[str, Any] = dict(config.agent)
    node.update(obs_shape=spec.obs_shape(config.frame_stack), action_shape=spec.action_shape)
    if "device" in node:
        node["device"] = device
    # An agent with upstream's constructor takes no encoder or augmentation, so it is not given the defaults.
    for key in ("encoder", "augmentation"):
        is_default = node.get(key, {}).get("_target_", "").startswith("drqv2.") and len(node[key]) == 1
        if is_default and targets.rejection(agent_class, {key: None}):
            del node[key]
    return targets.factory(node)()


def check_camera(config: Config) -> None:
    """Raise `UserError` if the task has no such camera. Needs a renderer."""
    if config.camera is not None:
        make_environment(config, for_training=False).close()


def plan_run(config: Config, hardware: Hardware, min_capacity: int = 0) -> Plan:
    """Check the agent and the wrappers, and plan the run. Needs a renderer only for `replay.extra_fields`."""
    # Meta tensors take no memory, but a user's code may read its tensors, or keep them in its module.
    names = (str(value) for key, value in flatten(config.agent).items() if key.endswith("_target_"))
    agent = make_agent(config, "meta" if all(name.startswith("drqv2.") for name in names) else "cpu")
    for setting, is_set, method in (
        ("compile=true", config.compile, "accelerate"),
        ("precision=bf16", config.precision == "bf16", "accelerate"),
        ("capture=true", config.capture is True, "capture_steps"),
    ):
        if is_set and not hasattr(agent, method):
            raise UserError(
                f"{setting} needs the agent's {method} method, which {type(agent).__name__} lacks"
            )
    for node in config.train_wrappers + config.eval_wrappers:
        targets.factory(node)
    spec = replace(env_spec(config), extras=_extras(config))
    sizes = state_bytes(agent.state_dict()), state_bytes(agent.policy_state_dict())
    return make_plan(config, spec, hardware, *sizes, min_capacity)


def make_learner(config: Config, hardware: Hardware, state: Mapping[str, Any] | None = None) -> Agent:
    """The agent that trains: on the run's device, with `state` loaded, and compiled or captured."""
    agent = make_agent(config, str(hardware.device))
    if hasattr(agent, "accelerate"):
        agent.accelerate(compile=config.compile, precision=hardware.precision)
    if state is not None:
        agent.load_state_dict(state)
    wants_capture = hardware.is_cuda and not config.compile if config.capture == "auto" else config.capture
    if wants_capture and hasattr(agent, "capture_steps"):
        agent.capture_steps()
    return agent


@contextmanager
def build_trainer(run: Run, signals: StopSignals, on_eval: OnEval | None = None) -> Iterator[Trainer]:
    """A trainer that is ready to run. Leaving gives back its memory, processes and descriptors."""
    config, hardware, resumption = run.config, run.hardware, run.resumption
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore", ReplayShrunkWarning)  # the logger warns in the config's terms
        if hardware.is_cuda:
            stack.enter_context(torch.cuda.device(hardware.device))
        check_stop = StopCheck(signals, run.status.check_folder)

        def owned(make: Callable[..., Any], *arguments: Any) -> Any:
            return stack.enter_context(closing(signals.interruptible(make)(*arguments)))

        pool = owned(_make_pool, config, hardware, check_stop) if config.eval_every_frames else None
        seed_everything(config.seed)
        env: EnvThread = owned(_make_env_thread, config, hardware)
        buffer: ReplayBuffer = owned(_make_buffer, run)
        replay = owned(partial(DeviceReplay, cache=run.plan.device_cache), buffer, hardware.device)
        snapshot = resumption.snapshot if resumption else None
        agent = signals.interruptible(make_learner)(config, hardware, snapshot and snapshot.pop("agent"))
        buffer.while_waiting(signals.check)
        check_stop.checks += [buffer.check_workers, *([pool.check_workers] if pool else [])]

        schedule = Schedule(
            config.action_repeat,
            first_update_step=config.seed_steps,
            total_steps=config.train_steps,
            update_every_steps=agent.update_every_steps,
            eval_every_steps=config.eval_every_steps,
            skips_diverged=config.skip_diverged_episodes,
        )
        if snapshot:
            _resume(run, snapshot, schedule, env, buffer)

        memory = MemoryColumns(buffer, hardware.device, pool.pids if pool else [])
        logger: Logger = stack.enter_context(closing(_make_logger(run, schedule, memory)))
        snapshots = Snapshots(
            run.folder,
            config.snapshot if config.save_snapshot else None,
            schedule,
            buffer,
            logger,
            lambda: {"agent": agent.state_dict(), "env": env.state_dict(), "random": random_state()},
            run.metadata,
            snapshot,
        )
        evaluations = Evaluations(
            run.folder,
            schedule,
            agent,
            logger,
            pool,
            partial(_evaluation_request, run, schedule),
            {key: run.metadata[key] for key in ("config", "origin")},
            config.snapshot.every_policy,
            on_eval,
        )
        checkpoints = Checkpoints(snapshots, evaluations, check_stop)
        yield _instrumented(Trainer(env, agent, replay, logger, checkpoints, schedule), signals)


def _instrumented(trainer: Trainer, signals: StopSignals) -> Trainer:
    """Time the loop's calls, and let a signal end those that may take long or hang."""
    timing = trainer.logger.stopwatch.timing
    for part, method, phase, may_hang in (
        (trainer.env, "reset", "env", True),
        (trainer.env, "finish_step", "env", True),
        (trainer.replay, "add", "replay", False),
        (trainer.replay, "sample", "replay", False),
        (trainer.checkpoints, "before_step", "eval", False),
        (trainer.checkpoints, "after_episode", "save", False),
    ):
        function = getattr(part, method)
        setattr(part, method, timing(phase, signals.interruptible(function) if may_hang else function))
    # The agent is the user's own object, so it is wrapped instead of being changed.
    agent = SimpleNamespace(
        act=timing("act", signals.interruptible(trainer.agent.act)),
        update=timing("update", signals.interruptible(trainer.agent.update)),
    )
    return replace(trainer, agent=cast(Agent, agent))


def _env_options(config: Config) -> dict[str, Any]:
    return {key: getattr(config, key) for key in ("action_repeat", "image_size", "camera", "episode_frames")}


def _extras(config: Config) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
    """Only the environment knows the shapes of its extras, so one is started if any are to be stored."""
    if not config.replay.extra_fields:
        return {}
    with closing(make_environment(config, for_training=True)) as env:
        extras = env.reset().extras
    if missing := set(config.replay.extra_fields) - extras.keys():
        raise UserError(f"replay.extra_fields asks for {min(missing)!r}, but there are only {sorted(extras)}")
    return {
        name: (np.shape(extras[name]), np.asarray(extras[name]).dtype) for name in config.replay.extra_fields
    }


def _make_env_thread(config: Config, hardware: Hardware) -> EnvThread:
    overlap = config.overlap_env
    if overlap and sys.platform == "darwin" and hardware.renderer.backend == "glfw":
        log.warning("overlap_env is off, because macOS allows GLFW only on the main thread")
        overlap = False
    return EnvThread(partial(make_environment, config, for_training=True), config.frame_stack, overlap)


def _make_pool(config: Config, hardware: Hardware, check_stop: StopCheck) -> EvaluationPool:
    return EvaluationPool(
        partial(make_agent, config),
        partial(make_environment, config, for_training=False),
        frame_stack=config.frame_stack,
        workers=hardware.eval_workers,
        device="cpu" if config.deterministic else str(hardware.device),  # the choice of device is by timing
        seed=config.seed,
        skip_diverged=config.skip_diverged_episodes,
        check=check_stop,
    )


def _make_buffer(run: Run) -> ReplayBuffer:
    directory = run.folder.saved_replay(run.config.snapshot.replay_dir, run.metadata["run_id"])
    save_to = directory if run.config.saves_replay else None
    with ExitStack() as on_failure:
        settings = replace(run.plan.layout.settings, save_to=save_to)
        buffer = on_failure.enter_context(ReplayBuffer(**asdict(settings)))
        if run.resumption:
            run.resumption.restore_replay(buffer, directory, allow_empty=run.config.snapshot.refill_replay)
        on_failure.pop_all()
    return buffer


def _resume(
    run: Run, snapshot: Mapping[str, Any], schedule: Schedule, env: EnvThread, buffer: ReplayBuffer
) -> None:
    schedule.load_state_dict(snapshot["progress"])
    env.load_state_dict(snapshot["env"])
    set_random_state(snapshot["random"])
    log.info(f"Resuming from frame {schedule.frame:,}, with {len(buffer):,} transitions")
    if schedule.step and not snapshot["replay"]:
        schedule.first_update_step = schedule.step + run.config.seed_steps
        run.status.update(replay_lost=True)
        log.warning(
            "the replay was not kept, so the run goes on with an empty one and is no longer exact; "
            f"updates begin again after {run.config.num_seed_frames:,} frames"
        )


def _make_logger(run: Run, schedule: Schedule, memory: MemoryColumns) -> Logger:
    config, total = run.config, schedule.total_frames

    def train_video(frame: int) -> Path | None:
        frames = run.plan.spec.episode_steps * config.action_repeat
        is_last = total is not None and frame + frames >= total
        filmed = config.save_train_video and (is_last or wants_video(config.max_videos, total, frame, frames))
        return run.folder.path / "train_video" / f"{frame}.mp4" if filmed else None

    return Logger(
        run.folder.path,
        schedule,
        run.status,
        memory,
        total_frames=total,
        tensorboard=config.use_tb,
        train_video=train_video,
        count_diverged=config.skip_diverged_episodes,
    )


def _evaluation_request(run: Run, schedule: Schedule, progress: Mapping[str, Any]) -> Request:
    config, frame = run.config, progress["frame"]
    interval = (schedule.eval_every_steps or 1) * config.action_repeat
    filmed = wants_video(config.max_videos, schedule.total_frames, frame - interval + 1, interval)
    return Request(
        policy=run.folder.policy(frame),
        step=progress["step"],
        episodes=config.num_eval_episodes,
        seed=evaluation_seed(config.seed, frame),
        video=run.folder.path / "eval_video" / f"{frame}.mp4" if config.save_video and filmed else None,
    )
