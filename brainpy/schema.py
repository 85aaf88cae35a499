"""Reading values by the type annotations of a dataclass: config options, and attributes in scripts and model files."""

import dataclasses
import re
import types
import typing
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple, get_args, get_origin

from brainpy.errors import BrainpyError


class Field(NamedTuple):
    """A field of a dataclass. `key` is its name in camelCase, as users write it."""

    name: str
    key: str
    annotation: Any
    required: bool


def _read_fields(cls: type) -> dict[str, Field]:
    hints, fields = typing.get_type_hints(cls), {}
    for field in dataclasses.fields(cls):
        key = re.sub("_(.)", lambda match: match[1].upper(), field.name)
        fields[field.name] = Field(field.name, key, hints[field.name], field.default is dataclasses.MISSING)
    return fields


fields_of: Callable[[type], dict[str, Field]] = cache(_read_fields)
"""Returns the fields of a dataclass by name, in their order."""


def alternatives(annotation: Any) -> list[Any]:
    """Return the members of a union other than `None`, or else the annotation alone."""
    if get_origin(annotation) is typing.Union:
        return [member for member in get_args(annotation) if member is not types.NoneType]
    return [annotation]


def is_optional(annotation: Any) -> bool:
    return types.NoneType in get_args(annotation)


class Converter(ABC):
    """Converts the values of one notation to annotated types: scalars, `Literal`, unions, and containers of these."""

    def convert(self, value: Any, annotation: Any) -> Any:
        """Return `value` as the annotated type. A union gives the first of its members that fits."""
        if value is None and is_optional(annotation):
            return None
        kinds = alternatives(annotation)
        if len(kinds) > 1:
            for kind in kinds:
                try:
                    return self.convert(value, kind)
                except BrainpyError:
                    continue
            raise self.mismatch(value, annotation)
        container, arguments = get_origin(kinds[0]), get_args(kinds[0])
        if container is None:
            return self.scalar(value, kinds[0])
        if container is Literal:
            return self.choice(value, arguments)
        elements = self.elements(value, container)
        # A config's `v*1000000` repeats one object, which is converted once.
        converted = {key: self.convert(each, arguments[0]) for key, each in {id(e): e for e in elements}.items()}
        return container(tuple(converted[id(element)] for element in elements))

    def choice(self, value: Any, choices: tuple[Any, ...]) -> Any:
        if value not in choices:
            raise self.mismatch(value, Literal[choices])
        return value

    def elements(self, value: Any, container: type) -> Sequence[Any]:
        if not isinstance(value, list):
            raise self.mismatch(value, container)
        return value

    @abstractmethod
    def scalar(self, value: Any, kind: type) -> Any:
        """Return `value` as a `kind`, or raise a `BrainpyError`."""

    @abstractmethod
    def mismatch(self, value: Any, annotation: Any) -> BrainpyError:
        """Return the error for a value that does not fit the annotation."""
