"""Cutting an epoch into minibatches. Many are fetched at once and handed out as views."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from brainpy.data.minibatch import BpttSegments, Minibatch
from brainpy.data.ragged import offsets_of
from brainpy.data.source import DataSource
from brainpy.data.timeline import EpochSlice

Segment = tuple[int, int, int, int]
"""A sequence, the step at which the segment starts, its length, and its slot."""


@dataclass(frozen=True, slots=True)
class WholeSequences:
    """Some minibatches of whole sequences: each is the sequences between two neighbouring cuts."""

    sequences: np.ndarray
    cuts: list[int]
    sweep: int

    def fetch(self, source: DataSource) -> Iterator[Minibatch]:
        first, last = self.cuts[0], self.cuts[-1]
        return source.take(self.sequences[first:last], self.sweep).split([cut - first for cut in self.cuts])


@dataclass(frozen=True, slots=True)
class TruncatedSequences:
    """Some minibatches of truncated BPTT: each is the segments between two neighbouring cuts."""

    segments: list[Segment]
    cuts: list[int]
    slot_count: int
    sweep: int = 0

    def fetch(self, source: DataSource) -> Iterator[Minibatch]:
        sequences, starts, lengths, slots = np.array(self.segments).T.copy()
        distinct, which = np.unique(sequences, return_inverse=True)
        whole = source.take(distinct, self.sweep)
        streams = {name: stream.select_steps(which, starts, lengths) for name, stream in whole.streams.items()}
        keys = None if whole.keys is None else whole.keys[which]
        return Minibatch(streams, keys, BpttSegments(slots, starts > 0, self.slot_count)).split(self.cuts)


FetchPlan = WholeSequences | TruncatedSequences


def sequences_in(parts: Iterable[EpochSlice]) -> Iterator[tuple[int, int]]:
    """Yield each sequence with its length."""
    return (pair for each in parts for pair in zip(each.block.sequences.tolist(), each.lengths.tolist()))


def plan_groups(groups: Iterable[list[tuple[int, int]]], at_once: int, sweep: int = 0) -> Iterator[WholeSequences]:
    """Plan a minibatch for each list of sequences with their lengths. Each plan covers about `at_once` samples."""
    sequences: list[int] = []
    cuts, samples = [0], 0
    for group in groups:
        sequences += [sequence for sequence, _ in group]
        cuts.append(len(sequences))
        samples += sum(length for _, length in group)
        if samples >= at_once:
            yield WholeSequences(np.array(sequences), cuts, sweep)
            sequences, cuts, samples = [], [0], 0
    if sequences:
        yield WholeSequences(np.array(sequences), cuts, sweep)


def plan_whole(parts: Iterable[EpochSlice], size: int, at_once: int, drop_short: bool) -> Iterator[WholeSequences]:
    """Plan minibatches that take the next sequence, then more while they fit in `size` samples and the sweep lasts.

    Each plan covers about `at_once` samples.
    """
    sequences = lengths = np.zeros(0, np.int64)
    for part in parts:
        sequences = np.concatenate([sequences, part.block.sequences])
        lengths = np.concatenate([lengths, part.lengths])
        positions, count, start = offsets_of(lengths).data, len(lengths), 0
        cuts = [0]
        while start < count:
            end = max(start + 1, bisect_right(positions, positions[start] + size, start) - 1)
            short = end == count and positions[end] - positions[start] < size
            if short and (drop_short or not part.closes):
                break
            start = end
            cuts.append(end)
            if positions[end] - positions[cuts[0]] >= at_once:
                yield WholeSequences(sequences, cuts, part.sweep)
                cuts = [end]
        if len(cuts) > 1:
            yield WholeSequences(sequences, cuts, part.sweep)
        left_over = slice(count if part.closes else start, None)
        sequences, lengths = sequences[left_over], lengths[left_over]


def plan_truncated(
    parts: Iterable[EpochSlice], size: int, at_once: int, width: int, primed: bool = False
) -> Iterator[TruncatedSequences]:
    """Plan minibatches that have the next `width` samples of each of `size // width` slots of sequences.

    If they are `primed`, every slot gets its first sequence before any gets a second.
    """
    slots = _Slots(sequences_in(parts), max(1, size // width), width, primed)
    while True:
        segments: list[Segment] = []
        cuts, samples = [0], 0
        # Sequences are fetched whole, so long ones are worth fetching only for many minibatches.
        while samples <= max(at_once, slots.queued_whole) and (taken := slots.cut(segments)):
            cuts.append(len(segments))
            samples += taken
        if not segments:
            return
        yield TruncatedSequences(segments, cuts, slots.count)


class _Slots:
    """A queue of sequences for each slot of truncated BPTT."""

    def __init__(self, supply: Iterator[tuple[int, int]], count: int, width: int, primed: bool) -> None:
        firsts = list(islice(supply, count if primed else 0))
        self.count = count
        self._supply = supply
        self._width = width
        self._queues = [deque([first]) for first in firsts]
        self._available = [length for _, length in firsts]
        self._cursors = [0] * len(firsts)
        self.queued_whole = sum(self._available)
        """The full lengths of the queued sequences, summed."""

    def cut(self, segments: list[Segment]) -> int:
        """Append the next minibatch's segments, and return how many samples they have."""
        total = 0
        for slot in range(self.count):
            if slot == len(self._queues):
                self._queues.append(deque())
                self._available.append(0)
                self._cursors.append(0)
            queue, available, cursor = self._queues[slot], self._available[slot], self._cursors[slot]
            while available <= self._width and (following := next(self._supply, None)):
                queue.append(following)
                available += following[1]
                self.queued_whole += following[1]
            if not queue and slot == len(self._queues) - 1:
                break  # The supply has run out, and no later slot ever had a sequence.
            wanted = min(self._width, available)
            self._available[slot] = available - wanted
            total += wanted
            while wanted:
                sequence, length = queue[0]
                taken = min(wanted, length - cursor)
                segments.append((sequence, cursor, taken, slot))
                wanted -= taken
                cursor += taken
                if cursor == length:
                    queue.popleft()
                    self.queued_whole -= length
                    cursor = 0
            self._cursors[slot] = cursor
        return total
