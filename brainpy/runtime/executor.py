"""Running a graph forward over minibatches: the one path of `eval`, `write`, validation and the Python API."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

import jax
import numpy as np

from brainpy import compiler
from brainpy.compiler import Packed, Packer, Program, Result, StackedBatch, TrainMode
from brainpy.data import Minibatch, prefetch
from brainpy.data.ragged import joined
from brainpy.graph.analysis import multiplications
from brainpy.graph.node import Network, Node
from brainpy.runtime import chunking
from brainpy.runtime.cores import CORES, on_cores, shared_by_cores
from brainpy.runtime.device import core_devices

Parameters = Mapping[str, Any]

MAX_VALUES_PER_CALL = 2**20
"""About how many output values one call returns, unless one minibatch has more, so that they stay in the cache."""
MIN_CORE_MULTIPLICATIONS = 100_000_000
"""For one core in a call: about two milliseconds, ten times what it costs to call several."""


class Outputs(NamedTuple):
    """The values of an executor's nodes for some consecutive minibatches."""

    minibatches: Sequence[Minibatch]
    values: list[np.ndarray]
    """For each node `[samples, ...]`, sequence after sequence; without a dynamic axis, `[minibatches, ...]`."""
    lengths: list[Any]
    """For each node `[sequences]`; without a dynamic axis, None."""


def pipelined[Tag](calls: Iterable[tuple[Tag, Any]]) -> Iterator[tuple[Tag, Any]]:
    """Fetch the arrays of each `(tag, arrays)` from the device, but only once the next call is queued there.

    JAX's calls return at once, so the host prepares one call while the device works on the one before.
    """
    waiting = None
    for call in chain(calls, [None]):
        if call:
            jax.copy_to_host_async(call[1])
        if waiting:
            yield waiting[0], jax.tree.map(np.asarray, waiting[1])
        waiting = call


