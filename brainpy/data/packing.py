"""Policies that turn an epoch's sequences into minibatches. CNTK's older readers subclass `Packing` for theirs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from brainpy.config import Schedule
from brainpy.data.batching import FetchPlan, plan_groups, plan_truncated, plan_whole, sequences_in
from brainpy.data.minibatch import BpttSegments, packed_size
from brainpy.data.order import Shuffling
from brainpy.data.source import DataSource
from brainpy.data.timeline import EpochSlice, Timeline
from brainpy.errors import BrainpyError


class EpochRequest(NamedTuple):
    """An epoch that is to be cut into minibatches."""

    number: int
    size: int
    """`epochSize`, where 0 is a sweep."""
    minibatch_size: int
    at_once: int
    """About how many samples are worth fetching together."""
    timeline: Timeline
    purpose: str
    """Names the timeline's cursor, so that counting minibatches does not move the one that reads them."""
    announce: Callable[[EpochSlice], EpochSlice]
    """Passes each slice on, and may tell the source what to read ahead."""

    def slices(self) -> Iterator[EpochSlice]:
        return map(self.announce, self.timeline.epoch(self.number, self.size, self.purpose))


@dataclass(frozen=True)
class Packing:
    """Whole sequences up to `minibatchSize` samples, or with a `truncation_length` segments of them."""

    frame_mode: bool = False
    truncation_length: int | None = None
    drop_short: bool = False
    slots: Schedule[int] | None = None
    """If given, a rate or momentum per minibatch is spread over so many times `minibatchSize` samples."""

    @property
    def truncated(self) -> bool:
        """Whether a minibatch goes on from the one before it, so that the network's state must be carried."""
        return self.truncation_length is not None

    @property
    def needs_truncated_sgd(self) -> bool:
        """Whether the SGD block must say `truncated = true` as well."""
        return self.truncated

    def plan(self, epoch: EpochRequest) -> Iterator[FetchPlan]:
        size, total = epoch.minibatch_size, epoch.timeline.sweep_samples
        if self.truncation_length:
            return plan_truncated(epoch.slices(), size, epoch.at_once, self.truncation_length)
        if self.drop_short and size > total:
            raise BrainpyError(f'minibatchMode = "full" leaves nothing: {total} samples fill no minibatch of {size}')
        return plan_whole(epoch.slices(), size, epoch.at_once, self.drop_short)

    def padded_size(self, lengths: np.ndarray, segments: BpttSegments | None, epoch: int, size: int) -> int:
        """Count a minibatch with these `[sequences]` as CNTK lays it out, padding included."""
        return segments.slot_count * (self.truncation_length or 0) if segments else packed_size(lengths)


@dataclass(frozen=True, kw_only=True)
class OneSequenceEach(Packing):
    """Every sequence is a minibatch, as the older readers have it in `write`."""

    counts_sequences: bool = False
    """Whether reading ends once more than `epochSize` sequences have been read."""

    def plan(self, epoch: EpochRequest) -> Iterator[FetchPlan]:
        most = epoch.size + 1 if self.counts_sequences and epoch.size else None
        size = 0 if self.counts_sequences else min(epoch.size, epoch.timeline.sweep_samples)
        sequences = islice(sequences_in(epoch._replace(size=size).slices()), most)
        return plan_groups(([each] for each in sequences), epoch.at_once)


class ReaderRequest(NamedTuple):
    """What the action and the common keys ask of one of CNTK's older readers."""

    dtype: np.dtype
    seed: int
    writing: bool
    shuffling: Shuffling | None


class ReaderParts(NamedTuple):
    """What a `Reader` is made of."""

    source: DataSource
    shuffling: Shuffling | None
    packing: Packing
