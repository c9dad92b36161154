"""The trainer of a planned run, and its parts."""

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

import torch

from drqv2.agent import Agent
from drqv2.agent.schedules import parse_schedule
from drqv2.build.agent import make_learner
from drqv2.build.environment import make_environment
from drqv2.build.trackers import make_trackers
from drqv2.config import Config
from drqv2.data import DeviceReplay
from drqv2.data.demonstrations import load_demonstrations
from drqv2.data.priorities import PriorityFeedback
from drqv2.envs import FrameStack
from drqv2.envs.tasks import is_external
from drqv2.evaluation.periodic import Evaluations, OnEval, make_pool
from drqv2.loggers.logger import Logger
from drqv2.loggers.memory_columns import MemoryColumns
from drqv2.loggers.video import wants_video
from drqv2.resources.hardware import Hardware
from drqv2.resources.plan import Plan
from drqv2.resources.randomness import random_state, seed_run, set_random_state
from drqv2.resources.stopping import StopCheck, StopSignals
from drqv2.runs.folder import RunFolder
from drqv2.runs.resuming import Resumption
from drqv2.runs.status import RunStatus
from drqv2.training.checkpoints import Checkpoints
from drqv2.training.env_thread import EnvThread
from drqv2.training.schedule import Schedule
from drqv2.training.snapshots import Snapshots
from drqv2.training.trainer import Trainer
from replay import ReplayBuffer, ReplayShrunkWarning

log = logging.getLogger(__name__)

# Copying the state after every episode of a few steps would take most of the time.
_STEPS_BETWEEN_COPIES = 100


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

        pool = owned(make_pool, config, hardware, check_stop) if config.eval_every_frames else None
        seed_run(config.seed, hardware.device)
        env: EnvThread = owned(_make_env_thread, config, hardware)
        buffer: ReplayBuffer = owned(_make_buffer, run)
        on_device = partial(DeviceReplay, device=hardware.device, cache=run.plan.device_cache)
        replay: DeviceReplay = owned(on_device, buffer)
        if run.plan.demos:
            replay.demos = owned(on_device, owned(_make_demos, run))
        snapshot = resumption.snapshot if resumption else None
        agent = signals.interruptible(make_learner)(config, hardware, snapshot and snapshot.pop("agent"))
        buffers = [buffer, *([replay.demos.buffer] if replay.demos is not None else [])]
        for each in buffers:
            each.while_waiting(signals.check)
        check_stop.checks += [each.check_workers for each in [*buffers, *([pool] if pool else [])]]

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
        if replay.demos is not None:
            replay.demos.buffer.skip_to_batch(schedule.updates)
        update, before_copy = agent.update, lambda: None
        if config.replay.priority_exponent is not None:
            importance = parse_schedule(config.replay.importance_exponent)
            replay.importance_exponent = lambda: importance(schedule.step)
            feedback = PriorityFeedback(agent.update, replay)
            update, before_copy = feedback.update, feedback.apply

        memory = MemoryColumns(buffer, hardware.device, pool.pids if pool else [])
        logger: Logger = stack.enter_context(closing(_make_logger(run, schedule, memory)))
        for tracking in make_trackers(config, run.folder.path, run.metadata["run_id"]):
            check_stop.checks.append(stack.enter_context(tracking).check)
        snapshots = Snapshots(
            run.folder,
            config.snapshot if config.save_snapshot else None,
            schedule,
            buffer,
            logger,
            lambda: {"agent": agent.state_dict(), "env": env.state_dict(), "random": random_state()},
            run.metadata,
            snapshot,
            copy_every_steps=_STEPS_BETWEEN_COPIES if is_external(config.task_name) else 1,
        )
        evaluations = Evaluations(config, run.folder, schedule, agent, logger, pool, run.metadata, on_eval)
        checkpoints = Checkpoints(snapshots, evaluations, check_stop, before_copy)
        yield _instrumented(Trainer(env, agent, replay, logger, checkpoints, schedule), update, signals)


def _instrumented(trainer: Trainer, update: Callable[..., Any], signals: StopSignals) -> Trainer:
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
        update=timing("update", signals.interruptible(update)),
    )
    return replace(trainer, agent=cast(Agent, agent))


def _make_env_thread(config: Config, hardware: Hardware) -> EnvThread:
    overlap = config.overlap_env
    if overlap and sys.platform == "darwin" and hardware.renderer.backend == "glfw":
        log.warning("overlap_env is off, because macOS allows GLFW only on the main thread")
        overlap = False
    stack = FrameStack(config.frame_stack, bool(config.proprio))
    return EnvThread(partial(make_environment, config, for_training=True), stack, overlap)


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


def _make_demos(run: Run) -> ReplayBuffer:
    assert run.plan.demos and run.config.demos.path
    digest = run.config.measured["demos"]["digest"]
    return load_demonstrations(Path(run.config.demos.path), run.plan.spec, run.plan.demos.settings, digest)


def _resume(
    run: Run, snapshot: Mapping[str, Any], schedule: Schedule, env: EnvThread, buffer: ReplayBuffer
) -> None:
    schedule.load_state_dict(snapshot["progress"])
    env.load_state_dict(snapshot["env"])
    set_random_state(snapshot["random"])
    log.info(f"Resuming from frame {schedule.frame:,}, with {len(buffer):,} transitions")
    if schedule.step and not run.config.measured.get("env", {}).get("repeats", True):
        run.status.update(exact=False)
        log.warning("this environment's episodes do not follow from their seeds, so the resume is not exact")
    if schedule.step and not snapshot["replay"]:
        schedule.first_update_step = schedule.step + run.config.seed_steps
        run.status.update(replay_lost=True, exact=False)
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
        best_by=config.snapshot.best_by,
    )
