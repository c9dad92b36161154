"""Compose config files and overrides into the plain values of one job."""

import itertools
import os
import re
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from hydra import version
from hydra.core.singleton import Singleton
from hydra.core.utils import env_override, setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.basecontainer import BaseContainer
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from drqv2.config import rules, unused
from drqv2.config.files import CONFIG_DIR, Loader
from drqv2.config.overrides import normalize_overrides, override_key, run_name
from drqv2.config.settings import SETTINGS, Invocation
from drqv2.envs import canonical_task_name
from drqv2.errors import UserError
from drqv2.validation import check

ConfigDir = str | Path | None
_LOCK = threading.RLock()
_HYDRA_DETAILS = re.compile(r"\n\s*(?:Config search path|object_type|reference_type|See https)")


@dataclass(frozen=True)
class ComposedJob:
    """What a command line asks for. `Config.from_values(job.values)` checks the values."""

    values: dict[str, Any]
    """The resolved config. `dry_run` is a bool, and `resume` is None or text."""
    overrides: list[str]
    """As `normalize_overrides` returns them."""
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
    files: dict[Path, dict[str, Any]]
    """The settings in each file that went into it."""

    def select(self, key: str, resolve: bool = True) -> Any:
        """Return the plain value at a dotted key, or None if there is none."""
        parent, _, name = key.rpartition(".")
        with hydra_context():
            node = OmegaConf.select(self.config, parent)
            if not resolve:
                return cast(dict[str, Any], OmegaConf.to_container(node)).get(name)
            return _plain(OmegaConf.select(node, name))

    def folder(self, key: str) -> tuple[Path, bool]:
        """Return hydra.run.dir or hydra.sweep.dir, and whether it is named after the time."""
        return rules.expand_path(key, self.select(key)), "${now:" in str(self.select(key, resolve=False))

    @property
    def is_sweep(self) -> bool:
        return self.config.hydra.mode == RunMode.MULTIRUN or bool(self.select("hydra.runtime.choices.sweep"))

    def set_folder(self, folder: Path) -> None:
        self.config.hydra.runtime.output_dir = _literal(folder.absolute())

    def job(self, folder: Path, swept: Collection[str] = ()) -> ComposedJob:
        """Resolve the job that runs in `folder`. Raises `UserError` for a setting that would be ignored.

        A key in `swept` may switch other settings off, since those take effect in the sweep's other jobs.
        """
        with hydra_context():
            self.set_folder(folder)
            variables = rules.variables("hydra.job.env_set", self.select("hydra.job.env_set"))
            with env_override(variables):  # ${oc.env:} sees them, as it does inside a Hydra job
                values = resolve(self.config)
            unresolved = cast(dict[str, Any], OmegaConf.to_container(self.config))
        unused.check_config(values, unresolved, self.overrides, self.files, swept)
        values |= dict(check(Invocation, values))
        return ComposedJob(values, self.overrides, folder.absolute(), False, variables)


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
    folder, is_new = _run_folder(composition, run_dir)
    return replace(composition.job(folder), new_folder=is_new)


def _run_folder(composition: Composition, run_dir: str | Path | None) -> tuple[Path, bool]:
    default, is_new = composition.folder("hydra.run.dir")
    is_typed = "hydra.run.dir" in map(override_key, composition.overrides)
    given = {"resume": composition.select("resume"), "run_dir": run_dir}
    named = {key: rules.expand_path(key, value) for key, value in given.items() if value is not None}
    if not named:
        # Number a taken name here, so that ${hydra:runtime.output_dir} is the folder that the run gets.
        numbered = (Path(f"{default}-{number}") for number in itertools.count(2))
        names = itertools.chain([default], numbered)
        return next(name for name in names if not (is_new and os.path.lexists(name))), is_new
    named |= {"hydra.run.dir": default} if is_typed else {}
    if len({(path.parent if path.is_file() else path).resolve() for path in named.values()}) > 1:
        both = " and ".join(f"{key}={path}" for key, path in named.items())
        raise UserError(f"{both} name different folders; give only one (to branch a run, copy its folder)")
    return next(iter(named.values())), False