class Executor:
    """Computes some nodes on the current device. What it compiles serves any parameters of the same shapes.

    Small minibatches are grouped into one call and large ones are cut into chunks, where that cannot change the
    result. `transform(node, rows)` is applied to each output on the device, and `options` are those of `Program`.
    Methods take the stored arrays by name, on the host or the device; those left out have the network's values.
    """

    def __init__(
        self,
        network: Network,
        nodes: Sequence[Node],
        training: TrainMode | None = None,
        transform: Callable[[Node, jax.Array], jax.Array] = lambda node, rows: rows,
        **options: Any,
    ) -> None:
        self.program = Program(network, nodes, training, **options)
        self.packer = Packer(self.program)
        self._transform = transform
        self._outputs = self._compile(lambda result: list(map(transform, nodes, result.outputs)))
        self._totals = self._compile(lambda result: result.totals)

    @cached_property
    def output_chunk(self) -> int | None:
        """The samples that `outputs` computes at once, or None if it must keep minibatches whole."""
        return self._chunk_samples(chunking.can_join_outputs)

    @cached_property
    def total_chunk(self) -> int | None:
        """The same for `totals`."""
        return self._chunk_samples(chunking.can_add_totals)

    def pack(self, minibatch: Minibatch, parameters: Parameters | None = None) -> Packed:
        """Pack one minibatch, for a caller that traces `program` inside a function of its own."""
        return self.packer.pack(minibatch, lambda: self._complete(parameters))

    def outputs(
        self, minibatches: Iterable[Minibatch], parameters: Parameters | None = None, grouped: bool = True
    ) -> Iterator[Outputs]:
        """Yield the nodes' values for a few minibatches at a time, or for each one unless they may be `grouped`."""
        axes = self.program.output_axes
        max_samples = self.program.target.group_scale * MAX_VALUES_PER_CALL // self._values_per_sample if grouped else 0
        for whole, calls in self._run(self._outputs, minibatches, parameters, self.output_chunk, max_samples):
            values = [joined([group.unpack(at, rows[at]) for group, rows in calls]) for at in range(len(axes))]
            lengths = [axis and joined([group.lengths[axis] for group, _ in calls]) for axis in axes]
            yield Outputs(whole, values, lengths)

    def totals(self, minibatches: Iterable[Minibatch], parameters: Parameters | None = None) -> Iterator[np.ndarray]:
        """Yield `Result.totals` as `[minibatches, statistics]`, for a few minibatches at a time."""
        for whole, calls in self._run(self._totals, minibatches, parameters, self.total_chunk):
            parts = [row[None].astype(np.float64) for group, rows in calls for row in rows[: group.count]]
            yield self.program.totals_format.join(parts) if len(whole) == 1 else np.concatenate(parts)

    def _run(
        self,
        compiled: Callable[[int], Callable[..., Any]],
        minibatches: Iterable[Minibatch],
        parameters: Parameters | None,
        chunk: int | None,
        max_samples: int | None = None,
    ) -> Iterator[tuple[Sequence[Minibatch], list[tuple[StackedBatch, Any]]]]:
        """Yield minibatches with their calls: one for a group of them, or several for the chunks of one."""
        program, source = self.program, iter(minibatches)
        if (first := next(source, None)) is None:
            return
        source, resident = chain([first], source), jax.device_put(self._complete(parameters))
        cores = 1 if program.stateful else max(1, len(core_devices()))
        max_group = None if max_samples is None else max(1, cores * max_samples // max(1, first.sample_count))
        chunked = len(chunking.split(first, chunk)) > 1

        def packed() -> Iterator[tuple[Sequence[Minibatch], StackedBatch]]:
            """Yield each group with the minibatches that it completes."""
            if not chunked:
                groups = self.packer.groups(source, max_group, lambda: resident, cores)
                yield from ((group.minibatches, group) for group in groups)
            for minibatch in source:
                parts = chunking.split(minibatch, chunk)
                for group in self.packer.groups(parts, cores, lambda: resident, cores):
                    yield [minibatch] if group.minibatches[-1] is parts[-1] else [], group

        def calls() -> Iterator[tuple[tuple[Sequence[Minibatch], StackedBatch], Any]]:
            carry = program.initial_carry(first.segments.slot_count) if program.stateful and first.segments else None
            copies = cache(partial(shared_by_cores, resident))
            # Length programs run while packing, and another thread would not have this one's device and precision.
            ahead = not program.length_programs and (chunked or not isinstance(minibatches, Sequence))
            for whole, group in prefetch(packed()) if ahead else packed():
                used = self._cores(group)
                carry, results = compiled(used)(copies(used), carry, group.batch, group.count)
                yield (whole, group), results

        waiting = []
        for (whole, group), results in pipelined(calls()):
            waiting.append((group, results))
            if whole:
                yield whole, waiting
                waiting = []

    def _compile(self, select: Callable[[Result], Any]) -> Callable[[int], Callable[..., Any]]:
        """Return what compiles a call for a number of CPU cores, among which a group's minibatches are divided."""

        @cache
        def for_cores(cores: int) -> Callable[..., Any]:
            if cores == 1:
                return compiler.jit(self._forward(self.program, select))
            program = self.program.for_platform("core")
            return _divided(self._forward(program, select), cores, program.gains_by_generating_all)

        return for_cores

    @staticmethod
    def _forward(program: Program, select: Callable[[Result], Any]) -> Callable[..., Any]:
        def forward(parameters: Parameters, carry: Any, batches: Any, count: Any) -> Any:
            def step(carry: Any, batch: Any) -> Any:
                result = program.run(parameters, batch, carry=carry)
                return result.carry, select(result)

            return compiler.repeat(step, carry, batches, count)

        return forward

    def _cores(self, group: StackedBatch) -> int:
        """Choose among how many CPU cores to divide a group. XLA alone would run a loop's small kernels on one."""
        size = len(group.batch.samples)
        if size == 1 or self.program.stateful or self.program.prints:
            return 1
        work = self._multiplications * max((layout.mask.size for layout in group.batch.layouts.values()), default=0)
        most = min(len(core_devices()), work // MIN_CORE_MULTIPLICATIONS)
        return next((cores for cores in range(most, 1, -1) if size % cores == 0), 1)

    @cached_property
    def _multiplications(self) -> int:
        return multiplications(self.program.outputs, ())

    def _complete(self, parameters: Parameters | None) -> Parameters:
        return {name: (parameters or {}).get(name, value) for name, value in self.program.parameters().items()}

    def _chunk_samples(self, allows: Callable[[Sequence[Node]], bool]) -> int | None:
        program = self.program
        if program.training or program.stateful or not allows(program.outputs):
            return None
        return chunking.chunk_samples(program.outputs, program.platform)

    @cached_property
    def _values_per_sample(self) -> int:
        def size(node: Node) -> int:
            sample = jax.ShapeDtypeStruct((1, *node.array_shape), self.program.network.dtype)
            return math.prod(jax.eval_shape(partial(self._transform, node), sample).shape)

        return sum(map(size, self.program.outputs))


def _divided(forward: Callable[..., Any], cores: int, generate_all: bool) -> Callable[..., Any]:
    """Compile `forward(parameters, None, batches, count)` so that each core takes an equal run of the group."""

    def part(parameters: Parameters, carry: None, batches: Any, count: Any) -> Any:
        size = len(batches.samples)
        return forward(parameters, carry, batches, (count - size * jax.lax.axis_index(CORES)).clip(0, size))

    return on_cores(part, cores, divided=[False, False, True, False], generate_all=generate_all)
