"""Blocks of keys, and lookup through the blocks that enclose them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from brainpy.config.brackets import is_bracketed
from brainpy.config.syntax import Item, parse_items
from brainpy.config.value import Value
from brainpy.config.variables import REFERENCE, Variables
from brainpy.errors import NEAR_MISS, BrainpyError, Note, Span, nearest
from brainpy.source import SourceText


class Readable[Record](Protocol):
    """A class of option records."""

    def read_from(self, block: Block) -> Record: ...


@dataclass(eq=False)
class Contents:
    """A block's keys and what has been asked of them. Commands that inherit one block share this."""

    items: dict[str, Item] = field(default_factory=dict)
    """The last assignment of each key, by the key in lower case; likewise the other tables."""
    values: dict[str, Value] = field(default_factory=dict)
    fetched: set[str] = field(default_factory=set)
    asked: dict[str, str] = field(default_factory=dict)
    """The keys that would be understood here: those sought from this block or one inside it."""
    hidden_by: dict[str, tuple[Block, Value]] = field(default_factory=dict)
    """Keys that an inner block answered itself."""
    defaults: dict[str, str] = field(default_factory=dict)
    """The built-in defaults that were used, as config text."""
    opened: dict[str, list[Block]] = field(default_factory=dict)
    """The values that were read as a block or an array of blocks."""

    @staticmethod
    def of(items: Iterable[Item]) -> Contents:
        contents = Contents()
        parts: dict[str, list[SourceText]] = {}
        for item in items:
            folded = item.key.string.lower()
            if item.value.string.startswith("[") and folded in parts and is_bracketed(parts[folded][0].string):
                parts[folded].append(item.value)
            else:
                parts[folded] = [item.value]
                contents.items[folded] = item
        for folded, item in contents.items.items():
            contents.values[folded] = Value(item.key.string, item.key.span, tuple(parts[folded]))
        return contents


