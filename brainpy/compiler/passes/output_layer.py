"""A softmax layer over many classes together with its criteria, computed a block of classes at a time.

The scores of a large vocabulary do not fit the cache, and each operation on them is a pass through main memory. Here
their exponentials are written once and read once, and all else works on a block in the cache. Where the weights are
partitioned, each worker scores its own classes for the rows of all.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from brainpy.compiler import products, sparse
from brainpy.compiler.barriers import transpose
from brainpy.compiler.dense import UsedRows
from brainpy.compiler.partition import ParameterPart
from brainpy.compiler.passes.primitives import Primitive
from brainpy.graph.node import Node, Product, consumers, reachable
from brainpy.graph.values import LoweringContext, NodeValue, OneHot
from brainpy.ops.criteria import ClassificationError, CrossEntropyWithSoftmax
from brainpy.ops.elementwise import Plus

MIN_CLASSES = 2048
"""With fewer, a minibatch's scores stay in the cache anyway."""
BLOCK = 240
"""Classes in a block. A multiple of the vector width, but no power of two, whose rows would share cache lines."""


def fuse_output_layers(roots: list[Node]) -> None:
    """Rewrite, in place, each wide `W * h + b` that only a cross-entropy and an error of the same labels read."""
    users = consumers(nodes := reachable(roots))
    for loss in (node for node in nodes if type(node.op) is CrossEntropyWithSoftmax):
        labels, scores = loss.inputs
        times, *bias = scores.inputs if isinstance(scores.op, Plus) else [scores]
        errors = [user for user in users[scores] if user is not loss]
        product = times.op.product(times)
        if not (product and labels.op.is_input and scores.size >= MIN_CLASSES) or {scores, times} & set(roots):
            continue
        weights, operand = times.inputs
        is_layer = operand.inputs and operand.axis and operand.size == product.inner and not weights.axis
        has_bias = all(not b.axis and b.size == times.size == scores.size and len(users[times]) == 1 for b in bias)
        alike = all(isinstance(user.op, ClassificationError) and user.inputs == loss.inputs for user in errors)
        if is_layer and has_bias and alike and len({user.op for user in errors}) <= 1:
            error = next((user.op for user in errors), ClassificationError())
            assert isinstance(error, ClassificationError)
            inputs = [labels, weights, operand, *bias]
            both = Node(OutputLayer(product, error), inputs, scores.name, scores.span, (2,), scores.axis)
            for user in (loss, *errors):
                user.op, user.inputs = CriterionSum(int(user is not loss)), [both]


@dataclass(frozen=True)
class CriterionSum(Primitive):
    """One of an `OutputLayer`'s two criteria, summed over the minibatch."""

    index: int

    sums_minibatch: ClassVar[bool] = True

    def lower(self, node: Node, *inputs: Any) -> Any:
        return inputs[0][self.index, None]


@dataclass(frozen=True)
class OutputLayer(Primitive):
    """A sample's cross-entropy and error, from the labels, the weights, the operand and perhaps a bias."""

    layout: Product
    error: ClassificationError

    one_hot_inputs: ClassVar[tuple[int, ...]] = (0,)

    @property
    def class_axis(self) -> int:
        return 0 if self.layout.transposed else 1

    def weights_shape(self, node: Node) -> tuple[int, int]:
        classes = node.inputs[1].size // self.layout.inner
        return (self.layout.inner, classes) if self.class_axis else (classes, self.layout.inner)

    def lower_minibatch(self, node: Node, scope: LoweringContext, *inputs: NodeValue) -> Any:
        labels, weights, operand, *given = (value.array for value in inputs)
        rows, shape = operand.reshape(-1, self.layout.inner), self.weights_shape(node)
        bias = given[0].ravel() if given else jnp.zeros(shape[self.class_axis], scope.dtype)
        if not isinstance(labels, OneHot):
            scores = rows @ self.layout.matrix(weights) + bias
            criteria = (CrossEntropyWithSoftmax(), self.error)
            return jnp.concatenate(
                [jax.vmap(partial(op.lower, node))(sparse.dense(labels), scores) for op in criteria], 1
            )
        assert inputs[2].layout is not None
        count, classes = inputs[2].layout.count, jnp.stack([labels.index, self.error.label_index(labels)])
        if isinstance(weights, ParameterPart):
            summary = _over_workers(weights, bias, rows, count, classes)
        else:
            used = UsedRows.of(count, len(rows), weights.size, scope.platform)
            summary = _summarize(self.class_axis, weights.reshape(shape), bias, rows, used, classes)
        # As in CNTK, the gradient is the softmax less the labels, whatever those add up to.
        log_total = jnp.log(summary.total)
        fixed = lax.stop_gradient(log_total)
        loss = labels.value * (summary.top - summary.label_score + fixed) + (log_total - fixed)
        return jnp.stack([loss, self.error.verdict(labels, summary.is_beaten > 0).astype(loss.dtype)], axis=1)


