"""Where a result came from: the code, the packages and the hardware."""

import hashlib
import json
import platform
import shlex
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

SOURCE_ROOT = Path(__file__).resolve().parents[2]
# A copy of the source that has no .git carries its `code_origin()` in this file, beside the packages.
ORIGIN_FILE = "drqv2-origin.json"
SIMULATOR = ("mujoco", "dm_control")
_PACKAGES = ("drqv2", "torch", "numpy", *SIMULATOR, "hydra-core", "zstandard")
_LONGEST_DIFF = 200_000


def code_origin() -> dict[str, str]:
    """The commit, the changes since, and a digest of the source, which is known even without git."""
    with suppress(FileNotFoundError):
        return json.loads((SOURCE_ROOT / ORIGIN_FILE).read_bytes())
    source = hashlib.sha256()
    for package in ("drqv2", "replay"):
        for path in sorted((SOURCE_ROOT / package).rglob("*.py")):
            source.update(path.read_bytes())
    digest = source.hexdigest()[:12]
    commit, diff = _git("rev-parse", "HEAD").strip() or _installed_commit(), _git("diff", "HEAD")
    label = f"{commit[:12]}+dirty.{digest}" if diff else commit[:12] or f"source.{digest}"
    return {"commit": commit, "diff": diff[:_LONGEST_DIFF], "digest": digest, "label": label}


def train_command() -> str:
    """The command that trains with this code, as it is typed in the working directory."""
    script = SOURCE_ROOT / "train.py"
    if not (script.exists() and (SOURCE_ROOT / "cfgs").is_dir()):  # an installed package has neither
        return "drqv2-train"
    return f"python {'train.py' if Path('train.py').resolve() == script else shlex.quote(str(script))}"


def package_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def describe_origin(renderer: str, gpu: str | None) -> dict[str, Any]:
    return {"code": code_origin(), "packages": package_versions(), "renderer": renderer, "gpu": gpu}


def simulator_change(origin: dict[str, Any]) -> str | None:
    """How this simulator differs from the one in `origin`, if it does."""
    then, now = origin["packages"], package_versions()
    changes = [
        f"{name} {then.get(name)}, not {now.get(name)}"
        for name in SIMULATOR
        if then.get(name) != now.get(name)
    ]
    return f"was trained with {' and '.join(changes)}; the physics and pixels may differ" if changes else None


def _installed_commit() -> str:
    """The commit that pip recorded (PEP 610), if it installed this copy from a git URL."""
    for package in metadata.distributions(name="drqv2", path=[str(SOURCE_ROOT)]):
        source = json.loads(package.read_text("direct_url.json") or "{}")
        return source.get("vcs_info", {}).get("commit_id", "")
    return ""


def _git(*arguments: str) -> str:
    if (SOURCE_ROOT / ".git").exists():  # or it would describe whatever project holds the environment
        with suppress(OSError, subprocess.SubprocessError):
            command = ["git", "-C", str(SOURCE_ROOT), *arguments]
            return subprocess.run(command, capture_output=True, check=True, timeout=20).stdout.decode(
                errors="replace"
            )
    return ""
