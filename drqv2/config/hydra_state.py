"""Hydra's global state, set up for this package and then restored for the calling application."""

import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from hydra import initialize_config_dir
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime, setup_globals
from hydra.errors import HydraException
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from drqv2.config.files import CONFIG_DIR, ConfigFolder, ConfigFolders
from drqv2.config.overrides import run_name
from drqv2.errors import UserError

_LOCK = threading.Lock()
_HYDRA_DETAILS = re.compile(r"\n\s*(?:Config search path|object_type|reference_type|See https)")


@contextmanager
def hydra_context(own_folder: Path | None = None) -> Iterator[ConfigLoader]:
    """Search `own_folder` and then the packaged configs, and raise Hydra's errors as `UserError`."""
    with _LOCK, ExitStack() as restore:
        for plugin in (ConfigFolder, ConfigFolders):
            Plugins.instance().register(plugin)
        # The caller's structured configs and Hydra's launchers would be merged into files of the same name.
        built_in = {key: each for key, each in ConfigStore().repo["hydra"].items() if key != "launcher"}
        for owner, name, value in (
            (ConfigStore(), "repo", {"hydra": built_in}),
            (GlobalHydra(), "hydra", None),
            (VersionBase(), "version_base", None),
            (JobRuntime(), "conf", OmegaConf.create()),
            (ConfigFolder, "searched", [*filter(None, [own_folder]), CONFIG_DIR]),
            (ConfigFolder, "loaded", {}),
        ):
            restore.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        initialize_config_dir(str(CONFIG_DIR), "train", version_base="1.3")
        restore.callback(setup_globals)  # which brings back Hydra's own ${hydra:}
        for name, resolver in _RESOLVERS.items():
            if name == "hydra" or not OmegaConf.has_resolver(name):
                OmegaConf.register_new_resolver(name, resolver, replace=True)
                restore.callback(OmegaConf.clear_resolver, name)
        try:
            yield GlobalHydra().config_loader()
        except RecursionError as error:
            raise UserError(
                "a config file includes itself; a file that builds on config.yaml or on a packaged task "
                "needs a name of its own"
            ) from error
        except (HydraException, OmegaConfBaseException, YAMLError, ValueError) as error:
            message = _HYDRA_DETAILS.split(str(error) or str(error.__cause__))[0]
            raise UserError(" ".join(message.replace("full_key:", "in").split())) from error


def plain(value: Any, resolve: bool = True) -> Any:
    return OmegaConf.to_container(value, resolve=resolve) if OmegaConf.is_config(value) else value


def _hydra_value(key: str, _root_: DictConfig) -> Any:
    value = OmegaConf.select(_root_.hydra, key, default=..., throw_on_missing=True)
    if value is ...:
        raise UserError(f"there is no key hydra.{key}")
    return value


_RESOLVERS: dict[str, Any] = {
    "hydra": _hydra_value,
    "by_task": lambda default, values, _root_: values.get(_root_.task_name, default),
    "run_name": lambda *_, _root_: run_name(plain(_root_.hydra.overrides.task, resolve=False)),
}
