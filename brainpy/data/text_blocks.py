"""Decoding text data: from the bytes of a file or pipe to whole lines of UTF-8, whatever their line ends."""

import codecs
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from brainpy.data.source import reading
from brainpy.errors import BrainpyError, Span

BLOCK_BYTES = 1 << 20
"""Small enough for a block's temporary arrays to stay in the processor's cache."""
MAX_SENTENCE_BYTES = 256 << 20
MAX_QUOTED_CHARACTERS = 40
"""How much of a token or a cell a message shows."""

# A carriage return at the very end may be the first half of a line's end.
_LAST_LINE_END = re.compile(rb"(?s).*(?:\n|\r(?=[^\n]))")
_LAST_BLANK_LINE = re.compile(rb"(?s).*(?:\n[ \t\r]*\n|\r[ \t]*\r(?=[^\n]))")
_OVERLAP = 256
"""How far before new bytes a blank line may have begun."""


class TextBlock(NamedTuple):
    """Whole lines, each ended by a line feed alone."""

    text: bytes
    path: str
    offset: int
    """Where they start in the file."""
    first_line: int

    @staticmethod
    def of(raw: bytes, path: str, offset: int = 0, first_line: int = 1) -> TextBlock:
        """Take lines as a file has them: with any line ends, and at its start perhaps a byte order mark."""
        text = raw.removeprefix(b"" if offset else codecs.BOM_UTF8)
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text
        return TextBlock(text if text.endswith(b"\n") or not text else text + b"\n", path, offset, first_line)

    def decoded(self) -> str:
        """Return the text, or point at the first byte that is not UTF-8."""
        text = self.text
        try:
            if b"\0" in text:
                raise UnicodeDecodeError("utf-8", text, text.index(0), 0, "it has a zero byte")
            return text.decode()
        except UnicodeDecodeError as error:
            start = text.rfind(b"\n", 0, error.start) + 1
            line = text[start : text.index(b"\n", start)].decode(errors="replace")
            column = len(text[start : error.start].decode(errors="replace")) + 1
            span = Span(self.path, self.first_line + text.count(b"\n", 0, start), column, line)
            hint = "if it is UTF-16 or another encoding, save it as UTF-8; if it is compressed, unpack it"
            raise BrainpyError(f"this is not UTF-8 text: {error.reason}", span, hint) from None

    def lines(self) -> list[str]:
        """Return the lines without their ends."""
        return self.decoded().split("\n")[:-1]


def read_whole(path: Path, span: Span | None = None) -> TextBlock:
    """Read all of a file or pipe, which the user named at `span`."""
    with reading(path, span, allow_pipe=True) as file:
        return TextBlock.of(file.read(), str(path))


def read_blocks(
    read: Callable[[int], bytes],
    path: str,
    *,
    at_blank_lines: bool = False,
    offset: int = 0,
    first_line: int = 1,
    end: int | None = None,
) -> Iterator[TextBlock]:
    """Yield the lines that have arrived whole, about `BLOCK_BYTES` at a time. `read` starts at `offset`.

    With `at_blank_lines`, a block ends only after a blank line, and so with a sentence of several lines.
    """
    boundary, pending = _LAST_BLANK_LINE if at_blank_lines else _LAST_LINE_END, bytearray()
    while True:
        searched = max(0, len(pending) - _OVERLAP)
        fresh = read(BLOCK_BYTES if end is None else min(BLOCK_BYTES, end - offset - len(pending)))
        pending += fresh
        size = len(pending) if not fresh else found.end() if (found := boundary.match(pending, searched)) else 0
        if size:
            yield (block := TextBlock.of(bytes(pending[:size]), path, offset, first_line))
            offset, first_line = offset + size, first_line + block.text.count(b"\n")
            del pending[:size]
        if not fresh:
            return
        if len(pending) > MAX_SENTENCE_BYTES:
            hint = "put an empty line after each sentence" if at_blank_lines else "break it into lines"
            message = f"the sentence from line {first_line} of '{path}' has over {MAX_SENTENCE_BYTES >> 20} MiB"
            raise BrainpyError(message, hint=hint)


def line_span(path: Path | str, number: int, line: str) -> Span:
    """Point at the whole of a line, whose number counts from 1."""
    return Span(str(path), number, 1, line, len(line))


def shortened(text: str) -> str:
    """Cut a token or a cell to the length that a message shows."""
    return text if len(text) <= MAX_QUOTED_CHARACTERS else text[: MAX_QUOTED_CHARACTERS - 3] + "..."
