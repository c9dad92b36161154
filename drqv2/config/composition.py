"""From a command line's overrides to plain values, through Hydra."""

import hashlib
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from drqv2.envs import canonical_task_name
from drqv2.errors import UserError

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has the configs inside the package, and a checkout has them beside it.
CONFIG_DIR = _PACKAGE / "cfgs" if (_PACKAGE / "cfgs").is_dir() else _PACKAGE.parent / "cfgs"
_LONGEST_NAME = 100


def override_key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def run_name(overrides: Sequence[str]) -> str:
    """One safe folder name for these overrides, whatever they contain."""
    text = ",".join(override for override in overrides if not override_key(override).startswith("hydra"))
    name = re.sub(r"[^A-Za-z0-9=,._+-]+", "_", text) or "default"
    if len(name) > _LONGEST_NAME:
        name = f"{name[: _LONGEST_NAME - 9]}-{hashlib.sha256(ascii(text).encode()).hexdigest()[:8]}"
    return name


OmegaConf.register_new_resolver(
    "run_name", lambda *_, _root_: run_name(_root_.hydra.overrides.task), replace=True
)


def normalize_overrides(overrides: Sequence[str], config_dir: str | None = None) -> list[str]:
    """Accept ordinary spellings that Hydra would refuse."""
    return [_quote_if_needed(_spell_task(override, config_dir)) for override in overrides]


def _spell_task(override: str, config_dir: str | None) -> str:
    key, _, value = override.partition("=")
    if key not in ("task", "task@_global_") or "(" in value:  # glob(*) and its like are Hydra's
        return override
    files = {
        path.stem for root in (CONFIG_DIR, config_dir) if root for path in Path(root).glob("task/*.yaml")
    }
    names = [name if name in files else canonical_task_name(name) for name in value.strip("'\"").split(",")]
    is_sweep = len(names) > 1  # each job's task is spelled again, so those that have a file keep it
    return f"{'task' if is_sweep or files.issuperset(names) else 'task_name'}={','.join(names)}"


def _quote_if_needed(override: str) -> str:
    """What Hydra's grammar cannot read, such as linear(1,0.1,5) or it's, is meant as text."""
    key, equals, value = override.partition("=")
    try:
        OverridesParser.create().parse_override(override)
    except HydraException:
        if not equals:
            raise UserError(f"{override!r} is not an override, which looks like key=value") from None
        if not value.startswith(("[", "{")):
            return f"{key}={QuotedString(value, Quote.single).with_quotes()}"
    return override


@contextmanager
def config_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        message = str(error) or str(error.__cause__)
        message = re.split(r"\n\s*(?:Config search path|full_key|See https)", message)[0]
        raise UserError(" ".join(message.split())) from error


def resolve(config: DictConfig) -> dict[str, Any]:
    with config_errors():
        own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        return cast(dict[str, Any], OmegaConf.to_container(own, resolve=True))


def compose(
    overrides: Sequence[str] = (), config_dir: str | None = None, config_name: str = "config"
) -> dict[str, Any]:
    """The resolved config for these overrides, not yet checked."""
    return resolve(compose_with_hydra(overrides, config_dir, config_name))


def compose_run(
    overrides: Sequence[str], config_dir: str | None = None, config_name: str = "config"
) -> tuple[dict[str, Any], Path, bool]:
    """`compose`, the run's folder, and whether that is named after the time and so is meant to be new."""
    config = compose_with_hydra(overrides, config_dir, config_name)
    pattern = cast(dict[str, Any], OmegaConf.to_container(config.hydra.run))["dir"]
    with config_errors():
        return resolve(config), Path(str(config.hydra.run.dir)).expanduser(), "${now:" in str(pattern)


def compose_with_hydra(overrides: Sequence[str], config_dir: str | None, config_name: str) -> DictConfig:
    """Not yet resolved, and with Hydra's own node."""
    overrides = normalize_overrides(overrides, config_dir)
    with config_errors(), config_loader(config_dir):
        config = hydra.compose(config_name, overrides, return_hydra_config=True)
        if config_dir:
            config.import_paths.append(str(Path(config_dir).absolute()))
        return config


@contextmanager
def config_loader(config_dir: str | None) -> Iterator[ConfigLoader]:
    outer = GlobalHydra.instance().hydra  # the caller's own, if it has one
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
            loader = GlobalHydra.instance().config_loader()
            if config_dir:
                last = SearchPathQuery(provider="schema")  # Hydra insists that this stays so
                loader.get_search_path().prepend("user", f"file://{Path(config_dir).absolute()}", last)
                # Or glob(*) would not see the folder.
                cast(Any, loader).repository.initialize_sources(loader.get_search_path())
            yield loader
    finally:
        GlobalHydra.instance().hydra = outer


def run_hydra(
    task: Callable[[DictConfig], Any], arguments: Sequence[str], config_dir: str | None, config_name: str
) -> None:
    """Hand a command line to Hydra itself, which reads it from sys.argv."""
    own = sys.argv
    sys.argv = [own[0], *arguments, *(["--config-dir", config_dir] if config_dir else [])]
    try:
        hydra.main(str(CONFIG_DIR), config_name, version_base="1.3")(task)()
    finally:
        sys.argv = own
