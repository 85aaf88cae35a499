"""Sequences and sparse samples on the host, stored end to end so that selecting some takes a few array operations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pyarrow


def joined(arrays: list[np.ndarray]) -> np.ndarray:
    """Concatenate the arrays. A single one is not copied."""
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def offsets_of(counts: np.ndarray) -> np.ndarray:
    """Return `[runs + 1]`: where each run starts when they are laid end to end, and where the last one ends."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, dtype=np.int64, out=offsets[1:])
    return offsets


def positions(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two `[samples]` arrays for sequences laid end to end: each sample's sequence, and its step in that."""
    sequence = np.repeat(np.arange(len(lengths)), lengths)
    return sequence, np.arange(len(sequence)) - (np.cumsum(lengths) - lengths)[sequence]


def runs(sizes: np.ndarray, total: int) -> Iterator[tuple[int, int]]:
    """Group consecutive items so that their sizes add up to about `total`, and yield each group's start and end."""
    run_of = (np.cumsum(sizes) - sizes) // total
    return pairwise([*np.flatnonzero(np.diff(run_of, prepend=-1)).tolist(), len(sizes)])


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Concatenate `arange(start, start + count)` for each pair."""
    items = np.repeat(starts - offsets_of(counts)[:-1], counts)
    items += np.arange(len(items))
    return items


def take_ranges(array: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Concatenate `array[start : start + count]` for each pair. `array` has one axis."""
    if len(counts) and counts[0] and (counts == counts[0]).all():
        return np.lib.stride_tricks.sliding_window_view(array, counts[0])[starts].ravel()
    return array[ranges(starts, counts)]


def chunk_numbers(sizes: np.ndarray, full: int) -> np.ndarray:
    """Return `[items]`: the chunk of each, where a chunk closes once its positive sizes add up to `full` or more."""
    offsets, opens, start = offsets_of(sizes), np.zeros(len(sizes), bool), 0
    while (start := int(offsets.searchsorted(int(offsets[start]) + min(full, int(offsets[-1]))))) < len(sizes):
        opens[start] = True
    return np.cumsum(opens)


def context_rows(bounds: np.ndarray, sequences: np.ndarray, steps: np.ndarray, context: np.ndarray) -> np.ndarray:
    """Return `[samples * len(context)]`: the rows at these offsets from each step. A sequence's ends are repeated.

    `sequences` and `steps` are `[samples]`. Sequence `i` has the rows from `bounds[i]` to before `bounds[i + 1]`.
    """
    first, last = bounds[sequences][:, None], bounds[sequences + 1][:, None] - 1
    return (first + steps[:, None] + context).clip(first, last).ravel()


def bytes_of(texts: pyarrow.Array) -> memoryview:
    """Return an Arrow array's strings end to end, in UTF-8, without a copy."""
    if not len(texts):
        return memoryview(b"")
    _, offsets, content = texts.buffers()
    bounds = np.frombuffer(offsets, np.int64 if texts.type == "large_string" else np.int32)
    return memoryview(content or b"").cast("B")[bounds[texts.offset] : bounds[texts.offset + len(texts)]]


def pointers_of(counts: np.ndarray) -> np.ndarray | None:
    """Return `offsets_of(counts)`, or None in the common case that every count is 1, which needs no array."""
    return None if (counts == 1).all() else offsets_of(counts)


def _select_runs(pointers: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sizes of the chosen runs, and the items in them."""
    starts = pointers[chosen]
    sizes = pointers[chosen + 1] - starts
    return sizes, ranges(starts, sizes)


@dataclass(slots=True)
class SparseRows:
    """Compressed sparse rows. `len`, `size`, `take` and slices work as they do on a dense `[samples, dim]` array."""

    pointers: np.ndarray | None
    """`[samples + 1]`, from 0: where each sample's entries start, and the last ones end. None if each has one."""
    indices: np.ndarray
    values: np.ndarray
    dim: int

    @staticmethod
    def one_hot(indices: np.ndarray, dim: int, dtype: np.dtype, known: np.ndarray | None = None) -> SparseRows:
        """Make a sample of each of `[samples]` indices. Those that are not flagged as `known` become all zeros."""
        if known is None:
            return SparseRows(None, indices.astype(np.int32), np.ones(len(indices), dtype), dim)
        return SparseRows(None, np.where(known, indices, 0).astype(np.int32), known.astype(dtype), dim)

    def __len__(self) -> int:
        return len(self.indices) if self.pointers is None else len(self.pointers) - 1

    def __getitem__(self, rows: slice) -> SparseRows:
        """Return a view of the rows between two non-negative bounds."""
        pointers = self.pointers
        if pointers is not None:
            pointers = pointers[rows.start : rows.stop + 1]
            rows, pointers = slice(pointers[0], pointers[-1]), pointers - pointers[0]
        return SparseRows(pointers, self.indices[rows], self.values[rows], self.dim)

    @property
    def size(self) -> int:
        """The number of stored values."""
        return len(self.values)

    def take(self, rows: np.ndarray, axis: int = 0) -> SparseRows:
        counts, entries = (None, rows) if self.pointers is None else _select_runs(self.pointers, rows)
        pointers = None if counts is None else pointers_of(counts)
        return SparseRows(pointers, self.indices.take(entries), self.values.take(entries), self.dim)

    def counts(self) -> np.ndarray:
        """Return `[samples]`: how many entries each has."""
        return np.ones(len(self), np.int64) if self.pointers is None else self.pointers[1:] - self.pointers[:-1]

    def rows_of(self, entries: np.ndarray) -> np.ndarray:
        """Return the sample that each of these entries belongs to."""
        return entries if self.pointers is None else np.searchsorted(self.pointers, entries, "right") - 1

    def rows_with_repeats(self) -> np.ndarray:
        """Return the samples in which some index occurs twice."""
        if self.pointers is not None:
            descents = np.zeros(self.size + 1, bool)
            descents[1:-1] = self.indices[1:] <= self.indices[:-1]
            descents[self.pointers] = False
            if descents.any():
                pairs = np.sort(np.repeat(np.arange(len(self)) << 32, self.counts()) | self.indices.view(np.uint32))
                return pairs[1:][pairs[1:] == pairs[:-1]] >> 32
        return np.zeros(0, np.intp)


Samples = np.ndarray | SparseRows


def concatenate_samples(parts: Sequence[Samples]) -> Samples:
    sparse = [part for part in parts if isinstance(part, SparseRows)]
    if not sparse:
        return np.concatenate([part for part in parts if isinstance(part, np.ndarray)])
    one_each = all(part.pointers is None for part in sparse)
    return SparseRows(
        None if one_each else offsets_of(np.concatenate([part.counts() for part in sparse])),
        np.concatenate([part.indices for part in sparse]),
        np.concatenate([part.values for part in sparse]),
        sparse[0].dim,
    )


@dataclass
class Stream:
    """One input's samples for some sequences."""

    lengths: np.ndarray
    """`[sequences]`: how many samples each has."""
    samples: Samples
    """`[samples, dim]`, sequence after sequence, each sample flattened with CNTK's first axis fastest."""

    @staticmethod
    def of_samples(samples: Samples) -> Stream:
        """Make each sample a sequence."""
        return Stream(np.broadcast_to(np.int64(1), len(samples)), samples)

    @staticmethod
    def concatenate(parts: Sequence[Stream]) -> Stream:
        lengths = np.concatenate([part.lengths for part in parts])
        return Stream(lengths, concatenate_samples([part.samples for part in parts]))

    @cached_property
    def _pointers(self) -> np.ndarray | None:
        return pointers_of(self.lengths)

    def select(self, sequences: np.ndarray) -> Stream:
        """Copy the sequences with these numbers. Where they are one run, as unshuffled data is, a view will do."""
        if len(sequences) and sequences[-1] == sequences[0] + len(sequences) - 1 and (np.diff(sequences) == 1).all():
            view = next(self.split([int(sequences[0]), int(sequences[-1]) + 1]))
            return Stream(view.lengths.astype(np.int64), view.samples)  # A source may keep lengths in fewer bits.
        if self._pointers is None:
            return Stream(np.ones(len(sequences), np.int64), self.samples.take(sequences, axis=0))
        lengths, rows = _select_runs(self._pointers, sequences)
        return Stream(lengths, self.samples.take(rows, axis=0))

    def select_steps(self, sequences: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> Stream:
        """Copy `lengths[i]` samples of `sequences[i]` from step `starts[i]` on, each stretch as a sequence."""
        origins = sequences if self._pointers is None else self._pointers[sequences]
        return Stream(lengths, self.samples.take(ranges(origins + starts, lengths), axis=0))

    def split(self, cuts: Sequence[int]) -> Iterator[Stream]:
        """Yield a view of the sequences between each two neighbouring cuts."""
        bounds = cuts if self._pointers is None else self._pointers[list(cuts)].tolist()
        for (first, last), (start, end) in zip(pairwise(cuts), pairwise(bounds)):
            yield Stream(self.lengths[first:last], self.samples[start:end])
