"""Running loops of the graph, and their gradient.

Automatic differentiation would add a whole outer product to each weight's gradient at every step, and keep every
intermediate value. Here the forward pass keeps only the delays' values and the products' operands and results. The
backward pass redoes the cheap element-wise work from those, and each weight's gradient is one product afterwards.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from brainpy.compiler import dense, sparse
from brainpy.compiler.batch import Lanes
from brainpy.compiler.loops.cell import Cell, Multiply
from brainpy.compiler.loops.delays import beyond_edge
from brainpy.compiler.loops.scan import Arrays, RowBuffers, Scan, StepRows, run_scans, zero_from
from brainpy.compiler.loops.weights import StepWeights
from brainpy.compiler.lowering import per_row
from brainpy.compiler.passes.primitives import Move, StepProduct, layout_of
from brainpy.compiler.targets import Target
from brainpy.graph.node import Node
from brainpy.graph.values import Layout, LoweringContext, NodeValue


class Operands(NamedTuple):
    """All that a loop reads and can have a gradient for."""

    given: Arrays
    """The cell's outside values, then each delay's fill."""
    matrices: Arrays
    addends: list[jax.Array | None]
    """For each product `[rows, size]`, and likewise `[1, size]`."""
    biases: list[jax.Array | None]


class RowIndex(NamedTuple):
    """What a loop reads and has no gradient for."""

    edges: Arrays
    """For each delay, `[rows]`: whether it gives its fill."""
    lookups: list[jax.Array | None]
    """For a given value that has one row a sequence, `[rows]`: which of them each of the loop's rows takes."""
    samples: jax.Array
    """The rows that hold samples."""
    key: jax.Array | None


class Residuals(NamedTuple):
    """What the backward pass needs from the forward pass, each as `[rows, ...]`."""

    delayed: Arrays
    factors: Arrays
    results: Arrays


def run_loops(
    cells: Sequence[Cell],
    values: Mapping[Node, NodeValue],
    fills: Sequence[Arrays],
    lanes: Lanes,
    scope: LoweringContext,
    target: Target,
    plain: bool = False,
) -> list[Arrays]:
    """Run independent cells on one axis in one loop, and return the `[rows, ...]` of each one's outputs.

    A delay's fill has one row or all. `plain` leaves gradients to automatic differentiation.
    """
    kernels, operands, indices = zip(*map(partial(_prepare, values, scope, target), cells, fills))
    return (_outputs.fun if plain else _outputs)(kernels, operands, indices, lanes)


def _prepare(
    values: Mapping[Node, NodeValue], scope: LoweringContext, target: Target, cell: Cell, fills: Arrays
) -> tuple[LoopKernel, Operands, RowIndex]:
    layout = layout_of(cell.loop.nodes[0], scope.layouts)
    outside = [_outside_value(node, values, layout) for node in cell.outside]

    def added(product: Node, number: int) -> jax.Array | None:
        """XLA would copy a product's result only to give it an axis of size 1, so these have none."""
        return values[product.inputs[number]].array.reshape(-1, product.size) if number < len(product.inputs) else None

    operands = Operands(
        [jnp.asarray(sparse.dense(array)) for array, _ in outside] + fills,
        [values[node.inputs[0]].array for node in cell.products],
        [added(node, 2) for node in cell.products],
        [added(node, 3) for node in cell.products],
    )
    edges = [beyond_edge(node.op, layout) for node in cell.loop.delays]
    lookups = [lookup for _, lookup in outside] + [None] * len(fills)
    varies = [bool(node.axis) for node in cell.outside] + [len(fill) > 1 for fill in fills]
    sliced = [differs and lookup is None for differs, lookup in zip(varies, lookups)]
    kernel = LoopKernel(cell, len(layout.mask), sliced, LoweringContext(scope.dtype, scope.training, None, {}), target)
    return kernel, operands, RowIndex(edges, lookups, layout.count, scope.key)


def _outside_value(node: Node, values: Mapping[Node, NodeValue], layout: Layout) -> tuple[Any, jax.Array | None]:
    """Return an array and its lookup. What is the same at every step, as attention's memory is, is not copied."""
    if node.op == Move("single") and (source := values[node.inputs[0]]).layout:
        return source.array, source.layout.locate(layout.sequence, 0 * layout.position)
    return values[node].array, None


