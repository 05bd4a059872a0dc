"""Strictly validated settings, and registries of the ones that are chosen by name."""

import re
from collections.abc import Iterator, Mapping
from importlib.metadata import entry_points
from typing import Annotated, Any, Generic, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ByteSize, ConfigDict, ValidationError, ValidationInfo, field_validator

from ftn_platform.errors import UserError, unknown

GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+")
"""Such as 20.000, which is twenty thousand in much of the world."""


def _whole_size(value: object) -> object:
    """Refuses the text that pydantic would read only the start of, such as the 1 of `1,5GB`."""
    if isinstance(value, float) and not value.is_integer():
        raise ValueError(f"{value} has no unit. Write it as {value}GB.")
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"\s*(\d*\.?\d+)\s*([kmgtp]i?)?b?\s*", value.replace("_", ""), re.IGNORECASE)
    if not match or GROUPED_NUMBER.fullmatch(match[1]):
        raise ValueError(f"{value!r} is not a clear size. Write it as 1.5GB or 1500MB, with no thousands separator.")
    return f"{match[1]}{match[2] or ''}B"


Size = Annotated[ByteSize, BeforeValidator(_whole_size)]
"""Bytes, given as a number or as text such as `1.5GB` or `512MiB`."""


class Settings(BaseModel):
    """Immutable values with no unknown keys."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        validate_default=True,
        use_attribute_docstrings=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _numbers_are_unambiguous(cls, value: object, info: ValidationInfo) -> object:
        """Refuses `true` for a number and `20.000` for a whole number, which pydantic would read as 1 and 20."""
        for item in value if isinstance(value, list | tuple) else [value]:
            grouped = isinstance(item, str) and GROUPED_NUMBER.fullmatch(item.strip())
            if (grouped or isinstance(item, bool)) and info.field_name in cls.model_fields:
                types = set(_leaf_types(cls.model_fields[info.field_name].annotation))
                if grouped and int in types and not types & {float, str}:
                    digits = str(item).replace(".", "")
                    raise ValueError(f"{item} is ambiguous for a whole number. If you mean {digits}, write that.")
                if not grouped and types & {int, float, ByteSize} and bool not in types:
                    raise ValueError(f"it takes a number, not {str(item).lower()}.")
        return value


def _leaf_types(annotation: object) -> Iterator[object]:
    """The plain types inside unions, tuples and the like."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is None:
        yield annotation
    elif origin is Literal:
        yield from map(type, arguments)
    else:
        for argument in arguments[:1] if origin is Annotated else arguments:
            yield from _leaf_types(argument)


class Named(Settings):
    """The settings of a network, method or task. A subclass gives `name` its default."""

    name: str


class Choice(Named):
    """The name of a network, method or task with unvalidated options, which `Registry.resolve` validates."""

    model_config = ConfigDict(extra="allow")


S = TypeVar("S", bound=Settings)
N = TypeVar("N", bound=Named)


def validate(schema: type[S], values: Mapping[str, Any], section: str = "") -> S:
    """`values` as a `schema`, or a `UserError` about the first key at fault."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        # A misspelt key also leaves the right one missing; the spelling is the cause.
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    prefix = f"{section}." if section else ""
    key = (prefix + ".".join(part for part in problem["loc"] if isinstance(part, str))).rstrip(".")
    if problem["type"] == "extra_forbidden":
        raise unknown("key", _first_leaf(key, problem["input"]), _keys(schema, prefix))
    if problem["type"] == "missing" and isinstance(problem["loc"][-1], str):
        raise UserError(f"{key} is not set. Pass {key}=…, or add it to the YAML file.")
    if problem["type"] == "value_error":
        raise UserError(f"{key}: {problem['ctx']['error']}")
    if problem["type"] == "missing":
        raise UserError(f"{key}: {problem['input']!r} has too few values.")
    if problem["input"] is None and problem["type"] != "literal_error":
        raise UserError(f"{key} cannot be unset, which is what null, None, ~ and no value mean. Give it a value.")
    if problem["type"] in ("int_parsing", "float_parsing"):
        form = "a whole number such as 20000" if problem["type"] == "int_parsing" else "a number such as 0.5 or 1e-4"
        raise UserError(f"{key}: Input should be {form}, with no commas or units, but it is {problem['input']!r}.")
    if problem["type"] == "tuple_type":
        raise UserError(f"{key} is a list, so it needs brackets: {key}=[{problem['input']}]")
    if problem["type"] == "model_type":
        raise UserError(f"{key} is a section, not a value. Set a key inside it, as in {key}.name=VALUE.")
    raise UserError(f"{key}: {problem['msg']}, but it is {problem['input']!r}.")


def _first_leaf(key: str, value: object) -> str:
    if isinstance(value, dict) and value:
        name, inner = next(iter(value.items()))
        return _first_leaf(f"{key}.{name}", inner)
    return key


def _keys(schema: type[BaseModel], prefix: str) -> Iterator[str]:
    for name, field in schema.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from _keys(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name


class Registry(Generic[N]):
    """The networks, methods or tasks that a pipeline can name.

    Other packages add theirs through the entry-point group `ftn_platform.SECTIONs`, and only the one named is imported.
    """

    def __init__(self, section: str, kind: type, *entries: type[N]) -> None:
        self.section, self._kind = section, kind
        self.entries = {entry.model_fields["name"].default: entry for entry in entries}

    def resolve(self, choice: Named | Mapping[str, Any]) -> N:
        """The entry that `choice` names, with its options checked and its defaults filled in."""
        values = choice.model_dump() if isinstance(choice, Named) else choice
        return validate(self.entries.get(values["name"]) or self._plug_in(values["name"]), values, self.section)

    def _plug_in(self, name: str) -> type[N]:
        points = entry_points(group=f"ftn_platform.{self.section}s")
        if name not in points.names:
            mistake = unknown(self.section, name, [*self.entries, *points.names])
            raise UserError(f"{mistake} If a plug-in provides it, install that.")
        try:
            entry = points[name].load()
        except Exception as error:
            raise UserError(f"The plug-in {points[name].value} cannot be imported: {error!r}.") from error
        if self._kind not in getattr(entry, "__mro__", ()) or entry.model_fields["name"].default != name:
            raise UserError(f"{points[name].value} must be a subclass of {self._kind.__name__} with name = '{name}'.")
        return self.entries.setdefault(name, entry)
