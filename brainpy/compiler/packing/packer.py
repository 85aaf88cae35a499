"""Packing minibatches into the arrays that a program takes, on the host."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, compress, pairwise, zip_longest
from typing import Any, NamedTuple

import jax
import numpy as np

from brainpy.compiler.batch import DeviceBatch
from brainpy.compiler.packing.buckets import Bucket, BucketCache
from brainpy.compiler.packing.lanes import assign_lanes
from brainpy.compiler.packing.layout import Placed, place
from brainpy.compiler.packing.measured import MeasuredBatches
from brainpy.compiler.program import Program
from brainpy.compiler.xla import jit
from brainpy.data import Minibatch, shard
from brainpy.data.ragged import joined, offsets_of, take_ranges
from brainpy.graph.analysis import multiplications
from brainpy.graph.node import DEFAULT_AXIS
from brainpy.graph.values import Layout

CurrentParameters = Callable[[], Mapping[str, Any]] | None

# A group is large enough to hide the cost of a call, and small enough to stay in the cache and to end soon.
MAX_MINIBATCHES = 64
MAX_SAMPLES = 8192
MAX_VALUES = 1 << 21
FREE_PADDING = 256
"""Rows of padding that cost less than another call. Beyond them, at most half of a group is padding."""


@dataclass(frozen=True)
class StackedBatch:
    """Minibatches packed alike. `batch` has a leading axis, of which the first `count` places are theirs."""

    batch: DeviceBatch
    minibatches: Sequence[Minibatch]
    lengths: dict[str, np.ndarray]
    """By axis, the lengths of all their sequences."""
    placed: dict[str, Placed]
    output_axes: list[str | None]

    @property
    def count(self) -> int:
        return len(self.minibatches)

    def unpack(self, output: int, rows: np.ndarray) -> np.ndarray:
        """Take an output's `[samples, ...]` in order from `[minibatches, rows, ...]`; without an axis, one each."""
        axis = self.output_axes[output]
        return rows[: self.count] if axis is None else rows.reshape(-1, *rows.shape[2:])[self.placed[axis].slots]