@dataclass(frozen=True, eq=False)
class LoopKernel:
    """The forward and backward passes of a cell over `rows` rows."""

    cell: Cell
    rows: int
    sliced: list[bool]
    """For each given value, whether it has the loop's rows."""
    scope: LoweringContext
    target: Target

    @property
    def in_place(self) -> bool:
        """Whether one buffer holds a product's addend, then its result, then its gradient. That takes more kernels."""
        return not self.target.few_kernels

    def _buffers(self, shapes: Sequence[tuple[int, ...]]) -> RowBuffers:
        return RowBuffers(shapes, self.scope.dtype, joined=self.target.few_kernels)

    def _queues(self, lanes: int) -> Arrays:
        """Make, for each delay, `[steps of delay, lanes, ...]` for the values on their way, the oldest first."""
        delays = self.cell.loop.delays
        return [jnp.zeros((abs(node.op.delay), lanes, *node.array_shape), self.scope.dtype) for node in delays]

    def _read(self, step: StepRows, given: Arrays, index: RowIndex) -> Arrays:
        def part(array: jax.Array, sliced: bool, lookup: jax.Array | None) -> jax.Array:
            if lookup is not None:
                return array.at[step.read(lookup)].get(mode="promise_in_bounds")
            return step.read(array) if sliced else array

        return list(map(part, given, self.sliced, index.lookups))

    def _compute(
        self, step: StepRows, index: RowIndex, due: Arrays, given: Arrays, multiply: Multiply
    ) -> dict[Node, Any]:
        """Compute each node's `[lanes, ...]` in this step, from the values `due` out of the delays."""
        cell = self.cell
        known = dict(zip(cell.outside, given))
        for node, value, fill, edge in zip(cell.loop.delays, due, given[len(cell.outside) :], index.edges):
            known[node] = jnp.where(per_row(step.read(edge) | ~step.in_use, node), fill, value)
        key = None if index.key is None else jax.random.fold_in(index.key, step.number)
        return cell.compute(known, step.in_use, multiply, replace(self.scope, key=key))

    def forward(self, operands: Operands, index: RowIndex, lanes: int, keep: bool) -> Scan:
        """Make the scan that finishes with the outputs and, if `keep`, the `Residuals`."""
        cell, delays = self.cell, self.cell.loop.delays
        factors = [node.inputs[1] for node in cell.products]
        reused = cell.products if keep and self.in_place else []
        kept = [*delays, *factors, *(() if reused else cell.products)] if keep else []
        stored = list(dict.fromkeys(cell.outputs + kept))
        buffers = self._buffers([(self.rows, *node.array_shape) for node in stored])

        weights = [StepWeights.of(matrix, lanes, self.target) for matrix in operands.matrices]

        def body(step: StepRows, state: tuple[Arrays, Arrays, Arrays]) -> tuple[Arrays, Arrays, Arrays]:
            queues, filled, results = state

            def multiply(number: int, rows: jax.Array) -> jax.Array:
                addend, bias = (results or operands.addends)[number], operands.biases[number]
                result = weights[number].times(rows, step.count).reshape(len(rows), -1)
                if self.target.few_kernels:  # Or else XLA copies the addend out, for cuBLAS to add it.
                    result = lax.optimization_barrier(result)
                product = cell.products[number].op
                assert isinstance(product, StepProduct)
                result = result if addend is None else result + step.read(addend)
                result = product.activate(result if bias is None else result + bias)
                # The barrier has the addend read before it is overwritten, so XLA need not copy the buffer.
                return lax.optimization_barrier(result) if self.in_place else result

            due = [queue[0] for queue in queues]
            arrays = self._compute(step, index, due, self._read(step, operands.given, index), multiply)
            return (
                [jnp.concatenate([queue[1:], arrays[node.inputs[0]][None]]) for node, queue in zip(delays, queues)],
                buffers.write(step, filled, [arrays[node] for node in stored]),
                [step.replace(rows, arrays[node].reshape(lanes, -1)) for node, rows in zip(reused, results)],
            )

        def finish(state: tuple[Arrays, Arrays, Arrays]) -> tuple[Arrays, Residuals | None]:
            rows = dict(zip(stored + reused, buffers.arrays(state[1]) + state[2]))
            outputs = [rows[node] for node in cell.outputs]
            if not keep:
                return outputs, None
            results = [rows[node].reshape(self.rows, -1) for node in cell.products]
            return outputs, Residuals([rows[node] for node in delays], [rows[node] for node in factors], results)

        addends = [
            jnp.zeros((self.rows, node.size), self.scope.dtype) if addend is None else addend
            for node, addend in zip(reused, operands.addends)
        ]
        # Tied to the weights, the buffers are made on the core that holds those, if the layers are divided.
        return Scan(body, (self._queues(lanes), buffers.zeros(operands.matrices), addends), cell.descending(), finish)

    def backward(self, operands: Operands, index: RowIndex, residuals: Residuals, incoming: Arrays, lanes: int) -> Scan:
        """Make the scan that finishes with the operands' gradients, from those of the outputs."""
        cell, delays = self.cell, self.cell.loop.delays
        transposed = [StepWeights.of(matrix, lanes, self.target, transposed=True) for matrix in operands.matrices]
        if self.in_place:  # The barrier stops XLA from folding the transposition back into each step's product.
            transposed = lax.optimization_barrier(transposed)
        # A value that all lanes share gets a gradient for each, so that no step has to add those up.
        by_lane = [self.in_place and node in cell.broadcast for node in cell.outside] + [False] * len(delays)
        given = [jnp.broadcast_to(x, (lanes, *x.shape)) if each else x for x, each in zip(operands.given, by_lane)]
        written = [*compress(operands.given, self.sliced), *(() if self.in_place else residuals.results)]
        buffers = self._buffers([array.shape for array in written])

        def body(step: StepRows, state: tuple[Arrays, list[Any], Arrays, Arrays]) -> Any:
            queues, totals, filled, results = state

            def replay(due: Arrays, given: Arrays, known: Arrays) -> tuple[Arrays, Arrays]:
                def multiply(number: int, rows: jax.Array) -> jax.Array:
                    return _known_product(rows.shape, rows, known[number], transposed[number], step.count)

                arrays = self._compute(step, index, due, given, multiply)
                return [arrays[node.inputs[0]] for node in delays], [arrays[node] for node in cell.outputs]

            def add(total: jax.Array | None, gradient: jax.Array, lookup: jax.Array | None) -> jax.Array | None:
                if total is None or lookup is None:
                    return None if total is None else total + gradient
                return total.at[step.read(lookup)].add(gradient, mode="promise_in_bounds")

            known = [step.read(rows) for rows in results or residuals.results]
            if self.in_place:  # The barrier has the results read before their gradients overwrite them.
                known = lax.optimization_barrier(known)
            due = [step.read(rows) for rows in residuals.delayed]
            _, pull_back = jax.vjp(replay, due, self._read(step, given, index), known)
            arriving = [step.only_used(step.read(rows), 0) for rows in incoming]
            d_due, d_given, d_known = pull_back(([queue[0] for queue in queues], arriving))
            return (
                [jnp.concatenate([queue[1:], gradient[None]]) for queue, gradient in zip(queues, d_due)],
                list(map(add, totals, d_given, index.lookups)),
                buffers.write(step, filled, [*compress(d_given, self.sliced), *(() if self.in_place else d_known)]),
                list(map(step.replace, results, d_known)),
            )

        def finish(state: tuple[Arrays, list[Any], Arrays, Arrays]) -> Operands:
            rows = iter(buffers.arrays(state[2]) + state[3])
            d_given = [next(rows) if total is None else total for total in state[1]]
            d_given = [gradient.sum(axis=0) if each else gradient for gradient, each in zip(d_given, by_lane)]
            # In place, the spare rows still hold their addends.
            run = self.rows if self.target.fixed_steps else lanes
            d_results = [zero_from(index.samples, each, run) if self.in_place else each for each in rows]
            d_matrices = [
                dense.matrix_gradient(
                    factor.reshape(-1, len(matrix)),
                    gradient.reshape(-1, matrix.shape[1]),
                    index.samples * (factor[0].size // len(matrix)),
                    self.target.platform,
                )
                for factor, gradient, matrix in zip(residuals.factors, d_results, operands.matrices)
            ]
            d_addends = [None if addend is None else gradient for addend, gradient in zip(operands.addends, d_results)]
            d_biases = [None if bias is None else each.sum(0)[None] for bias, each in zip(operands.biases, d_results)]
            return Operands(d_given, d_matrices, d_addends, d_biases)

        totals = [None if sliced else jnp.zeros_like(array) for array, sliced in zip(given, self.sliced)]
        start = self._queues(lanes), totals, buffers.zeros(incoming), residuals.results if self.in_place else []
        return Scan(body, start, cell.descending() ^ True, finish)


def _forward(kernels: Sequence[LoopKernel], operands: Any, indices: Any, lanes: Lanes, keep: bool) -> Any:
    scans = map(partial(LoopKernel.forward, lanes=lanes.width, keep=keep), kernels, operands, indices)
    outputs, residuals = zip(*run_scans(list(scans), lanes, kernels[0].target.unroll))
    return list(outputs), (operands, indices, lanes, residuals)


def _backward(kernels: Sequence[LoopKernel], saved: Any, incoming: list[Arrays]) -> Any:
    operands, indices, lanes, residuals = saved
    scans = map(partial(LoopKernel.backward, lanes=lanes.width), kernels, operands, indices, residuals, incoming)
    return tuple(run_scans(list(scans), lanes, kernels[0].target.unroll)), None, None


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _outputs(kernels: Sequence[LoopKernel], operands: Any, indices: Any, lanes: Lanes) -> list[Arrays]:
    return _forward(kernels, operands, indices, lanes, keep=False)[0]


_outputs.defvjp(lambda *arguments: _forward(*arguments, keep=True), _backward)  # type: ignore[misc]


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _known_product(
    shape: Sequence[int], rows: jax.Array, result: jax.Array, transposed: StepWeights, used_lanes: jax.Array
) -> jax.Array:
    """Reuse a saved product of `rows`, and expose its cotangent as that of `result`."""
    return result


_known_product.defvjp(
    lambda shape, rows, result, *saved: (result, saved),
    lambda shape, saved, gradient: (saved[0].times(gradient, saved[1]).reshape(shape), gradient, None, None),
)
