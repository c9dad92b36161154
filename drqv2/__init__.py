"""DrQ-v2: continuous control from pixels (Yarats, Fergus, Lazaric and Pinto, arXiv 2107.09645)."""

from importlib import import_module
from typing import Any

from drqv2 import _moved  # noqa: F401 (installs the old import paths)

# Resolved on first use, so that `--help` and the status command do not wait for torch.
_EXPORTS = {"DrQV2Agent": "drqv2.agent", "load_policy": "drqv2.api.policy"}


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'drqv2' has no attribute {name!r}")
    return getattr(import_module(_EXPORTS[name]), name)
