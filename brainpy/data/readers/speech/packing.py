"""How `HTKMLFReader` and `Kaldi2Reader` make minibatches: of frames, of rows of utterances, or truncated."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from brainpy.config import Schedule
from brainpy.data.batching import FetchPlan, plan_groups, plan_truncated, plan_whole, sequences_in
from brainpy.data.minibatch import BpttSegments
from brainpy.data.packing import EpochRequest, Packing


@dataclass(frozen=True)
class FullMinibatches(Packing):
    """Frames, without the short minibatch at the end of a sweep or an epoch. Epochs are stretched to make up for it."""

    drop_short: bool = True

    def plan(self, epoch: EpochRequest) -> Iterator[FetchPlan]:
        total, size = epoch.timeline.sweep_samples, epoch.minibatch_size
        if total <= size or not self.drop_short:
            return plan_whole(epoch.slices(), size, epoch.at_once, drop_short=False)
        rest = total % size
        stretched = epoch.size + rest * ((epoch.size - 1) // (total - rest)) if epoch.size else total - rest
        return plan_whole(epoch._replace(size=stretched).slices(), size, epoch.at_once, drop_short=True)


@dataclass(frozen=True, kw_only=True)
class ParallelUtterances(Packing):
    """An utterance in each of some rows, and then further ones that fit behind the shorter of those."""

    rows: Schedule[int]

    def plan(self, epoch: EpochRequest) -> Iterator[FetchPlan]:
        return plan_groups(self._groups(sequences_in(epoch.slices()), self.rows[epoch.number]), epoch.at_once)

    def padded_size(self, lengths: np.ndarray, segments: BpttSegments | None, epoch: int, size: int) -> int:
        return self.rows[epoch] * int(lengths.max(initial=0))

    @staticmethod
    def _groups(supply: Iterator[tuple[int, int]], rows: int) -> Iterator[list[tuple[int, int]]]:
        waiting = [next(supply, None) for _ in range(rows)]
        while group := list(filter(None, waiting)):
            filled = [each[1] if each else 0 for each in waiting]
            width, waiting = max(filled), [next(supply, None) for _ in range(rows)]
            for row in range(rows):
                while (each := waiting[row]) and min(filled) + each[1] < width:
                    filled[next(at for at in range(rows) if filled[at] + each[1] < width)] += each[1]
                    group.append(each)
                    waiting[row] = next(supply, None)
            yield group


@dataclass(frozen=True, kw_only=True)
class TruncatedUtterances(Packing):
    """Truncated BPTT in `slots` rows, in which `minibatchSize` counts steps and not samples."""

    slots: Schedule[int]
    primed: bool
    """Whether every row gets its first utterance before any gets a second."""

    @property
    def truncated(self) -> bool:
        return True

    def plan(self, epoch: EpochRequest) -> Iterator[FetchPlan]:
        width = epoch.minibatch_size
        return plan_truncated(epoch.slices(), self.slots[epoch.number] * width, epoch.at_once, width, self.primed)

    def padded_size(self, lengths: np.ndarray, segments: BpttSegments | None, epoch: int, size: int) -> int:
        return (segments.slot_count if segments else 1) * size
