"""From a config node with a `_target_` to the class that it names."""

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from drqv2.errors import UserError


def extend_import_path(folders: Iterable[str]) -> None:
    sys.path += [path for path in (*folders, str(Path.cwd())) if path not in sys.path]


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
    # Asking for methods also keeps the config inside a stranger's snapshot from naming just anything.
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


def _import(target: str) -> Any:
    module, _, name = str(target).rpartition(".")
    try:
        return getattr(import_module(module), name, None) if module and module[0] != "." else None
    except ModuleNotFoundError as error:
        raise UserError(
            f"cannot import _target_ {target}: {error}; add its folder to import_paths or PYTHONPATH"
        ) from error