class _Summary(NamedTuple):
    """What the criteria need of some classes' scores, `[rows]` each. Only the total and the label's have a gradient."""

    top: jax.Array
    total: jax.Array
    """Of their exponentials, relative to the top."""
    label_score: jax.Array
    ranked_score: jax.Array
    """That of the class whose rank decides the error."""
    is_beaten: jax.Array
    """1 if another class comes before that one."""


def _over_workers(weights: ParameterPart, bias: Any, rows: Any, count: Any, classes: Any) -> _Summary:
    """Summarise this worker's classes for every worker's rows, and then all classes for its own rows."""
    partition, row = weights.partition, jnp.arange(len(rows))
    workers, length = partition.workers, partition.length
    # The workers' rows alternate, so that spare ones still come last.
    all_rows = lax.all_gather(rows, workers, axis=1).reshape(-1, rows.shape[1])
    numbers = lax.all_gather(jnp.vstack([classes, row < count], dtype=classes.dtype), workers, axis=2).reshape(3, -1)
    needed = (numbers[2] * jnp.arange(1, len(all_rows) + 1)).max()
    own_bias = lax.dynamic_slice_in_dim(
        jnp.pad(bias, (0, partition.count * length - len(bias)), constant_values=-jnp.inf), partition.first, length
    )
    own = _summarize(
        *(partition.axis, weights.array, own_bias, all_rows),
        UsedRows.of(needed, len(all_rows), weights.array.size, "cpu"),
        jnp.clip(numbers[:2] - partition.first, 0, length - 1),
    )
    by_worker = jnp.stack(own).reshape(len(own), len(rows), -1).transpose(2, 0, 1)
    parts = _Summary(*lax.all_to_all(by_worker, workers, 0, 0).swapaxes(0, 1))
    return _join(parts, classes // length)[0]


def _join(parts: _Summary, places: jax.Array) -> tuple[_Summary, jax.Array]:
    """Combine the `[parts, rows]` summaries of consecutive runs of classes. Also give what scales each one's total.

    `places` tells which parts have a row's label and its ranked class.
    """
    row, tops = jnp.arange(places.shape[1]), lax.stop_gradient(parts.top)
    top, score = tops.max(axis=0), parts.ranked_score[places[1], row]
    shares = jnp.exp(tops - jnp.maximum(top, jnp.finfo(top.dtype).min))
    is_beaten = ClassificationError.beats(tops, jnp.arange(len(tops))[:, None], score, places[1]).any(axis=0)
    total, flags = (parts.total * shares).sum(axis=0), is_beaten + parts.is_beaten[places[1], row]
    return _Summary(top, total, parts.label_score[places[0], row], score, flags), shares


def _block(class_axis: int, weights: jax.Array, number: Any) -> tuple[jax.Array, jax.Array]:
    """Return a block's first class and its `[inner, BLOCK]` weights. The last block overlaps the one before."""
    first = jnp.minimum(number * BLOCK, weights.shape[class_axis] - BLOCK)
    part = lax.optimization_barrier(lax.dynamic_slice_in_dim(weights, first, BLOCK, class_axis))
    return first, part if class_axis else part.T


def _forward(class_axis: int, weights: Any, bias: Any, rows: Any, used: UsedRows, classes: jax.Array) -> Any:
    """Give the `_Summary`. `classes` is `[2, rows]`: the label, and the class to rank."""
    row = jnp.arange(len(rows))
    blocks, places = _locate(classes, len(bias))

    def exponentials_of(number: jax.Array) -> tuple[jax.Array, ...]:
        first, matrix = _block(class_axis, weights, number)
        is_new = first + jnp.arange(BLOCK) >= number * BLOCK
        offsets = lax.optimization_barrier(jnp.where(is_new, lax.dynamic_slice_in_dim(bias, first, BLOCK), -jnp.inf))
        scores = lax.optimization_barrier(used.times(rows, matrix) + offsets)
        top = scores.max(axis=1)
        below = scores - jnp.maximum(top, jnp.finfo(top.dtype).min)[:, None]
        # Only the best scores may round to 1, since that is how ties are found.
        exponentials = jnp.minimum(jnp.exp(below), 1 - (below < 0) * jnp.finfo(top.dtype).eps)
        return exponentials, top, scores[row, places]

    exponentials, tops, picked = lax.map(exponentials_of, jnp.arange(-(-len(bias) // BLOCK)))
    # If no block's best beats it, the score is its own block's best, and those that equal it have the exponential 1.
    neighbours = exponentials[blocks[1], row]
    is_tied = ClassificationError.beats(neighbours, jnp.arange(BLOCK), 1, places[1, :, None]).any(axis=1)
    flags = jnp.broadcast_to(is_tied, tops.shape).astype(tops.dtype)
    summary, shares = _join(_Summary(tops, exponentials.sum(axis=2), picked[:, 0], picked[:, 1], flags), blocks)
    return summary, (weights, rows, used, blocks[0], places[0], exponentials, shares)


def _locate(classes: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    """Return each class's block, and its place in that."""
    blocks = classes // BLOCK
    return blocks, classes - jnp.minimum(blocks * BLOCK, count - BLOCK)


def _backward(class_axis: int, saved: Any, gradients: _Summary) -> Any:
    weights, rows, used, blocks, places, exponentials, shares = saved
    scales, labelled = gradients.total * shares, gradients.label_score[:, None]
    columns = transpose(rows)

    def add_block(totals: Any, number: jax.Array) -> Any:
        d_weights, d_bias, d_rows = totals
        first, matrix = _block(class_axis, weights, number)
        place, scale = lax.optimization_barrier((jnp.where(blocks == number, places, -1), scales[number]))
        d_scores = exponentials[number] * scale[:, None] + (jnp.arange(BLOCK) == place[:, None]) * labelled
        d_matrix = used.choose(lambda size: products.times(columns[:, :size], d_scores[:size]))
        d_matrix = lax.optimization_barrier(d_matrix)
        d_weights = lax.dynamic_update_slice_in_dim(
            d_weights, d_matrix if class_axis else d_matrix.T, first, class_axis
        )
        d_bias = lax.dynamic_update_slice_in_dim(d_bias, d_scores.sum(axis=0), first, 0)
        return (d_weights, d_bias, d_rows + used.times(d_scores, matrix, transposed=True)), None

    zeros = jnp.zeros_like(weights), jnp.zeros_like(weights, shape=weights.shape[class_axis]), jnp.zeros_like(rows)
    # In reverse, so that the zeros of the last block's overlap are overwritten.
    return *lax.scan(add_block, zeros, jnp.arange(len(scales)), reverse=True)[0], None, None


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _summarize(class_axis: int, weights: Any, bias: Any, rows: Any, used: UsedRows, classes: jax.Array) -> _Summary:
    return _forward(class_axis, weights, bias, rows, used, classes)[0]


_summarize.defvjp(_forward, _backward)
