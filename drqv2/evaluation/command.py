"""`drqv2.evaluate` and the evaluate command. Torch is imported only once the keys have been checked."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from drqv2.config.arguments import parse_arguments
from drqv2.evaluation.options import Options
from drqv2.evaluation.scores import Row
from drqv2.validation import check


def evaluate(snapshot: str | os.PathLike[str], **keys: Any) -> list[Row]:
    """Score saved policies, and return the rows that `out` gets: a dict for each episode.

    Args:
        snapshot: A snapshot or policy file, a run folder, or a folder with runs at any depth.
        keys: Those of the command, which `drqv2-evaluate --help` and docs/evaluating.md describe.

    Raises:
        drqv2.errors.UserError: For bad input, and for a failure that is not a bug. If only some of several
            runs failed, the others have been scored, and the error's `rows` are theirs.
    """
    return _score(check(Options, _plain({"snapshot": snapshot, **keys})))


def main(argv: Sequence[str]) -> None:
    _score(parse_arguments(Options, argv, "Score saved policies, this trainer's or upstream's."))


def _score(options: Options) -> list[Row]:
    from drqv2.evaluation.scoring import score_runs
    from drqv2.isolation import isolated

    with isolated():
        return score_runs(options)


def _plain(value: Any) -> Any:
    """Convert a caller's paths, tuples and NumPy scalars to the types that a command line gives."""
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [_plain(each) for each in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value
