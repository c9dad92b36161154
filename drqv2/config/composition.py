"""Compose config files and overrides into the plain values of one job."""

import itertools
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hydra
from hydra.core.utils import env_override
from hydra.errors import ConfigCompositionException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from drqv2.config import unused
from drqv2.config.files import ConfigFolder, Files
from drqv2.config.hydra_state import hydra_context, plain
from drqv2.config.overrides import ConfigDir, normalize_overrides, override_key, own_folder
from drqv2.config.settings import SETTINGS, Invocation
from drqv2.envs import canonical_task_name
from drqv2.errors import UserError
from drqv2.validation import Text, UserPath, check


@dataclass(frozen=True)
class ComposedJob:
    """What a command line asks for. `Config.from_values(job.values)` checks the values."""

    values: dict[str, Any]
    overrides: list[str]
    folder: Path
    """The absolute path of the run folder, or of the snapshot that `resume` names."""
    new_folder: bool
    """Whether the folder is named after the time, so that a run must never continue in it."""
    variables: dict[str, str]
    """Environment variables to set for the job, from hydra.job.env_set and hydra.job.env_copy."""


@dataclass(frozen=True)
class Composition:
    """A config that is composed but not resolved, because its values may refer to the job's folder."""

    config: DictConfig
    """With its `hydra` node. Read it with `select`, which knows resolvers such as ${now:}."""
    overrides: list[str]
    files: Files

    def select(self, key: str, resolve: bool = True) -> Any:
        """Return the plain value at a dotted key, or None if there is none."""
        parent, _, name = key.rpartition(".")
        with hydra_context():
            node = OmegaConf.select(self.config, parent)
            return plain(OmegaConf.select(node, name)) if resolve else plain(node, False).get(name)

    def folder(self, key: str) -> tuple[Path, bool]:
        """Return hydra.run.dir or hydra.sweep.dir, and whether it is named after the time."""
        return check(UserPath, self.select(key), key), "${now:" in str(self.select(key, resolve=False))

    @property
    def is_sweep(self) -> bool:
        return self.config.hydra.mode == RunMode.MULTIRUN or bool(self.select("hydra.runtime.choices.sweep"))

    def resolve(self) -> dict[str, Any]:
        """Return the plain values, without the `hydra` node."""
        config = self.config
        with hydra_context():
            keys = [str(key) for key in config if key != "hydra"]
            return {key: "???" if OmegaConf.is_missing(config, key) else plain(config[key]) for key in keys}

    def job(self, folder: Path, new_folder: bool = False, swept: Collection[str] = ()) -> ComposedJob:
        """Resolve the job that runs in `folder`. Raises `UserError` for a setting that would be ignored.

        A key in `swept` may switch other settings off, since those take effect in the sweep's other jobs.
        """
        self.config.hydra.runtime.output_dir = _literal(folder.absolute())
        variables = self.select("hydra.job.env_set") or {}
        for name, text in variables.items():
            if not name or "=" in name or "\0" in name + text:
                raise UserError(f"hydra.job.env_set cannot set the variable {name!r} to {text!r}")
        with env_override(variables):  # ${oc.env:} sees them, as it does inside a Hydra job
            values = self.resolve()
        unused.check_config(values, plain(self.config, False), self.overrides, self.files, swept)
        values |= dict(check(Invocation, values))
        return ComposedJob(values, self.overrides, folder.absolute(), new_folder, variables)


def compose_job(
    overrides: Sequence[str],
    config_dir: ConfigDir = None,
    config_name: str = "config",
    run_dir: str | Path | None = None,
) -> ComposedJob:
    """Compose a single run.

    Args:
        overrides: Hydra overrides, as typed on the command line.
        config_dir: A folder of the user's own configs, searched before the packaged ones.
        config_name: The config file to start from.
        run_dir: The run folder. `resume=` and `hydra.run.dir=` name it too, and must agree with it.

    Raises:
        UserError: A file or an override is wrong, or would have no effect.
    """
    composition = load(overrides, config_dir, config_name)
    if composition.is_sweep:
        raise UserError("this config asks for a sweep, which only the train command runs, with -m")
    unused.check_mode(composition.overrides, sweep=False)
    return composition.job(*_run_folder(composition, run_dir))


