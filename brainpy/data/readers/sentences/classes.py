"""Word-class files: a line for each word with its number, its count, its spelling and its class."""

import math
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from brainpy.data.readers.text_file import TextFile, words_of
from brainpy.data.vocabulary import Vocabulary
from brainpy.errors import BrainpyError

_ROW = re.compile(r"([0-9]{1,9}) ([0-9]{1,18}(?:\.[0-9]*)?(?:e\+?[0-9]{1,2})?) ([^ ]+) ([0-9]{1,9})")
"""CNTK writes large counts as 1.23457e+06."""


@dataclass(frozen=True)
class WordClasses:
    vocabulary: Vocabulary
    counts: np.ndarray
    """`[words]`; likewise the classes."""
    classes: np.ndarray

    @staticmethod
    def read(file: TextFile) -> WordClasses:
        rows: dict[int, tuple[str, float, int]] = {}
        lines: dict[str, int] = {}
        for number, line in file.entries():
            if not (fields := _ROW.fullmatch(" ".join(words_of(line)))):
                hint = "the action writeWordAndClass makes this file"
                raise file.error(number, "expected a word's number, its count, the word and its class", hint)
            index, count, word, word_class = fields.groups()
            if int(index) in rows or word in lines:
                raise file.error(number, f"'{word if word in lines else index}' is listed twice")
            rows[int(index)], lines[word] = (word, float(count), int(word_class)), number
        if gap := set(range(len(rows))) - rows.keys():
            raise BrainpyError(f"'{file.path}' has no word with the number {min(gap)}", file.named_at)
        words, counts, classes = zip(*(rows[index] for index in range(len(rows))))
        if len(falls := np.flatnonzero(np.diff(classes) < 0)):
            word = words[falls[0] + 1]
            hint = "number the words so that their classes rise"
            raise file.error(lines[word], f"'{word}' is in a lower class than the word before it", hint)
        return WordClasses(Vocabulary(words), np.array(counts), np.array(classes))

    @staticmethod
    def unclassed(counts: Counter[str]) -> WordClasses:
        """List all the words in the order of their bytes, in class 0."""
        words = sorted(counts)
        return WordClasses(Vocabulary(words), np.array([counts[word] for word in words]), np.zeros(len(words), int))

    @staticmethod
    def by_frequency(counts: Counter[str], size: int, class_count: int, unknown: str) -> WordClasses:
        """Keep the commonest words, pool the others as `unknown`, and cut classes by the roots of their frequencies."""
        total = counts.total()
        others = sorted((word for word in counts if word != unknown), key=lambda word: (-counts[word], word))
        kept = {word: counts[word] for word in others[: size - 1]}
        kept[unknown] = total - sum(kept.values())
        words = sorted(kept, key=lambda word: (-kept[word], word))
        roots = [math.sqrt(kept[word] / total) for word in words]
        whole, share, word_class, classes = sum(roots), 0.0, 0, []
        for root in roots:
            share = min(1.0, share + root / whole)
            word_class += share > (word_class + 1) / class_count
            classes.append(word_class)
        return WordClasses(Vocabulary(words), np.array([kept[word] for word in words]), np.array(classes))

    def labels(self) -> np.ndarray:
        """Return `[words, 4]`: each word, its class, the class's first word, and one past its last."""
        bounds = (np.searchsorted(self.classes, self.classes, side) for side in ("left", "right"))
        return np.stack([np.arange(len(self.classes)), self.classes, *bounds], axis=1)

    def text(self) -> str:
        """Return the contents of its file, in CNTK's layout."""
        rows = enumerate(zip(self.counts.tolist(), self.vocabulary.words, self.classes.tolist()))
        return "".join(f"     {index}\t     {count}\t{word}\t{in_class}\n" for index, (count, word, in_class) in rows)
