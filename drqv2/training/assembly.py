"""Building a trainer's parts, and putting a snapshot back into them."""

import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import torch

from drqv2.build import make_agent, make_environment
from drqv2.config import Config
from drqv2.data.feeder import make_feeder
from drqv2.evaluation.evaluator import Evaluator
from drqv2.evaluation.process import EvaluatorProcess
from drqv2.loggers.memory_columns import MemoryColumns
from drqv2.loggers.metrics import Metrics
from drqv2.loggers.run_logger import RunLog
from drqv2.resources.hardware import Hardware
from drqv2.resources.randomness import seed_everything, set_random_state
from drqv2.resources.stopping import StopSignals, Watch
from drqv2.runs.folder import RunFolder
from drqv2.runs.resuming import Resumption
from drqv2.training.env_thread import EnvThread
from drqv2.training.evaluations import Evaluations
from drqv2.training.progress import Progress
from drqv2.training.snapshots import Snapshots
from drqv2.training.trainer import Trainer
from replay import ReplayBuffer, ReplayShrunkWarning, Settings

log = logging.getLogger(__name__)


@contextmanager
def assembled(
    config: Config,
    folder: RunFolder,
    hardware: Hardware,
    replay_settings: Settings,
    about: Mapping[str, Any],
    resumption: Resumption | None,
    signals: StopSignals,
    status: dict[str, Any],
) -> Iterator[Trainer]:
    """A trainer that is ready to run. Leaving gives back its memory, processes and descriptors."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore", ReplayShrunkWarning)  # the loop says it in the config's terms
        if hardware.is_cuda:
            torch.cuda.set_device(hardware.device)
        seed_everything(config.seed)
        make_env = partial(make_environment, config, for_training=True)
        env = stack.enter_context(closing(EnvThread(make_env, config.overlap_env)))
        evaluator: Evaluator | EvaluatorProcess | None = None
        if config.eval_every_frames:
            evaluator = (
                EvaluatorProcess(config, folder) if hardware.eval_process else Evaluator(config, folder)
            )
            stack.callback(evaluator.close)

        with signals.interruptible():
            agent = make_agent(config, str(hardware.device))
            if hasattr(agent, "accelerate"):
                agent.accelerate(compile=config.compile, precision=config.precision)
            save_to = folder.saved_replay(config.snapshot.replay_dir, about["run_id"])
            if config.saves_replay:
                replay_settings = replace(replay_settings, save_to=save_to)
            buffer = stack.enter_context(ReplayBuffer(**asdict(replay_settings)))
            if resumption:
                resumption.restore_replay(buffer, save_to)
        feeder = stack.enter_context(closing(make_feeder(buffer, hardware.device)))

        progress = Progress(config.action_repeat, first_update_step=config.seed_steps)
        if resumption:
            snapshot = resumption.snapshot
            progress.load_state_dict(snapshot["progress"])
            agent.load_state_dict(snapshot.pop("agent"))
            env.load_state_dict(snapshot["env"])
            set_random_state(snapshot["random"])
            log.info(f"Resuming from frame {progress.frame:,}, with {len(buffer):,} transitions")
            if progress.step and not snapshot["replay"]:
                progress.first_update_step, status["replay_lost"] = progress.step + config.seed_steps, True
                log.warning(
                    "the replay was not kept, so it continues with an empty one, not as it would have; "
                    f"updates begin again after {config.num_seed_frames:,} frames"
                )

        memory, watch = MemoryColumns(buffer, hardware.device), Watch(signals, buffer.check_workers)
        if isinstance(evaluator, EvaluatorProcess):
            memory.include_evaluator(evaluator.pid)
            watch.checks.append(evaluator.check)
        run_log = stack.enter_context(closing(RunLog(config, folder.path, progress.frame, status, memory)))
        snapshots = Snapshots(config, folder, buffer, run_log, about)
        if resumption:
            snapshots.continue_from(resumption.snapshot)
        yield Trainer(
            config=config,
            folder=folder,
            progress=progress,
            env=env,
            buffer=buffer,
            feeder=feeder,
            agent=agent,
            metrics=Metrics(hardware.device),
            evaluations=Evaluations(config, folder, evaluator, run_log, about["origin"], watch),
            snapshots=snapshots,
            log=run_log,
            monitor=memory.monitor,
            watch=watch,
        )
