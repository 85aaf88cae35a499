"""The order of one sweep through the data: CNTK's block shuffle, draw for draw."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import length_hint
from typing import NamedTuple

import numpy as np

from brainpy.data.ragged import offsets_of, ranges
from brainpy.mersenne import Mersenne64

DRAWS_AT_ONCE = 1 << 16
"""Enough random words to hide the cost of a call, and few enough to stay in the cache."""
UNLIMITED = 1 << 62
"""A size that no data reaches, and that 64-bit sums can still hold."""


@dataclass(frozen=True, slots=True)
class Shuffling:
    seed: int
    window: int
    window_counts_samples: bool
    max_bytes: int | None = None
    """If the data takes more memory than this, the window of samples is narrowed to hold about so much."""
    c_library: bool = False
    """Whether data of one chunk is shuffled by C's `rand`, as `HTKMLFReader` does by default."""

    def for_data(self, samples: int, size: int) -> Shuffling:
        """Apply `max_bytes` to so many samples, which take `size` bytes."""
        if self.max_bytes is None or size <= self.max_bytes:
            return self
        return replace(self, window=self.max_bytes * samples // size)


class OrderBlock(NamedTuple):
    """Consecutive positions of a sweep."""

    sequences: np.ndarray
    upcoming: int
    """A sequence of the chunk that is the next to be needed."""
    held_chunks: int
    """How many chunks the window holds at most."""


def file_order(chunk_bounds: np.ndarray) -> Iterator[OrderBlock]:
    """Yield the chunks in turn. `chunk_bounds` is `[chunks + 1]`: their first sequences, then the count of all."""
    for start, end in zip(chunk_bounds[:-1].tolist(), chunk_bounds[1:].tolist()):
        yield OrderBlock(np.arange(start, end), min(end, int(chunk_bounds[-1]) - 1), 1)


def shuffled_order(
    chunk_bounds: np.ndarray, chunk_samples: np.ndarray, shuffling: Shuffling, sweep: int
) -> Iterator[OrderBlock]:
    """Shuffle the chunks, then the sequences within a window that moves over them."""
    seed = (shuffling.seed + sweep) % 2**64
    chunks = permutation(len(chunk_samples), seed)
    origins, sizes = chunk_bounds[chunks], np.diff(chunk_bounds)[chunks]
    begins, ends = _windows(chunk_samples[chunks], shuffling)
    held = int((ends - begins).max())
    if len(chunks) == chunk_bounds[-1] and held == 1:
        yield OrderBlock(origins, int(origins[0]), len(chunks))  # No sequence can leave its one-sequence chunk.
    elif begins[-1] == 0 and ends[0] == len(chunks):
        generator = CLibraryRandom if shuffling.c_library and len(chunks) == 1 else Mersenne64
        places = permutation(int(chunk_bounds[-1]), seed, generator)  # Every draw is accepted.
        yield OrderBlock(places if len(chunks) == 1 else ranges(origins, sizes)[places], int(origins[0]), held)
    else:
        bounds = offsets_of(sizes)
        shifts = origins - bounds[:-1]
        for chunk, places in enumerate(_shuffle_in_windows(bounds, begins, ends, seed)):
            upcoming = origins[min(ends[chunk], len(chunks) - 1)]
            yield OrderBlock(places + shifts[np.searchsorted(bounds, places, "right") - 1], int(upcoming), held)


class CLibraryRandom:
    """The words that CNTK makes of two calls of glibc's `rand`, after `srand(seed + 1)`."""

    _MODULUS, _MULTIPLIER = 2**31 - 1, 16807
    """The Lehmer generator that fills the state."""
    _LONG_LAG, _SHORT_LAG = 31, 3
    """Each later value is the sum of those that lie so far back."""
    _DISCARDED = 10 * _LONG_LAG

    def __init__(self, seed: int) -> None:
        state = [(seed + 1) % 2**31 or 1]
        while len(state) < self._LONG_LAG:
            state.append(self._MULTIPLIER * state[-1] % self._MODULUS)
        self._recent = state[self._SHORT_LAG :] + state[: self._SHORT_LAG]
        self._advance(self._DISCARDED)

    def words(self, count: int) -> np.ndarray:
        high, low = (np.array(self._advance(2 * count), np.uint32) >> 1).reshape(-1, 2).T
        return (high * np.uint32(self._MODULUS) + low).view(np.int32).astype(np.uint64)

    def _advance(self, count: int) -> list[int]:
        values, back = self._recent, -self._SHORT_LAG
        for at in range(count):
            values.append((values[at] + values[back]) & 0xFFFFFFFF)
        self._recent = values[-self._LONG_LAG :]
        return values[self._LONG_LAG :]


def permutation(count: int, seed: int, kind: type[Mersenne64 | CLibraryRandom] = Mersenne64) -> np.ndarray:
    """Return `arange(count)` after swapping, for each position in turn, its item with that at `next() % count`.

    Swaps are taken in batches. Within one, those that share no position with another commute with all the rest and
    are done at once; only the few others are done one by one.
    """
    items, marks = np.arange(count), np.empty(count, np.int32)
    item_at, generator = items.data, kind(seed)
    # In a batch of a 64th of the items, about one swap in twenty is entangled. The limits suit calls and the cache.
    batch = min(max(count // 64, 256), 8192)
    for drawn in range(0, count, DRAWS_AT_ONCE):
        draws = (generator.words(min(DRAWS_AT_ONCE, count - drawn)) % np.uint64(count)).astype(np.intp)
        for done in range(0, len(draws), batch):
            partners, first = draws[done : done + batch], drawn + done
            steps = np.arange(len(partners), dtype=np.int32)
            marks[partners] = steps
            marks[partners[marks[partners] != steps]] = -1
            entangled = marks[partners] < 0
            inside = np.flatnonzero((partners >= first) & (partners < first + len(partners)))
            entangled[inside] = entangled[partners[inside] - first] = True

            free, rest = np.flatnonzero(~entangled), np.flatnonzero(entangled)
            here, there = free + first, partners[free]
            items[here], items[there] = items[there], items[here]
            for t, j in zip((rest + first).tolist(), partners[rest].tolist()):
                item_at[t], item_at[j] = item_at[j], item_at[t]
    return items


def _windows(samples: np.ndarray, shuffling: Shuffling) -> tuple[np.ndarray, np.ndarray]:
    """Return two `[chunks]` arrays: the first chunk of each one's window, and the chunk after its last."""
    count, chunks = len(samples), np.arange(len(samples))
    window = min(shuffling.window, UNLIMITED)
    if not shuffling.window_counts_samples:
        begins = np.maximum(0, np.minimum(chunks - window // 2, count - window))
        return begins, np.minimum(count, begins + window)
    starts = offsets_of(samples)
    begins = np.searchsorted(starts, starts[:-1] - window // 2)
    return begins, np.maximum(chunks + 1, np.searchsorted(starts, starts[:-1] + window // 2) - 1)


def _shuffle_in_windows(bounds: np.ndarray, begins: np.ndarray, ends: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """Yield, for each chunk in turn, the starting positions of the sequences that end up in it.

    Only the positions near the window are in memory: `places[0]` stands for position `base`.
    """
    lows, highs, generator, words = bounds[begins], bounds[ends], Mersenne64(seed), np.zeros(0, np.uint64)
    places, base, finished = np.zeros(0, np.int32 if bounds[-1] < 2**31 else np.int64), 0, 0
    for chunk in range(len(begins)):
        low, high = int(lows[chunk]), int(highs[chunk])
        if base + len(places) < high:
            first = int(bounds[finished])
            fresh = np.arange(base + len(places), min(high + (high - first) // 4, bounds[-1]), dtype=places.dtype)
            places, base = np.concatenate([places[first - base :], fresh]), first

        # Whether a draw is accepted depends on all the swaps before it, so this loop cannot be array operations.
        place_at = places.data
        t, end = int(bounds[chunk]) - base, int(bounds[chunk + 1]) - base
        while t < end:
            words = words if len(words) else generator.words(DRAWS_AT_ONCE)
            drawn = (words[: 2 * (end - t)] % np.uint64(high - low)).astype(np.int64) + low
            homes = np.searchsorted(bounds, drawn, "right") - 1
            partners = iter((drawn - base).tolist())
            mine = place_at[t]
            for j, partner_low, partner_high in zip(partners, lows[homes].tolist(), highs[homes].tolist()):
                if partner_low <= mine < partner_high and low <= (theirs := place_at[j]) < high:
                    place_at[j], place_at[t] = mine, theirs
                    t += 1
                    if t == end:
                        break
                    mine = place_at[t]
            words = words[len(drawn) - length_hint(partners) :]

        # A chunk is final once no later window reaches back to it.
        reach = begins[chunk + 1] if chunk + 1 < len(begins) else len(begins)
        while finished < reach:
            yield places[bounds[finished] - base : bounds[finished + 1] - base]
            finished += 1
