"""key=value command lines for the commands that are not configured through Hydra."""

import argparse
from collections.abc import Sequence
from typing import Any, TypeVar

from hydra.core.override_parser.overrides_parser import OverridesParser

from drqv2.config.overrides import quote_text
from drqv2.errors import UserError
from drqv2.validation import Model, check, describe, field_types, is_text, nearest

Arguments = TypeVar("Arguments", bound=Model)


def parse_arguments(model: type[Arguments], argv: Sequence[str], description: str) -> Arguments:
    """Read and check a command's arguments. The model's first field may be given without its name."""
    fields, kinds = model.model_fields, field_types(model)
    parser = argparse.ArgumentParser(
        description=description,
        epilog="keys:\n" + "\n".join(f"  {name:17}{field.description}" for name, field in fields.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("arguments", nargs="*", metavar="key=value")
    first, values = next(iter(fields)), dict[str, Any]()
    for argument in parser.parse_args(argv).arguments:
        name, equals, text = argument.partition("=")
        if (not equals or not name.isidentifier()) and first not in values:
            name, text = first, argument
        if name not in fields:
            raise UserError(f"there is no key {name!r}; try {nearest(name, fields)}")
        is_list = text.startswith("[") and "[list]" in describe(kinds[name])
        values[name] = text if is_text(kinds[name]) and not is_list else _parse_value(name, text)
    if first not in values and fields[first].is_required():
        raise UserError(f"{first}=PATH is required: {fields[first].description}")
    return check(model, values)


def _parse_value(key: str, text: str) -> Any:
    """Read a number, a flag, null or a [list] as the train command does. Anything else is text."""
    override = OverridesParser.create().parse_override(quote_text(f"{key}={text}"))
    return text if override.is_sweep_override() else override.value()
