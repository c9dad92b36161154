"""drqv2-evaluate: score and film saved policies."""

import csv
import io
import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev
from typing import TYPE_CHECKING, Any

from drqv2.config import rules
from drqv2.config.arguments import Key, parse_keys
from drqv2.envs import action_size, canonical_task_name
from drqv2.errors import UserError
from drqv2.runs.files import check_writable, replacing

if TYPE_CHECKING:
    from drqv2.api.policy import Policy
    from drqv2.evaluation.play import Episode

log = logging.getLogger(__name__)

_COLUMNS = ("snapshot", "task", "frame", "seed", "episode", "episode_reward")


def _frame(key: str, value: Any) -> int | str | None:
    if value in (None, "latest"):
        return None
    return value if value in ("best", "final") else rules.whole(0)(key, value)


def _video(key: str, value: Any) -> str | None:
    name = "mp4" if value is True else str(value)
    if value in (False, None):
        return None
    if name in ("mp4", "gif") or Path(name).suffix in (".mp4", ".gif"):
        return name
    raise UserError(f"{key} must be true, false, mp4, gif or a file ending in .mp4 or .gif, not {value!r}")


_KEYS = {
    "snapshot": Key(rules.text, None, "a snapshot or policy file, a run folder, or a folder of runs", True),
    "episodes": Key(rules.whole(1), 10, "how many to play with each policy (10)"),
    "seed": Key(rules.whole(0, 2**32 - 1), 1, "of the environment (1)"),
    "frame": Key(_frame, None, "which of a run's policies: a frame, best, final or latest (latest)"),
    "task": Key(lambda _, name: canonical_task_name(name), None, "play another task than the one trained on"),
    "video": Key(
        _video, None, "film the first episode: FILE.mp4, FILE.gif, or mp4 or gif to name it for you"
    ),
    "device": Key(rules.device, "cpu", "cpu, as in a run's own evaluations; cuda; or auto (cpu)"),
    "out": Key(rules.text, None, "a CSV file to write, with a row per episode", True),
}


def main(argv: Sequence[str]) -> None:
    options = parse_keys(argv, _KEYS, "Score saved policies, this trainer's or upstream's.")
    from drqv2.api.policy import load_policy
    from drqv2.resources.devices import find_device

    sources, device = _sources(Path(options["snapshot"]).expanduser()), find_device(options["device"])
    out = options["out"] and _writable(Path(options["out"]).expanduser())
    rows: list[tuple[object, ...]] = []
    means: dict[str, list[float]] = {}
    failures = 0
    for number, source in enumerate(sources, 1):
        try:
            policy = _on_task(load_policy(source, options["frame"], str(device)), options["task"])
            video = _video_path(options["video"], policy, f"-{number}" if len(sources) > 1 else "")
            returns = [episode.reward for episode in _play(policy, options, video, device.index)]
        except UserError as error:
            if len(sources) == 1:
                raise
            failures += 1
            log.warning(str(error))
            continue
        task = policy.config.task_name
        log.info(f"{policy.path}: {task} at frame {policy.frame:,}: {summary(returns, 'episode')}")
        if video and video.exists():
            log.info(f"Video: {video}")
        means.setdefault(task, []).append(fmean(returns))
        # With ./ in front, no spreadsheet takes a folder's name for a formula.
        name = str(policy.path) if policy.path.is_absolute() else f"./{policy.path}"
        rows += [(name, task, policy.frame, options["seed"], i, reward) for i, reward in enumerate(returns)]
        if out:
            _write(out, rows)

    for task, values in means.items():
        if len(values) > 1:
            log.info(f"{task}: {summary(values, 'run')}")
    if failures:
        raise UserError(f"{failures} of {len(sources)} runs could not be evaluated")


def summary(values: Sequence[float], unit: str) -> str:
    if len(values) == 1:
        return f"mean {values[0]:.1f} over 1 {unit}"
    from scipy.stats import t

    mean, deviation = fmean(values), stdev(values)
    half_width = t.ppf(0.975, len(values) - 1) * deviation / len(values) ** 0.5
    return (
        f"mean {mean:.1f} over {len(values)} {unit}s, deviation {deviation:.1f}, range {min(values):.1f} to "
        f"{max(values):.1f}, 95% interval {mean - half_width:.1f} to {mean + half_width:.1f}"
    )


def _sources(path: Path) -> list[Path]:
    if not path.exists():
        raise UserError(f"snapshot={path} does not exist")
    if path.is_file():
        return [path]
    runs = {
        file.parent
        for name in ("snapshot.pt", "snapshot.previous.pt", "policies")
        for file in path.rglob(name)
    }
    if not runs:
        raise UserError(f"there is no snapshot or policy in {path}")
    return [path] if path in runs else sorted(runs)


def _on_task(policy: "Policy", task: str | None) -> "Policy":
    trained_on = policy.config.task_name
    if task and action_size(task) != action_size(trained_on):
        raise UserError(
            f"task={task} has {action_size(task)} actions, but {policy.path} was trained on {trained_on}, "
            f"which has {action_size(trained_on)}"
        )
    return replace(policy, config=replace(policy.config, task_name=task or trained_on))


def _play(policy: "Policy", options: dict[str, Any], video: Path | None, gpu: int | None) -> "list[Episode]":
    from drqv2.envs import choose_renderer
    from drqv2.evaluation.play import play

    choose_renderer(gpu)
    with closing(policy.make_env()) as env:
        how = {"episodes": options["episodes"], "seed": options["seed"], "video": video}
        return play(policy.agent, env, frame_stack=policy.config.frame_stack, step=policy.step, **how)


def _video_path(video: str | None, policy: "Policy", number: str) -> Path | None:
    if video is None:
        return None
    is_format = video in ("mp4", "gif")
    path = Path(f"{policy.config.task_name}_{policy.frame}.{video}" if is_format else video).expanduser()
    return _writable(path.with_stem(path.stem + number))


def _writable(path: Path) -> Path:
    check_writable(path.parent)
    if path.is_dir():
        raise UserError(f"cannot write {path}: it is a folder")
    return path


def _write(path: Path, rows: Sequence[Sequence[object]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_COLUMNS, *rows])
    with replacing(path) as file:
        file.write(text.getvalue().encode(errors="surrogateescape"))
