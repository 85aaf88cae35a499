"""Computing one node for all the rows of a minibatch, or of a loop's step."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from brainpy.compiler import dense, sparse
from brainpy.compiler.partition import ParameterPart
from brainpy.graph.node import Node, Op
from brainpy.graph.values import LoweringContext, NodeValue, OneHot


def lower(node: Node, inputs: Sequence[NodeValue], scope: LoweringContext, probe: jax.Array | None = None) -> Any:
    """Compute a node that is no leaf and no delay, as `[rows, *array_shape]`. For `probe`, see `sparse.times`.

    Spare rows hold arbitrary finite numbers, and their gradient is zero. Zero times infinity would still spoil a
    parameter's gradient, so an operation that can overflow gets zeros in those rows, and gives zeros.
    """
    layout = next((value.layout for value in inputs if value.layout), None)
    if layout is None or not node.op.may_overflow(node):
        return _lower(node, inputs, scope, probe)
    if not (node.op.is_arithmetic or node.op.product(node)):  # the slopes of these are their finite operands
        inputs = [NodeValue(layout.masked(sparse.dense(x.array)), layout) if x.layout else x for x in inputs]
    result = _lower(node, inputs, scope, probe)
    return layout.masked(result) if node.axis else result


def _lower(node: Node, inputs: Sequence[NodeValue], scope: LoweringContext, probe: jax.Array | None) -> Any:
    op = node.op
    if len(inputs) == 2 and not inputs[0].layout and inputs[1].layout and (product := op.product(node)):
        if isinstance(inputs[0].array, ParameterPart):
            return sparse.times_part(inputs[1].array, inputs[0].array).reshape(-1, *node.array_shape)
        rows, matrix = inputs[1].array, product.matrix(sparse.dense(inputs[0].array))
        is_thin = sparse.is_thin(rows, matrix.shape[1])
        if probe is not None or (is_thin and math.prod(rows.shape) == product.inner):
            result = sparse.times(rows, matrix, scope.platform, probe)
        elif is_thin:
            result = sparse.times_pieces(rows, matrix)
        else:
            pieces = sparse.dense(rows).reshape(-1, product.inner)
            count = inputs[1].layout.count * (node.inputs[1].size // product.inner)
            result = dense.times(pieces, matrix, count, scope.platform, product.transposed)
        return result.reshape(-1, *node.array_shape)
    inputs = [
        value
        if isinstance(value.array, OneHot) and index in op.one_hot_inputs
        else NodeValue(sparse.dense(value.array), value.layout)
        for index, value in enumerate(inputs)
    ]
    # An operation that has both lowerings needs all rows only in training.
    if type(op).lower_minibatch is not Op.lower_minibatch and (scope.training or type(op).lower is Op.lower):
        return op.lower_minibatch(node, scope, *inputs)
    arrays = [value.array for value in inputs]
    layout = next((value.layout for value in inputs if value.layout), None)
    if layout is None:
        return op.lower(node, *jax.tree.map(jnp.asarray, arrays))
    rows = jax.vmap(partial(op.lower, node), [0 if value.layout else None for value in inputs])(*arrays)
    return scope.over_workers(layout.masked(rows).sum(0)).reshape(node.array_shape) if op.sums_minibatch else rows


def per_row(flags: jax.Array, node: Node) -> jax.Array:
    """Reshape `[rows]` flags so that they broadcast over the node's `[rows, *array_shape]`."""
    return flags.reshape(flags.shape + (1,) * len(node.dims))


def as_rows(value: NodeValue, node: Node) -> jax.Array:
    """Give a value a leading axis, of its rows or of 1, and the node's rank, so that it broadcasts to the node."""
    array = sparse.dense(value.array) if value.layout else jnp.asarray(value.array)[None]
    rank = len(node.dims)
    return array.reshape(len(array), *((1,) * rank + array.shape[1:])[array.ndim - 1 :])
