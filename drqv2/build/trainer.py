"""The trainer of a planned run."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from drqv2.agent import Agent
from drqv2.build.agent import has_users_code, make_learner
from drqv2.build.collector import make_collector, start_environments
from drqv2.build.run import Run
from drqv2.build.trackers import make_trackers
from drqv2.data import DeviceReplay
from drqv2.data.demonstrations import load_demonstrations
from drqv2.data.priorities import PriorityFeedback
from drqv2.data.sources import Mix
from drqv2.evaluation.periodic import Evaluations, OnEval, make_pool
from drqv2.loggers.health import Health
from drqv2.loggers.logger import Logger
from drqv2.loggers.memory_columns import MemoryColumns
from drqv2.resources.randomness import seed_run, set_random_state
from drqv2.resources.stopping import StopCheck, StopSignals
from drqv2.runs.diagnosis import Examination
from drqv2.schedules import parse_schedule
from drqv2.training.agent_attributes import AgentAttributes
from drqv2.training.checkpoints import Checkpoints
from drqv2.training.collector import Collector, OfflineCollector
from drqv2.training.env_process import EnvProcess
from drqv2.training.learner import Learner
from drqv2.training.schedule import Schedule
from drqv2.training.snapshots import Snapshots
from drqv2.training.state import capture_state
from drqv2.training.trainer import Trainer
from replay import ReplayBuffer, ReplayShrunkWarning

_STEPS_BETWEEN_COPIES = 500  # of each environment
_OFFLINE_FRAMES_PER_ROW = 1000


@contextmanager
def build_trainer(run: Run, signals: StopSignals, on_eval: OnEval | None = None) -> Iterator[Trainer]:
    """A trainer with its weights, replay and counters. Leaving frees its memory, processes and files."""
    config, device = run.config, run.hardware.device
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore", ReplayShrunkWarning)  # the logger warns in the config's terms
        if run.hardware.is_cuda:
            stack.enter_context(torch.cuda.device(device))
        check_stop = StopCheck(signals, run.status.check_folder)

        with signals.interruptible():
            pool = None
            if config.eval_every_frames:
                pool = stack.enter_context(closing(make_pool(config, run.hardware, check_stop)))
                check_stop.checks.append(pool.check_workers)
            seed_run(config.seed, device)
            envs = [] if config.offline else start_environments(run, stack)
            replay = None if config.offline else _on_device(run, _make_buffer(run), check_stop, stack)
            demos = _on_device(run, _load_demos(run), check_stop, stack) if run.plan.demos else None
            # Reading the replay may have gone back to the older snapshot.
            snapshot = run.resumption.snapshot if run.resumption else None
            attributes = AgentAttributes(device)
            watch = attributes.watch if has_users_code(config) else lambda agent: None
            agent = make_learner(config, run.hardware, snapshot and snapshot.pop("agent"), watch)
            processes = [env for env in envs if isinstance(env, EnvProcess)]
            for process in processes:
                process.result()

        schedule = Schedule(
            config.action_repeat,
            first_update_step=config.seed_steps,
            total_steps=config.train_steps,
            update_every_steps=agent.update_every_steps,
            eval_every_steps=config.eval_every_steps,
            skips_diverged=config.skip_diverged_episodes,
        )
        if snapshot:
            schedule.load_state_dict(snapshot["progress"])
            set_random_state(snapshot["random"])  # an environment with no stored state begins from this
        shown = demos if replay is None else replay
        assert shown is not None
        env_pids = [process.child.pid for process in processes]
        memory = MemoryColumns(shown.buffer, device, pool.pids if pool else [], env_pids)
        logger = stack.enter_context(closing(_make_logger(run, schedule, memory, Health(agent))))

        collector: Collector | OfflineCollector
        if replay is None:
            frames = min(_OFFLINE_FRAMES_PER_ROW, config.episode_steps * config.action_repeat)
            collector = OfflineCollector(schedule, logger, max(1, frames // config.action_repeat))
        else:
            with signals.interruptible():
                collector = make_collector(run, envs, agent, replay, schedule, logger)
            stack.callback(collector.close)
        learner = _make_learner(run, agent, attributes, replay, demos, schedule, logger)
        snapshots = Snapshots(
            run.folder,
            config.snapshot if config.save_snapshot else None,
            schedule,
            replay.buffer if replay is not None and config.saves_replay else None,
            logger,
            partial(capture_state, collector, learner),
            run.metadata,
            snapshot,
            copy_every_steps=_steps_between_copies(run),
        )
        for tracking in make_trackers(config, run.folder, run.metadata["run_id"], snapshots.final_frame):
            check_stop.checks.append(stack.enter_context(tracking).check)
        evaluations = Evaluations(config, run.folder, schedule, agent, logger, pool, run.metadata, on_eval)
        checkpoints = Checkpoints(snapshots, evaluations, check_stop, schedule, logger, config.stop_if_dead)
        yield Trainer(collector, learner, checkpoints, schedule)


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


def _load_demos(run: Run) -> ReplayBuffer:
    assert run.plan.demos and run.config.demos.path
    digest = run.config.measured["demos"]["digest"]
    return load_demonstrations(Path(run.config.demos.path), run.plan.spec, run.plan.demos.settings, digest)


def _on_device(run: Run, buffer: ReplayBuffer, check_stop: StopCheck, stack: ExitStack) -> DeviceReplay:
    stack.callback(buffer.close)
    check_stop.checks.append(buffer.check_workers)
    plan, device = run.plan, run.hardware.device
    replay = DeviceReplay(buffer, device, cache=plan.device_cache, fallback_workers=plan.decode_workers)
    return stack.enter_context(closing(replay))


def _make_learner(
    run: Run,
    agent: Agent,
    attributes: AgentAttributes,
    replay: DeviceReplay | None,
    demos: DeviceReplay | None,
    schedule: Schedule,
    logger: Logger,
) -> Learner:
    config, priorities = run.config, None
    if demos is not None:
        demos.buffer.skip_to_batch(schedule.updates)
    if replay is not None and config.replay.priority_exponent is not None:
        importance = parse_schedule(config.replay.importance_exponent)
        replay.importance_exponent = lambda: importance(schedule.step)
        priorities = PriorityFeedback(replay)
    sources: list[Any] = [source for source in (replay, demos) if source is not None]
    source = Mix(*sources) if len(sources) > 1 else sources[0]
    patience = run.plan.spec.episode_steps * config.num_envs  # by then, an episode must have ended
    return Learner(agent, source, schedule, logger, patience, priorities, attributes)


def _steps_between_copies(run: Run) -> int:
    """Episodes of one known length are copied at each end, where a resume has nothing to play again."""
    spec = run.plan.spec
    is_fixed = spec.min_episode_steps == spec.episode_steps
    steps = min(spec.episode_steps, _STEPS_BETWEEN_COPIES) if is_fixed else _STEPS_BETWEEN_COPIES
    return steps * run.config.num_envs


def _make_logger(run: Run, schedule: Schedule, memory: MemoryColumns, health: Health) -> Logger:
    eval_every_steps = schedule.eval_every_steps
    return Logger(
        run.folder,
        schedule,
        run.status,
        memory,
        health,
        Examination(run.config.values),
        num_envs=run.config.num_envs,
        eval_every_frames=eval_every_steps and eval_every_steps * schedule.action_repeat,
        total_frames=schedule.total_frames,
        tensorboard=run.config.use_tb,
        count_diverged=run.config.skip_diverged_episodes,
        best_by=run.config.snapshot.best_by,
    )
