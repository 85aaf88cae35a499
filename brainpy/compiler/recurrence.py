"""Running a loop of the graph step by step, and its gradient.

Automatic differentiation would add a whole outer product to each weight's gradient at every step, and keep every
intermediate value. Here the forward pass keeps only the delays' values and the products' operands and results. The
backward pass redoes the cheap element-wise work from those, and each weight's gradient is one product afterwards.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from brainpy.compiler import sparse
from brainpy.compiler.batch import Lanes
from brainpy.compiler.delays import beyond_edge
from brainpy.compiler.lowering import lower, needs_all_rows, per_row
from brainpy.compiler.primitives import Move, Positional, StepProduct, layout_of
from brainpy.errors import BrainpyError
from brainpy.graph.loops import Loop
from brainpy.graph.node import Node
from brainpy.ops.values import Layout, Scope, Value

Arrays = list[jax.Array]
Multiply = Callable[[int, jax.Array], jax.Array]


@dataclass(frozen=True, eq=False)
class Cell:
    """One step of a loop, and what passes between it and the rest of the graph."""

    loop: Loop
    outputs: list[Node]
    products: list[Node]
    outside: list[Node]
    """What its nodes read from outside, apart from the products' weights and addends and the delays' fills."""

    @staticmethod
    def of(loop: Loop, wanted: set[Node], training: bool) -> "Cell":
        """`wanted` holds the nodes whose values are needed after the loop."""
        members = set(loop.nodes)
        products = [node for node in loop.nodes if isinstance(node.op, StepProduct)]
        ordinary = [node for node in loop.nodes if not node.op.delay and not isinstance(node.op, StepProduct)]
        for node in ordinary:
            if needs_all_rows(node, training) and not node.op.works_per_step and not isinstance(node.op, Move):
                raise BrainpyError(
                    f"{node.op.name} '{node.name}' works on whole minibatches, so it cannot be part of a loop",
                    node.span,
                    "apply it to the loop's input or output",
                )
        outside = dict.fromkeys(source for node in ordinary for source in node.inputs if source not in members)
        return Cell(loop, [node for node in loop.nodes if node in wanted], products, list(outside))


class _Operands(NamedTuple):
    """All that a loop reads and can have a gradient for. Arrays with an axis have a row for each of its rows."""

    outside: Arrays
    fills: Arrays
    """For each delay; of one row if the same for all."""
    matrices: Arrays
    addends: list[jax.Array | None]


class _Schedule(NamedTuple):
    lanes: Lanes
    edges: Arrays
    """For each delay, the rows in which it gives its fill."""
    key: jax.Array | None


class _Kept(NamedTuple):
    """What the backward pass needs from the forward pass, row by row."""

    delayed: Arrays
    results: Arrays
    operands: Arrays


def run_loop(
    cell: Cell, values: Mapping[Node, Value], fills: Arrays, lanes: Lanes, scope: Scope, plain: bool = False
) -> Arrays:
    """The rows of `cell.outputs`. With `plain`, gradients are left to automatic differentiation."""
    layout = layout_of(cell.loop.nodes[0], scope.layouts)
    operands = _Operands(
        [jnp.asarray(sparse.dense(values[node].array)) for node in cell.outside],
        fills,
        [values[node.inputs[0]].array for node in cell.products],
        [values[node.inputs[2]].array if len(node.inputs) == 3 else None for node in cell.products],
    )
    schedule = _Schedule(lanes, [beyond_edge(node.op.delay, layout) for node in cell.loop.delays], scope.key)
    walk = _Walk(cell, len(layout.mask), Scope(scope.dtype, scope.training, None, {}))
    return (_outputs.fun if plain else _outputs)(walk, operands, schedule)


@dataclass(frozen=True)
class _Step:
    """The run of rows that one step covers. Those past its last lane in use belong to later steps."""

    number: jax.Array
    first: jax.Array
    in_use: jax.Array

    def read(self, rows: jax.Array) -> jax.Array:
        return lax.dynamic_slice_in_dim(rows, self.first, len(self.in_use), allow_negative_indices=False)

    def only_used(self, new: jax.Array, otherwise: Any) -> jax.Array:
        return jnp.where(self.in_use.reshape((-1,) + (1,) * (new.ndim - 1)), new, otherwise)

    def write(self, rows: jax.Array, new: jax.Array, descending: bool) -> jax.Array:
        # Going up, later steps overwrite what spills over into their rows.
        new = self.only_used(new, self.read(rows)) if descending else new
        return lax.dynamic_update_slice_in_dim(rows, new, self.first, 0, allow_negative_indices=False)


def _sweep(body: Callable[[_Step, Any], Any], state: Any, lanes: Lanes, descending: bool) -> Any:
    count = len(lanes.offsets) - 1 if lanes.fixed else lanes.steps

    def advance(index: jax.Array, state: Any) -> Any:
        number = count - 1 - index if descending else index
        first, end = lax.dynamic_slice_in_dim(lanes.offsets, number, 2, allow_negative_indices=False)
        return body(_Step(number, first, jnp.arange(lanes.width) < end - first), state)

    if lanes.fixed:
        return lax.scan(lambda state, index: (advance(index, state), None), state, jnp.arange(count))[0]
    return lax.fori_loop(0, count, advance, state)


@dataclass(frozen=True, eq=False)
class _Walk:
    """The forward and backward passes of a cell over `rows` rows."""

    cell: Cell
    rows: int
    scope: Scope

    def zeros(self, node: Node, *leading: int) -> jax.Array:
        return jnp.zeros((*(leading or [self.rows]), *node.array_shape), self.scope.dtype)

    def queues(self, lanes: Lanes) -> Arrays:
        """For each delay, the values on their way through it, the oldest first."""
        return [self.zeros(node, abs(node.op.delay), lanes.width) for node in self.cell.loop.delays]

    def read(self, step: _Step, operands: _Operands) -> tuple[Arrays, Arrays]:
        """This step's part of the outside values and of the fills."""
        outside = [step.read(array) if node.axis else array for node, array in zip(self.cell.outside, operands.outside)]
        return outside, [fill if len(fill) == 1 else step.read(fill) for fill in operands.fills]

    def compute(
        self, step: _Step, schedule: _Schedule, due: Arrays, outside: Arrays, fills: Arrays, multiply: Multiply
    ) -> dict[Node, Any]:
        """The value of each node in this step, given the values `due` out of the delays."""
        cell = self.cell
        key = None if schedule.key is None else jax.random.fold_in(schedule.key, step.number)
        scope = replace(self.scope, key=key)
        lane = jnp.arange(len(step.in_use))
        layout = Layout(step.in_use, lane, 0 * lane, step.in_use.astype(lane.dtype), lane, lane)
        arrays: dict[Node, Any] = dict(zip(cell.outside, outside))
        for node in cell.outside:
            if isinstance(node.op, Positional) and node.axis is None:
                arrays[node] = node.op.lower_minibatch(node, scope)
        for node, value, fill, edge in zip(cell.loop.delays, due, fills, schedule.edges):
            arrays[node] = jnp.where(per_row(step.read(edge) | ~step.in_use, node), fill, value)
        for node in (node for node in cell.loop.nodes if not node.op.delay):
            if isinstance(node.op, StepProduct):
                arrays[node] = multiply(cell.products.index(node), arrays[node.inputs[1]])
            elif isinstance(node.op, Move):
                arrays[node] = arrays[node.inputs[0]]
            else:
                inputs = [Value(arrays[source], layout if source.axis else None) for source in node.inputs]
                arrays[node] = lower(node, inputs, scope)
        return arrays

    def forward(self, operands: _Operands, schedule: _Schedule, keep: bool) -> tuple[Arrays, _Kept]:
        cell, delays = self.cell, self.cell.loop.delays
        factors = [node.inputs[1] for node in cell.products]
        stored = list(dict.fromkeys(cell.outputs + (delays + cell.products + factors if keep else [])))

        def body(step: _Step, state: tuple[Arrays, Arrays]) -> tuple[Arrays, Arrays]:
            queues, buffers = state

            def multiply(index: int, rows: jax.Array) -> jax.Array:
                matrix, addend = operands.matrices[index], operands.addends[index]
                result = (rows.reshape(-1, len(matrix)) @ matrix).reshape(len(rows), -1, matrix.shape[1])
                return result if addend is None else result + step.read(addend)

            arrays = self.compute(step, schedule, [queue[0] for queue in queues], *self.read(step, operands), multiply)
            return (
                [jnp.concatenate([queue[1:], arrays[node.inputs[0]][None]]) for node, queue in zip(delays, queues)],
                [step.write(rows, arrays[node], cell.loop.backward) for node, rows in zip(stored, buffers)],
            )

        start = self.queues(schedule.lanes), [self.zeros(node) for node in stored]
        rows = dict(zip(stored, _sweep(body, start, schedule.lanes, cell.loop.backward)[1]))
        kept = _Kept(*([rows[node] for node in nodes if keep] for nodes in (delays, cell.products, factors)))
        return [rows[node] for node in cell.outputs], kept

    def backward(self, operands: _Operands, schedule: _Schedule, kept: _Kept, incoming: Arrays) -> _Operands:
        cell, delays, descending = self.cell, self.cell.loop.delays, not self.cell.loop.backward
        # The barrier stops XLA from folding the transposition back into each step's product, which is slower.
        transposed = lax.optimization_barrier([matrix.T for matrix in operands.matrices])
        by_row = [bool(node.axis) for node in cell.outside] + [len(fill) > 1 for fill in operands.fills]

        def body(step: _Step, state: tuple[Arrays, Arrays, Arrays]) -> tuple[Arrays, Arrays, Arrays]:
            queues, totals, result_gradients = state

            def replay(due: Arrays, outside: Arrays, fills: Arrays, results: Arrays) -> tuple[Arrays, Arrays]:
                def multiply(index: int, rows: jax.Array) -> jax.Array:
                    return _known_product(rows.shape, rows, results[index], transposed[index])

                arrays = self.compute(step, schedule, due, outside, fills, multiply)
                return [arrays[node.inputs[0]] for node in delays], [arrays[node] for node in cell.outputs]

            due, results = ([step.read(rows) for rows in part] for part in (kept.delayed, kept.results))
            _, pull_back = jax.vjp(replay, due, *self.read(step, operands), results)
            arriving = [step.only_used(step.read(rows), 0) for rows in incoming]
            d_due, d_outside, d_fills, d_results = pull_back(([queue[0] for queue in queues], arriving))
            return (
                [jnp.concatenate([queue[1:], gradient[None]]) for queue, gradient in zip(queues, d_due)],
                [
                    step.write(total, gradient, descending) if per_step else total + gradient
                    for total, gradient, per_step in zip(totals, d_outside + d_fills, by_row)
                ],
                [step.write(rows, gradient, descending) for rows, gradient in zip(result_gradients, d_results)],
            )

        zeros = jax.tree.map(jnp.zeros_like, (operands.outside + operands.fills, kept.results))
        _, totals, d_results = _sweep(body, (self.queues(schedule.lanes), *zeros), schedule.lanes, descending)
        return _Operands(
            totals[: len(cell.outside)],
            totals[len(cell.outside) :],
            [
                factor.reshape(-1, len(matrix)).T @ gradient.reshape(-1, matrix.shape[1])
                for factor, gradient, matrix in zip(kept.operands, d_results, operands.matrices)
            ],
            [None if addend is None else gradient for addend, gradient in zip(operands.addends, d_results)],
        )


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _outputs(walk: _Walk, operands: _Operands, schedule: _Schedule) -> Arrays:
    return walk.forward(operands, schedule, keep=False)[0]


def _outputs_forward(walk: _Walk, operands: _Operands, schedule: _Schedule) -> tuple[Arrays, Any]:
    outputs, kept = walk.forward(operands, schedule, keep=True)
    return outputs, (operands, schedule, kept)


_outputs.defvjp(_outputs_forward, lambda walk, saved, incoming: (walk.backward(*saved, incoming), None))


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _known_product(shape: Sequence[int], rows: jax.Array, result: jax.Array, transposed: jax.Array) -> jax.Array:
    """A product whose result is at hand. It passes its gradient to `rows`, and shows it as that of `result`."""
    return result


_known_product.defvjp(
    lambda shape, rows, result, transposed: (result, transposed),
    lambda shape, transposed, gradient: (
        (gradient.reshape(-1, len(transposed)) @ transposed).reshape(shape),
        gradient,
        None,
    ),
)
