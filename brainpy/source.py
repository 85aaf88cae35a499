"""The source map, which turns an offset into a line and a column, also through includes and substitution."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from brainpy.errors import Span

COMMAND_LINE = "<command line>"


@dataclass(frozen=True, eq=False)
class SourceFile:
    """The contents of a file from its line `first_line` on, or the command line."""

    path: str
    content: str
    first_line: int = 1

    @cached_property
    def _lines(self) -> list[str]:
        return self.content.split("\n")

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.content))]

    def span(self, offset: int, length: int) -> Span:
        """Locate `length` characters from `offset` on. The span is cut off where the line ends."""
        row = bisect_right(self._line_starts, offset) - 1
        line, column = self._lines[row], offset - self._line_starts[row]
        return Span(self.path, row + self.first_line, column + 1, line, max(1, min(length, len(line) - column)))

    def text(self, start: int = 0, stop: int | None = None) -> SourceText:
        return SourceText(self.content[start:stop], [0], [(self, start)])


@dataclass(frozen=True, slots=True, eq=False)
class SourceText:
    """A string in pieces: the one from `starts[i]` on was copied from `origins[i]`, a source and an offset."""

    string: str
    starts: list[int]
    origins: list[tuple[SourceFile, int]]

    @staticmethod
    def join(texts: Iterable[SourceText]) -> SourceText:
        strings: list[str] = []
        starts: list[int] = []
        origins: list[tuple[SourceFile, int]] = []
        length = 0
        for text in texts:
            if text.string or not starts:
                strings.append(text.string)
                starts += [length + start for start in text.starts]
                origins += text.origins
                length += len(text.string)
        return SourceText("".join(strings), starts, origins)

    def slice(self, start: int, stop: int | None = None) -> SourceText:
        string = self.string[start:stop]
        first = bisect_right(self.starts, start)
        last = max(first, bisect_right(self.starts, start + len(string) - 1))
        starts = [0, *(later - start for later in self.starts[first:last])]
        return SourceText(string, starts, [self._origin(start), *self.origins[first:last]])

    def strip(self) -> SourceText:
        start = len(self.string) - len(self.string.lstrip())
        return self.slice(start, start + len(self.string.strip()))

    def span_at(self, offset: int, length: int = 1) -> Span:
        """Locate these characters where the user wrote them. The span is cut off where the line or the origin ends."""
        source, first = self._origin(offset)
        last_source, last = self._origin(offset + max(1, length) - 1)
        if last_source is source and last >= first:
            return source.span(first, last - first + 1)
        return source.span(first, self.starts[bisect_right(self.starts, offset)] - offset)

    @property
    def span(self) -> Span:
        return self.span_at(0, len(self.string))

    def _origin(self, offset: int) -> tuple[SourceFile, int]:
        piece = bisect_right(self.starts, offset) - 1
        source, start = self.origins[piece]
        return source, start + offset - self.starts[piece]
