"""A text file that is read a line at a time, and whose lines errors can point at."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from brainpy.data.source import reading
from brainpy.data.text_blocks import read_blocks
from brainpy.errors import BrainpyError, Span

words_of = re.compile(r"[^ \t]+").findall
"""Splits a line at spaces and tabs. Other blanks, such as the no-break space, belong to words."""


@dataclass(frozen=True, slots=True)
class TextFile:
    """A UTF-8 file of any size, and the place where the user named it."""

    path: Path
    named_at: Span | None

    def lines(self) -> Iterator[tuple[int, str]]:
        """Yield every line without the blanks around it, after its number from 1."""
        with reading(self.path, self.named_at) as file:
            for block in read_blocks(file.read, str(self.path)):
                for number, line in enumerate(block.lines(), block.first_line):
                    yield number, line.strip(" \t")

    def entries(self) -> list[tuple[int, str]]:
        """Return the lines that are not blank, and refuse a file without any."""
        if not (entries := [(number, line) for number, line in self.lines() if line]):
            raise BrainpyError(f"'{self.path}' is empty", self.named_at)
        return entries

    def span(self, number: int, word: str = "") -> Span:
        """Point at a line, or at a word in it. This reads the file again, so it is for messages only."""
        with self.path.open(encoding="utf-8-sig", errors="replace") as text:
            line = next(islice(text, number - 1, None), "").rstrip("\n")
        found = re.search(rf"(?<!\S){re.escape(word)}(?!\S)", line) if word else None
        return Span(str(self.path), number, found.start() + 1 if found else 1, line, len(word if found else line))

    def error(self, number: int, message: str, hint: str | None = None, word: str = "") -> BrainpyError:
        return BrainpyError(message, self.span(number, word), hint)


def listed_path(text: str, list_path: Path) -> str:
    """Expand the `...` with which a path in a list stands for the list's folder."""
    return f"{list_path.parent}/{text[3:]}" if text.startswith("...") else text
