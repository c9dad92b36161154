"""Constrained types for settings and arguments, and pydantic's errors as one line that names the key."""

import difflib
import inspect
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, wraps
from numbers import Real
from os import PathLike, fspath
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin, get_type_hints

from annotated_types import GroupedMetadata, Interval, Le, Predicate
from pydantic import (
    AfterValidator,
    AllowInfNan,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Strict,
    TypeAdapter,
    ValidationError,
    WrapValidator,
)

from drqv2.errors import UserError

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class Model(BaseModel):
    """A frozen group of settings that refuses unknown keys. Build it with `check`."""

    model_config = ConfigDict(frozen=True, extra="forbid", validate_default=True, defer_build=True)


@dataclass(frozen=True, eq=False)
class Accepts(GroupedMetadata):
    """Metadata for `Annotated`: pydantic constraints, and the words for them in errors and docs.

    A validator that raises `ValueError("is empty")` gives the error "KEY is empty".
    """

    words: str
    constraints: tuple[Any, ...] = ()
    largest: float | None = None
    is_text: bool = False
    """Whether the value stays as typed, even if it looks like a number."""

    def __iter__(self) -> Iterator[Any]:
        yield from self.constraints


def whole(smallest: int, largest: int = 10**12) -> Accepts:
    constraints = Strict(), Interval(ge=smallest, le=largest), BeforeValidator(_as_int)
    return Accepts(f"a whole number of at least {smallest}", constraints, largest)


def number(words: str, largest: float = 1e30, **bounds: float) -> Accepts:
    """A finite number within `bounds` (gt, ge, lt, le). The default `largest` is well inside float32."""
    constraints = (
        Strict(),
        AllowInfNan(False),
        Interval(**bounds),
        Le(min(largest, bounds.get("le", largest))),
    )
    return Accepts(words, (*constraints, WrapValidator(_unconverted)), largest)


def _unconverted(value: Any, validate: Callable[[Any], Any]) -> Any:
    validate(value)
    return value  # 1 stays 1, as stored configs have it


def _as_int(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,30}", value):  # Hydra reads 010 as text
        return int(value)
    is_number = isinstance(value, Real) and not isinstance(value, bool) and abs(value) != math.inf
    return int(value) if is_number and value % 1 == 0 else value


def _as_text(value: Any) -> Any:
    return fspath(value) if isinstance(value, PathLike) else str(value) if isinstance(value, Real) else value


def _expanded(name: str) -> Path:
    if not name.strip():
        raise ValueError("is empty, and must be a path; is a shell variable not set?")
    if "\0" in name or any(len(part.encode(errors="replace")) > 255 for part in name.split("/")):
        raise ValueError(f"must be a path whose parts have at most 255 bytes and no NUL, not {name!r}")
    try:
        return Path(name).expanduser()
    except RuntimeError:
        user = name.partition("/")[0]
        raise ValueError(
            f"is {name}, but {user} is no user's home; for that folder, write ./{name}"
        ) from None


def _as_path(value: Any) -> Any:
    return _expanded(name) if isinstance(name := _as_text(value), str) else value


def _absolute(value: Any) -> Any:
    return str(value.absolute()) if isinstance(value, Path) else value


_FLAG = Strict(), BeforeValidator(lambda value: bool(value) if value in (True, False) else value)
_PATH = Accepts("a path", (BeforeValidator(_as_path),), is_text=True)
_DEVICE = re.compile(r"auto|cpu|cuda(:(0|[1-9]\d?))?")
_HAS_TARGET = Predicate(lambda node: isinstance(node.get("_target_"), str))
LOWER_CASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)

Count = Annotated[int, whole(1)]
Natural = Annotated[int, whole(0)]
LayerWidth = Annotated[int, whole(1, 16_384)]
Positive = Annotated[float, number("a positive number", gt=0)]
NotNegative = Annotated[float, number("0 or a positive number", ge=0)]
Fraction = Annotated[float, number("above 0 and at most 1", gt=0, le=1)]
Share = Annotated[float, number("from 0 to 1", ge=0, le=1)]
Flag = Annotated[bool, Accepts("true or false", _FLAG)]
Text = Annotated[str, Accepts("text", (BeforeValidator(_as_text),), is_text=True)]
UserPath = Annotated[Path, _PATH]
"""A path with its ~ expanded."""
AbsolutePath = Annotated[str, BeforeValidator(_absolute), _PATH]
"""The same as absolute text, so that a run that is resumed from elsewhere finds it."""
Device = Annotated[str, Accepts("auto, cpu, cuda or cuda:N", (Predicate(_DEVICE.fullmatch), LOWER_CASE))]  # type: ignore[arg-type]
Component = Annotated[dict[str, Any], Accepts("a mapping with a _target_", (_HAS_TARGET,))]


