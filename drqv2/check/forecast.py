"""From the loop's times to the stage that limits a run, its hours, and the overrides that would help."""

import math
from dataclasses import dataclass, replace

from drqv2.build.planning import plan_run
from drqv2.check import timing
from drqv2.check.setup import Setup
from drqv2.check.timing import Timings
from drqv2.config import Config
from drqv2.resources.hardware import Hardware
from replay.system.limits import memory_limit

_WORTHWHILE_GAIN, _MOST_ENVIRONMENTS = 1.15, 64


@dataclass(frozen=True)
class Forecast:
    """`hours` is None for a run with no end. `advice` maps overrides to what they would do."""

    frames_per_second: float
    hours: float | None
    limit: str
    advice: dict[str, str]


def forecast(setup: Setup, times: Timings, cpus: int) -> Forecast:
    config = setup.config
    seconds, limit = _pace(setup, times)
    advice = _more_environments(setup, times, cpus) | _advice(setup, limit, cpus)
    hours = config.train_steps and config.train_steps * seconds / 3600
    return Forecast(config.action_repeat / seconds, hours, limit, advice)


def _pace(setup: Setup, times: Timings) -> tuple[float, str]:
    """The seconds for one step of the whole run, and the stage that takes most of them."""
    config, workers = setup.config, setup.hardware.eval_workers
    played = config.num_eval_episodes * setup.plan.spec.episode_steps / (config.eval_every_steps or math.inf)
    evaluating = times.evaluating * played
    stages = {stage: getattr(times, stage) for stage in timing.STAGES}
    if setup.hardware.is_cuda:
        stages["updating"] += stages.pop("acting")
    if not workers:
        stages["evaluating"] = evaluating
    elif evaluating / workers > times.loop:  # the workers cannot keep up with the loop
        return evaluating / workers, "evaluating"
    return times.loop + stages.get("evaluating", 0), max(stages, key=stages.__getitem__)


def _more_environments(setup: Setup, times: Timings, cpus: int) -> dict[str, str]:
    """Find the fewest environments that should be about as fast as any number, and time a run with them."""
    present, busy = setup.config.num_envs, times.loop - times.stepping
    setups, seconds = {}, {present: _pace(setup, times)[0]}
    for count in range(
        present + 1, min(cpus, math.ceil(present * times.loop / busy), _MOST_ENVIRONMENTS) + 1
    ):
        config = Config.from_values(setup.config.values | {"num_envs": count})
        hardware = Hardware.assuming(config, setup.hardware.device, cpus)  # evaluation gets fewer cores
        setups[count] = Setup(config, replace(hardware, card_bytes=setup.hardware.card_bytes), setup.plan)
        seconds[count] = _pace(setups[count], replace(times, loop=max(busy, times.loop * present / count)))[0]
    count = next(count for count in seconds if seconds[count] < _WORTHWHILE_GAIN * min(seconds.values()))
    if count == present:
        return {}
    more = replace(setups[count], plan=plan_run(setups[count].config, setups[count].hardware))
    if more.plan.total > memory_limit().available:
        return {}
    gain = seconds[present] / _pace(more, timing.measure(more))[0]
    effect = f"steps {count} environments side by side, and was {gain:.1f} times as fast here"
    return {f"num_envs={count}": effect} if gain >= _WORTHWHILE_GAIN else {}


def _advice(setup: Setup, limit: str, cpus: int) -> dict[str, str]:
    config, hardware, cached = setup.config, setup.hardware, setup.plan.device_cache
    workers, on_card = setup.plan.layout.settings.num_workers, hardware.is_cuda
    has_spare_core = cpus > config.num_envs + hardware.eval_workers + workers
    is_eager = not config.compile and config.capture is False
    can_add_player = has_spare_core and hardware.eval_workers < config.num_eval_episodes
    cache = "replay.device_cache=true replay_buffer_num_workers=auto"
    is_big = config.batch_size >= 256
    options = {
        "updating": [
            (on_card and is_eager, "capture=true", "replays the update and acting as CUDA graphs"),
            (on_card and hardware.precision == "fp32", "precision=tf32", "uses the card's tensor cores"),
            (on_card and hardware.precision == "tf32", "precision=bf16", "rounds the encoder more coarsely"),
            (not on_card and hardware.threads < cpus, f"threads={cpus}", "gives the update every core"),
            (not on_card and is_big, "preset=quick", "learns on a CPU, with settings other than the paper's"),
        ],
        "stepping": [(not config.overlap_env, "overlap_env=true", "steps beside the update")],
        "sampling": [
            (not cached, cache, "decodes nothing, if the images fit"),
            (has_spare_core and not cached, f"replay_buffer_num_workers={workers + 1}", "adds a core"),
        ],
        "evaluating": [
            (can_add_player, f"eval_process=true eval_workers={hardware.eval_workers + 1}", "adds a core"),
            (True, f"eval_every_frames={2 * (config.eval_every_frames or 0)}", "evaluates half as often"),
        ],
    }
    return {overrides: effect for applies, overrides, effect in options.get(limit, []) if applies}
