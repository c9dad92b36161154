"""What the speed benchmark measures. Each function runs in a fresh process, and returns named figures."""

import csv
import logging
import subprocess
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter

import torch
from recording import record
from speed import baseline_training, fast_machine, floor
from speed.baseline_agent import BaselineAgent

import drqv2
from drqv2.accelerate.runtime import configure_torch
from drqv2.agent import Batch, stack_channels
from drqv2.build.agent import make_agent
from drqv2.build.environment import make_environment
from drqv2.config import Config, compose
from drqv2.envs import action_size
from drqv2.evaluation.pool import EvaluationPool
from drqv2.evaluation.request import Request, Setup
from drqv2.loggers.health import UPDATES_APART, Health
from drqv2.resources.hardware import Hardware

SCRIPTS = Path(__file__).resolve().parents[1]
STAGES = ("env", "act", "replay", "update", "eval", "save")
Figures = dict[str, float]


def prepare(overrides: list[str], baseline: bool = False) -> tuple[Config, str]:
    config = Config.from_values(compose(overrides))
    hardware = Hardware.find(config)
    hardware.check_renderer(require_gpu=False)
    if baseline:
        torch.set_num_threads(hardware.threads)
        torch.backends.cudnn.benchmark = True
    else:
        configure_torch(hardware.device, hardware.threads, hardware.precision, config.deterministic)
    return config, str(hardware.device)


def random_batch(config: Config) -> list[torch.Tensor]:
    """As the replay gives it: on the host, with stacks of frames."""
    size, side = config.batch_size, config.image_size
    obs, next_obs = torch.randint(256, (2, size, config.frame_stack, side, side, 3), dtype=torch.uint8)
    action = 2 * torch.rand(size, action_size(config.task_name)) - 1
    return [obs, action, torch.rand(size, 1), torch.full((size, 1), 0.97), next_obs]


def on_device(fields: list[torch.Tensor], device: str) -> Batch:
    obs, action, reward, discount, next_obs = (field.to(device, non_blocking=True) for field in fields)
    return Batch(stack_channels(obs), action, reward, discount, stack_channels(next_obs))


def machine(overrides: list[str]) -> Figures:
    config, device = prepare(overrides)
    agent, batch = make_agent(config, "meta"), on_device(random_batch(config), "meta")
    return {"operations": floor.operations(lambda: agent.update(batch, 0))} | floor.multiply_rates(device)


def parts(overrides: list[str], baseline: bool) -> Figures:
    """Seconds for an update (from a batch on the host), an action and an environment step."""
    config, device = prepare(overrides, baseline)
    fields = random_batch(config)
    obs = fields[0][0].permute(0, 3, 1, 2).flatten(0, 1).numpy()
    action, step = fields[1][0].numpy(), 10_000
    if baseline:
        agent = BaselineAgent(obs.shape, len(action), device, config.agent)
        env = baseline_training.plain_env(config.values)
        fields = [
            field.permute(0, 1, 4, 2, 3).flatten(1, 2) if field.dim() > 2 else field for field in fields
        ]
    else:
        agent, env = make_agent(config, device, config.precision), make_environment(config, for_training=True)
        agent.use_graphs("compile" if config.compile else "eager")
    if device != "cpu":
        fields = [field.pin_memory() for field in fields]

    def update() -> None:
        agent.update(fields if baseline else on_device(fields, device), step)

    env.reset()
    times = {
        "update": floor.seconds(update, device, 3 if device == "cpu" else 100, 4 if config.compile else 2),
        "action": floor.seconds(lambda: agent.act(obs, step, eval_mode=False), device, 100),
        "step": floor.seconds(lambda: env.step(action), device, 30),
    }
    env.close()
    return {name: median(values) for name, values in times.items()}


def health_cost(overrides: list[str]) -> Figures:
    config, device = prepare(overrides)
    agent, batch = make_agent(config, device, config.precision), on_device(random_batch(config), device)
    health = Health(agent)

    def measure() -> None:
        health.offer(batch, updates=0)
        health.measure_if_due()
        health.columns(0)

    calls = measure, partial(agent.update, batch, 0)
    measuring, update = (median(floor.seconds(call, device, 7)) for call in calls)
    return {"health": measuring, "share": measuring / (UPDATES_APART * update)}


