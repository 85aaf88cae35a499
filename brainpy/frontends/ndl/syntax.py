"""The syntax tree of NDL and MEL, parsed by the grammar in ndl.lark, and the choice of a file's sections."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput

from brainpy.config import Block, Value
from brainpy.config.brackets import check_nesting
from brainpy.config.sources import ConfigText
from brainpy.errors import BrainpyError, Span, suggest
from brainpy.resources import lalr_parser
from brainpy.source import SourceText


@dataclass(eq=False)
class Word:
    """A name, a number or a text, without its quotes. `offset` is where it starts in `source`."""

    text: str
    source: SourceText
    offset: int
    quoted: bool = False

    @staticmethod
    def of(text: SourceText) -> Word:
        return Word(text.string, text, 0)

    @cached_property
    def span(self) -> Span:
        return self.source.span_at(self.offset, len(self.text))

    @cached_property
    def folded(self) -> str:
        return self.text.lower()

    def value(self, key: str) -> Value:
        """Wrap it as a config value, which converts it as CNTK does. Messages call it `key`."""
        return Value(key, self.span, (self.source.slice(self.offset, self.offset + len(self.text)),))


@dataclass(eq=False)
class Assignment:
    """`name = value`: a statement, or an optional argument."""

    name: Word
    value: Term


@dataclass(eq=False)
class Invocation:
    """A call of a function, a macro or a MEL command."""

    name: Word
    positional: list[Term]
    optional: list[Assignment]


@dataclass(eq=False)
class Bracketed:
    """A list or a block of statements. `name` is its opening bracket, or the first item of `a:b`."""

    name: Word
    items: list[Statement]
    is_chain: bool = False


@dataclass(eq=False)
class Macro:
    name: Word
    header: Invocation
    body: list[Statement]


Term = Word | Invocation | Bracketed
Statement = Term | Assignment | Macro


def place(statement: Statement) -> Span:
    return (statement if isinstance(statement, Word) else statement.name).span


def _unchained(items: Iterable[Any]) -> list[Any]:
    """Let colons separate items as commas do."""
    chains = (item.items if isinstance(item, Bracketed) and item.is_chain else [item] for item in items)
    return [item for chain in chains for item in chain]


class _StatementBuilder(Transformer):
    """Runs inside the parser, so depth costs no recursion. `parse` has replaced each token's value by a `Word`."""

    def script(self, children: list) -> list[Statement]:
        return _unchained(_words(children))

    def assignment(self, children: list) -> Assignment:
        return Assignment(*_words(children))

    def macro(self, children: list) -> Macro:
        header, body = children
        return Macro(header.name, header, body.items if isinstance(body, Bracketed) else [body])

    def call(self, children: list) -> Invocation:
        name, _, *arguments = _unchained(_words(children))
        optional = [argument for argument in arguments if isinstance(argument, Assignment)]
        return Invocation(name, [argument for argument in arguments if not isinstance(argument, Assignment)], optional)

    def block(self, children: list) -> Bracketed:
        opening, *items = _unchained(_words(children))
        return Bracketed(opening, items)

    def chain(self, children: list) -> Bracketed:
        items = _words(children)
        return Bracketed(items[0] if isinstance(items[0], Word) else items[0].name, items, is_chain=True)


def _words(children: list) -> list:
    return [child.value if isinstance(child, Token) else child for child in children]


@cache
def _parser() -> Lark:
    return lalr_parser("ndl", lexer="basic", start="script", transformer=_StatementBuilder())


def parse(text: SourceText) -> list[Statement]:
    """Return the statements of a text that has neither comments nor variables."""
    check_nesting(text)
    parser = _parser().parse_interactive(text.string)
    previous = ""
    try:
        for token in parser.lexer_thread.lex(parser.parser_state):
            quoted = token.type == "QUOTED"
            token.value = Word(token[1:-1] if quoted else token.rstrip(), text, token.start_pos + quoted, quoted)
            parser.feed_token(token)
            previous = str(token)
        return parser.feed_eof()
    except UnexpectedInput as error:
        at_end = getattr(error, "token", None) == ""
        offset = len(text.string.rstrip()) - 1 if at_end else error.pos_in_stream or 0
        raise _unexpected(text, offset, "\n" if at_end else text.string[offset], previous) from None


def _unexpected(text: SourceText, offset: int, found: str, previous: str) -> BrainpyError:
    if found == '"' and "\n" in text.string[offset : text.string.find('"', offset + 1)]:
        return BrainpyError("this quote is not closed on its line", text.span_at(offset))
    if previous in ("=", ":"):
        hint = f"a value must follow '{previous}' on the same line"
    elif found == "=":
        hint = "a statement is name = value, and those on one line need a ';' between them"
    else:
        hint = "separate arguments with ','; there is no arithmetic, so write Plus(a, b) for a + b"
    return BrainpyError(
        "the line ends too early" if found == "\n" else f"unexpected '{found}'", text.span_at(offset), hint
    )


def read_script(path: SourceText, variables: Block) -> list[Statement]:
    """Parse a file, after replacing each `$name$` by what that key is in the block."""
    text = ConfigText()
    text.add(text.file_lines(path))
    return parse(variables.substitute(text.text()) if text.text().string else path.slice(0, 0))


def setting(script: Sequence[Statement], key: str) -> list[Word]:
    """Return the names in a file's `key = a:b`, or none if it has no such line."""
    values = [each.value for each in script if isinstance(each, Assignment) and each.name.folded == key]
    if not values or isinstance(values[-1], Invocation):
        return []
    names = values[-1].items if isinstance(values[-1], Bracketed) else values[-1:]
    return [name for name in names if isinstance(name, Word)]


def sections(script: Sequence[Statement], names: Iterable[Word]) -> list[Statement]:
    """Join the statements of the file's sections `name = [...]`. As in a config, a later one in `[ ]` adds to one."""
    found: dict[str, list[Statement]] = {}
    spellings = []
    for each in script:
        if isinstance(each, Assignment) and isinstance(each.value, Bracketed) and each.value.name.text in ("[", "{"):
            if each.value.name.text == "{":
                found.pop(each.name.folded, None)
            found.setdefault(each.name.folded, []).extend(each.value.items)
            spellings.append(each.name.text)
    statements = []
    for name in dict.fromkeys(names):
        if name.folded not in found:
            hint = suggest(name.text, spellings) or "the file has no sections, so leave this out"
            raise BrainpyError(f"the file has no section '{name.text}'", name.span, hint)
        statements += found[name.folded]
    return statements


def chosen(script: Sequence[Statement], load: Sequence[Word] = (), run: Sequence[Word] = ()) -> list[Statement]:
    """Return the sections that are given, or else those that the file names, or else all of it."""
    names = [*(load or setting(script, "load")), *(run or setting(script, "run"))]
    return sections(script, names) if names else list(script)
