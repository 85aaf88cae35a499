"""Option records: each option is declared once, and reading, hints and the reference all come from that."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, cast, dataclass_transform, get_args, get_origin

from brainpy.config.block import Block, Contents
from brainpy.config.schedule import Schedule
from brainpy.config.value import Value
from brainpy.errors import BrainpyError, Diagnostics, Span
from brainpy.files import as_output
from brainpy.schema import Converter, alternatives, fields_of, is_optional

RECORDS: list[type[Options]] = []
"""Every record that has been imported."""

IGNORED_KEYS: list[tuple[str, tuple[str, ...], str]] = []
"""Keys that are accepted and change nothing: a record's title, the keys, and why."""

_SCALARS: dict[Any, Callable[[Value], Any]] = {
    int: Value.integer,
    float: Value.real,
    bool: Value.boolean,
    str: lambda value: value.text,
    Path: Value.path,
    Value: lambda value: value,
}
_TYPE_NAMES = {int: "integer", float: "number", bool: "boolean", str: "text", Path: "path", Value: "text"}


@dataclass(frozen=True)
class Option:
    """The declaration of one key."""

    default: Any
    help: str
    key: str
    aliases: tuple[str, ...]
    extension: bool
    inherit: bool
    cosmetic: bool
    """It changes what is logged or kept, or where the work is done, but not the result."""
    output: bool
    """It is a path to write to, which a sweep moves into each run's folder."""
    minimum: float | None
    maximum: float | None
    name: str = ""
    """The record's field."""
    type: Any = None

    @property
    def required(self) -> bool:
        return self.default is MISSING and not self.record

    @property
    def record(self) -> type[Options] | None:
        """The record of its block, if the option is one."""
        kinds = alternatives(self.type)
        return next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Options)), None)

    @property
    def type_text(self) -> str:
        return _describe(self.type)

    @property
    def default_text(self) -> str | None:
        """The default as a config would spell it, if there is one."""
        return None if self.default is MISSING or self.default is None or self.record else _spell(self.default)


def option(
    default: Any = MISSING,
    *,
    help: str,
    key: str = "",
    aliases: Iterable[str] = (),
    extension: bool = False,
    inherit: bool = True,
    cosmetic: bool = False,
    output: bool = False,
    minimum: float | None = None,
    maximum: float | None = None,
) -> Any:
    """Declare a field of a record. Its key is its name in camelCase, and without a default it is required."""
    declared = Option(default, help, key, tuple(aliases), extension, inherit, cosmetic, output, minimum, maximum)
    return field(default=default, metadata={"option": declared})


@dataclass_transform(kw_only_default=True, frozen_default=True)
def options[Record: Options](title: str) -> Callable[[type[Record]], type[Record]]:
    """Make a subclass of `Options` a record, listed under `title` in the reference."""

    def register(record: type[Record]) -> type[Record]:
        record = dataclass(frozen=True, kw_only=True)(record)
        record.title = title
        RECORDS.append(record)
        return record

    return register


def cosmetic_keys() -> set[str]:
    """Return the keys, in lower case, that cannot change a result."""
    declared = (each.key for record in RECORDS for each in record.declared() if each.cosmetic)
    return {key.lower() for key in (*declared, *(name for _, names, _ in IGNORED_KEYS for name in names))}


def ignored_keys(title: str, names: Iterable[str], why: str) -> None:
    """Accept keys of CNTK's that cannot change results, given as a list or with blanks between them."""
    IGNORED_KEYS.append((title, tuple(names.split() if isinstance(names, str) else names), why))


