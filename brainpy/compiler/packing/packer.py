"""Packing minibatches into the arrays that a program takes, on the host."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from brainpy.compiler.axes import Measured
from brainpy.compiler.batch import CarryIndex, DeviceBatch
from brainpy.compiler.packing.buckets import AxisLengths, Bucket, BucketCache, RequiredSizes
from brainpy.compiler.packing.lanes import assign_lanes
from brainpy.compiler.packing.layout import Placed, place
from brainpy.compiler.program import Program
from brainpy.compiler.sparse import Entries
from brainpy.compiler.xla import jit
from brainpy.data import BpttSegments, Minibatch, SparseRows, shard
from brainpy.data.ragged import offsets_of, positions, take_ranges
from brainpy.graph.node import DEFAULT_AXIS, Node
from brainpy.graph.values import OneHot

CurrentParameters = Callable[[], Mapping[str, Any]] | None

# A group is large enough to hide the cost of a call, and small enough to stay in the cache and to end soon.
MAX_MINIBATCHES = 64
MAX_SAMPLES = 8192
MAX_VALUES = 1 << 20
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


class Packer:
    """Packs for a program, and for any that differs from it only in its `TrainMode`, reusing sizes where it can."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.buckets = BucketCache(program.target)
        inputs = [node for node in program.network.nodes if node.op.is_input]
        self._counted = [node.name for node in inputs if node.axis == DEFAULT_AXIS]

    def pack(self, minibatch: Minibatch, parameters: CurrentParameters = None) -> Packed:
        """Pack one minibatch. `parameters` is called only if lengths depend on them."""
        group = self.pack_together([minibatch], parameters)
        return Packed(jax.tree.map(lambda array: array[0], group.batch), group)

    def pack_together(self, minibatches: Sequence[Minibatch], parameters: CurrentParameters = None) -> StackedBatch:
        """Pack the minibatches with the same sizes, along a leading axis."""
        batches = self._measure(minibatches, parameters)
        return self._fill(batches, batches.bucket(self.buckets), len(minibatches))

    def pack_shards(self, whole: StackedBatch, count: int, parameters: CurrentParameters) -> DeviceBatch:
        """Divide each of `whole`'s minibatches into `count` shards, and pack those, filled up as `whole` is."""
        divided = [_even_shards(minibatch, count) for minibatch in whole.minibatches]
        batches = self._measure([part for parts, _ in divided for part in parts], parameters)
        expected = {axis: _rows_of_shard(whole, axis, count) for axis in whole.placed}
        stacked = self._fill(batches, batches.bucket(self.buckets, expected), count * len(whole.batch.samples))
        firsts = offsets_of(np.array([len(order) for _, order in divided]))
        sequences = np.concatenate([first + order for first, (_, order) in zip(firsts, divided)])
        layouts = {}
        for axis, placed in stacked.placed.items():
            lengths = whole.lengths[axis]
            slots = take_ranges(whole.placed[axis].slots, offsets_of(lengths)[sequences], lengths[sequences])
            unsplit = slots % whole.batch.layouts[axis].mask.shape[1]
            layouts[axis] = replace(placed.layout, unsplit_rows=placed.spread(unsplit, np.int32))
        return replace(stacked.batch, layouts=layouts)

    def groups(
        self,
        minibatches: Iterable[Minibatch],
        most: int | None = None,
        parameters: CurrentParameters = None,
        cores: int = 1,
    ) -> Iterator[StackedBatch]:
        """Pack the minibatches in order, up to `most` to a group, in groups that suit so many cores together."""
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
            yield self._fill(batches, bucket, min(size, limit))

    @cached_property
    def _length_runners(self) -> dict[str, tuple["Packer", Any]]:
        return {
            axis: (Packer(program), jit(lambda values, batch, program=program: program.run(values, batch).outputs[0]))
            for axis, program in self.program.length_programs.items()
        }

    def _measure(self, minibatches: Sequence[Minibatch], parameters: CurrentParameters) -> "MeasuredBatches":
        def flags_of(axis: str) -> np.ndarray:
            packer, run = self._length_runners[axis]
            values = packer.program.parameters()
            if parameters and self.program.lengths_depend_on_parameters:
                values = {name: value for name, value in parameters().items() if name in values}
            packs = (packer.pack(minibatch, parameters) for minibatch in minibatches)
            return np.concatenate([one.unpack(0, np.asarray(run(values, one.batch)))[0].ravel() for one in packs])

        axes = self.program.axes
        streams = {node.name: _joined([m.streams[node.name].lengths for m in minibatches]) for node in axes.inputs}
        known_keys = [m.keys for m in minibatches if m.keys is not None]
        keys = _joined(known_keys) if len(known_keys) == len(minibatches) else None
        return MeasuredBatches(self.program, minibatches, axes.measure(streams, keys, flags_of))

    def _fill(self, batches: "MeasuredBatches", bucket: Bucket, size: int) -> StackedBatch:
        program, minibatches = self.program, batches.minibatches
        sizes = dict(bucket.axes)
        for axis in program.unpacked_axes & sizes.keys():
            sizes[axis] = replace(sizes[axis], longest=int(batches.measured.lengths[axis].max()))
        placed = {axis: place(batches.table(axis, size, bucket.sequences), each) for axis, each in sizes.items()}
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