def training(overrides: list[str], baseline: bool, episode_frames: int) -> Figures:
    """Frames a second over ten episodes and an evaluation of ten, which is the paper's ratio.

    The ten follow the seed frames and two episodes of updates, so neither side's start-up counts.
    """
    seed, start, stop = (episodes * episode_frames for episodes in (7, 9, 19))
    overrides = [
        *overrides,
        f"episode_frames={episode_frames}",
        f"num_seed_frames={seed}",
        f"num_train_frames={stop}",
        f"eval_every_frames={stop - start}",
        "agent.num_expl_steps=0",
    ]
    if baseline:
        config, device = prepare(overrides, baseline)
        clock = baseline_training.train(config.values, device)
        return {"fps": (stop - start) / (clock[stop] - clock[start])}
    total, shares = time_spent(run_trainer(overrides), start)
    return {"fps": (stop - start) / total} | shares


def loop_cost(overrides: list[str]) -> Figures:
    """The share of the time that is not the stand-in's sleep, over 10,000 frames with one snapshot."""
    start, stop = 3_000, 13_000
    schedule = ["num_seed_frames=2000", f"num_train_frames={stop}", "snapshot.every_frames=7000"]
    stand_in = _stand_in("SleepingAgent", "cartpole_swingup")
    rows = run_trainer(
        [*overrides, *stand_in, *schedule, "eval_every_frames=null", "replay.device_cache=true"]
    )
    total, shares = time_spent(rows, start)
    updates_per_row = fast_machine.EPISODE_STEPS / compose(overrides)["agent"]["update_every_steps"]
    slept = updates_per_row * sum(row["slept"] for row in rows if row["frame"] > start) / total
    return {"cost": 1 - slept} | shares | {"update": shares["update"] - slept}


def pipeline(overrides: list[str], baseline: bool) -> Figures:
    """Frames a second beside a queued update, over 20,000 walker frames and their two evaluations.

    The baseline decodes each batch, and evaluates in one process.
    """
    start, stop = 10_000, 30_000
    ours = ["replay.device_cache=true", "eval_workers=2"]
    decoding = ["replay.device_cache=false", "replay_buffer_num_workers=4", "eval_workers=1"]
    overrides = [*overrides, *_stand_in("QueuingAgent", "walker_walk"), *(decoding if baseline else ours)]
    with tempfile.TemporaryDirectory() as folder:
        ends = {}

        def on_eval(row: Figures) -> None:
            ends[row["frame"]] = perf_counter()

        schedule = [f"num_train_frames={stop}", "save_video=false", "threads=1"]
        logging.getLogger("drqv2").addHandler(logging.NullHandler())
        drqv2.train(*overrides, *schedule, run_dir=folder, on_eval=on_eval)
    return {"fps": (stop - start) / (ends[stop] - ends[start])}


def evaluation(overrides: list[str], baseline: bool) -> Figures:
    """Seconds for an evaluation of ten episodes of 100 frames, with one worker or two."""
    config, device = prepare([*overrides, "episode_frames=100"])
    setup = Setup.from_config(config, partial(make_agent, config, "cpu"))
    with closing(EvaluationPool(setup, 1 if baseline else 2, torch.device(device).index)) as pool:
        for episodes in (2, 10):  # the first waits for the workers to start
            start = perf_counter()
            pool.submit(Request(None, 0, episodes, seed=1))
            pool.result()
        return {"evaluation": perf_counter() - start}


def _stand_in(agent: str, task: str) -> list[str]:
    record(task, episodes=4, steps=fast_machine.EPISODE_STEPS)  # once, before several processes need it
    frames = f"[{{_target_:speed.fast_machine.RecordedFrames,task:{task},episodes:4}}]"
    wrappers = [f"train_wrappers={frames}", f"eval_wrappers={frames}"]
    machine = ["device=cpu", "compile=false", f"import_paths=['{SCRIPTS}']"]
    return [f"task={task}", f"agent._target_=speed.fast_machine.{agent}", *wrappers, *machine]


def run_trainer(overrides: list[str]) -> list[Figures]:
    """The real command, and its train.csv."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, SCRIPTS.parents[1] / "train.py", *overrides, f"hydra.run.dir='{folder}'"]
        trainer = subprocess.run(command, capture_output=True, text=True)
        if trainer.returncode:
            raise RuntimeError(f"the trainer failed:\n{trainer.stderr}")
        with Path(folder, "train.csv").open() as file:
            return [{key: float(cell) for key, cell in row.items() if cell} for row in csv.DictReader(file)]


def time_spent(rows: list[Figures], start: int) -> tuple[float, Figures]:
    """Seconds from frame `start` to the last row, and each stage's share of them."""
    first, *later = (row for row in rows if row["frame"] >= start)
    total = later[-1]["total_time"] - first["total_time"]
    shares = {stage: sum(row[f"{stage}_time"] for row in later) / total for stage in STAGES}
    return total, shares | {"other": 1 - sum(shares.values())}
