"""A run's training environments, and the collector that steps them."""

import logging
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from drqv2.agent import Agent
from drqv2.build.agent import has_users_code
from drqv2.build.environment import environment_factory
from drqv2.build.run import Run
from drqv2.data import DeviceReplay
from drqv2.envs import FrameStack
from drqv2.loggers.logger import Logger
from drqv2.loggers.video import wants_video
from drqv2.training.collector import Collector
from drqv2.training.env_process import EnvProcess
from drqv2.training.env_runner import BackgroundEnv
from drqv2.training.env_thread import EnvThread
from drqv2.training.episodes import EpisodeRecorder
from drqv2.training.schedule import Schedule

log = logging.getLogger(__name__)


def start_environments(run: Run, stack: ExitStack) -> list[BackgroundEnv]:
    """One on a thread, or several in processes, which go on starting in the background."""
    config, make_env = run.config, environment_factory(run.config, for_training=True)
    if config.num_envs > 1:
        arguments = make_env, run.plan.spec.frame_shape, config.seed, config.env_timeout_seconds
        return [stack.enter_context(closing(EnvProcess(n, *arguments))) for n in range(config.num_envs)]
    overlap = config.overlap_env
    if overlap and sys.platform == "darwin" and run.hardware.renderer.backend == "glfw":
        log.warning("overlap_env is off, because macOS allows GLFW only on the main thread")
        overlap = False
    seed_steps = config.seed_steps if has_users_code(config) else None
    return [stack.enter_context(closing(EnvThread(make_env, overlap, seed_steps)))]


def make_collector(
    run: Run,
    envs: list[BackgroundEnv],
    agent: Agent,
    replay: DeviceReplay,
    schedule: Schedule,
    logger: Logger,
) -> Collector:
    config, total = run.config, schedule.total_frames

    def video_path(frame: int) -> Path | None:
        frames = run.plan.spec.episode_steps * config.action_repeat * config.num_envs
        is_last = total is not None and frame + frames >= total
        filmed = is_last or wants_video(config.max_videos, total, frame, frames)
        return run.folder.video("train", frame) if filmed else None

    recorders = []
    for number, env in enumerate(envs):
        stack = FrameStack(config.frame_stack, bool(config.proprio))
        is_filmed = config.save_train_video and number == 0
        recorders.append(EpisodeRecorder(number, env, stack, replay, video_path if is_filmed else None))
    repeats = config.measured.get("env", {}).get("repeats", True)
    return Collector(recorders, agent, schedule, logger, repeats, config.overlap_env)
