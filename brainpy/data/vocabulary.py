"""Word lists and label files: one entry a line, numbered from 0."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import repeat
from pathlib import Path

import numpy as np

from brainpy.data.text_blocks import line_span, read_whole
from brainpy.errors import BrainpyError, Note, Span

UNKNOWN = -1
"""The index of a word that is not in the vocabulary."""


def composed(text: str) -> str:
    """Return the text with each accented letter as one character. Some systems store two."""
    return unicodedata.normalize("NFC", text)


def read_labels(path: Path, span: Span | None = None) -> list[str]:
    """Read names for indices. Several indices may have one name, since none is looked up."""
    return [word for word in _stripped_lines(path, span) if word]


class Vocabulary:
    """Distinct words and their indices."""

    def __init__(self, words: Iterable[str]) -> None:
        self.words = list(words)
        self._indices = {word: index for index, word in enumerate(self.words)}

    @staticmethod
    def read(path: Path, span: Span | None = None, *, strict: bool = False) -> Vocabulary:
        """Read a file that the config names at `span`, and refuse a word that it lists twice.

        `strict` is for tokens that were split at blanks, where no dimension confirms the list's size. It refuses an
        entry with a blank inside, which no token can match, and an empty line above a word, which some tools count.
        """
        lines = _stripped_lines(path, span)
        first_lines: dict[str, int] = {}

        def line(number: int) -> Span:
            return line_span(path, number + 1, lines[number])

        entries = ((number, word) for number, word in enumerate(lines) if word)
        for index, (number, word) in enumerate(entries):
            if (first := first_lines.setdefault(word, number)) != number:
                hint = "a word's index is its line, so give each word once"
                raise BrainpyError(f"'{word}' is listed twice", line(number), hint, [Note("first here", line(first))])
            if strict and number != index:
                hint = "remove the line; to keep its index free, as CNTK does, put an unused word on it"
                raise BrainpyError("an empty line leaves the indices of later words in doubt", line(index), hint)
            if strict and (" " in word or "\t" in word):
                hint = "a word list has one word a line, without counts or numbers"
                raise BrainpyError("this entry has a blank inside, so no word can match it", line(number), hint)
        return Vocabulary(first_lines)

    @staticmethod
    def build(
        counts: Counter[str], reserved: Sequence[str] = (), min_count: int = 1, max_size: int | None = None
    ) -> Vocabulary:
        """List the `reserved` words, then the commonest. Words of equal count keep the order of their first use."""
        common = (word for word, count in counts.most_common() if count >= min_count)
        return Vocabulary(list(dict.fromkeys([*reserved, *common]))[:max_size])

    def __len__(self) -> int:
        return len(self.words)

    def __contains__(self, word: str) -> bool:
        return self.index(word) != UNKNOWN

    def index(self, word: str, default: int = UNKNOWN) -> int:
        """Return a word's index, however its accents are stored, or else `default`."""
        index = self._indices.get(word)
        return self._composed_indices.get(composed(word), default) if index is None else index

    def indices(self, words: Iterable[str], default: int = UNKNOWN) -> np.ndarray:
        """Return `[words]` of indices. For many words, pass the distinct ones of a dictionary-encoded Arrow array."""
        words = list(words)
        indices = np.fromiter(map(self._indices.get, words, repeat(UNKNOWN)), np.int32, len(words))
        missing = np.flatnonzero(indices == UNKNOWN)
        indices[missing] = [self.index(words[at], default) for at in missing.tolist()]
        return indices

    def text(self) -> str:
        """Return the contents of its file."""
        return "".join(f"{word}\n" for word in self.words)

    @cached_property
    def _composed_indices(self) -> dict[str, int]:
        return {composed(word): index for word, index in reversed(self._indices.items())}


def _stripped_lines(path: Path, span: Span | None) -> list[str]:
    """Return the lines without the blanks around them, and refuse a file in which all are empty."""
    lines = [line.strip(" \t") for line in read_whole(path, span).lines()]
    if not any(lines):
        raise BrainpyError(f"'{path}' is empty: it lists no words or labels", span)
    return lines