def then(function: Callable[[Any], Any], words: str) -> Accepts:
    """Pass the value through `function`, which may convert it or raise."""
    return Accepts(words, (AfterValidator(function),))


def check(kind: Any, value: Any, key: str = "") -> Any:
    """Return `value` as the type or model `kind` converts it, or raise a `UserError` that names `key`."""
    try:
        return _adapter(kind).validate_python(value)
    except ValidationError as error:
        raise UserError(_one_line(error, kind, value, key)) from None


def checks_arguments(
    prefix: str = "",
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Decorate a function to `check` each argument that has a constrained type, as `prefix` + its name."""

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        signature = inspect.signature(function)
        parameters = signature.parameters.values()
        kinds = {each.name: each.annotation for each in parameters}
        takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters)
        required = [each.name for each in parameters if each.default is each.empty and str(each)[0] != "*"]

        @wraps(function)
        def checked(*args: Any, **kwargs: Any) -> Result:
            if not takes_any and (unknown := sorted(kwargs.keys() - kinds.keys())):
                raise UserError(_unknown(unknown[0], kinds, prefix))
            call = signature.bind_partial(*args, **kwargs)
            if missing := [name for name in required if name not in call.arguments]:
                raise UserError(f"{prefix}{missing[0]} is not set")
            for name, value in call.arguments.items():
                if any(_parts(kinds[name])):
                    call.arguments[name] = check(kinds[name], value, prefix + name)
            return function(*call.args, **call.kwargs)

        return checked

    return decorate


def field_types(model: type[BaseModel]) -> dict[str, Any]:
    """Return the type of each field, as it was written."""
    hints = get_type_hints(model, include_extras=True)
    return {name: hints[name] for name in model.model_fields}


def is_model(kind: Any) -> bool:
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, BaseModel)


def is_text(kind: Any) -> bool:
    return any(part.is_text for part in _parts(kind))


def describe(kind: Any, with_limits: bool = False) -> str:
    """Return what a type accepts, in words."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        accepts = next((each for each in reversed(arguments) if isinstance(each, Accepts)), None)
        if accepts and with_limits and accepts.largest and accepts.largest < 10**12:
            return f"{accepts.words}, up to {accepts.largest:,}"
        return accepts.words if accepts else describe(arguments[0], with_limits)
    if origin in (Union, UnionType):
        ordered = sorted(arguments, key=lambda each: each is not NoneType and get_origin(each) is not Literal)
        return " or ".join(describe(each, with_limits) for each in ordered)
    if origin is list:
        return f"a [list], each item {describe(arguments[0], with_limits)}"
    if origin is Literal:
        return " or ".join(map(str, arguments))
    if is_model(kind):
        return "a group of settings"
    return {NoneType: "null", dict: "a mapping", str: "text"}.get(origin or kind, "a value")


def nearest(name: str, names: Mapping[str, Any] | list[str], prefix: str = "") -> str:
    """Return the names that are most like `name`, or all of them, joined by "or"."""
    return " or ".join(prefix + each for each in difflib.get_close_matches(name, names) or names)


def _unknown(name: str, names: Mapping[str, Any], prefix: str) -> str:
    known = [each for each in names if each != "self"]
    return f"there is no setting {prefix}{name}; try {nearest(name, known, prefix)}"


def _parts(kind: Any) -> Iterator[Accepts]:
    for each in get_args(kind):
        yield from [each] if isinstance(each, Accepts) else _parts(each)


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _one_line(error: ValidationError, kind: Any, value: Any, key: str) -> str:
    first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")  # a typo explains more
    depth = 0
    for name in map(str, first["loc"]):  # down through the models, to the field
        if not is_model(kind):
            break
        prefix, kinds = f"{key}." if key else "", field_types(kind)
        if name not in kinds:
            return _unknown(name, kinds, prefix)
        if name not in value:
            return f"{prefix}{name} is not set"
        key, kind, value, depth = prefix + name, kinds[name], value[name], depth + 1
    # A union has an error for each of its members.
    for each in (each for each in error.errors() if each["loc"][:depth] == first["loc"][:depth]):
        if each["type"] == "value_error":
            return f"{key} {each['ctx']['error']}".strip()
        if each["type"] == "less_than_equal":
            return f"{key} must be at most {each['ctx']['le']:,}, not {each['input']!r}"
    return f"{key} must be {describe(kind)}, not {value!r}"
