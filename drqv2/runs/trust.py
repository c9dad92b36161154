"""What a stored config may do. A downloaded one builds only this project's classes, unless it is trusted.

Training records a digest of the settings that need trust in the user's state folder. A downloaded file
cannot write there, so the user's own runs are told apart with no extra step.
"""

# ruff: noqa: PTH110, PTH111, PTH112, PTH117 (unlike Path's methods, these never raise)

import hashlib
import json
import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from drqv2 import targets
from drqv2.envs import Wrapper
from drqv2.errors import UserError
from drqv2.runs.folder import RunFolder

log = logging.getLogger(__name__)

# These send data wherever their arguments say, but only training builds them.
_OWN_TRACKERS = ("drqv2.loggers.services.Wandb", "drqv2.loggers.services.MLflow")
_HARMLESS_KWARGS = ("render_mode", "camera_name")
_RUN_ID = re.compile(r"\w+-[0-9a-f]{12}")

Values = Mapping[str, Any]


def check_policy(stored: Values, path: Path, trust: bool) -> dict[str, Any]:
    """Return the config from which to build the policy in `path`. Raises `UserError` if it needs `trust`."""
    if trust or _is_recorded(stored):
        return targets.with_code_folders(stored)
    code = _code(stored, also_own=_OWN_TRACKERS)
    _refuse(path, [name for name, _ in code])
    # Our classes need no import paths, and a file in one could pose as an optional library.
    return {**stored, "import_paths": []}


def check_resume(
    stored: Values, folder: RunFolder, run_id: str | None, given: Values, trust: bool
) -> dict[str, Any]:
    """Return the stored config with which to resume `folder`. Raises `UserError` if it needs `trust`.

    Whatever is also in `given`, the config of the user's own command, needs none.
    """
    if trust:
        return targets.with_code_folders(stored)
    names = [] if _is_recorded(folder) else _ways_out(folder, run_id)
    if not _is_recorded(stored):
        vouched = _code(given) + _folders(given)
        names += [each[0] for each in _code(stored) if each not in vouched]
        names += [
            each[0] for each in _folders(stored) if each not in vouched and not _is_there(*each, run_id)
        ]
        stored = {**stored, "import_paths": given.get("import_paths", [])}
    _refuse(folder.path, names)
    return dict(stored)


def remember(values: Values, folder: RunFolder) -> None:
    """Record that the user trains this config in this folder. If that fails, it warns at most."""
    try:
        for record in (_record(values), _record(folder)):
            record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            record.touch()
    except OSError as error:
        if _code(values) or _folders(values):
            log.warning(f"cannot write {error.filename}, so loading this run will need trust=true")


def is_own_class(target: object) -> bool:
    """Whether it names a class of this project's agents, or one of its wrappers. No other code is imported.

    These write no file and import nothing by name, whatever their arguments, so any config may build them.
    """
    if not re.fullmatch(r"drqv2\.(DrQV2Agent|(agent|envs)(\.\w+)+)", str(target)):
        return False
    try:
        found = targets.find_class(str(target), methods=())
    except UserError:
        return False
    return found.__module__.startswith("drqv2.agent.") or issubclass(found, Wrapper)


def _code(values: Values, also_own: tuple[str, ...] = ()) -> list[tuple[str, Any]]:
    """Return the name and the content of each setting that may run code other than this project's."""
    found: list[tuple[str, Any]] = []
    for key, node in list(targets.target_nodes(values)):
        if key == "env" or not (node["_target_"] in also_own or is_own_class(node["_target_"])):
            machine = ("device", "use_tb") if key == "agent" else ()  # a resume may change these
            found.append(
                (f"{key}._target_={node['_target_']}", {k: node[k] for k in node if k not in machine})
            )
    if module := targets.gym_module(values):
        found.append((f"task={values['task_name']}", module))
    for key, value in _section(_section(values, "env"), "kwargs").items():
        if key not in _HARMLESS_KWARGS and _has_text(value):  # text may name a file or a module
            found.append((f"env.kwargs.{key}={value}", _ordered(value)))
    return found


def _folders(values: Values) -> list[tuple[str, Any]]:
    """Return the same for each folder, outside the run's own, in which a resume writes."""
    folders = {
        "replay.dir": _section(values, "replay").get("dir"),
        "snapshot.replay_dir": _section(values, "snapshot").get("replay_dir"),
    }
    return [(f"{key}={folder}", str(folder)) for key, folder in folders.items() if folder]


def _is_there(name: str, folder: str, run_id: str | None) -> bool:
    """Whether a run has already used the folder on this machine. Files in `replay.dir` have no names."""
    if name.startswith("replay.dir="):
        return os.path.isdir(folder)
    return bool(_RUN_ID.fullmatch(str(run_id))) and os.path.isdir(f"{folder}/{run_id}")


def _ways_out(folder: RunFolder, run_id: str | None) -> list[str]:
    """Name what would lead a resume's writes out of the folder: links, and a run id that is a path."""
    parents = folder.path, folder.first_config.parent, folder.saved_replay(None, ""), *folder.outputs
    links = (path for parent in parents for path in parent.glob("*") if path.is_symlink())
    names = [
        f"the link {link.relative_to(folder.path)}"
        for link in links
        if not Path(os.path.realpath(link)).is_relative_to(folder.path.resolve())
    ]
    return names if run_id is None or _RUN_ID.fullmatch(str(run_id)) else [*names, f"run_id={run_id}"]


def _is_recorded(what: Values | RunFolder) -> bool:
    return os.path.exists(_record(what))


def _record(what: Values | RunFolder) -> Path:
    """Return the empty file that says that the user has trained this config, or in this folder."""
    if isinstance(what, RunFolder):
        content: Any = str(what.path.resolve())
    else:
        content = sorted(_code(what), key=lambda each: each[0]), _folders(what), what.get("import_paths")
    digest = hashlib.sha256(json.dumps(_ordered(content)).encode()).hexdigest()
    state = os.environ.get("XDG_STATE_HOME", "")
    home = state if os.path.isabs(state) else os.path.expanduser("~/.local/state")
    return Path(home, "drqv2", "trusted", digest)


def _ordered(value: Any) -> Any:
    """Return the value in a form that does not depend on the order of keys, or on the file's format."""
    if isinstance(value, Mapping):
        return {str(key): _ordered(value[key]) for key in sorted(value, key=str)}
    if isinstance(value, list | tuple):
        return [*map(_ordered, value)]
    return value if isinstance(value, str | int | float | None) else repr(value)


def _section(values: Values, key: str) -> Values:
    return values[key] if isinstance(values.get(key), Mapping) else {}


def _has_text(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(_has_text, value.values() if isinstance(value, Mapping) else value))
    return not isinstance(value, int | float | None)


def _refuse(path: Path, names: list[str]) -> None:
    if names:
        listed = ", ".join(name if name.isprintable() else repr(name) for name in names)
        raise UserError(
            f"{path} has {listed}, which may run code or write files that you did not choose; "
            "if you trust its source, pass trust=true"
        )
