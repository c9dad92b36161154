"""Time an update, an action, an environment step and whole training, beside a stand-in for upstream.

Overrides are train.py's, such as device=cuda compile=true precision=bf16 task=walker_walk.
"""

import argparse
import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from typing import Any

from drqv2.errors import UserError

SECTIONS = ("parts", "training", "loop", "pipeline", "evaluation", "health")
Figures = dict[str, float]


def in_own_process(measure: Callable[..., Figures], *arguments: Any) -> Figures:
    """Allocator settings and warmed caches then stay on the side that they belong to."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def interleaved(measure: Callable[..., Figures], rounds: int, overrides: list[str], *rest: Any) -> list[Any]:
    """The baseline's figures of each round, and ours."""
    turns = [in_own_process(measure, overrides, baseline, *rest) for baseline in [True, False] * rounds]
    return [turns[0::2], turns[1::2]]


def spread(values: list[float]) -> str:
    digits = 0 if median(values) >= 100 else 1 if median(values) >= 10 else 2
    return f"{median(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def compare(label: str, sides: list[list[Figures]], key: str, is_time: bool = True) -> None:
    baseline, ours = ([figures[key] * (1e3 if is_time else 1) for figures in side] for side in sides)
    speed_up = (median(baseline) / median(ours)) ** (1 if is_time else -1)
    print(f"{label:<26}{spread(baseline):<26}{spread(ours):<26}{speed_up:.2f}x", flush=True)


def shares(rounds: list[Figures], besides: str) -> str:
    stages = [stage for stage in rounds[0] if stage != besides]
    return ", ".join(f"{stage} {median(figures[stage] for figures in rounds):.1%}" for stage in stages)


def benchmark(overrides: list[str], sections: list[str], rounds: int, episode_frames: int | None) -> None:
    from speed import measurements

    config, device = measurements.prepare(overrides)
    hardware = measurements.Hardware.find(config)
    print(
        f"{config.task_name}, batch {config.batch_size}, {hardware.gpu_name or 'CPU'}, "
        f"{hardware.threads} threads, {hardware.precision}, compile={config.compile}, "
        f"rendering on {hardware.renderer.name}\n"
        f"Medians (and ranges) of {rounds} rounds. The baseline is our stand-in, not upstream's code.\n\n"
        f"{'':<26}{'baseline':<26}{'this project':<26}speed-up",
        flush=True,
    )
    notes = []
    if "parts" in sections:
        sides = interleaved(measurements.parts, rounds, overrides)
        for label, key in {"update": "update", "action": "action", "environment step": "step"}.items():
            compare(f"{label}, ms", sides, key)
        rates = in_own_process(measurements.machine, overrides)
        operations = rates.pop("operations")
        for library, rate in rates.items():
            floor = operations / rate
            baseline, ours = (median(figures["update"] for figures in side) / floor for side in sides)
            notes.append(
                f"Floor: {operations / 1e9:.0f} GFLOP at {library}'s {rate / 1e9:,.0f} GFLOP/s is "
                f"{floor * 1e3:,.1f} ms. The baseline takes {baseline:.2f} times that, we {ours:.2f}."
            )
    if "training" in sections:
        episode_frames = episode_frames or (8 if device == "cpu" else 200)
        sides = interleaved(measurements.training, rounds, overrides, episode_frames)
        compare("training, frames a second", sides, "fps", is_time=False)
        notes.append(f"Our training's time: {shares(sides[1], besides='fps')}.")
    if "loop" in sections:
        loops = [in_own_process(measurements.loop_cost, overrides) for _ in range(rounds)]
        cost = median(loop["cost"] for loop in loops)
        notes.append(f"The loop's own cost beside a 10 ms stand-in: {cost:.1%} ({shares(loops, 'cost')}).")
    if "pipeline" in sections:
        compare(
            "pipeline, frames a second", interleaved(measurements.pipeline, rounds, overrides), "fps", False
        )
        notes.append("The pipeline's update is a 3 ms stand-in. Its baseline has no cache and one evaluator.")
    if "evaluation" in sections:
        compare("evaluation, ms", interleaved(measurements.evaluation, rounds, overrides), "evaluation")
        notes.append("The evaluation's baseline is one worker, against two.")
    if "health" in sections:
        cost = in_own_process(measurements.health_cost, overrides)
        notes.append(
            f"The health columns take {1e3 * cost['health']:.1f} ms, which is {cost['share']:.2%} "
            "of the updates between two measurements."
        )
    print("", *notes, sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--only", choices=SECTIONS, action="append", help="may be repeated (default: all)")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--episode-frames", type=int, help="default: 8 on a CPU, 200 on a GPU")
    args = parser.parse_intermixed_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if args.episode_frames is not None and (args.episode_frames < 8 or args.episode_frames % 4):
        parser.error("--episode-frames must be a multiple of 4, from 8 up")
    try:
        benchmark(
            ["task=cheetah_run", *args.overrides], args.only or SECTIONS, args.rounds, args.episode_frames
        )
    except UserError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
