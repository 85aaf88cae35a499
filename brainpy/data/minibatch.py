"""What readers hand to the compiler, and how it is checked, counted and divided among workers."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np

from brainpy.data.ragged import Stream
from brainpy.errors import BrainpyError, Note, Span


@dataclass(slots=True)
class BpttSegments:
    """How the segments of a truncated minibatch join those of the minibatch before it.

    A slot is one of the parallel streams of truncated BPTT: its state is carried from minibatch to minibatch.
    """

    slots: np.ndarray
    """`[segments]`: the slot that each lies in. Slots ascend, and the segments of one are in time order."""
    continued: np.ndarray
    """`[segments]`: whether each goes on from the last segment that its slot had before."""
    slot_count: int


@dataclass(slots=True)
class Minibatch:
    """Some sequences, as many in every stream; a parallel worker may get none. Sources hold their chunks so too."""

    streams: dict[str, Stream]
    """By the name of the network's input."""
    keys: np.ndarray | None = None
    """`[sequences]`: each one's id in its file, or as Python objects their names."""
    segments: BpttSegments | None = None

    @property
    def sequence_count(self) -> int:
        return next((len(stream.lengths) for stream in self.streams.values()), 0)

    @property
    def sample_count(self) -> int:
        """The samples of the longest stream."""
        return max((len(stream.samples) for stream in self.streams.values()), default=0)

    def longest_lengths(self) -> np.ndarray:
        """Return `[sequences]`: each one's length in the stream where it is longest."""
        return np.max([stream.lengths for stream in self.streams.values()], axis=0)

    @staticmethod
    def concatenate(parts: Sequence[Minibatch]) -> Minibatch:
        """Join minibatches of whole sequences."""
        if len(parts) == 1:
            return parts[0]
        streams = {name: Stream.concatenate([part.streams[name] for part in parts]) for name in parts[0].streams}
        keys = [part.keys for part in parts if part.keys is not None]
        return Minibatch(streams, np.concatenate(keys) if len(keys) == len(parts) else None)

    def select(self, sequences: np.ndarray) -> Minibatch:
        """Take the sequences with these numbers."""
        streams = {name: stream.select(sequences) for name, stream in self.streams.items()}
        return Minibatch(streams, None if self.keys is None else self.keys[sequences])

    def split(self, cuts: Sequence[int]) -> Iterator[Minibatch]:
        """Yield a view of the sequences between each two neighbouring cuts."""
        streams = {name: stream.split(cuts) for name, stream in self.streams.items()}
        keys, whole = self.keys, self.segments
        for first, last in pairwise(cuts):
            yield Minibatch(
                {name: next(parts) for name, parts in streams.items()},
                None if keys is None else keys[first:last],
                whole and BpttSegments(whole.slots[first:last], whole.continued[first:last], whole.slot_count),
            )


