"""Rewrite command-line overrides so that Hydra reads them as the user meant them."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from drqv2.config.files import CONFIG_DIR
from drqv2.config.schema import is_text_key
from drqv2.envs import canonical_task_name
from drqv2.errors import UserError
from drqv2.validation import UserPath, check

ConfigDir = str | Path | None

_LONGEST_NAME = 100
# Quoted text and interpolations, which stay as they are, and the bare words between separators.
_SKIPPED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|\$\{[^}]*\}"""
_LIST_ITEM = re.compile(_SKIPPED + r"""|(?P<word>(?:\\.|[^][,()'"$])+)""")
_DICT_ITEM = re.compile(_SKIPPED + r"""|(?P<word>(?:\\.|[^][,()'"${}:])+)""")


def override_key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def is_hydra_key(key: str) -> bool:
    return re.match(r"hydra\b", key) is not None


def own_folder(config_dir: ConfigDir) -> Path | None:
    """Return the absolute path of --config-dir."""
    folder = None if config_dir is None else check(UserPath, config_dir, "--config-dir").absolute()
    if folder and not folder.is_dir():
        raise UserError(f"--config-dir {config_dir} is not a folder")
    return folder


def run_name(overrides: Sequence[str]) -> str:
    """Return one safe folder name for these overrides, whatever they contain."""
    text = ",".join(override for override in overrides if not is_hydra_key(override_key(override)))
    name = re.sub(r"[^A-Za-z0-9=,._+-]+", "_", text.replace("'", "")) or "default"
    if len(name) > _LONGEST_NAME:
        name = f"{name[: _LONGEST_NAME - 9]}-{hashlib.sha256(ascii(text).encode()).hexdigest()[:8]}"
    return name


def normalize_overrides(overrides: Sequence[str], config_dir: ConfigDir = None) -> list[str]:
    """Spell task names as their files do, and quote the text that Hydra would refuse or read as a number.

    Normalizing twice changes nothing more. Raises `UserError` for an argument that is not key=value.
    """
    if isinstance(overrides, str) or not all(isinstance(override, str) for override in overrides):
        raise UserError(f"overrides must be a list of key=value strings, not {overrides!r}")
    folders = [CONFIG_DIR, *filter(None, [own_folder(config_dir)])]
    spelled = [_spell_task(override, folders) for override in overrides]
    for given, result in zip(overrides, spelled, strict=True):
        names = [each for each in overrides if override_key(each) == "task_name" and each != result]
        if names and override_key(given) != override_key(result) == "task_name":
            raise UserError(f"{given} and {names[-1]} both choose the environment; give only one")
    # gymnasium.make and the launchers check their own keys, so none of these needs a +.
    return [quote_text(re.sub(r"^(env\.kwargs\b|hydra\.launcher\.)", r"++\1", each)) for each in spelled]


def _spell_task(override: str, folders: Sequence[Path]) -> str:
    """A task that has no file is chosen by `task_name`."""
    key, _, value = override.partition("=")
    if key not in ("task", "task@_global_") or "(" in value:  # glob(*) and its like are Hydra's
        return override
    files = {path.stem for folder in folders for path in folder.glob("task/*.y*ml")}
    names = [name.strip("'\" ") for name in value.split(",")]
    try:
        names = [name if name in files else canonical_task_name(name) for name in names]
    except UserError:  # it may be on hydra.searchpath; if not, composing says so
        return f"task={value}"
    is_sweep = len(names) > 1  # each job's task is spelled again, so those that have a file keep it
    return f"{'task' if is_sweep or files.issuperset(names) else 'task_name'}={','.join(names)}"


def quote_text(override: str) -> str:
    key, equals, value = override.partition("=")
    try:
        OverridesParser.create().parse_override(override)
    except HydraException as error:
        if not equals:
            raise UserError(f"{override!r} is not an override, which looks like key=value") from None
        if value.startswith(("[", "{")) and not is_text_key(override_key(key)):
            raise UserError(f"{override} cannot be read: {str(error).splitlines()[0]}") from None
        if override_key(key) == "import_paths" and value.startswith("[") and value.endswith("]"):
            items = (_quoted(item.strip("'\" ")) for item in value[1:-1].split(","))
            return f"{key}=[{','.join(items)}]"
        return f"{key}={_quoted(value)}"  # such as linear(1,0.1,5) or it's
    is_function = re.match(r"(?!choice\()\w+\(", value)
    if is_function or not equals or not is_text_key(override_key(key)):
        return override
    return f"{key}={(_DICT_ITEM if value.startswith('{') else _LIST_ITEM).sub(_quote_number, value)}"


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _quote_number(match: re.Match[str]) -> str:
    """Quote a word such as 1.10, 2026_12_26 or true, which would come back spelled another way."""
    word = (match["word"] or "").strip()
    with suppress(HydraException):
        value = OverridesParser.create().parse_override(f"key={word}").value()
        if isinstance(value, int | float) and str(value) != word:
            return f"'{word}'"
    return match[0]
