"""A copy of a simulator's parameters, from which changes to them are undone."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

_GEOMETRY = ("bvh_", "mesh_", "oct_")  # most of a large model, and fixed when it is compiled


class SavedModel:
    """Copies each MuJoCo model among `parts`, and the numbers of the environments and tasks among them."""

    def __init__(self, parts: Iterable[Any]) -> None:
        self._fields: list[tuple[Any, str, Any]] = []
        self._numbers: list[tuple[dict[str, Any], dict[str, Any]]] = []
        for part in parts:
            if type(part) is getattr(sys.modules.get("mujoco"), "MjModel", None):
                self._copy(part, np.ndarray)
                for group in (part.opt, part.stat, part.vis.headlight, part.vis.map, part.vis.rgba):
                    self._copy(group, np.ndarray | int | float)
            elif any(hasattr(type(part), method) for method in ("step", "get_reward")):
                values = getattr(part, "__dict__", {})
                self._numbers.append(
                    (values, {k: v for k, v in values.items() if isinstance(v, int | float)})
                )

    def restore_model(self) -> None:
        for holder, name, value in self._fields:
            if isinstance(value, np.ndarray):
                getattr(holder, name)[...] = value
            else:
                setattr(holder, name, value)

    def restore_numbers(self) -> None:
        """Restore the floats, such as a pendulum's mass. An integer may be the handle of a live object."""
        for values, saved in self._numbers:
            values.update(
                {name: value for name, value in saved.items() if isinstance(values.get(name), float)}
            )

    def _copy(self, holder: Any, kinds: Any) -> None:
        for name in dir(holder):
            if not name.startswith(("_", *_GEOMETRY)) and isinstance(value := getattr(holder, name), kinds):
                self._fields.append((holder, name, value.copy() if isinstance(value, np.ndarray) else value))