@dataclass(frozen=True)
class Packed:
    """One minibatch."""

    batch: DeviceBatch
    _group: StackedBatch

    @property
    def lengths(self) -> dict[str, np.ndarray]:
        return self._group.lengths

    def unpack(self, output: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Return an output's `[samples, ...]`, sequence after sequence, and the lengths; or its one value and None."""
        axis = self._group.output_axes[output]
        return (rows, None) if axis is None else (self._group.unpack(output, rows[None]), self.lengths[axis])


class Group(NamedTuple):
    """The minibatches of one call, and the sizes to pack them with."""

    batches: MeasuredBatches
    bucket: Bucket
    size: int
    """The minibatches that there is room for."""

    def place(self) -> dict[str, Placed]:
        """Lay the samples of each axis out."""
        batches, sizes = self.batches, dict(self.bucket.axes)
        for axis in batches.program.unpacked_axes & sizes.keys():
            sizes[axis] = replace(sizes[axis], longest=int(batches.measured.lengths[axis].max()))
        return {axis: place(batches.table(axis, self.size, self.bucket.sequences), sizes[axis]) for axis in sizes}


class Packer:
    """Packs for a program, and for any that differs from it only in its `TrainMode`, reusing sizes where it can."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.buckets = BucketCache(program.target, lambda: multiplications(program.outputs, sparse=()))
        inputs = [node for node in program.network.nodes if node.op.is_input]
        self._counted = [node.name for node in inputs if node.axis == DEFAULT_AXIS]

    def pack(self, minibatch: Minibatch, parameters: CurrentParameters = None) -> Packed:
        """Pack one minibatch. `parameters` is called only if lengths depend on them."""
        group = self.pack_together([minibatch], parameters)
        return Packed(jax.tree.map(lambda array: array[0], group.batch), group)

    def pack_together(self, minibatches: Sequence[Minibatch], parameters: CurrentParameters = None) -> StackedBatch:
        """Pack the minibatches with the same sizes, along a leading axis."""
        batches = self._measure(minibatches, parameters)
        return self._fill(Group(batches, batches.bucket(self.buckets), len(minibatches)))

    def pack_shards(
        self, whole: Group, used: Sequence[int], count: int, parameters: CurrentParameters, renumbered: bool
    ) -> DeviceBatch:
        """Divide each of `whole`'s minibatches into its `used` shards, and pack those as `[count, whole.size, ...]`.

        If `renumbered`, the layouts tell which row each sample would have had in its minibatch.
        """
        minibatches = whole.batches.minibatches
        shards, sequences = zip(*map(_even_shards, minibatches, used))
        empty = next(minibatches[0].split([0, 0]))
        places = [(part, number) for part in range(count) for number in range(whole.size)]
        is_used = [number < len(used) and part < used[number] for part, number in places]
        filled = [shards[number][part] if taken else empty for (part, number), taken in zip(places, is_used)]
        batches = self._measure(filled, parameters)
        batches.computed = list(compress(batches.computed, is_used))
        bucket = batches.bucket(self.buckets, {axis: _rows_of_shard(whole, axis, count) for axis in whole.bucket.axes})
        stacked = self._fill(Group(batches, bucket, count * whole.size))
        batch = replace(stacked.batch, layouts=_renumbered(stacked, whole, sequences)) if renumbered else stacked.batch
        return jax.tree.map(lambda array: array.reshape(count, whole.size, *array.shape[1:]), batch)

    def groups(
        self,
        minibatches: Iterable[Minibatch],
        most: int | None = None,
        parameters: CurrentParameters = None,
        cores: int = 1,
    ) -> Iterator[StackedBatch]:
        """Pack the minibatches in order, up to `most` to a group, in groups that suit so many cores together."""
        return map(self._fill, self.plan(minibatches, most, parameters, cores))

    def plan(
        self,
        minibatches: Iterable[Minibatch],
        most: int | None = None,
        parameters: CurrentParameters = None,
        cores: int = 1,
    ) -> Iterator[Group]:
        """Choose what `groups` packs, and its sizes."""
        limit = min(most or MAX_MINIBATCHES, MAX_MINIBATCHES if self.program.repeats_well else cores)
        if self.program.lengths_depend_on_parameters or self.program.unpacked_axes:
            limit = 1
        source, waiting = iter(minibatches), deque[Minibatch]()
        while taken := _take_similar(waiting, source, limit, cores, cores * self.program.target.group_scale):
            batches = self._measure(taken, parameters)
            bucket = batches.bucket(self.buckets)
            size = bucket.group_size = bucket.group_size or 1 << (len(taken) - 1).bit_length()
            if len(taken) > size:
                waiting.extendleft(reversed(taken[size:]))
                batches = self._measure(taken[:size], parameters)
            yield Group(batches, bucket, min(size, limit))

    @cached_property
    def _length_runners(self) -> dict[str, tuple[Packer, Any]]:
        return {
            axis: (Packer(program), jit(lambda values, batch, program=program: program.run(values, batch).outputs[0]))
            for axis, program in self.program.length_programs.items()
        }

    def _measure(self, minibatches: Sequence[Minibatch], parameters: CurrentParameters) -> MeasuredBatches:
        def flags_of(axis: str) -> np.ndarray:
            packer, run = self._length_runners[axis]
            values = packer.program.parameters()
            if parameters and self.program.lengths_depend_on_parameters:
                values = {name: value for name, value in parameters().items() if name in values}
            packs = (packer.pack(minibatch, parameters) for minibatch in minibatches)
            return np.concatenate([one.unpack(0, np.asarray(run(values, one.batch)))[0].ravel() for one in packs])

        axes = self.program.axes
        streams = {node.name: joined([m.streams[node.name].lengths for m in minibatches]) for node in axes.inputs}
        known_keys = [m.keys for m in minibatches if m.keys is not None]
        keys = joined(known_keys) if len(known_keys) == len(minibatches) else None
        measured = axes.measure(streams, keys, flags_of)
        return MeasuredBatches(self.program, minibatches, measured, range(len(minibatches)))

    def _fill(self, group: Group) -> StackedBatch:
        (batches, bucket, size), placed = group, group.place()
        program, minibatches = self.program, batches.minibatches
        samples = np.zeros(size, np.int32)
        if counted := next((name for name in self._counted if name in minibatches[0].streams), None):
            samples[: len(minibatches)] = [len(m.streams[counted].samples) for m in minibatches]
        batch = DeviceBatch(
            inputs={node.name: batches.rows(node, placed[node.axis or ""], bucket) for node in program.read_inputs},
            layouts={axis: each.layout for axis, each in placed.items()},
            lanes={axis: each.lanes for axis, each in placed.items() if each.lanes},
            selected={
                axis: placed[axis].spread(steps, np.int32)
                for axis, steps in batches.measured.selected.items()
                if axis in placed
            },
            samples=samples,
            carry_index=batches.carry_index(size, bucket.sequences) if program.stateful else None,
        )
        return StackedBatch(batch, minibatches, batches.measured.lengths, placed, program.output_axes)


def _even_shards(minibatch: Minibatch, count: int) -> tuple[list[Minibatch], list[np.ndarray]]:
    """Return shards with nearly equal numbers of samples, and the numbers of each one's sequences.

    Every shard is padded to the largest, and consecutive ones would differ by up to the length of a sequence.
    """
    lengths = minibatch.longest_lengths()
    order = np.arange(len(lengths))
    if minibatch.segments or 0 < lengths.min() == lengths.max():
        shards = [shard(minibatch, part, count) for part in range(count)]
    else:
        owners = assign_lanes(lengths, count)[0]
        order = np.argsort(owners, kind="stable")
        shards = list(minibatch.select(order).split(offsets_of(np.bincount(owners, minlength=count)).tolist()))
    cuts = accumulate((each.sequence_count for each in shards), initial=0)
    return shards, [order[start:end] for start, end in pairwise(cuts)]


def _renumbered(shards: StackedBatch, whole: Group, sequences: Sequence[list[np.ndarray]]) -> dict[str, Layout]:
    """Add `unsplit_rows` to the shards' layouts. `sequences` has those of each minibatch's shards."""
    firsts = offsets_of(whole.batches.counts)
    by_shard = zip_longest(*sequences, fillvalue=np.zeros(0, int))
    order = np.concatenate([first + part for parts in by_shard for first, part in zip(firsts, parts)])
    layouts = {}
    for axis, unsplit in whole.place().items():
        lengths, placed = whole.batches.measured.lengths[axis], shards.placed[axis]
        rows = take_ranges(unsplit.slots, offsets_of(lengths)[order], lengths[order]) % whole.bucket.axes[axis].rows
        layouts[axis] = replace(placed.layout, unsplit_rows=placed.spread(rows, np.int32))
    return layouts


def _rows_of_shard(whole: Group, axis: str, count: int) -> int:
    """Estimate a shard's rows for any minibatch of `whole`'s bucket. Even shards differ by part of a short sequence."""
    lengths = whole.batches.measured.lengths[axis]
    unevenness = int(np.quantile(lengths, 0.25)) // 2 if np.ptp(lengths) else 0
    return -(-whole.bucket.axes[axis].rows // count) + unevenness


def _take_similar(
    waiting: deque[Minibatch], source: Iterator[Minibatch], most: int, cores: int, scale: int
) -> list[Minibatch]:
    """Take the next group, and end it early rather than pad many small minibatches to the size of a large one."""
    taken: list[Minibatch] = []
    total = largest = widest = 0
    while len(taken) < most and (minibatch := waiting.popleft() if waiting else next(source, None)):
        parts = [stream.samples for stream in minibatch.streams.values()]
        size = max(map(len, parts), default=0)
        total, largest = total + size, max(largest, size)
        widest = max(widest, sum(part.size for part in parts))
        count = len(taken) + 1
        too_large = count > cores and (count * largest > scale * MAX_SAMPLES or count * widest > scale * MAX_VALUES)
        if taken and (too_large or count * largest > 2 * total + FREE_PADDING):
            waiting.appendleft(minibatch)
            break
        taken.append(minibatch)
    return taken