@dataclass
class MeasuredBatches:
    """Some minibatches, with the lengths of their sequences on every axis."""

    program: Program
    minibatches: Sequence[Minibatch]
    measured: Measured

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of sequences in each."""
        names = [node.name for node in self.program.axes.inputs]
        return np.array([len(m.streams[names[0]].lengths) if names else 0 for m in self.minibatches])

    @cached_property
    def sparse(self) -> dict[str, list[SparseRows]]:
        parts = {
            node.name: [m.streams[node.name].samples for m in self.minibatches] for node in self.program.read_inputs
        }
        return {name: rows for name, rows in parts.items() if isinstance(rows[0], SparseRows)}  # type: ignore[misc]

    @cached_property
    def non_zeros(self) -> dict[str, np.ndarray]:
        """For each sparse input, how many each sample has."""
        return {name: _joined([p.counts() for p in parts]) for name, parts in self.sparse.items()}

    def table(self, axis: str, minibatches: int, sequences: int) -> np.ndarray:
        """Arrange an axis's lengths as `[minibatches, sequences]`, filled up with zeros."""
        table = np.zeros((minibatches, sequences), np.int32)
        table[: len(self.counts)][np.arange(sequences) < self.counts[:, None]] = self.measured.lengths[axis]
        return table

    def bucket(self, buckets: BucketCache, expected_rows: Mapping[str, int] | None = None) -> Bucket:
        axes, most = self.program.axes, int(self.counts.max())
        needs = {
            axis: AxisLengths(
                self.table(axis, len(self.counts), most),
                axis in axes.looped,
                axis in axes.padded,
                expected_rows[axis] if expected_rows else 0,
            )
            for axis in axes.used
        }
        entries = {name: max(len(part.indices) for part in parts) for name, parts in self.sparse.items()}
        several = {name: count for name, count in entries.items() if self.non_zeros[name].max(initial=0) > 1}
        return buckets.choose(RequiredSizes(needs, most, several), entries)

    def rows(self, node: Node, placed: Placed, bucket: Bucket) -> Any:
        """Lay an input out as `[minibatches, rows, *array_shape]`, or as such a `OneHot` or `Entries`."""
        dtype = self.program.network.dtype
        if node.name not in self.sparse:
            return self._dense_rows(node, placed, dtype)
        parts, non_zeros = self.sparse[node.name], self.non_zeros[node.name]
        indices, values = _joined([part.indices for part in parts]), _joined([part.values for part in parts])
        size, rows = placed.layout.mask.shape
        slots = np.repeat(placed.slots, non_zeros)
        width = bucket.entries.get(node.name)
        if width is not None:
            order = np.argsort(slots, kind="stable")
            indices, values, row = indices[order], values[order], slots[order] % rows
            minibatch, place_in_it = positions(np.array([len(part.indices) for part in parts]))
            slots = minibatch * width + place_in_it
        index, value = np.zeros((size, width or rows), np.int32), np.zeros((size, width or rows), dtype)
        index.ravel()[slots], value.ravel()[slots] = indices, values
        if width is None:
            return OneHot(index, value, node.array_shape)  # type: ignore[arg-type]
        sorted_rows = np.full((size, width), rows - 1, np.int32)
        sorted_rows.ravel()[slots] = row
        return Entries(sorted_rows, index, value, rows, node.array_shape)

    def _dense_rows(self, node: Node, placed: Placed, dtype: np.dtype) -> np.ndarray:
        size, rows = placed.layout.mask.shape
        packed = np.empty((size, rows, *node.array_shape), dtype)
        for target, order, minibatch in zip(packed.reshape(size, rows, -1), placed.layout.rows, self.minibatches):
            samples = minibatch.streams[node.name].samples
            assert isinstance(samples, np.ndarray)
            count = len(samples)
            target[order[:count] if placed.lanes else slice(count)] = samples
            # A copy of a real sample cannot overflow where real samples do not.
            target[count:] = samples[0] if count else 0
        packed[len(self.minibatches) :] = 0
        return packed

    def carry_index(self, size: int, sequences: int) -> CarryIndex:
        """Link each sequence to its slot. A minibatch without segments continues the sequences of the one before."""
        all_segments = [
            minibatch.segments or BpttSegments(np.arange(count), np.ones(count, bool), int(count))
            for minibatch, count in zip(self.minibatches, self.counts)
        ]
        slot, continued = np.zeros((size, sequences), np.int32), np.zeros((size, sequences), bool)
        last = np.full((size, all_segments[0].slot_count), -1, np.int32)
        for index, (segments, count) in enumerate(zip(all_segments, self.counts)):
            slot[index, :count], continued[index, :count] = segments.slots, segments.continued
            np.maximum.at(last[index], segments.slots, np.arange(count, dtype=np.int32))
        return CarryIndex(slot, continued, last)


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _even_shards(minibatch: Minibatch, count: int) -> tuple[list[Minibatch], np.ndarray]:
    """Return shards with nearly equal numbers of samples, and the numbers of their sequences, shard after shard.

    Every shard is padded to the largest, and consecutive ones would differ by up to the length of a sequence.
    """
    lengths = minibatch.longest_lengths()
    if minibatch.segments or lengths.min() == lengths.max():
        return [shard(minibatch, part, count) for part in range(count)], np.arange(len(lengths))
    owners = assign_lanes(lengths, count)[0]
    chosen = [np.flatnonzero(owners == part) for part in range(count)]
    return list(map(minibatch.select, chosen)), np.concatenate(chosen)


def _rows_of_shard(whole: StackedBatch, axis: str, count: int) -> int:
    """Estimate a shard's rows for any minibatch of `whole`'s bucket. Even shards differ by part of a short sequence."""
    lengths = whole.lengths[axis]
    unevenness = int(np.quantile(lengths, 0.25)) // 2 if np.ptp(lengths) else 0
    return -(-whole.placed[axis].layout.mask.shape[1] // count) + unevenness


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
