"""Multiplying each distinct token's embedding once. In text, a few tokens make up much of any minibatch."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from brainpy.compiler import dense, products
from brainpy.compiler.passes.pair_ops import Shared
from brainpy.compiler.passes.primitives import Primitive
from brainpy.graph.node import Node, Product, reachable
from brainpy.graph.values import LoweringContext, NodeValue, OneHot, TrainMode
from brainpy.ops.dropout import Dropout
from brainpy.ops.elementwise import Elementwise
from brainpy.ops.normalization import BatchNormalization

MIN_ROWS, MIN_INNER = 48, 48
"""Fewer rows repeat too little, and a narrower operand is multiplied as fast as its result is copied."""
MIN_MULTIPLICATIONS = 4_000_000
"""A smaller product takes little longer than finding the distinct tokens."""
SHARES = (1 / 6, 1 / 3, 2 / 3)
"""Of the rows, for which a product is compiled. Each minibatch takes the smallest that holds its distinct tokens."""
SLOTS_PER_ROW = 32
"""In the table that finds them. Few tokens then collide, and the time does not grow with the vocabulary."""


def share_token_products(roots: list[Node], training: TrainMode | None) -> None:
    """Rewrite, in place, each product of weights with a value that follows from an input's embedding alone."""
    tokens: dict[Node, Node] = {}
    for node in reachable(roots):
        varying = [source for source in node.inputs if source.axis]
        product = node.op.product(node) if varying == node.inputs[1:] else None
        is_layer = product and varying[0].size == product.inner
        if is_layer and varying[0].op.is_input:
            tokens[node] = varying[0]
        elif len(sources := {tokens.get(source) for source in varying}) == 1 and (source := sources.pop()):
            is_idle = isinstance(node.op, Dropout) and not node.op.rate_in(training)
            if is_layer or is_idle or isinstance(node.op, Elementwise | BatchNormalization | Shared):
                tokens[node] = source
            if product and is_layer and product.inner >= MIN_INNER:
                node.op, node.inputs = TokenProduct(product), [*node.inputs, source]


@dataclass(frozen=True)
class TokenProduct(Primitive):
    """Input 0 times input 1, whose rows are equal wherever those of input 2 are."""

    layout: Product

    one_hot_inputs: ClassVar[tuple[int, ...]] = (2,)

    def lower_minibatch(self, node: Node, scope: LoweringContext, *inputs: NodeValue) -> Any:
        weights, operand, tokens = (value.array for value in inputs)
        rows, matrix = operand.reshape(-1, self.layout.inner), self.layout.matrix(weights)
        layout = inputs[2].layout
        assert layout is not None
        if isinstance(tokens, OneHot) and len(rows) >= max(MIN_ROWS, MIN_MULTIPLICATIONS / matrix.size):
            return _times(rows, matrix, _Distinct.of(tokens, layout.mask)).reshape(-1, *node.array_shape)
        return dense.times(rows, matrix, layout.count, scope.platform).reshape(-1, *node.array_shape)


class _Distinct(NamedTuple):
    """A minibatch's distinct tokens, numbered from 0."""

    total: jax.Array
    rows: jax.Array
    """`[rows]`: for each, a row that has it. The rest lie past the last row."""
    numbers: jax.Array
    """`[rows]`: the one that each row has."""

    @staticmethod
    @jax.jit  # It is traced once for all products with these tokens.
    def of(tokens: OneHot, mask: jax.Array) -> "_Distinct":  # noqa: UP037  (`jit` reads it before the class exists)
        """Find them by a hash table of first rows. A row whose token or value differs from that one's stands alone."""
        row, slots = jnp.arange(len(mask), dtype=jnp.int32), min(math.prod(tokens.shape), SLOTS_PER_ROW * len(mask))
        slot, last = tokens.index % slots, len(row) - 1
        firsts = jnp.full(slots, last, row.dtype).at[slot].min(jnp.where(mask, row, last))[slot]
        firsts = jnp.where((tokens.index == tokens.index[firsts]) & (tokens.value == tokens.value[firsts]), firsts, row)
        is_first = (firsts == row) & mask
        numbers = jnp.maximum(jnp.cumsum(is_first, dtype=row.dtype) - 1, 0)
        rows = jnp.full_like(row, len(row)).at[jnp.where(is_first, numbers, len(row))].set(row, mode="drop")
        return _Distinct(is_first.sum(), rows, numbers[firsts])

    def choose(self, shared: Callable[[jax.Array], Any], whole: Callable[[], Any]) -> Any:
        """Call `shared` with the shortest run of `rows` that has all the tokens, or else `whole`."""
        sizes = [*(round(share * len(self.rows)) for share in SHARES), len(self.rows)]
        return dense.for_smallest(
            sizes, self.total, lambda size: shared(self.rows[:size]) if size < sizes[-1] else whole()
        )


def _take(array: jax.Array, rows: jax.Array) -> jax.Array:
    return array.at[rows].get(mode="clip", wrap_negative_indices=False)


@jax.custom_vjp
def _times(rows: jax.Array, matrix: jax.Array, distinct: _Distinct) -> jax.Array:
    def shared(chosen: jax.Array) -> jax.Array:
        return _take(products.times(_take(rows, chosen), matrix), distinct.numbers)

    return distinct.choose(shared, lambda: products.times(rows, matrix))


def _backward(saved: tuple[jax.Array, jax.Array, _Distinct], gradient: jax.Array) -> Any:
    """A token's first row gets the gradient of all its rows. They were computed alike, so parameters get the same."""
    rows, matrix, distinct = saved

    def both(rows: jax.Array, gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
        return products.times_transposed(gradient, matrix), dense.matrix_gradient(rows, gradient, len(rows), "cpu")

    def shared(chosen: jax.Array) -> tuple[jax.Array, jax.Array]:
        d_chosen, d_matrix = both(_take(rows, chosen), jax.ops.segment_sum(gradient, distinct.numbers, len(chosen)))
        return jnp.zeros_like(rows).at[chosen].set(d_chosen, mode="drop"), d_matrix

    return *distinct.choose(shared, lambda: both(rows, gradient)), None


_times.defvjp(lambda *saved: (_times.fun(*saved), saved), _backward)
