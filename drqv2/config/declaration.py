"""How a setting is declared, and settings by their dotted keys."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from drqv2.validation import field_types, is_model

Role = Literal["learning", "scoring", "operational"]


class Setting(NamedTuple):
    kind: Any
    default: Any
    meaning: str
    role: Role
    unused_with: tuple[str, ...]
    heading: str


def _field(role: Role, default: Any, meaning: str, *unused_with: str, heading: str = "") -> Any:
    """Declare a setting.

    Args:
        default: Or `...` if a file must give it.
        unused_with: Each is overrides, such as "save_snapshot=false", under which it has no effect.
        heading: Begins a section of config.yaml and of the docs.
    """
    notes: dict[str, Any] = {"role": role, "unused_with": unused_with, "heading": heading}
    return Field(default, description=meaning, json_schema_extra=notes)


learning = partial(_field, "learning")
"""A setting that changes what is learned, and so is fixed for a run."""
scoring = partial(_field, "scoring")
"""One that may change on a resume, but changes the scores, and so tells experiments apart."""
operational = partial(_field, "operational")
"""One that may change on a resume, and does not tell experiments apart."""


def declared(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, Setting]]:
    """Yield the settings of a model and of the groups in it, by dotted key."""
    for name, kind in field_types(model).items():
        if is_model(kind):
            yield from declared(kind, f"{prefix}{name}.")
        else:
            field: Any = model.model_fields[name]
            default = ... if field.is_required() else field.default
            yield prefix + name, Setting(kind, default, field.description, **field.json_schema_extra)


def is_within(key: str, group: str) -> bool:
    return key == group or key.startswith(f"{group}.")


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested settings as one mapping with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat
