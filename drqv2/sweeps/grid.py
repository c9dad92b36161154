"""From a sweep's command line to the checked config of each of its jobs."""

import hashlib
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override

from drqv2.config import Config, normalize_overrides
from drqv2.config.composition import Composition, load
from drqv2.config.hydra_state import hydra_context
from drqv2.config.kinds import Seed
from drqv2.config.overrides import is_hydra_key, override_key, own_folder
from drqv2.config.schema import task_name_of
from drqv2.config.unused import check_mode
from drqv2.errors import UserError
from drqv2.runs.files import free_name
from drqv2.sweeps.job import Job
from drqv2.validation import Flag, check

_MOST_JOBS = 10_000
_LONGEST_PART = 100


@dataclass(frozen=True)
class Grid:
    jobs: list[Job]
    """One for each combination of the swept values, in the folder that a first launch would give it."""
    folder: Path
    is_new_folder: bool
    launcher: dict[str, Any]
    dry_run: bool


def asks_for_sweep(overrides: Sequence[str], config_dir: str | None, config_name: str) -> bool:
    """Whether a command line without -m chooses a launcher, a sweep file or Hydra's multirun mode."""
    given = _choices(overrides, config_dir)
    return "hydra/launcher" in given or _first_job(given, config_dir, config_name).is_sweep


def expand(overrides: Sequence[str], config_dir: str | None = None, config_name: str = "config") -> Grid:
    """Raises `UserError` if any job's config is wrong. Looks at no hardware and writes nothing."""
    check_mode(overrides, sweep=True)
    given = _choices(overrides, config_dir)
    for key in (key for key, choices in given.items() if len(choices) > 1):
        if is_hydra_key(override_key(key)) or key in ("dry_run", "resume"):
            raise UserError(f"{key} cannot be swept; quote a value that has a comma in it")
    first = _first_job(given, config_dir, config_name)
    if first.select("resume") is not None:
        raise UserError("resume= is for one run; to go on with a sweep, repeat it with hydra.sweep.dir=DIR")
    root, is_new = first.folder("hydra.sweep.dir")
    root = free_name(root.absolute()) if is_new else root.absolute()

    stored = [f"{key}={value}" for key, value in (first.select("hydra.sweeper.params") or {}).items()]
    axes = _choices(normalize_overrides(stored, config_dir), config_dir) | given
    if "task_name" in given and "task" not in given:
        axes.pop("task", None)
    axes = dict(sorted(axes.items(), key=lambda axis: axis[0] == "seed"))  # a task's seeds stay together
    is_auto_name = first.select("hydra.sweep.subdir", resolve=False) == "auto"
    jobs = _jobs(axes, root, is_auto_name, config_dir, config_name)
    dry_run = check(Flag, first.select("dry_run") or False, "dry_run")
    return Grid(jobs, root, is_new, first.select("hydra.launcher"), dry_run)


def _first_job(axes: dict[str, list[str]], config_dir: str | None, config_name: str) -> Composition:
    return load([choices[0] for choices in axes.values()], config_dir, config_name)


def _choices(overrides: Sequence[str], config_dir: str | None) -> dict[str, list[str]]:
    """For each key, the overrides that it takes in turn. As in Hydra, a key's last mention counts."""
    with hydra_context(own_folder(config_dir)) as loader:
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


def _jobs(
    axes: dict[str, list[str]], root: Path, is_auto_name: bool, config_dir: str | None, config_name: str
) -> list[Job]:
    combinations = list(itertools.islice(itertools.product(*axes.values()), _MOST_JOBS + 1))
    if len(combinations) > _MOST_JOBS:
        raise UserError(f"this sweep has more than {_MOST_JOBS:,} jobs")
    swept_keys = [override_key(key) for key, choices in axes.items() if len(choices) > 1]
    composed: dict[tuple[str, ...], Composition] = {}
    jobs = []
    for number, combination in enumerate(combinations):
        swept = [choice for choice in combination if override_key(choice) in swept_keys]
        # Composing is slow, so the seeds of one setting share it.
        seed = combination[-1].removeprefix("seed=") if is_auto_name and "seed" in axes else ""
        setting = combination[:-1] if seed.isdecimal() else combination
        try:
            if setting not in composed:
                composed = {setting: load(combination, config_dir, config_name)}
            composition = composed[setting]
            composition.config.hydra.job.num, composition.config.hydra.job.id = number, str(number)
            if seed.isdecimal():
                composition.config.seed = int(seed)
            name = _auto_name(composition, swept) if is_auto_name else _own_name(composition)
            job = composition.job(root / name, swept=swept_keys)
            config = Config.from_values(job.values)
        except UserError as error:
            raise UserError(f"{error} (in the job {' '.join(swept)})" if swept else str(error)) from error
        overrides = [choice for choice in combination if not is_hydra_key(override_key(choice))]
        jobs.append(
            Job(root / name, config.values, normalize_overrides(overrides, config_dir), job.variables)
        )
    return jobs


def _auto_name(composition: Composition, swept: Sequence[str]) -> str:
    task = task_name_of({key: composition.select(key) for key in ("task_name", "env")})
    task, seed = _safe(task.replace("/", "_")), check(Seed, composition.select("seed"), "seed")
    others = sorted(choice for choice in swept if override_key(choice) not in ("task", "task_name", "seed"))
    return "_".join([task, *([_safe(",".join(others))] if others else []), f"seed{seed}"])


def _own_name(composition: Composition) -> str:
    """The user's hydra.sweep.subdir, kept inside the sweep's folder."""
    parts = str(composition.select("hydra.sweep.subdir")).split("/")
    return "/".join(map(_safe, filter(None, parts))) or "_"


def _safe(text: str) -> str:
    """Text that has to be changed to make a visible folder's name gains a digest, and so stays distinct."""
    name = re.sub(r"[^A-Za-z0-9=,._+-]+|^\.", "_", text)[:_LONGEST_PART]
    return text if name == text else f"{name}-{hashlib.sha256(ascii(text).encode()).hexdigest()[:6]}"