def load(overrides: Sequence[str], config_dir: ConfigDir = None, config_name: str = "config") -> Composition:
    """Merge the files that `overrides` choose, and apply the overrides. None of them may be a sweep."""
    overrides = normalize_overrides(overrides, config_dir)
    for key in (override_key(each) for each in overrides if each.startswith("~")):
        if key in SETTINGS:
            raise UserError(f"with ~{key}, {key} is not set; give it a value instead")
    with config_loader(config_dir) as loader:
        try:
            config = loader.load_configuration(config_name, overrides, RunMode.RUN)
        except MissingConfigException as error:
            if (name := error.missing_cfg_file or "").startswith("task/"):
                canonical_task_name(name.removeprefix("task/"))  # raises with the nearest names
            raise
        except KeyError as error:
            raise UserError(f"hydra.job.env_copy names the variable {error}, which is not set") from error
        if config_dir is not None:
            folder = rules.expand_path("--config-dir", config_dir).absolute()
            unused.check_config_dir(folder, config.hydra.runtime.choices, loader.loaded)
            paths = rules.list_of(rules.text)("import_paths", _plain(config.get("import_paths"), False))
            config.import_paths = [*paths, _literal(folder)]
    return Composition(config, overrides, loader.loaded)


def resolve(config: DictConfig) -> dict[str, Any]:
    """Return a config as plain values, with its interpolations resolved and without its `hydra` node."""
    with hydra_context():
        keys = [str(key) for key in config if key != "hydra"]
        return {key: "???" if OmegaConf.is_missing(config, key) else _plain(config[key]) for key in keys}


def compose(
    overrides: Sequence[str] = (), config_dir: ConfigDir = None, config_name: str = "config"
) -> dict[str, Any]:
    """Return the resolved config for these overrides, unchecked. A run should use `compose_job`."""
    composition = load(overrides, config_dir, config_name)
    composition.set_folder(composition.folder("hydra.run.dir")[0])
    return resolve(composition.config)


@contextmanager
def config_loader(config_dir: ConfigDir) -> Iterator[Loader]:
    """Yield Hydra's loader for the user's configs and the packaged ones, inside `hydra_context`."""
    folder = None if config_dir is None else rules.expand_path("--config-dir", config_dir).absolute()
    if folder and not folder.is_dir():
        raise UserError(f"--config-dir {config_dir} is not a folder")
    with hydra_context():
        yield Loader(CONFIG_DIR, folder)


@contextmanager
def hydra_context() -> Iterator[None]:
    """Set up Hydra's global state, restore the caller's afterwards, and raise its errors as `UserError`."""
    with _LOCK:
        singletons, resolvers = Singleton._instances, BaseContainer._resolvers
        # The registries of plugins stay: modules fill them once, when they are imported.
        shared = ("ConfigStore", "Plugins", "SourcesRegistry")
        Singleton._instances = {kind: each for kind, each in singletons.items() if kind.__name__ in shared}
        BaseContainer._resolvers = dict(resolvers)
        try:
            version.setbase("1.3")
            setup_globals()
            for name, resolver in _RESOLVERS.items():
                OmegaConf.register_new_resolver(name, resolver, replace=True)
            yield
        except RecursionError as error:
            raise UserError(
                "a config file includes itself; a file that builds on config.yaml or on a packaged task "
                "needs a name of its own"
            ) from error
        except (HydraException, OmegaConfBaseException, YAMLError, ValueError) as error:
            message = str(error) or str(error.__cause__)
            message = _HYDRA_DETAILS.split(message)[0]
            raise UserError(" ".join(message.replace("full_key:", "in").split())) from error
        finally:
            singletons |= {
                kind: each for kind, each in Singleton._instances.items() if kind.__name__ in shared
            }
            Singleton._instances, BaseContainer._resolvers = singletons, resolvers


def _hydra_value(key: str, _root_: DictConfig) -> Any:
    value = OmegaConf.select(_root_.hydra, key, default=..., throw_on_missing=True)
    if value is ...:
        raise UserError(f"there is no key hydra.{key}")
    return value


_RESOLVERS: dict[str, Any] = {
    "hydra": _hydra_value,
    "by_task": lambda default, values, _root_: values.get(_root_.task_name, default),
    "run_name": lambda *_, _root_: run_name(_plain(_root_.hydra.overrides.task, resolve=False)),
}


def _plain(value: Any, resolve: bool = True) -> Any:
    return OmegaConf.to_container(value, resolve=resolve) if OmegaConf.is_config(value) else value


def _literal(path: Path) -> str:
    """Escape a path, so that OmegaConf finds no interpolation in it."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", str(path))
