"""Error rates of decoded output, where a source may be listed with several references, such as pronunciations."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import jax
import numpy as np

from brainpy.ops.alignment import count_edits

Tokens = Sequence[Hashable] | np.ndarray

MIN_WIDTH, WIDTH_FACTOR = 32, 4
"""Sequences are padded to 32, 128, 512... tokens, so that few programs are compiled."""
TOKENS_PER_CALL = 2**13
PAIRS_AT_ONCE = 4096
"""Enough to fill the calls, and few enough to hold as lists."""

_count_edits = jax.jit(jax.vmap(count_edits))


def edit_distances(references: Sequence[Tokens], hypotheses: Sequence[Tokens]) -> np.ndarray:
    """Return `[pairs]`: the fewest substitutions, deletions and insertions. Tokens may be indices or strings."""
    numbers: dict[Hashable, int] = {}
    by_width = defaultdict(list)
    for index, pair in enumerate(zip(references, hypotheses, strict=True)):
        width = MIN_WIDTH
        while width < max(map(len, pair)):
            width *= WIDTH_FACTOR
        by_width[width].append(index)

    def padded(sequences: list[Tokens], width: int, size: int) -> tuple[np.ndarray, np.ndarray]:
        tokens, lengths = np.zeros((size, width), np.int32), np.zeros(size, np.int32)
        for row, sequence in enumerate(sequences):
            lengths[row] = len(sequence)
            tokens[row, : len(sequence)] = [numbers.setdefault(token, len(numbers)) for token in sequence]
        return tokens, lengths

    distances = np.zeros(len(references), np.int64)
    for width, indices in by_width.items():
        size = max(1, TOKENS_PER_CALL // width)
        for start in range(0, len(indices), size):
            chosen = indices[start : start + size]
            first, second = (
                padded([side[index] for index in chosen], width, size) for side in (references, hypotheses)
            )
            distances[chosen] = np.asarray(_count_edits(*first, *second))[: len(chosen)]
    return distances


@dataclass
class ErrorCounts:
    """Edits and wrong sequences, summed over pairs of a reference and a hypothesis."""

    edits: int = 0
    tokens: int = 0
    """Those of the references."""
    wrong_sequences: int = 0
    sequences: int = 0

    def add(self, pairs: Iterable[tuple[int, int]]) -> None:
        """Count pairs, each given as its edits and the length of its reference."""
        for edits, tokens in pairs:
            self.edits += edits
            self.tokens += tokens
            self.wrong_sequences += edits > 0
            self.sequences += 1

    @property
    def token_error_rate(self) -> float:
        return self.edits / max(1, self.tokens)

    @property
    def sequence_error_rate(self) -> float:
        return self.wrong_sequences / max(1, self.sequences)


class References:
    """Collects pairs of a reference and a hypothesis, and counts their errors in two ways."""

    def __init__(self) -> None:
        self._waiting: list[tuple[Hashable, Tokens, Tokens]] = []
        self._each = ErrorCounts()
        self._closest: dict[Hashable, tuple[int, int]] = {}
        """By source: the fewest edits, and the length of the first reference that needs no more."""

    def add(self, source: Hashable, reference: Tokens, hypothesis: Tokens) -> None:
        self._waiting.append((source, reference, hypothesis))
        if len(self._waiting) >= PAIRS_AT_ONCE:
            self._count()

    def each(self) -> ErrorCounts:
        """Count every pair."""
        self._count()
        return self._each

    def closest(self) -> ErrorCounts:
        """Count one pair for each distinct source."""
        self._count()
        counts = ErrorCounts()
        counts.add(self._closest.values())
        return counts

    def _count(self) -> None:
        if self._waiting:
            sources, references, hypotheses = zip(*self._waiting)
            pairs = list(zip(edit_distances(references, hypotheses).tolist(), map(len, references)))
            for source, pair in zip(sources, pairs):
                if pair[0] < self._closest.setdefault(source, pair)[0]:
                    self._closest[source] = pair
            self._each.add(pairs)
            self._waiting = []
