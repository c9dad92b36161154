"""key=value command lines for the commands that are not configured through Hydra."""

import argparse
import difflib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from drqv2.config.rules import Rule
from drqv2.errors import UserError

_WORDS = {"true": True, "false": False, "null": None}


class Key(NamedTuple):
    rule: Rule
    default: Any
    help: str
    is_text: bool = False  # taken as typed, even if it looks like a number


def parse_keys(argv: Sequence[str], keys: Mapping[str, Key], description: str) -> dict[str, Any]:
    """The first key is required, and may be given without its name."""
    parser = argparse.ArgumentParser(
        description=description,
        epilog="keys:\n" + "\n".join(f"  {name:15}{key.help}" for name, key in keys.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("arguments", nargs="*", metavar="key=value")
    first = next(iter(keys))
    values = {name: key.default for name, key in keys.items()}
    for argument in parser.parse_args(argv).arguments:
        name, equals, text = argument.partition("=")
        if (not equals or not name.isidentifier()) and values[first] is None:
            name, text = first, argument
        if name not in keys:
            near = difflib.get_close_matches(name, keys) or keys
            raise UserError(f"there is no key {name!r}; try {' or '.join(near)}")
        values[name] = keys[name].rule(name, text if keys[name].is_text else _value(text))
    if values[first] is None:
        raise UserError(f"{first}=PATH is required: {keys[first].help}")
    return values


def _value(text: str) -> Any:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return _WORDS.get(text.lower(), text)
