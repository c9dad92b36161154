"""Import paths of earlier releases, which programs and pickles still name."""

import sys
from collections.abc import Mapping
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType


class MovedModules(MetaPathFinder, Loader):
    """Imports each old module name as the module that replaced it."""

    def __init__(self, moves: Mapping[str, str]) -> None:
        self._moves = moves

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in self._moves else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(self._moves[module.__name__])


_SUBPACKAGES = {
    "compression": "codec references",
    "core": "checks layout open_episode ring sampling stacks store",
    "persistence": "checkpoint journal",
    "system": "children interrupts limits memory region",
    "workers": "loader pool shard worker",
}
MOVES = {
    f"replay.{name}": f"replay.{package}.{name}"
    for package, names in _SUBPACKAGES.items()
    for name in names.split()
}
sys.meta_path.append(MovedModules(MOVES))
