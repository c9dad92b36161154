"""Hydra's --cfg and --info, for the config as this package composes it."""

from collections.abc import Sequence
from typing import Any

from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf

from drqv2.config.composition import Composition
from drqv2.config.hydra_state import hydra_context
from drqv2.config.overrides import ConfigDir, own_folder
from drqv2.errors import UserError


def print_config(composition: Composition, part: str, package: str | None, resolve: bool) -> None:
    """Print the "job" or the "hydra" part of the config, or "all" of it, or only what is in `package`."""
    composition.set_folder(composition.folder("hydra.run.dir")[0])
    keys = [str(key) for key in composition.config if part == "all" or (key == "hydra") == (part == "hydra")]
    if package in (None, "_global_"):
        print(OmegaConf.to_yaml({key: composition.select(key, resolve) for key in keys}), end="")
    elif package.partition(".")[0] not in keys or (value := composition.select(package, resolve)) is None:
        raise UserError(f"--package {package} is not in this config")
    elif isinstance(value, dict | list):
        print(f"# @package {package}\n{OmegaConf.to_yaml(value)}", end="")
    else:
        print(value)


def print_info(overrides: Sequence[str], config_dir: ConfigDir, config_name: str, topic: str) -> None:
    """Print what Hydra's --info says of `topic`, such as "searchpath"."""
    with hydra_context(own_folder(config_dir)):
        hydra: Any = GlobalHydra().hydra
        hydra.show_info(topic, config_name, list(overrides))
