"""From a config node with a `_target_` to the class that it names."""

import inspect
import site
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from drqv2.errors import UserError

_KEPT_MODULES = ("drqv2", "replay", "__main__")
_added_folders: list[str] = []  # to sys.path for earlier configs, the latest config's first


def extend_import_path(folders: Iterable[str]) -> None:
    """Search these folders after the process's own, and before those of earlier configs."""
    folders = [each for each in dict.fromkeys(folders) if each in _added_folders or each not in sys.path]
    if folders != _added_folders[: len(folders)]:
        earlier = [each for each in _added_folders if each not in folders]
        _forget_namesakes(earlier, folders)
        _added_folders[:] = folders + earlier
    added = [each for each in _added_folders if each in folders or each in sys.path]
    sys.path[:] = [each for each in sys.path if each not in added] + added


def _forget_namesakes(earlier: list[str], folders: list[str]) -> None:
    """Unload each module from `earlier` that `folders` have too, such as two runs' different `agent.py`."""
    for name in [name for name in sys.modules if "." not in name and name not in _KEPT_MODULES]:
        spec = PathFinder.find_spec(name, earlier)
        is_earlier = spec and spec.origin == getattr(sys.modules[name], "__file__", "")
        if is_earlier and PathFinder.find_spec(name, folders):
            for each in [each for each in sys.modules if each.partition(".")[0] == name]:
                del sys.modules[each]


def with_code_folders(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a config whose `import_paths` also has each folder from which its code would be imported.

    That may be the working directory, the script's folder or one in PYTHONPATH. Nothing is imported.
    """
    if not isinstance(folders := values.get("import_paths", []), list):
        return dict(values)  # checking the config refuses it
    names = [*(str(node["_target_"]) for _, node in target_nodes(values)), gym_module(values)]
    installed = (*site.getsitepackages(), site.getusersitepackages(), str(Path(inspect.__file__).parent))
    search = [*(each for each in sys.path if each not in _added_folders), *map(str, folders), "."]
    search = [str(Path(each).absolute()) for each in search]
    for module in sorted({name.partition(".")[0] for name in names} - {"", *_KEPT_MODULES}):
        if spec := PathFinder.find_spec(module, search):
            # A namespace package has no origin, and may be spread over several folders.
            for path in spec.submodule_search_locations or [str(spec.origin)]:
                folder = str(Path(path).parent)
                if folder not in folders and not folder.startswith(installed):
                    folders = [*folders, folder]
    return {**values, "import_paths": folders}


def target_nodes(value: Any, key: str = "") -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield the dotted key and the node of every `_target_` in a config, however deep."""
    if key.count(".") > 50:
        raise UserError(f"the setting {key.partition('.')[0]} is nested too deeply, or contains itself")
    # Checking the config would decode such a key, and so turn up a _target_ that was never seen here.
    if isinstance(value, Mapping) and any(isinstance(name, bytes) for name in value):
        raise UserError(f"{key or 'the config'} has a key that is bytes, not text")
    if isinstance(value, Mapping) and "_target_" in value:
        yield key, value
    if isinstance(value, Mapping | list | tuple):
        for name, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from target_nodes(each, f"{key}.{name}" if key else str(name))


def gym_module(values: Mapping[str, Any]) -> str:
    """Return the module that Gymnasium imports for task=gym/module:ID, or else an empty string."""
    kind, _, name = str(values.get("task_name")).strip().partition("/")
    return name.rpartition(":")[0] if kind.lower() == "gym" else ""


def factory(
    node: Mapping[str, Any], target: Callable[..., Any] | None = None, complete: bool = False
) -> "partial[Any]":
    """The node's class, or `target`, with its keys applied. Nodes within it become factories too.

    With `complete`, the keys must be all that a call needs.
    """
    target = target or find_class(node["_target_"])
    keys = {
        key: factory(value) if isinstance(value, Mapping) and "_target_" in value else value
        for key, value in node.items()
        if key not in ("_target_", "_partial_")
    }
    if cause := rejection(target, keys, complete):
        raise UserError(f"{node['_target_']} {cause}")
    return partial(target, **keys)


def rejection(target: Callable[..., Any], keys: Mapping[str, Any], complete: bool = False) -> str | None:
    """Why the class does not take these keys, or None if it does."""
    try:
        signature = inspect.signature(target)
        (signature.bind if complete else signature.bind_partial)(**keys)
    except TypeError as error:
        return str(error)
    return None


def find_class(target: str, methods: tuple[str, ...] = ("state_dict",)) -> type:
    """Import the class, which must have `methods`."""
    if not isinstance(found := _import(target), type):
        raise UserError(f"_target_ {target} does not name a class")
    if missing := [method for method in methods if not hasattr(found, method)]:
        raise UserError(f"_target_ {target} has no {missing[0]} method")
    return found


def find_env_factory(target: str) -> Callable[..., Any]:
    """Import a function or a class. Nothing in the standard library makes an environment."""
    found = _import(target)
    package = str(getattr(found, "__module__", None) or "builtins").partition(".")[0]
    if not callable(found) or (package != "__main__" and package in sys.stdlib_module_names):
        raise UserError(f"env._target_={target} does not name a function that makes an environment")
    return found


def names_users_code(values: Any) -> bool:
    """Whether any `_target_` in these values is not one of this project's."""
    return any(not node["_target_"].startswith("drqv2.") for _, node in target_nodes(values))


def _import(target: str) -> Any:
    module, _, name = str(target).rpartition(".")
    package = module.partition(".")[0]
    if package not in sys.modules and not PathFinder.find_spec(package):
        sys.path += with_code_folders({"_target_": target})["import_paths"]  # the working directory
    try:
        return getattr(import_module(module), name, None) if module and module[0] != "." else None
    except ModuleNotFoundError as error:
        is_own = f"{module}.".startswith(f"{error.name}.")
        cure = (
            "add its folder to import_paths or PYTHONPATH" if is_own else "install the package that it needs"
        )
        raise UserError(f"cannot import _target_ {target}: {error}; {cure}") from error
