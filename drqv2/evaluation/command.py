"""`drqv2.evaluate` and the evaluate command: their options. Nothing here imports torch."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from drqv2.config import normalize_overrides, rules
from drqv2.config.arguments import Key, parse_keys
from drqv2.config.rules import Rule, unless, whole
from drqv2.envs import canonical_task_name
from drqv2.errors import UserError

if TYPE_CHECKING:
    from drqv2.evaluation.scores import Row

AnyPath = str | os.PathLike[str]


def evaluate(
    snapshot: AnyPath,
    *,
    frame: int | str | None = "latest",
    episodes: int | str | None = None,
    seed: int | str = 1,
    task: str | None = None,
    camera: int | str | Sequence[int | str] | None = "run",
    eval_wrappers: Sequence[Mapping[str, Any]] | str = "run",
    import_paths: Sequence[AnyPath] | AnyPath = (),
    eval_workers: int | str = "auto",
    device: str = "run",
    video: AnyPath | bool | None = None,
    out: AnyPath | None = None,
    record: AnyPath | None = None,
) -> "list[Row]":
    """Score saved policies, and return the rows that `out` gets: a dict for each episode.

    For `episodes`, `seed`, `camera`, `eval_wrappers` and `device`, "run" means what the run's own
    evaluations used.

    Args:
        snapshot: A snapshot or policy file, a run folder, or a folder with runs at any depth.
        frame: Which of a run's policies: a frame, "best", "final" or "latest".
        episodes: How many to play with each policy. The default is 10, or "run" if `seed` is "run".
        seed: Seeds the environment and its wrappers. "run" gives the figure in eval.csv again.
        task: Another task than the run's, with as many actions.
        camera: An index, a name, as many of them as the run had, or None for the paper's camera.
        eval_wrappers: Replace the run's. Each is a dict with a `_target_` and the class's arguments.
        import_paths: Folders in which to look for the classes of agents and wrappers.
        eval_workers: Processes that play episodes side by side. With 0, this process plays them.
        device: "cpu", "cuda", "cuda:N", or "auto" for whichever acts faster.
        video: Films the first episode: a file ending in .mp4 or .gif, or "mp4" or "gif" to have it named.
        out: A CSV file to write.
        record: A folder in which to write the episodes as npz files, which `demos.path` reads.

    Raises:
        drqv2.errors.UserError: For bad input, and for a failure that is not a bug. If only some of several
            runs failed, the others have been scored, and the error's `rows` are theirs.
    """
    arguments = dict(locals())
    if episodes is None:
        arguments["episodes"] = "run" if seed == "run" else 10
    options = {name: key.rule(name, _plain(arguments[name])) for name, key in _KEYS.items()}

    from drqv2.evaluation.scoring import Options, score_runs
    from drqv2.resources.isolation import isolated

    with isolated():
        return score_runs(Options(**options))


def main(argv: Sequence[str]) -> None:
    defaults = evaluate.__kwdefaults__ or {}
    # `evaluate` applies the rules.
    keys = {
        name: key._replace(rule=lambda _, value: value, default=defaults.get(name))
        for name, key in _KEYS.items()
    }
    evaluate(**parse_keys(argv, keys, "Score saved policies, this trainer's or upstream's."))


def frame_rule(key: str, value: Any) -> int | str | None:
    """Check a choice among a run's policies. Returns None for the latest."""
    if value in (None, "latest"):
        return None
    return unless("best", unless("final", whole(0)))(key, _plain(value))


def _plain(value: Any) -> Any:
    """Convert a caller's paths, tuples and NumPy scalars to the types that a command line gives."""
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [_plain(each) for each in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value


def _parse_list(key: str, text: str) -> Any:
    """Parse a [list] as the train command does."""
    try:
        (override,) = normalize_overrides([f"{key}={text}"])
        return OverridesParser.create().parse_override(override).value()
    except HydraException as error:
        raise UserError(f"{key}={text} is not a [list]: {str(error).splitlines()[0]}") from None


def _list_of(rule: Rule) -> Rule:
    def each(key: str, value: Any) -> list[Any]:
        is_text = isinstance(value, str) and value.startswith("[")
        return rules.list_of(rule)(key, _parse_list(key, value) if is_text else value)

    return each


def _cameras(key: str, value: Any) -> Any:
    return rules.cameras(
        key, _parse_list(key, value) if isinstance(value, str) and value[:1] == "[" else value
    )


def _folder(key: str, value: Any) -> str:
    if not Path(folder := rules.path(key, value)).is_dir():
        raise UserError(f"{key} names {value}, which is not a folder")
    return folder


def _folders(key: str, value: Any) -> list[str]:
    is_one = isinstance(value, str) and not value.startswith("[")
    return _list_of(_folder)(key, [value] if is_one else value)


def _video(key: str, value: Any) -> Path | str | None:
    name = "mp4" if value is True else str(value)
    if value in (False, None):
        return None
    if name in ("mp4", "gif"):
        return name
    if Path(name).suffix in (".mp4", ".gif"):
        return rules.expand_path(key, name)
    raise UserError(f"{key} must be true, false, mp4, gif or a file ending in .mp4 or .gif, not {value!r}")


def _key(rule: Rule, help: str, is_text: bool = False) -> Key:
    return Key(rule, None, help, is_text)


_KEYS = {
    "snapshot": _key(rules.expand_path, "a snapshot or policy file, a run folder, or a folder of runs", True),
    "frame": _key(frame_rule, "which of a run's policies: a frame, best, final or latest (latest)"),
    "episodes": _key(unless("run", whole(1, 10**6)), "how many to play with each policy (10)"),
    "seed": _key(unless("run", whole(0, 2**32 - 1)), "of the environment; run repeats eval.csv's figure (1)"),
    "task": _key(unless(None, lambda _, name: canonical_task_name(name)), "another task than the run's"),
    "camera": _key(unless(None, _cameras), "an index, a name, or null for the paper's (the run's)"),
    "eval_wrappers": _key(
        unless("run", _list_of(rules.component)), "as in training, or [] for none (the run's)", True
    ),
    "import_paths": _key(_folders, "a folder, or a [list], with the code of agents and wrappers", True),
    "eval_workers": _key(
        unless("auto", whole(0, 128)), "processes that play side by side; 0 for none (auto)"
    ),
    "device": _key(unless("run", rules.device), "cpu, cuda, or auto for the faster (the run's)"),
    "video": _key(_video, "film the first episode: FILE.mp4, FILE.gif, or mp4 or gif to name it for you"),
    "out": _key(unless(None, rules.expand_path), "a CSV file to write, with a row per episode", True),
    "record": _key(unless(None, rules.expand_path), "a folder for the episodes, as demonstrations", True),
}
