"""Read YAML files of settings, for Hydra to compose."""

# ruff: noqa: PTH112, PTH113 (unlike Path's methods, these do not raise for a name that is too long)

import copy
import os
import re
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

import yaml
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import OmegaConf

from drqv2.config.schema import is_text_key
from drqv2.errors import UserError

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has the configs inside the package, and a checkout has them beside it.
CONFIG_DIR = _PACKAGE / "cfgs" if (_PACKAGE / "cfgs").is_dir() else _PACKAGE.parent / "cfgs"
# The files of these groups hold top-level settings, with or without a header that says so.
TOP_LEVEL_GROUPS = ("task", "preset", "sweep")

Files = dict[Path, dict[str, Any]]
"""The settings in each file, nested as they are in the config."""

_PACKAGE_HEADER = re.compile(r"^(?:---)?[ \t]*#[ \t]*@package[ \t]+(\S+)", re.MULTILINE)
_TAG = "tag:yaml.org,2002:"


def read_file(path: Path, group: str = "") -> tuple[dict[str, Any], str]:
    """Return a file's settings, and the dotted key under which they go, which is empty at the top level."""
    try:
        return copy.deepcopy(_parse(path.read_text(encoding="utf-8-sig"), group))
    except (UnicodeDecodeError, yaml.reader.ReaderError) as error:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error


@lru_cache
def _parse(text: str, group: str) -> tuple[dict[str, Any], str]:
    header = _PACKAGE_HEADER.search(text)
    package = header[1] if header else "" if group.partition("/")[0] in TOP_LEVEL_GROUPS else group
    package = ".".join(part for part in re.split(r"[./]", package) if part not in ("", "_global_"))
    node = yaml.compose(text, yaml.SafeLoader)
    if node is None or node.tag == f"{_TAG}null":
        return {}, package
    if not isinstance(node, yaml.MappingNode):
        raise ValueError("it must hold lines of the form `key: value`")
    _keep_as_written(node, package)
    settings: Any = OmegaConf.to_container(OmegaConf.create(yaml.serialize(node)))
    return settings, package


def _keep_as_written(node: yaml.Node, key: str) -> None:
    """Stop YAML from reading the name 1.10 as 1.1, 010 as octal, or 12:00:00 in base 60."""
    if isinstance(node, yaml.MappingNode):
        for name, value in node.value:
            _keep_as_written(value, f"{key}.{name.value}".removeprefix("."))
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _keep_as_written(item, key)
    elif isinstance(node, yaml.ScalarNode) and node.tag != f"{_TAG}null":
        if is_text_key(key) or ":" in node.value:
            node.tag, node.style = f"{_TAG}str", '"'
        elif node.tag == f"{_TAG}int":
            node.value = re.sub(r"^([-+]?)0[0_]*(?=\d)", r"\1", node.value)


class ConfigFolder(ConfigSource):
    """A folder of config files. Hydra's own source misses a header below a comment or a byte-order mark.

    Hydra makes and copies the instances, so what belongs to one composition is kept on the class.
    """

    searched: ClassVar[list[Path]] = []
    loaded: ClassVar[Files] = {}

    @staticmethod
    def scheme() -> str:
        return "drqv2"

    def load_config(self, config_path: str) -> ConfigResult:
        settings, package = read_file(self._file(config_path), config_path.rpartition("/")[0])
        header: dict[str, str | None] = {"package": f"_global_.{package}".removesuffix(".")}
        result = ConfigResult(self.provider, self.full_path(), OmegaConf.create(settings), header)
        settings.pop("defaults", None)
        for part in filter(None, reversed(package.split("."))):
            settings = {part: settings}
        self.loaded[self._file(config_path)] = settings
        return result

    def is_config(self, config_path: str) -> bool:
        path = self._file(config_path)
        if not os.path.isfile(path) and os.path.isfile(short := path.with_suffix(".yml")):
            raise UserError(f"{short} is not read; rename it to {path.name}")
        return os.path.isfile(path)

    def is_group(self, config_path: str) -> bool:
        return os.path.isdir(Path(self.path, config_path))

    def available(self) -> bool:
        return self.is_group("")

    def _file(self, config_path: str) -> Path:
        return Path(self.path, f"{config_path.removesuffix('.yaml')}.yaml")

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        pattern = "*/" if results_filter == ObjectType.GROUP else "*.yaml"
        return sorted(path.name.removesuffix(".yaml") for path in Path(self.path, config_path).glob(pattern))


class ConfigFolders(SearchPathPlugin):
    """Puts `ConfigFolder.searched` on Hydra's search path. That is empty for any other application."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for folder in ConfigFolder.searched:
            search_path.prepend("drqv2", f"drqv2://{folder}", SearchPathQuery(provider="main"))
