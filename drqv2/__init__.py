"""DrQ-v2: continuous control from pixels (Yarats, Fergus, Lazaric and Pinto, arXiv 2107.09645)."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from drqv2.agent import DrQV2Agent
    from drqv2.api.training import TrainResult, train
    from drqv2.evaluation.command import evaluate
    from drqv2.evaluation.policy import load_policy

__all__ = ["DrQV2Agent", "TrainResult", "evaluate", "load_policy", "train"]

# Resolved on first use, so that `--help` and the status command do not wait for torch.
_EXPORTS = {
    "DrQV2Agent": "drqv2.agent",
    "TrainResult": "drqv2.api.training",
    "evaluate": "drqv2.evaluation.command",
    "load_policy": "drqv2.evaluation.policy",
    "train": "drqv2.api.training",
}


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'drqv2' has no attribute {name!r}")
    return getattr(import_module(_EXPORTS[name]), name)