def shard(minibatch: Minibatch, worker: int, workers: int) -> Minibatch:
    """Return one worker's part, which may be empty: consecutive sequences with an even share of the samples.

    A truncated minibatch is divided by slots, so that a slot stays with its worker. Each worker numbers its slots
    from 0, and all have equally many.
    """
    if workers == 1:
        return minibatch
    if (whole := minibatch.segments) is None:
        ends = np.cumsum(minibatch.longest_lengths())
        total = int(ends[-1]) if len(ends) else 0
        cuts = np.searchsorted(ends, [total * k // workers for k in (worker, worker + 1)], "right")
        return next(minibatch.split(cuts.tolist()))
    bounds = [whole.slot_count * k // workers for k in (worker, worker + 1)]
    renumbered = BpttSegments(whole.slots - bounds[0], whole.continued, -(-whole.slot_count // workers))
    cuts = np.searchsorted(whole.slots, bounds)
    return next(Minibatch(minibatch.streams, minibatch.keys, renumbered).split(cuts.tolist()))


def packed_size(lengths: np.ndarray | Sequence[int]) -> int:
    """Count a minibatch as CNTK lays it out, padding included.

    Each sequence goes into the first slot with room, and all slots are as long as the longest sequence.
    """
    sizes = np.asarray(lengths).tolist()
    width = max(sizes, default=0)
    if 2 * min(sizes, default=0) > width:
        return len(sizes) * width
    free: list[int] = []
    # Slots only fill up, so the search for a length goes on from where it last ended.
    searched: dict[int, int] = {}
    for size in sizes:
        slot = searched.get(size, 0)
        while slot < len(free) and free[slot] < size:
            slot += 1
        if slot == len(free):
            free.append(width)
        free[slot] -= size
        searched[size] = slot
    return len(free) * width


@dataclass(frozen=True)
class StepLimit:
    """The most steps that a network has positions for, and where it says so."""

    steps: int
    span: Span | None

    def check(
        self,
        lengths: np.ndarray,
        keys: np.ndarray | None = None,
        locate: Callable[[int], Span | None] = lambda sequence: None,
    ) -> None:
        """Refuse a longer one of `[sequences]`. `keys` and `locate` give a sequence's id and its line of data."""
        if not (too_long := lengths > self.steps).any():
            return
        at = int(too_long.argmax())
        line = locate(at)
        raise BrainpyError(
            f"{'this sequence' if line else f'sequence {at if keys is None else keys[at]}'} has {lengths[at]} steps, "
            f"but there are positions for only {self.steps}",
            line or self.span,
            "cut it, as maxLength in a TextReader does, or build the network with more positions, "
            "or with sinusoidal or rotary ones",
            [Note("the positions are made here", self.span)] if line and self.span else [],
        )


class DeclaredInput(Protocol):
    """An input of the network: its node, or the reader's description of it."""

    @property
    def name(self) -> str: ...
    @property
    def axis(self) -> str | None: ...
    @property
    def span(self) -> Span | None: ...


def check_equal_lengths(
    inputs: Iterable[DeclaredInput],
    lengths: Mapping[str, np.ndarray],
    keys: np.ndarray | None = None,
    locate: Callable[[int], Span | None] = lambda sequence: None,
    truncated: bool = False,
) -> None:
    """Refuse a sequence whose length differs between inputs on one dynamic axis, or between any if it is `truncated`.

    `lengths` has `[sequences]` for each input's name. `keys` and `locate` give a sequence's id and its line of data.
    """
    inputs = list(inputs)
    leaders: dict[str | None, DeclaredInput] = {}
    for node in inputs:
        leader = leaders.setdefault(None if truncated else node.axis, node)
        if leader is node or not (differs := lengths[node.name] != lengths[leader.name]).any():
            continue
        at = int(differs.argmax())
        shorter, longer = sorted((leader, node), key=lambda each: int(lengths[each.name][at]))
        message = (
            f"sequence {at if keys is None else keys[at]} has {lengths[longer.name][at]} samples of '{longer.name}' "
            f"but {lengths[shorter.name][at]} of '{shorter.name}'"
        )
        span = locate(at) or longer.span
        if truncated:
            raise BrainpyError(f"{message}, and truncated = true needs equal lengths", span)
        # Of a source and a decoder's two inputs, it is the source that must move, though it may be the shorter.
        alike = [other for other in inputs if np.array_equal(lengths[other.name], lengths[longer.name])]
        alone = sum(np.array_equal(lengths[other.name], lengths[shorter.name]) for other in inputs) == 1
        odd = shorter if alone and len(alike) > 1 and lengths[shorter.name].max() > 1 else longer
        hint = (
            f"if they are meant to differ, give '{odd.name}' an axis of its own:\n"
            f"    n = DynamicAxis()\n    {odd.name} = Input {{..., dynamicAxis=n}}"
        )
        notes = [
            Note(f"'{each.name}' is declared here", each.span)
            for each in (longer, shorter)
            if each.span not in (None, span)
        ]
        raise BrainpyError(f"{message}, and the two inputs share a dynamic axis", span, hint, notes)
