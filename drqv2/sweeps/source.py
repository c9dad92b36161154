"""The copy of the source that a sweep's jobs run from, so that editing the original does not change them."""

import json
import os
import shutil
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

from drqv2.config import CONFIG_DIR
from drqv2.runs.origin import ORIGIN_FILE, SOURCE_ROOT, code_origin

_OWN_PACKAGES = ("drqv2", "replay")


def copy_source(copy: Path, import_paths: Collection[str], sweep: Path) -> None:
    """Copy this project and the user's imported modules. Call it after planning, which imports them."""

    def ignored(folder: str, names: list[str]) -> list[str]:
        return [
            name for name in names if name == "__pycache__" or name[0] == "." or Path(folder, name) == sweep
        ]

    originals = {Path(package): SOURCE_ROOT / package for package in _OWN_PACKAGES}
    originals |= {Path("drqv2/cfgs"): CONFIG_DIR, **dict(_user_modules(import_paths))}
    for place, original in originals.items():
        (copy / place).parent.mkdir(parents=True, exist_ok=True)
        if original.is_dir():
            shutil.copytree(original, copy / place, ignore=ignored, dirs_exist_ok=True)
        else:
            shutil.copy(original, copy / place)
    (copy / ORIGIN_FILE).write_text(json.dumps(code_origin()))


def running_from(copy: Path) -> dict[str, str]:
    """Return the environment variables that make Python import the copy, even inside the checkout."""
    paths = [str(copy), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    return {"PYTHONPATH": os.pathsep.join(dict.fromkeys(paths)), "PYTHONSAFEPATH": "1"}


def _user_modules(import_paths: Collection[str]) -> Iterator[tuple[Path, Path]]:
    """Yield (path in the copy, original) for each module imported from these folders or the current one."""
    roots = {Path.cwd(), *map(Path, import_paths)}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")  # getattr(module, ...) would load a lazy one
        if not isinstance(file, str) or name.partition(".")[0] in _OWN_PACKAGES:
            continue
        original = Path(file).parent if Path(file).name == "__init__.py" else Path(file)
        place = Path(*name.split(".")[:-1], original.name)
        if name.rpartition(".")[2] == original.stem and any(root / place == original for root in roots):
            yield place, original
