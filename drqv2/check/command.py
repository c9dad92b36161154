"""drqv2-check: its arguments, its steps, and what it prints."""

import argparse
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from hydra.core.utils import env_override

from drqv2 import build
from drqv2.agent.runtime import configure_torch
from drqv2.api.isolation import isolated
from drqv2.check.comparisons import COMPARISONS
from drqv2.check.forecast import Forecast, forecast
from drqv2.check.sample import Sample
from drqv2.check.timing import measure
from drqv2.config import Config, compose_job, rules
from drqv2.errors import UserError
from drqv2.resources.hardware import Hardware
from drqv2.runs.files import check_writable
from replay.system.limits import memory_limit, usable_cpus

_VERDICTS = {True: "agree", False: "MISMATCH", None: "skipped"}


def main(argv: list[str]) -> int:
    """Returns 1 if a comparison found a mismatch."""
    parser = argparse.ArgumentParser(
        description="Check that this machine computes a run correctly, and find what limits its speed.",
        epilog="It takes the train command's overrides. out=FILE also writes the findings as JSON.",
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("-cd", "--config-dir", help="a folder with configs and code of your own")
    parser.add_argument("-cn", "--config-name", default="config", help="the config to start from")
    given = parser.parse_intermixed_args(argv)
    files = [rules.expand_path("out", each[4:]) for each in given.overrides if each.startswith("out=")]
    for file in files:
        if file.is_dir():
            raise UserError(f"out={file} is a folder; name a file")
        check_writable(file.parent)

    overrides = [each for each in given.overrides if not each.startswith("out=")]
    job = compose_job(overrides, given.config_dir, given.config_name)
    if unused := [key for key in ("resume", "dry_run") if job.values[key]]:
        raise UserError(f"{unused[0]} belongs to the train command; give the check only a run's settings")
    with isolated(), env_override(job.variables):
        findings = _check(Config.from_values(job.values))
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(findings, indent=2) + "\n")
    return int(not findings["ok"])


def _check(config: Config) -> dict[str, Any]:
    """Print each finding as it is made, and return them all."""
    hardware, cpus = Hardware.find(config), usable_cpus()
    configure_torch(hardware.device, hardware.threads, hardware.precision, config.deterministic)
    hardware.check_renderer(require_gpu=False)
    renderer, plan = hardware.renderer, build.plan_run(config, hardware)
    print(f"Training on {hardware.gpu_name or 'the CPU'} in {hardware.precision}, with {cpus} cores")
    print(f"Rendering with {renderer.backend} on {renderer.name}{', in software' * renderer.software}")
    print(plan.describe(memory_limit(), hardware.card_bytes), flush=True)
    sample = Sample.record(config, hardware, plan)

    print("Milliseconds for one call")
    times = measure(sample)
    for stage, seconds in asdict(times).items():
        print(f"  {stage:22}{1000 * seconds:9.2f}", flush=True)

    print("Comparisons")
    comparisons = {}
    for name, compare in COMPARISONS.items():
        with _only_errors_logged():
            comparisons[name] = result = compare(sample)
        print(f"  {name:22}{_VERDICTS[result.agrees]:>9}  {result.detail}", flush=True)

    expected = forecast(config, hardware, plan, times, cpus)
    _print_forecast(config, expected)
    return {
        "ok": all(result.agrees is not False for result in comparisons.values()),
        "task": config.task_name,
        "device": {"name": str(hardware.device), "card": hardware.gpu_name, "precision": hardware.precision},
        "cores": cpus,
        "renderer": {"backend": renderer.backend, "card": renderer.name, "software": renderer.software},
        "memory_bytes": plan.total,
        "seconds": asdict(times),
        "comparisons": {name: result._asdict() for name, result in comparisons.items()},
        **asdict(expected),
    }


def _print_forecast(config: Config, expected: Forecast) -> None:
    print(f"Expect about {expected.frames_per_second:.3g} frames a second, limited by {expected.limit}")
    if expected.hours is not None:
        print(f"{config.num_train_frames:,} frames will take about {expected.hours:,.1f} hours")
    for overrides, effect in expected.advice.items():
        print(f"  {overrides} {effect}")


@contextmanager
def _only_errors_logged() -> Iterator[None]:
    earlier = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(earlier)
