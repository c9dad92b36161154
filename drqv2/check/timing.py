"""Where a run's time goes, from the timers of a short run of the real trainer."""

import math
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from drqv2.api import run
from drqv2.check.setup import Setup
from drqv2.envs.tasks import is_external
from drqv2.runs.csv_reading import read_table
from drqv2.runs.folder import RunFolder

STAGES = {"acting": "act_time", "stepping": "env_time", "sampling": "replay_time", "updating": "update_time"}
TIMED_UPDATES = {"cpu": 5, "cuda": 50}  # for each environment


@dataclass(frozen=True)
class Timings:
    """The loop's mean seconds for one step, leaving out what ran beside it.

    Attributes:
        acting: On a card this includes waiting for the last update, which `updating` only queues.
        stepping: Waiting for an environment.
        loop: The whole step, with its logging.
        evaluating: One step of an evaluation, in the trainer's own process, or else an estimate.
    """

    acting: float
    stepping: float
    sampling: float
    updating: float
    loop: float
    evaluating: float


def measure(setup: Setup) -> Timings:
    """Train for three periods: the seed steps, a warm-up that captures or compiles, and the timed one."""
    config = setup.config
    steps = math.ceil(TIMED_UPDATES[setup.hardware.device.type] * config.agent.get("update_every_steps", 1))
    values = setup.shortened(steps, periods=3)
    start = 2 * values["num_seed_frames"]
    # A second instance of a user's environment in this process might share the first one's simulator.
    evaluates = config.eval_every_frames and not is_external(config.task_name)
    values |= {"eval_every_frames": start if evaluates else None, "save_snapshot": False}
    with TemporaryDirectory() as scratch:
        folder = RunFolder(run.train(values, Path(scratch, "timed")))
        rows, evaluations = read_table(folder.table("train")), read_table(folder.table("eval"))

    starts = [0, *(row["frame"] for row in rows)]
    laps = [(row["frame"] - at, row) for at, row in zip(starts, rows, strict=False) if row["frame"] > start]
    timed_steps = sum(frames for frames, _ in laps) / config.action_repeat
    evaluation = sum(row["eval_time"] for _, row in laps)
    stages = {stage: sum(row[column] for _, row in laps) / timed_steps for stage, column in STAGES.items()}
    loop = (sum(frames / row["fps"] for frames, row in laps) - evaluation) / timed_steps
    if evaluates:
        evaluating = evaluation * config.action_repeat / evaluations[1]["episode_length"]
    else:
        evaluating = (
            (stages["acting"] + stages["stepping"]) * config.num_envs * (1 + len(config.eval_conditions))
        )
    return Timings(**stages, loop=loop, evaluating=evaluating)