class Block:
    """Keys with values. Keys ignore case, and one that is missing is sought in the enclosing blocks."""

    def __init__(self, name: str, span: Span | None, contents: Contents, parent: Block | None = None) -> None:
        self.name = name
        self.span = span
        self.contents = contents
        self.parent = parent
        self._used: dict[str, Value | list[Block]] = {}
        """What has been fetched through this block, wherever it was found."""

    def used_settings(self) -> Iterator[tuple[str, str]]:
        """List the text of each value that has been fetched through this block, by its path, such as `SGD.useNAG`."""
        for used in self._used.values():
            if isinstance(used, Value):
                yield f"{self.name}.{used.key}", " ".join(part.string for part in used.parts)
            else:
                yield from ((f"{self.name}.{key}", text) for block in used for key, text in block.used_settings())

    def enclosing(self) -> Iterator[Block]:
        """Yield this block, then those around it."""
        block: Block | None = self
        while block:
            yield block
            block = block.parent

    def local_keys(self) -> list[str]:
        return [value.key for value in self.contents.values.values()]

    def peek(self, folded_key: str) -> Value:
        """Return one of this block's values, without noting it as used."""
        return self.contents.values[folded_key]

    def get(self, key: str, *, inherit: bool = True) -> Value | None:
        """Return the value of `key`, or None where it is missing or says `default`."""
        found = self._find(key, inherit)
        return found[1] if found else None

    def require(self, key: str) -> Value:
        value = self.get(key)
        if value is None or not value.parts[0].string:
            raise self.missing(key)
        return value

    def block(self, key: str) -> Block:
        """Open a block that must exist. Wherever it is found, it sees the keys of this one."""
        found = self._find(key, inherit=True)
        if not found:
            raise self.missing(key)
        return self._open(*found)

    def optional_block(self, key: str, *, inherit: bool = True) -> Block | None:
        """Open a block that may be missing. An outer scalar, like `parallelTrain = true`, is not it."""
        found = self._find(key, inherit)
        if not found or not found[1].parts[0].string or (found[0] is not self and not found[1].is_block):
            return None
        return self._open(*found)

    def blocks(self, key: str, *, inherit: bool = True) -> list[Block]:
        """Open an array of blocks, `({...}:{...})`. A single block is an array of one, a missing key of none."""
        found = self._find(key, inherit)
        if not found:
            return []
        owner, value = found
        if value.is_block and value.parts[0].string[1:].lstrip()[:1] not in "[{()}]|;:":
            return [self._open(owner, value)]
        if key.lower() not in owner.contents.opened:
            owner.contents.opened[key.lower()] = [
                self._parse(f"{value.key}[{index}]", element.span, element)
                for index, element in enumerate(value.elements())
            ]
        blocks = [Block(block.name, block.span, block.contents, self) for block in owner.contents.opened[key.lower()]]
        self._used[key.lower()] = blocks
        return blocks

    def borrow(self, value: Value) -> Block:
        """Open another command's block for a few of its keys. The others are not reported as unused."""
        return self._parse(value.key, value.key_span, value)

    def read[Record](self, record: Readable[Record]) -> Record:
        """Return the options that `record` declares, converted and checked."""
        return record.read_from(self)

    def substitute(self, text: SourceText) -> SourceText:
        """Replace each `$name$` in a file's text by the value that this block sees for that key."""
        values = {key: value for block in [*self.enclosing()][::-1] for key, value in block.contents.values.items()}
        values |= {name.lower(): value for name in set(REFERENCE.findall(text.string)) if (value := self.get(name))}
        return Variables(values).fill(text)

    def missing(self, key: str, purpose: str | None = None) -> BrainpyError:
        """Make the error for a required key, pointing at its misspelling if there is one."""
        message = f"'{key}' is missing from {self}"
        for block in self.enclosing():
            contents = block.contents
            if given := contents.values.get(key.lower()):
                return BrainpyError(f"'{key}' needs a value", given.key_span, purpose)
            unknown = (value.key for folded, value in contents.values.items() if folded not in contents.asked)
            if close := nearest(key, unknown, NEAR_MISS):
                note = Note(f"'{close}' is not a setting", contents.values[close.lower()].key_span)
                return BrainpyError(message, self.span, f"did you mean '{key}'?", [note])
        return BrainpyError(message, self.span, f"add {key} = ...  # {purpose}" if purpose else f"add {key} = ...")

    def __str__(self) -> str:
        return f"the block '{self.name}'" if self.name else "the config"

    def _find(self, key: str, inherit: bool) -> tuple[Block, Value] | None:
        folded = key.lower()
        found = None
        for block in self.enclosing() if inherit else [self]:
            block.contents.asked.setdefault(folded, key)
            if folded not in block.contents.values:
                continue
            if found:
                block.contents.hidden_by[folded] = found
            else:
                block.contents.fetched.add(folded)
                found = block, block.peek(folded)
        if not found or (found[1].parts[0].string == "default" and not found[0].contents.items[folded].literal):
            return None
        self._used.setdefault(folded, found[1])
        return found

    def _open(self, owner: Block, value: Value) -> Block:
        opened = owner.contents.opened
        if value.key.lower() not in opened:
            opened[value.key.lower()] = [self._parse(value.key, value.key_span, value)]
        block = Block(value.key, value.key_span, opened[value.key.lower()][0].contents, self)
        self._used[value.key.lower()] = [block]
        return block

    def _parse(self, name: str, span: Span, value: Value) -> Block:
        if not value.is_block:
            raise value.mistake("a block in { }")
        return Block(name, span, Contents.of(item for part in value.parts for item in parse_items(part)), self)


class TopLevel(Block):
    """The whole config. Its keys are the variables, and its values are substituted as they are fetched."""

    def __init__(self, text: SourceText, items: list[Item], config_folders: Iterable[Path] = ()) -> None:
        super().__init__("", None, Contents.of(items))
        self.config_folders = tuple(config_folders)
        """Where the `configFile` arguments lie; BrainScript's `include` looks there."""
        self.variable_names = {name.lower(): name for name in REFERENCE.findall(text.string)}
        """The names that occur as `$name$` anywhere."""
        self._variables = Variables(self.contents.values)

    def peek(self, folded_key: str) -> Value:
        literal = self.contents.items[folded_key].literal
        return super().peek(folded_key) if literal else self._variables.substituted(folded_key)
