"""The values of expressions. Numbers are floats; strings, booleans and nodes are Python's and the graph's."""

import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from brainpy.errors import BrainpyError
from brainpy.frontends.brainscript.syntax import Place, span_of
from brainpy.graph.node import Network, Node

MAX_NAME_LENGTH = 1_000
"""Longer node names are cut to a tenth and given a checksum, so that deep recursion needs linear memory."""
MAX_STRING_SHOWN = 60

Evaluation = Generator[Any, Any, Any]
"""A computation for `Machine.run`. It yields a thunk, other work or a value, and is sent the value of that."""


@dataclass(eq=False, slots=True)
class Thunk:
    """A value that is computed when first asked for, and at most once."""

    compute: Callable[..., Any] | None
    arguments: tuple = ()
    label: str = ""
    place: Place | None = None
    running: bool = False
    value: Any = None

    @staticmethod
    def of(value: Any) -> Thunk:
        return Thunk(None, value=value)


@dataclass(eq=False, slots=True)
class RecordValue:
    """A record, or the arguments of a call. Either is also the scope of the expressions within it."""

    members: dict[str, Thunk]
    parent: RecordValue | None = None
    site: Place | None = None
    """The user's call that library code in this scope works for."""
    namespace: str = ""
    """Its full name, if it is a record of the library such as `BS.Loop`."""

    def find(self, name: str) -> Thunk | None:
        scope: RecordValue | None = self
        while scope is not None:
            if name in scope.members:
                return scope.members[name]
            scope = scope.parent
        return None

    def visible_names(self) -> Iterator[str]:
        scope: RecordValue | None = self
        while scope is not None:
            yield from scope.members
            scope = scope.parent


@dataclass(eq=False, slots=True)
class Array:
    elements: list[Thunk]
    first: int = 0

    @staticmethod
    def of(values: Iterable[Any]) -> Array:
        return Array([Thunk.of(value) for value in values])

    def from_zero(self, purpose: str) -> list[Thunk]:
        if self.first != 0:
            raise BrainpyError(f"{purpose} needs an array that starts at index 0, and this one starts at {self.first}")
        return self.elements


@dataclass(eq=False, slots=True)
class Closure:
    """A function with the scope that it was defined in."""

    name: str
    parameters: tuple[str, ...]
    body: Callable[[dict[str, Thunk], str, Place | None], Any]
    """Evaluates a call, given all the arguments by name, the caller's path and the site."""
    defaults: dict[str, Thunk] = field(default_factory=dict)
    site: Place | None = None
    """The user's call that made it, if the library did: the `DenseLayer {...}` of a layer."""

    def apply_to(self, argument: Any, path: str, site: Place | None) -> Any:
        """Call a function that must have exactly one positional parameter."""
        if len(self.parameters) != 1:
            message = f"a function of one argument is needed here, but {describe(self)} takes {len(self.parameters)}"
            raise BrainpyError(message, span_of(site))
        return self.body({**self.defaults, self.parameters[0]: Thunk.of(argument)}, path, self.site or site)


class NetworkValue:
    """A network, which is also a record of its nodes under the names they had when it was made."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.by_name = {node.name: node for node in network.nodes}
        self._by_key = {name.replace(".", "_"): node for name, node in self.by_name.items()}
        self._by_folded_name = {name.lower(): node for name, node in self.by_name.items()}

    def find(self, name: str) -> Node | None:
        return self._by_folded_name.get(name.lower()) or self._by_key.get(name)


def describe(value: Any) -> str:
    """Describe a value for a message."""
    match value:
        case bool():
            return f"the boolean {str(value).lower()}"
        case float():
            return f"the number {value:.15g}"
        case str():
            return f"the string '{value[:MAX_STRING_SHOWN]}'"
        case Node():
            return f"the {value.op.name} node '{value.name}'"
        case Closure():
            made_by_library = value.site is not None
            return f"the function '{value.name}'" if value.name and not made_by_library else "a function"
        case Array():
            return f"an array of {len(value.elements)}" if value.elements else "an empty array (None)"
    return "a record" if isinstance(value, RecordValue) else "a network"


def extend_path(path: str, step: str) -> str:
    """Name a part of the expression that is named `path`. Nodes are named by these paths."""
    if len(path) > MAX_NAME_LENGTH:
        path = f"{path[: MAX_NAME_LENGTH // 10]}.{zlib.crc32(path.encode(errors='replace')):08x}"
    return f"{path}.{step}" if path and step[0] != "[" else path + step
