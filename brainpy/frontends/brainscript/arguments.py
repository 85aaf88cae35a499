"""Reads values of the expected type, with errors that say what was found instead."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from brainpy.errors import BrainpyError, Span, suggest
from brainpy.frontends.brainscript.machine import Machine
from brainpy.frontends.brainscript.syntax import Place, span_of
from brainpy.frontends.brainscript.values import Array, Closure, Evaluation, NetworkValue, RecordValue, describe
from brainpy.graph.node import Node

MAX_WHOLE_NUMBER = 2**53
"""Beyond it, a double skips whole numbers."""
KINDS: dict[type, str] = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "a string",
    Node: "a node",
    Array: "an array",
    RecordValue: "a record",
    Closure: "a function",
    NetworkValue: "a network",
}


def expect[T](value: Any, kind: type[T], what: str, place: Place | None = None) -> T:
    """Return `value` as a `kind`, or raise an error that calls it `what`."""
    if type(value) is kind:
        return value
    if kind is int and type(value) is float and value.is_integer() and abs(value) <= MAX_WHOLE_NUMBER:
        return int(value)  # type: ignore[return-value]
    message = f"{what} must be {KINDS[kind]}, not {describe(value)}"
    raise BrainpyError(message, span_of(place), mismatch_hint(value, kind))


def mismatch_hint(value: Any, kind: type) -> str | None:
    if kind is Node and isinstance(value, Closure):
        return "a layer is a function: apply it to its input, as in DenseLayer {10} (x)"
    if kind is Node and isinstance(value, RecordValue):
        return "select one of its members: " + ", ".join(name for name in value.members if not name.startswith("_"))
    if kind in (Node, Closure) and isinstance(value, Array) and value.elements:
        return "an array within an array stays nested: (a : b) : c has three elements, but pair : c has two"
    if kind in (Node, Closure) and isinstance(value, str) and value.isidentifier():
        return f"name {KINDS[kind]} without quotes, in the letter case of its definition"
    if kind is Node and isinstance(value, float):
        return "Constant (value) makes a node of a number"
    if kind is int and isinstance(value, Node):
        return "Floor, Sqrt and the like make nodes; compute sizes with + - * /, IntDiv and Mod"
    if kind is int and isinstance(value, float):
        return "IntDiv (a, b) divides without a remainder"
    return None


def placed(work: Evaluation, site: Place | None) -> Evaluation:
    """Run an evaluation, and place at `site` those of its errors that have no place."""
    try:
        return (yield from work)
    except BrainpyError as error:
        raise error.at(span_of(site)) from None


def flatten(machine: Machine, value: Any, what: str) -> Evaluation:
    """List the elements of nested arrays, in order. Any other value counts as one element."""
    flat: list[Any] = []
    waiting = [value]
    while waiting:
        item = yield waiting.pop()
        if isinstance(item, Array):
            machine.charge(len(item.elements))
            waiting += reversed(item.from_zero(what))
        else:
            flat.append(item)
    return flat


@dataclass(frozen=True, slots=True)
class Request:
    """One `new Type {...}`. Its keys may also come from the scopes around the record."""

    machine: Machine
    type_name: str
    record: RecordValue
    path: str
    site: Place | None
    from_library: bool

    @property
    def span(self) -> Span | None:
        return span_of(self.site)

    def get(self, key: str, kind: type | None = None) -> Evaluation:
        thunk = self.record.find(key)
        if thunk is None:
            raise BrainpyError(f"new {self.type_name} needs '{key}'")
        value = yield thunk
        return value if kind is None else expect(value, kind, f"'{key}'")

    def optional(self, key: str, kind: type, default: Any) -> Evaluation:
        return (yield from self.get(key, kind)) if self.record.find(key) else default

    def choice(self, key: str, choices: Collection[str]) -> Evaluation:
        word = yield from self.get(key, str)
        if word not in choices:
            raise BrainpyError(f"'{key}' cannot be '{word}'", hint=suggest(word, choices))
        return word

    def flat(self, key: str, kind: type) -> Evaluation:
        items = yield from flatten(self.machine, (yield from self.get(key)), f"'{key}'")
        return [expect(item, kind, f"'{key}'") for item in items]
