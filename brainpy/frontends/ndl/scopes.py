"""What NDL's names stand for: numbers and texts, lists, nodes, and the expansions of macros."""

from dataclasses import dataclass, field
from functools import cached_property

from brainpy.errors import BrainpyError, Note, Span
from brainpy.frontends.ndl.syntax import Word
from brainpy.graph.node import Node

MAX_ALIASES = 1_000
"""How many names may lead, one to the next, to a value."""
MAX_CALLS_SHOWN = 3


@dataclass(eq=False)
class Reference:
    """A word in a scope. It is looked up only when it is used, so it may name a node of a later line."""

    word: Word
    scope: Scope


@dataclass(eq=False)
class ListValue:
    word: Word
    items: list[Binding]


@dataclass(eq=False)
class CallResult:
    """What a call made: a function's node, or a macro's scope with the result among its names."""

    word: Word
    """The name of the function or macro, where it is called."""
    scope: Scope
    name: str = ""
    node: Node | None = None
    body: Scope | None = None
    returned: Binding | None = None

    @property
    def full_name(self) -> str:
        return ".".join([*(call.name for call in reversed(self.scope.calls())), self.name])


Binding = Reference | ListValue | CallResult


@dataclass(eq=False)
class Scope:
    """The names of the top level or of one expansion of a macro, by their lower case."""

    parent: Scope | None = None
    call: CallResult | None = None
    symbols: dict[str, Binding] = field(default_factory=dict)
    definitions: dict[str, Word] = field(default_factory=dict)
    """Where each name is assigned, or is a parameter of the macro."""

    def calls(self) -> list[CallResult]:
        """List the macro calls that led here, innermost first."""
        calls, scope = [], self
        while scope.call:
            calls.append(scope.call)
            scope = scope.call.scope
        return calls

    def enclosing(self) -> list[Scope]:
        scopes = [self]
        while parent := scopes[-1].parent:
            scopes.append(parent)
        return scopes

    def find(self, folded: str) -> Binding | None:
        return next((scope.symbols[folded] for scope in self.enclosing() if folded in scope.symbols), None)

    def error(self, message: str, span: Span, hint: str | None = None) -> BrainpyError:
        return self.traced(BrainpyError(message, span, hint))

    @cached_property
    def notes(self) -> tuple[Note, ...]:
        """The macro calls that led here, as an error shows them."""
        calls = self.calls()
        shown = calls if len(calls) <= MAX_CALLS_SHOWN else [*calls[: MAX_CALLS_SHOWN - 1], calls[-1]]
        return tuple(Note(f"in this call of {call.word.text}", call.word.span) for call in shown)

    def traced(self, error: BrainpyError) -> BrainpyError:
        error.notes += self.notes
        return error


def follow(value: Binding, to_result: bool = False) -> Binding:
    """Follow names as far as they lead. A `Reference` that comes back is a number, a text or an unknown name.

    In `a.b`, b is a name inside the macro call a. Without `to_result` it stops at a call, and at the name of a call.
    """
    start, steps = value, 0
    members: list[str] = []
    asked = value
    while (steps := steps + 1) <= MAX_ALIASES:
        if isinstance(value, Reference):
            asked = asked if members else value
            found = value.scope.find(value.word.folded)
            if not found:
                head, *rest = value.word.folded.split(".")
                found = value.scope.find(head) if rest and to_result else None
                members += reversed(rest)
            if not found or (isinstance(found, CallResult) and not to_result):
                return asked
            value = found
        elif members:
            if not (isinstance(value, CallResult) and value.body and members[-1] in value.body.symbols):
                return asked
            value = value.body.symbols[members.pop()]
        elif to_result and isinstance(value, CallResult) and value.returned:
            value = value.returned
        else:
            return value
    message = f"'{start.word.text}' is defined in terms of itself, or through more than {MAX_ALIASES:,} other names"
    raise BrainpyError(message, start.word.span)
