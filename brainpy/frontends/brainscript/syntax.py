"""The syntax tree. Every expression remembers the token that stands for it in messages."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import dataclass_transform

from brainpy.errors import Span
from brainpy.source import SourceFile


@dataclass(frozen=True, eq=False)
class Script:
    """BrainScript text. `locate` maps an offset and a length in it to the user's file."""

    text: str
    locate: Callable[[int, int], Span]
    folders: tuple[Path, ...] = ()
    """The folders of this file and of those that include it, innermost first."""
    is_library: bool = False

    @staticmethod
    def of_file(text: str, path: str, folders: tuple[Path, ...] = ()) -> Script:
        return Script(text, SourceFile(path, text).span, folders)


@dataclass(eq=False)
class Place:
    """A token's position. Its line and column are worked out only when asked for."""

    script: Script
    offset: int
    length: int

    @cached_property
    def span(self) -> Span:
        return self.script.locate(self.offset, self.length)


def span_of(place: Place | None) -> Span | None:
    return place.span if place else None


@dataclass_transform(eq_default=False)
class _Fields:
    """Makes each subclass a dataclass."""

    def __init_subclass__(cls) -> None:
        dataclass(eq=False)(cls)


class Expression(_Fields):
    place: Place


class Literal(Expression):
    value: float | str | bool


class Name(Expression):
    name: str


class Member(_Fields):
    """`name = value`, in a record or among a call's arguments, or a parameter with its default."""

    place: Place
    name: str
    value: Expression


class RecordLiteral(Expression):
    members: list[Member]


class Items(Expression):
    """`a : b` or `[| a ; b |]`."""

    items: list[Expression]


class ArrayConstructor(Expression):
    first: Expression
    last: Expression
    element: Expression


class Lambda(Expression):
    name: str
    """The member it is written as, or empty."""
    parameters: tuple[str, ...]
    defaults: list[Member]
    body: Expression


class Application(Expression):
    function: Expression
    positional: list[Expression]
    named: list[Member]


class Select(Expression):
    record: Expression
    name: str


class Subscript(Expression):
    array: Expression
    index: Expression


class Unary(Expression):
    operator: str
    operand: Expression


class Binary(Expression):
    left: Expression
    operator: str
    right: Expression


class Conditional(Expression):
    condition: Expression
    then: Expression
    otherwise: Expression


class New(Expression):
    type_name: str
    arguments: Expression
