"""drqv2-check: its arguments, its steps, and what it prints."""

import argparse
import itertools
import json
import logging
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from hydra.core.utils import env_override
from PIL import Image

from drqv2.accelerate.runtime import configure_torch
from drqv2.build.environment import make_environment
from drqv2.build.planning import measure, plan_run
from drqv2.check import timing
from drqv2.check.comparisons import COMPARISONS
from drqv2.check.forecast import forecast
from drqv2.check.setup import Setup
from drqv2.config import Config, compose_job
from drqv2.envs.tasks import is_external
from drqv2.errors import UserError
from drqv2.isolation import isolated
from drqv2.resources.hardware import Hardware
from drqv2.resources.trial import try_environment
from drqv2.runs.files import check_writable
from drqv2.validation import UserPath, check
from replay.system.limits import memory_limit, usable_cpus

_PICTURED = 8
_VERDICTS = {True: "agree", False: "MISMATCH", None: "skipped"}


def main(argv: list[str]) -> int:
    """Returns 1 if a comparison found a mismatch."""
    parser = argparse.ArgumentParser(
        description="Check that this machine computes a run correctly, and find what limits its speed.",
        epilog="It takes the train command's overrides. out=FILE also writes the findings as JSON. "
        "picture=FILE saves what the agent sees; for an environment of your own, check.png is the default.",
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("-cd", "--config-dir", help="a folder with configs and code of your own")
    parser.add_argument("-cn", "--config-name", default="config", help="the config to start from")
    given = parser.parse_intermixed_args(argv)
    pairs = [each.partition("=") for each in given.overrides]
    files = {key: check(UserPath, value, key) for key, _, value in pairs if key in ("out", "picture")}
    for key, file in files.items():
        if file.is_dir():
            raise UserError(f"{key}={file} is a folder; name a file")
        check_writable(file.parent)

    overrides = ["".join(pair) for pair in pairs if pair[0] not in files]
    job = compose_job(overrides, given.config_dir, given.config_name)
    if unused := [key for key in ("resume", "dry_run") if job.values[key]]:
        raise UserError(f"{unused[0]} belongs to the train command; give the check only a run's settings")
    config = Config.from_values(job.values)
    if is_external(config.task_name):
        names = (Path(f"check{f'-{number}' * (number > 1)}.png") for number in itertools.count(1))
        files.setdefault("picture", next(name for name in names if not name.exists()))
    with isolated(), env_override(job.variables):
        findings = _check(config, files.get("picture"))
    if "out" in files:
        files["out"].write_text(json.dumps(findings, indent=2) + "\n")
    return int(not findings["ok"])


def _check(config: Config, picture: Path | None) -> dict[str, Any]:
    """Print each finding as it is made, and return them all."""
    hardware, cpus = Hardware.find(config), usable_cpus()
    configure_torch(hardware.device, hardware.threads, hardware.precision, config.deterministic)
    hardware.check_renderer(require_gpu=False)
    config = measure(config)
    renderer, plan = hardware.renderer, plan_run(config, hardware)
    print(f"Training on {hardware.gpu_name or 'the CPU'} in {hardware.precision}, with {cpus} cores")
    print(f"Rendering with {renderer.backend} on {renderer.name}{', in software' * renderer.software}")
    print(plan.describe(memory_limit(), hardware.card_bytes), flush=True)
    setup = Setup(config, hardware, plan)
    environment = _describe_environment(setup, picture)

    with ExitStack() as stack:
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)  # the short runs would log their plans and rows
        print("Milliseconds for one step")
        times = timing.measure(setup)
        for stage, seconds in asdict(times).items():
            print(f"  {stage:22}{1000 * seconds:9.2f}", flush=True)

        print("Comparisons")
        comparisons = {}
        for name, compare in COMPARISONS.items():
            comparisons[name] = result = compare(setup)
            print(f"  {name:22}{_VERDICTS[result.agrees]:>9}  {result.detail}", flush=True)
        expected = forecast(setup, times, cpus)

    print(f"Expect about {expected.frames_per_second:,.1f} frames a second, limited by {expected.limit}")
    if expected.hours is not None:
        print(f"{config.num_train_frames:,} frames will take about {expected.hours:,.1f} hours")
    for overrides, effect in expected.advice.items():
        print(f"  {overrides} {effect}")
    return {
        "ok": all(result.agrees is not False for result in comparisons.values()),
        "task": config.task_name,
        "device": {"name": str(hardware.device), "card": hardware.gpu_name, "precision": hardware.precision},
        "cores": cpus,
        "renderer": {"backend": renderer.backend, "card": renderer.name, "software": renderer.software},
        "environment": environment,
        "memory_bytes": plan.total,
        "seconds": asdict(times),
        "comparisons": {name: result._asdict() for name, result in comparisons.items()},
        **asdict(expected),
    }


def _describe_environment(setup: Setup, picture: Path | None) -> dict[str, Any]:
    config, spec = setup.config, setup.plan.spec
    trial = config.measured.get("env") or try_environment(
        partial(make_environment, config, for_training=True)
    )
    proprio = f" and {spec.proprio_dim} float32 numbers" * bool(spec.proprio_dim)
    print(
        f"The agent sees uint8 images {config.obs_shape}{proprio}, and has {spec.action_shape[0]} action(s)"
    )
    repeats = (
        "repeat from their seeds" if trial["repeats"] else "do not repeat, so a resume will not be exact"
    )
    print(f"Episodes have up to {spec.episode_steps:,} steps, and {repeats}")
    if picture:
        images = [step.frame for episode in setup.episodes for _, step in episode]
        strip = np.hstack([images[len(images) * index // _PICTURED] for index in range(_PICTURED)])
        Image.fromarray(np.vstack(np.dsplit(strip, config.views))).save(picture, format="png")
        print(f"{picture} shows what it sees")
    return {
        "obs_shape": config.obs_shape,
        "proprio_dim": spec.proprio_dim,
        "action_shape": spec.action_shape,
        "episode_steps": spec.episode_steps,
        "repeats": trial["repeats"],
        "picture": picture and str(picture),
    }
