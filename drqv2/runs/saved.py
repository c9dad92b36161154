"""Reading and writing snapshot and policy files: dicts of tensors and plain values, with a format version."""

import pickle
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from drqv2.errors import UserError
from drqv2.runs.files import replacing
from drqv2.runs.upstream.snapshot import is_upstream_snapshot

SNAPSHOT, POLICY = "drqv2-snapshot", "drqv2-policy"
FORMATS = {SNAPSHOT: 2, POLICY: 1}
_KEYS = {
    POLICY: {"format", "config", "origin", "progress", "policy", "for_evaluation", "kept"},
    SNAPSHOT: {
        *("format", "config", "overrides", "origin", "run_id", "progress", "finished"),
        *("agent", "episodes", "metrics", "priorities", "random", "replay", "previous"),
    },
}


class UnreadableError(UserError):
    """A file is damaged or not ours, so an older one may be tried."""


def save(path: Path, kind: str, contents: Mapping[str, Any], keep_old_as: Path | None = None) -> None:
    with replacing(path, keep_old_as=keep_old_as) as file:
        try:
            torch.save({"kind": kind, "format": FORMATS[kind], **contents}, file)
        except RuntimeError as error:  # torch trips over the failed write while it closes the archive
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def load(path: Path, *kinds: str) -> dict[str, Any]:
    """The file's contents, on the CPU. Nothing that its pickle names is run."""
    try:
        with zipfile.ZipFile(path) as archive:  # torch itself does not look at the checksums
            if damaged := archive.testzip():
                raise ValueError(f"the checksum of {damaged} is wrong")
        contents = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # damage can surface as nearly any type
        raise UnreadableError(f"cannot read {path}: {_cause(path, error)}") from error

    if not isinstance(contents, dict) or contents.get("kind") not in (SNAPSHOT, POLICY):
        raise UnreadableError(f"{path} was not written by this trainer")
    if (found := contents.get("format")) not in range(1, (newest := FORMATS[contents["kind"]]) + 1):
        raise UserError(f"{path} has format {found!r}, newer than {newest}; upgrade drqv2")
    if (contents["kind"], found) == (SNAPSHOT, 1) and {"env", "random"} <= contents.keys():
        contents = _from_format_1(contents)
    if contents["kind"] not in kinds:
        raise UnreadableError(f"{path} is a {contents['kind']}, not a {kinds[0]}")
    if missing := _KEYS[contents["kind"]] - contents.keys():
        raise UnreadableError(f"{path} is incomplete: it has no {min(missing)!r}")
    return contents


def _from_format_1(snapshot: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has one environment, between two episodes."""
    end = {"env": snapshot.pop("env"), "random": snapshot["random"]}
    return snapshot | {
        "format": 2,
        "episodes": [{"start": None, "end": end}],
        "metrics": [],
        "priorities": None,
    }


def _cause(path: Path, error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if isinstance(error, zipfile.BadZipFile):
        return "it is truncated, damaged or not a snapshot"
    if isinstance(error, pickle.UnpicklingError):
        if is_upstream_snapshot(path):
            return "it is upstream's; resume=ITS_FOLDER hydra.run.dir=NEW_FOLDER goes on with it"
        name = re.search(r"GLOBAL (\S+)", str(error))
        return f"its pickle asks for {name[1] if name else 'more than tensors and plain values'}"
    return f"it is damaged ({str(error).partition(chr(10))[0]})"
