"""Find and read the YAML files that Hydra composes."""

import os
import re
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf
from omegaconf._utils import get_yaml_loader

from drqv2.config.schema import is_text_key
from drqv2.errors import UserError

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has the configs inside the package, and a checkout has them beside it.
CONFIG_DIR = _PACKAGE / "cfgs" if (_PACKAGE / "cfgs").is_dir() else _PACKAGE.parent / "cfgs"
# The files of these groups hold top-level settings, with or without a header that says so.
TOP_LEVEL_GROUPS = ("task", "preset", "sweep")

_PACKAGE_HEADER = re.compile(r"^(?:---)?[ \t]*#[ \t]*@package[ \t]+(\S+)", re.MULTILINE)
_INT, _FLOAT, _BOOL, _NULL, _STR = (
    f"tag:yaml.org,2002:{tag}" for tag in ("int", "float", "bool", "null", "str")
)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def read_yaml(path: Path, prefix: str = "") -> dict[str, Any]:
    """Read a file of settings. `prefix`, such as "replay.", says where its keys go in the config."""
    try:
        loader = get_yaml_loader()(read_text(path))
        loader.name = path.name
        node = loader.get_single_node()
        if node is None or node.tag == _NULL:
            return {}
        if not isinstance(node, yaml.MappingNode):
            raise UserError(f"{path} must hold lines of the form `key: value`")
        _keep_as_written(node, prefix)
        return loader.construct_document(node)
    except yaml.reader.ReaderError as error:
        raise UserError(f"{path} has a character that YAML does not allow; save it as UTF-8") from error
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error


def _keep_as_written(node: yaml.Node, prefix: str) -> None:
    """Stop YAML from reading the name 1.10 as 1.1, 010 as octal, or 12:00:00 in base 60."""
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            _keep_as_written(value, f"{prefix}{key.value}.")
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _keep_as_written(item, prefix)
    elif node.tag in (_INT, _FLOAT, _BOOL) and (is_text_key(prefix[:-1]) or ":" in node.value):
        node.tag = _STR
    elif node.tag == _INT:
        node.value = re.sub(r"^([-+]?)0[0_]*(?=\d)", r"\1", node.value)


class _Folder(FileConfigSource):
    """A folder of config files. Hydra's own class reads the header only from a file's first lines."""

    def __init__(self, provider: str, path: str, loaded: dict[Path, dict[str, Any]]) -> None:
        super().__init__(provider, path)
        self._loaded = loaded

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Folder":
        return self  # Hydra copies its sources, and the copies must share the record of loaded files

    def is_config(self, config_path: str) -> bool:
        path = Path(self.path, self._normalize_file_name(config_path))
        if not os.path.isfile(path) and os.path.isfile(short := path.with_suffix(".yml")):  # noqa: PTH113
            raise UserError(f"{short} is not read; rename it to {path.name}")
        return super().is_config(config_path)

    def load_config(self, config_path: str) -> ConfigResult:
        path, group = Path(self.path, self._normalize_file_name(config_path)), config_path.rpartition("/")[0]
        header = _PACKAGE_HEADER.search(read_text(path))
        is_top_level = group.partition("/")[0] in TOP_LEVEL_GROUPS
        package = header[1] if header else "_global_" if is_top_level else None
        parents = [part for part in re.split(r"[./]", package or group) if part not in ("", "_global_")]
        settings = read_yaml(path, "".join(f"{part}." for part in parents))
        config = OmegaConf.create(settings)
        settings.pop("defaults", None)
        for part in reversed(parents):
            settings = {part: settings}
        self._loaded[path] = settings
        return ConfigResult(self.provider, self.full_path(), config, {"package": package})


class _Repository(ConfigRepository):
    """Reads folders with `_Folder`, and ignores what a calling application put in Hydra's ConfigStore."""

    def __init__(self, search_path: ConfigSearchPath, loaded: dict[Path, dict[str, Any]]) -> None:
        self._new_folder = lambda source: _Folder(source.provider, source.path, loaded)
        super().__init__(search_path)

    def initialize_sources(self, config_search_path: ConfigSearchPath) -> None:
        super().initialize_sources(config_search_path)
        self.sources = [self._new_folder(each) if each.scheme() == "file" else each for each in self.sources]

    def get_schema_source(self) -> ConfigSource:
        return FileConfigSource("schema", os.devnull)

    def _find_object_source(self, config_path: str, object_type: ObjectType | None) -> ConfigSource | None:
        source = super()._find_object_source(config_path, object_type)
        is_foreign = source and source.provider == "schema" and config_path.partition("/")[0] != "hydra"
        return None if is_foreign else source


class Loader(ConfigLoaderImpl):
    """Hydra's config loader, searching the user's folder before the packaged one."""

    def __init__(self, packaged: Path, own: Path | None) -> None:
        search_path = create_config_search_path(f"file://{packaged}")
        if own:
            search_path.prepend("command-line", f"file://{own}", SearchPathQuery(provider="main"))
        super().__init__(search_path)
        self.loaded: dict[Path, dict[str, Any]] = {}
        """The settings in each file that has been read, nested as they are in the config."""
        self.repository = _Repository(search_path, self.loaded)
