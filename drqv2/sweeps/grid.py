"""From a sweep's command line to the checked config of each of its jobs."""

import hashlib
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from drqv2.config import Config, normalize_overrides, resolve
from drqv2.config.composition import compose_with_hydra, config_errors, config_loader, override_key
from drqv2.errors import UserError

_MOST_JOBS = 10_000
_LONGEST_PART = 100


@dataclass(frozen=True)
class Point:
    """One combination of the swept values."""

    name: str
    """What its folder is called, unless it already has one."""
    config: Config
    overrides: list[str]


@dataclass(frozen=True)
class Grid:
    points: list[Point]
    folder: Path
    is_new_folder: bool
    launcher: dict[str, Any]
    dry_run: bool


def expand(overrides: Sequence[str], config_dir: str | None = None, config_name: str = "config") -> Grid:
    """Raises `UserError` if any job's config is wrong. Looks at no hardware and writes nothing."""
    given = _choices(overrides, config_dir)
    if swept := [key for key, choices in given.items() if key.startswith("hydra") and len(choices) > 1]:
        raise UserError(f"{swept[0]} cannot be swept; quote a value that has a comma in it")
    first = compose_with_hydra([choices[0] for choices in given.values()], config_dir, config_name)
    if first.get("resume") is not None:
        raise UserError("resume= is for one run; to go on with a sweep, repeat it with hydra.sweep.dir=DIR")
    with config_errors():
        hydra = first.hydra
        if not str(hydra.sweeper._target_).endswith(".BasicSweeper"):
            raise UserError(f"sweeps are grids, so the sweeper {hydra.sweeper._target_} cannot be used")
        stored = [f"{key}={value}" for key, value in (hydra.sweeper.params or {}).items()]
        patterns = cast(dict[str, str], OmegaConf.to_container(hydra.sweep))
        folder = Path(str(hydra.sweep.dir)).expanduser().absolute()
        launcher = cast(dict[str, Any], OmegaConf.to_container(hydra.launcher, resolve=True))

    axes = _choices(normalize_overrides(stored, config_dir), config_dir) | given
    if "task_name" in given and "task" not in given:
        axes.pop("task", None)
    axes = dict(sorted(axes.items(), key=lambda axis: axis[0] == "seed"))  # a task's seeds stay together
    points = _points(axes, patterns["subdir"] == "auto", config_dir, config_name)
    return Grid(points, folder, "${now:" in patterns["dir"], launcher, bool(first.get("dry_run")))


def _choices(overrides: Sequence[str], config_dir: str | None) -> dict[str, list[str]]:
    """For each key, the overrides that it takes in turn. As in Hydra, a key's last mention counts."""
    with config_errors(), config_loader(config_dir) as loader:
        parsed = OverridesParser.create(loader).parse_overrides(list(overrides))
        return {override.get_key_element(): _alternatives(override) for override in parsed}


def _alternatives(override: Override) -> list[str]:
    if not override.is_sweep_override():
        return [str(override.input_line)]
    if not override.is_discrete_sweep():
        raise UserError(f"{override.input_line} is not a list of values; write a,b,c or range(1,4)")
    values = list(dict.fromkeys(itertools.islice(override.sweep_string_iterator(), _MOST_JOBS + 1)))
    if not values:
        raise UserError(f"{override.input_line} has no values")
    return [f"{override.get_key_element()}={value}" for value in values]


def _points(axes: dict[str, list[str]], auto_name: bool, config_dir: str | None, name: str) -> list[Point]:
    combinations = list(itertools.islice(itertools.product(*axes.values()), _MOST_JOBS + 1))
    if len(combinations) > _MOST_JOBS:
        raise UserError(f"this sweep has more than {_MOST_JOBS:,} jobs")
    composed: dict[tuple[str, ...], DictConfig] = {}
    points: list[Point] = []
    for combination in combinations:
        swept = [
            choice for choice, choices in zip(combination, axes.values(), strict=True) if len(choices) > 1
        ]
        # Composing is slow, so the seeds of one setting share it.
        seed = combination[-1].removeprefix("seed=") if auto_name and "seed" in axes else ""
        setting = combination[:-1] if seed.isdecimal() else combination
        try:
            if setting not in composed:
                composed = {setting: compose_with_hydra(combination, config_dir, name)}
            if seed.isdecimal():
                composed[setting].seed = int(seed)
            config = Config.from_values(resolve(composed[setting]))
            folder = _auto_name(config, swept) if auto_name else _own_name(composed[setting], len(points))
        except UserError as error:
            raise UserError(f"{error} (in the job {' '.join(swept)})" if swept else str(error)) from error
        overrides = [choice for choice in combination if not override_key(choice).startswith("hydra")]
        points.append(Point(folder, config, normalize_overrides(overrides, config_dir)))
    return points


def _auto_name(config: Config, swept: Sequence[str]) -> str:
    others = sorted(choice for choice in swept if override_key(choice) not in ("task", "task_name", "seed"))
    return "_".join([config.task_name, *([_safe(",".join(others))] if others else []), f"seed{config.seed}"])


def _own_name(composed: DictConfig, number: int) -> str:
    """The user's hydra.sweep.subdir, kept inside the sweep's folder."""
    with config_errors():
        composed.hydra.job.num = number
        parts = str(composed.hydra.sweep.subdir).split("/")
    return "/".join(map(_safe, filter(None, parts))) or "_"


def _safe(text: str) -> str:
    """Text that has to be changed to make a visible folder's name gains a digest, and so stays distinct."""
    name = re.sub(r"[^A-Za-z0-9=,._+-]+|^\.", "_", text)[:_LONGEST_PART]
    return text if name == text else f"{name}-{hashlib.sha256(ascii(text).encode()).hexdigest()[:6]}"
