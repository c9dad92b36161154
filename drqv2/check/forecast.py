"""From the stages' times to the stage that limits a run, its hours, and the overrides that would help."""

from dataclasses import dataclass

from drqv2.check.timing import Timings
from drqv2.config import Config
from drqv2.resources.hardware import Hardware
from drqv2.resources.plan import Plan


@dataclass(frozen=True)
class Forecast:
    """`hours` is None for a run with no end. `advice` maps overrides to what they would do."""

    frames_per_second: float
    hours: float | None
    limit: str
    advice: dict[str, str]


def forecast(config: Config, hardware: Hardware, plan: Plan, times: Timings, cpus: int) -> Forecast:
    updates = 1 / config.agent.get("update_every_steps", 1)  # for each step of training
    played = config.num_eval_episodes * plan.spec.episode_steps / (config.eval_every_steps or float("inf"))
    decoders = 0 if plan.device_cache else plan.layout.settings.num_workers
    work = {
        "acting": times.acting,
        "stepping": times.stepping,
        "sampling": times.sampling * updates,
        "updating": times.updating * updates,
        "evaluating": (times.acting + times.stepping) * played,
    }
    # Stages with processes of their own run beside the loop, and limit it only if they cannot keep up.
    processes = {"sampling": decoders, "evaluating": hardware.eval_workers}
    beside = {stage: work[stage] / count for stage, count in processes.items() if count}
    in_loop = {stage: seconds for stage, seconds in work.items() if stage not in beside}
    loop = sum(in_loop.values()) - config.overlap_env * min(times.stepping, times.updating) * updates
    cores_in_update = 1 if hardware.is_cuda else min(hardware.threads, cpus)
    all_cores_busy = (sum(work.values()) + work["updating"] * (cores_in_update - 1)) / cpus
    seconds = max(loop, all_cores_busy, *beside.values())

    slowest = beside if max(beside.values(), default=0) > loop else in_loop
    limit = max(slowest, key=slowest.__getitem__)
    hours = config.train_steps and config.train_steps * seconds / 3600
    return Forecast(
        config.action_repeat / seconds, hours, limit, _advice(config, hardware, plan, limit, cpus)
    )


def _advice(config: Config, hardware: Hardware, plan: Plan, limit: str, cpus: int) -> dict[str, str]:
    workers, on_card = plan.layout.settings.num_workers, hardware.is_cuda
    has_spare_core = cpus > 1 + hardware.eval_workers + workers
    is_eager = not config.compile and config.capture is False
    can_add_player = has_spare_core and hardware.eval_workers < config.num_eval_episodes
    cache = "replay.device_cache=true replay_buffer_num_workers=auto"
    is_big = config.batch_size >= 256
    options = {
        "updating": [
            (on_card and is_eager, "capture=true", "replays the update as a CUDA graph"),
            (on_card and hardware.precision == "fp32", "precision=tf32", "uses the card's tensor cores"),
            (on_card and hardware.precision == "tf32", "precision=bf16", "rounds the encoder more coarsely"),
            (not on_card and hardware.threads < cpus, f"threads={cpus}", "gives the update every core"),
            (not on_card and is_big, "preset=quick", "learns on a CPU, with settings other than the paper's"),
        ],
        "acting": [(on_card and is_eager, "capture=true", "replays acting as a CUDA graph")],
        "stepping": [(not config.overlap_env, "overlap_env=true", "steps beside the update")],
        "sampling": [
            (not plan.device_cache, cache, "decodes nothing, if the images fit"),
            (
                has_spare_core and not plan.device_cache,
                f"replay_buffer_num_workers={workers + 1}",
                "adds a core",
            ),
        ],
        "evaluating": [
            (can_add_player, f"eval_process=true eval_workers={hardware.eval_workers + 1}", "adds a core"),
            (True, f"eval_every_frames={2 * (config.eval_every_frames or 0)}", "evaluates half as often"),
        ],
    }
    return {overrides: effect for applies, overrides, effect in options[limit] if applies}
