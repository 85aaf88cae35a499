"""MEL's names: abbreviated keywords, and `model.pattern` for nodes."""

from collections.abc import Iterable
from dataclasses import dataclass

from brainpy.errors import BrainpyError, suggest
from brainpy.frontends.ndl.draft import Draft
from brainpy.frontends.ndl.expander import Expander
from brainpy.frontends.ndl.scopes import CallResult, Reference, follow
from brainpy.frontends.ndl.syntax import Word
from brainpy.graph.node import Node


def abbreviated(word: Word, keywords: Iterable[str]) -> str | None:
    """Return the first keyword of which the word is the start, and at least half."""
    fitting = (each for each in keywords if each.lower().startswith(word.folded) and len(word.text) >= len(each) // 2)
    return next(fitting, None)


def keyword(word: Word, keywords: Iterable[str], kind: str) -> str:
    if found := abbreviated(word, keywords):
        return found
    raise BrainpyError(f"unknown {kind} '{word.text}'", word.span, suggest(word.text, keywords))


@dataclass
class Selector:
    """A node's name or a pattern with one `*`, in a model. Only patterns mind letter case."""

    model: Expander
    name: str
    word: Word

    @property
    def draft(self) -> Draft:
        return self.model.draft

    @property
    def is_pattern(self) -> bool:
        return "*" in self.name and self.name.lower() not in self.draft.nodes

    def matches(self) -> dict[Node, str]:
        """Find the nodes, of which there must be some, each with the text that the `*` stands for."""
        if not self.is_pattern:
            return {self._node(): ""}
        head, _, tail = self.name.partition("*")
        nodes = (node for _, node in sorted(self.draft.nodes.items()) if node.name.startswith(head))
        found = {
            node: rest[: len(rest) - len(tail)] for node in nodes if (rest := node.name[len(head) :]).endswith(tail)
        }
        if not found:
            hint = "a pattern has one '*', and minds letter case; brainpy inspect MODEL --nodes lists the names"
            raise BrainpyError(f"no node matches '{self.name}'", self.word.span, hint)
        return found

    def one(self) -> Node:
        node, *others = self.matches()
        if others:
            message = f"one node is needed here, but '{self.name}' matches {len(others) + 1}"
            raise BrainpyError(message, self.word.span, f"among them are '{node.name}' and '{others[0].name}'")
        return node

    def names_in(self, target: Selector) -> list[tuple[Node, str]]:
        """Pair each of the nodes with its name in the target. One node goes to each that a target pattern matches."""
        if not self.is_pattern:
            names = [node.name for node in target.matches()] if target.is_pattern else [target.name]
            return [(self._node(), name) for name in names]
        if "*" not in target.name:
            hint = f"give it a '*' too, which stands for the text that the one in '{self.name}' matches"
            raise BrainpyError(f"'{target.name}' is one name, but the source is a pattern", target.word.span, hint)
        return [(node, target.name.replace("*", text, 1)) for node, text in self.matches().items()]

    def _node(self) -> Node:
        if node := self.draft.nodes.get(self.name.lower()):
            return node
        # The script's own macro calls also go by their names.
        made = follow(Reference(Word(self.name, self.word.source, self.word.offset), self.model.top), to_result=True)
        if isinstance(made, CallResult) and made.node and made.node in self.draft:
            return made.node
        names = [node.name for node in self.draft.nodes.values()]
        inside = [name for name in names if name.lower().startswith(self.name.lower() + ".")]
        hint = f"a macro's nodes have longer names, such as '{inside[-1]}'" if inside else suggest(self.name, names)
        raise BrainpyError(f"the model has no node '{self.name}'", self.word.span, hint)