@dataclass(frozen=True, kw_only=True)
class Options:
    """The values of a block's options, which remember where they were given."""

    title: ClassVar[str]

    origins: Mapping[str, Value] = field(default_factory=dict, repr=False, compare=False)
    block_span: Span | None = field(default=None, repr=False, compare=False)

    def given(self, name: str) -> bool:
        return name in self.origins

    def span(self, name: str) -> Span | None:
        """Return where the field's value was given, or else the block that lacks it."""
        return self.origins[name].span if name in self.origins else self.block_span

    @classmethod
    def key_of(cls, name: str) -> str:
        """Return the key that users write for a field."""
        return next(each.key for each in cls.declared() if each.name == name)

    @classmethod
    def declared(cls) -> tuple[Option, ...]:
        return _declared(cast(type, cls))

    @classmethod
    def read_from(cls, block: Block) -> Self:
        found = {each.name: _lookup(each, block) for each in cls.declared()}
        values: dict[str, Any] = {}
        diagnostics = Diagnostics()
        for each in cls.declared():
            with diagnostics.collecting():
                values[each.name] = _read(each, found[each.name], block)
        diagnostics.raise_any()
        origins = {name: value for name, value in found.items() if value and values[name] is not None}
        return cls(**values, origins=origins, block_span=block.span)


@cache
def _declared(record: type) -> tuple[Option, ...]:
    declared = []
    for member in dataclasses.fields(record):
        if each := member.metadata.get("option"):
            typed = fields_of(record)[member.name]
            declared.append(
                dataclasses.replace(each, name=typed.name, key=each.key or typed.key, type=typed.annotation)
            )
    return tuple(declared)


def _lookup(declared: Option, block: Block) -> Value | None:
    values = [block.get(key, inherit=declared.inherit) for key in (declared.key, *declared.aliases)]
    given = list(filter(None, values))
    if len(given) > 1 and given[0].text != given[1].text:
        raise BrainpyError(f"{given[0].key} and {given[1].key} are names of one setting", given[1].key_span, "keep one")
    return given[0] if given else None


def _read(declared: Option, value: Value | None, block: Block) -> Any:
    if record := declared.record:
        inner = block.optional_block(value.key, inherit=declared.inherit) if value else None
        if inner is None and is_optional(declared.type):
            return None
        return record.read_from(inner or Block(declared.key, block.span, Contents()))
    empty = value is not None and not value.parts[0].string
    if declared.required and (value is None or empty):
        raise block.missing(declared.key, declared.help)
    if value is None or (empty and Path in alternatives(declared.type)):
        if declared.default_text is not None:
            block.contents.defaults[declared.key] = declared.default_text
        return declared.default
    return _OptionConverter(declared).convert(value, declared.type)


@dataclass
class _OptionConverter(Converter):
    declared: Option

    def choice(self, value: Value, choices: tuple[str, ...]) -> str:
        return value.choice(choices)

    def elements(self, value: Value, container: type) -> Sequence[Value]:
        if not (elements := value.elements()) and container is Schedule:
            raise value.mistake("at least one value")
        return elements

    def scalar(self, value: Value, kind: type) -> Any:
        result, minimum, maximum = _SCALARS[kind](value), self.declared.minimum, self.declared.maximum
        if kind in (int, float):
            if minimum is not None and result < minimum:
                raise value.mistake(f"at least {minimum}")
            if maximum is not None and result > maximum:
                raise value.mistake(f"at most {maximum}")
        return as_output(result) if self.declared.output else result

    def mismatch(self, value: Value, annotation: Any) -> BrainpyError:
        return value.mistake(f"one of: {_describe(annotation)}")


def _describe(kind: Any) -> str:
    kinds = alternatives(kind)
    if len(kinds) > 1:
        return " or ".join(_describe(member) for member in kinds)
    kind, origin = kinds[0], get_origin(kinds[0])
    if origin is Literal:
        return " or ".join(filter(None, get_args(kind)))
    if origin in (tuple, Schedule):
        return f"{_describe(get_args(kind)[0])}, {'per epoch' if origin is Schedule else 'array'}"
    return _TYPE_NAMES.get(kind, "block")


def _spell(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and math.isinf(value):
        return "1#INF" if value > 0 else "-1#INF"
    if isinstance(value, str | Path):
        return f'"{value}"'.replace("\n", "\\n")
    if isinstance(value, tuple):
        return "(" + ":".join(str(element) for element in value) + ")"
    return str(value)