def compose(
    overrides: Sequence[str] = (), config_dir: ConfigDir = None, config_name: str = "config"
) -> dict[str, Any]:
    """Return the resolved config for these overrides, unchecked. A run should use `compose_job`."""
    return load(overrides, config_dir, config_name).resolve()


def describe_config(composition: Composition, part: str, package: str | None, resolve: bool) -> str:
    """Return what --cfg prints: the "job" or the "hydra" part, or "all", or only what is in `package`."""
    keys = [str(key) for key in composition.config if part == "all" or (key == "hydra") == (part == "hydra")]
    if package in (None, "_global_"):
        return OmegaConf.to_yaml({key: composition.select(key, resolve) for key in keys})
    if package.partition(".")[0] not in keys or (value := composition.select(package, resolve)) is None:
        raise UserError(f"--package {package} is not in this config")
    is_node = isinstance(value, dict | list)
    return f"# @package {package}\n{OmegaConf.to_yaml(value)}" if is_node else f"{value}\n"


def load(overrides: Sequence[str], config_dir: ConfigDir = None, config_name: str = "config") -> Composition:
    """Merge the files that `overrides` choose, and apply the overrides. None of them may be a sweep."""
    overrides, folder = normalize_overrides(overrides, config_dir), own_folder(config_dir)
    for key in (override_key(each) for each in overrides if each.startswith("~")):
        if key in SETTINGS:
            raise UserError(f"with ~{key}, {key} is not set; give it a value instead")
    with hydra_context(folder):
        try:
            config = hydra.compose(config_name, overrides, return_hydra_config=True)
        except MissingConfigException as error:
            if (name := error.missing_cfg_file or "").startswith("task/"):
                canonical_task_name(name.removeprefix("task/"))  # raises with the nearest names
            raise
        except ConfigCompositionException as error:  # Hydra's own advice is a +, which would be ignored
            unknown = re.match(r"Could not override '([\w.]+)'\.\nTo append", str(error))
            raise UserError(unused.unknown_key(unknown[1])) if unknown else error from None
        except KeyError as error:
            raise UserError(f"hydra.job.env_copy names the variable {error}, which is not set") from error
        config.hydra.runtime.output_dir = "${hydra.run.dir}"  # until `job` knows the folder
        if folder:
            unused.check_config_dir(folder, config.hydra.runtime.choices, ConfigFolder.loaded)
            paths = check(list[Text], plain(config.get("import_paths", []), False), "import_paths")
            OmegaConf.update(config, "import_paths", [*paths, _literal(folder)], force_add=True)
        return Composition(config, overrides, ConfigFolder.loaded)


def _run_folder(composition: Composition, run_dir: str | Path | None) -> tuple[Path, bool]:
    default, is_new = composition.folder("hydra.run.dir")
    is_typed = "hydra.run.dir" in map(override_key, composition.overrides)
    given = {"resume": composition.select("resume"), "run_dir": run_dir}
    named = {key: check(UserPath, value, key) for key, value in given.items() if value is not None}
    if not named:
        # Number a taken name here, so that ${hydra:runtime.output_dir} is the folder that the run gets.
        names = itertools.chain([default], (Path(f"{default}-{number}") for number in itertools.count(2)))
        return next(name for name in names if not (is_new and os.path.lexists(name))), is_new
    named |= {"hydra.run.dir": default} if is_typed else {}
    folders = {key: (path.parent if path.is_file() else path).resolve() for key, path in named.items()}
    if len(named) > 1 and "resume" in named and not (folders["resume"] / "config.yaml").exists():
        del named["resume"], folders["resume"]  # upstream's run goes on in the other folder
    if len(set(folders.values())) > 1:
        both = " and ".join(f"{key}={path}" for key, path in named.items())
        raise UserError(f"{both} name different folders; give only one (to branch a run, copy its folder)")
    return next(iter(named.values())), False


def _literal(path: Path) -> str:
    """Escape a path, so that OmegaConf finds no interpolation in it."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", str(path))
