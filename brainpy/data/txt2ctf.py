"""`brainpy txt2ctf`: columns of words become CTF sequences of one-hot samples."""

import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from brainpy.data.text_blocks import TextBlock, line_span, read_whole
from brainpy.data.vocabulary import UNKNOWN, Vocabulary
from brainpy.errors import CLOSE_MISS, BrainpyError, Span, nearest
from brainpy.files import Inputs, read_text, replacing, same_file

STANDARD_INPUT = "<stdin>"


@dataclass(frozen=True, slots=True)
class InputText:
    name: str
    lines: list[str]

    def rows(self, columns: int) -> Iterator[tuple[int, str, list[list[str]]]]:
        """Yield each line that is not blank: its index, its text, and the tokens of each column."""
        for index, line in enumerate(self.lines):
            if not line.strip(" \t"):
                continue
            cells = line.split("\t")
            if len(cells) < columns or any(cell.strip(" ") for cell in cells[columns:]):
                message = f"--map needs a word list for each column: it has {columns}, and this line {len(cells)}"
                hint = "columns are separated by tabs, and the words within one by spaces"
                raise BrainpyError(message, line_span(self.name, index + 1, line), hint)
            yield index, line, [[token for token in cell.split(" ") if token] for cell in cells[:columns]]


@dataclass(frozen=True)
class Txt2CtfArguments:
    """The arguments of `brainpy txt2ctf`, under their names there."""

    map: Sequence[Path]
    input: Sequence[Path]
    output: Path | None
    unk: str | None
    annotated: bool
    build_maps: bool
    max_size: int | None
    min_count: int


def convert(arguments: Txt2CtfArguments) -> None:
    """Write the CTF file, and with `build_maps` the word lists."""
    if arguments.output:
        Inputs([*arguments.input, *arguments.map]).protect_from(arguments.output, None)
    blocks = map(read_whole, arguments.input) if arguments.input else [_standard_input()]
    texts = [InputText(block.path, block.lines()) for block in blocks]
    paths = [next(first for first in arguments.map if same_file(first, path)) for path in arguments.map]
    lists = (
        _build(texts, paths, arguments) if arguments.build_maps else {p: Vocabulary.read(p, strict=True) for p in paths}
    )
    columns = [_Column(k, path, lists[path], arguments.unk, arguments.annotated) for k, path in enumerate(paths)]

    # Nothing is put in place until everything has been converted.
    with ExitStack() as stack:
        for path, vocabulary in lists.items() if arguments.build_maps else ():
            if not path.exists():
                stack.enter_context(replacing(path)).write_bytes(vocabulary.text().encode())
            elif read_text(path) != vocabulary.text():
                hint = (
                    "leave out --build-maps to use it; to build it anew, delete it, and convert its other files again"
                )
                raise BrainpyError(f"'{path}' exists, and --build-maps would replace it with another list", hint=hint)
        sequences = _sequences(texts, columns)
        if arguments.output:
            with stack.enter_context(replacing(arguments.output)).open("w", encoding="utf-8", newline="\n") as file:
                file.writelines(sequences)
        else:
            sys.stdout.writelines(sequences)
            sys.stdout.flush()


def _standard_input() -> TextBlock:
    return TextBlock.of(sys.stdin.buffer.read(), STANDARD_INPUT)


def _build(texts: Sequence[InputText], paths: Sequence[Path], arguments: Txt2CtfArguments) -> dict[Path, Vocabulary]:
    """Make the word lists. Columns that name the same file share one."""
    counts: dict[Path, Counter[str]] = {path: Counter() for path in paths}
    for text in texts:
        for _, _, cells in text.rows(len(paths)):
            for path, tokens in zip(paths, cells):
                counts[path].update(tokens)
    reserved = [] if arguments.unk is None else [arguments.unk]
    return {path: Vocabulary.build(counts[path], reserved, arguments.min_count, arguments.max_size) for path in counts}


class _Column:
    """The CTF field for each word of a column."""

    def __init__(self, number: int, path: Path, vocabulary: Vocabulary, unknown: str | None, annotated: bool) -> None:
        self.number = number
        self.path = path
        self.vocabulary = vocabulary
        self.unknown = unknown
        self.fallback = UNKNOWN if unknown is None else vocabulary.index(unknown)
        self.fields = [f"\t|S{number} {index}:1" for index in range(len(vocabulary))]
        if annotated:
            escaped = (re.sub(r"\|(?!#)", "|#", word) for word in vocabulary.words)
            self.fields = [f"{field} |# {word}" for field, word in zip(self.fields, escaped)]

    def convert(self, tokens: list[str], text: InputText, index: int, line: str) -> list[str]:
        indices = [self.vocabulary.index(token, self.fallback) for token in tokens]
        if UNKNOWN not in indices:
            return [self.fields[at] for at in indices]
        token = tokens[indices.index(UNKNOWN)]
        start = sum(len(cell) + 1 for cell in line.split("\t")[: self.number])
        start += f" {line[start:]} ".replace("\t", " ").index(f" {token} ")
        hint = "--unk TOKEN maps unknown words to a token of the list"
        if self.unknown is not None:
            hint = f"neither is '{self.unknown}', which --unk names"
        elif close := nearest(token, self.vocabulary.words, CLOSE_MISS):
            hint = f"did you mean '{close}'? Otherwise, {hint}"
        span = Span(text.name, index + 1, start + 1, line, len(token))
        raise BrainpyError(f"'{token}' is not in '{self.path}'", span, hint)


def _sequences(texts: Sequence[InputText], columns: Sequence[_Column]) -> Iterator[str]:
    """Yield the CTF lines of each line of text. Its id counts the lines of all the texts, so that no two share one."""
    before = 0
    for text in texts:
        for index, line, cells in text.rows(len(columns)):
            fields = [column.convert(tokens, text, index, line) for column, tokens in zip(columns, cells)]
            yield "".join(f"{before + index}{''.join(step)}\n" for step in zip_longest(*fields, fillvalue="\t"))
        before += len(text.lines)
