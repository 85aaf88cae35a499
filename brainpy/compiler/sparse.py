"""Sparse inputs: products with them are gathers, and the gradients of those products have few rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from brainpy.compiler.partition import ParameterPart
from brainpy.graph.values import OneHot, static


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Entries:
    """Sparse rows with any number of non-zeros each, sorted by row. Spare entries have the value 0."""

    row: Any
    index: Any
    value: Any
    rows: int = static()
    shape: tuple[int, ...] = static()
    """The array shape of a dense sample."""

    def dense(self) -> jax.Array:
        flat = jnp.zeros((self.rows, math.prod(self.shape)), self.value.dtype).at[self.row, self.index].add(self.value)
        return flat.reshape((self.rows, *self.shape))


Sparse = OneHot | Entries

MIN_ELEMENTS_PER_ENTRY = 32
"""A gathered and summed entry costs about as much as this many elements of a dense product."""
MAX_DENSE_ONE_HOT, MAX_DENSE_WIDTH = 16, 64
"""One-hot samples up to this size multiply a matrix up to this width faster as dense rows, which need no scatter."""
MAX_PRODUCT_FOR_SCATTER = 1 << 31
"""A GPU does so many multiplications in the tenth of a millisecond that sorting a scatter's rows takes."""


class RowGradient(NamedTuple):
    """A gradient that is zero but for `values` in the distinct `rows`. Spare entries lie past the last row."""

    rows: jax.Array
    values: jax.Array


def dense(rows: Any) -> jax.Array:
    return rows.dense() if isinstance(rows, Sparse) else rows


def is_thin(rows: Any, width: int) -> bool:
    """Tell whether gathering beats a dense product with a matrix of so many columns."""
    if isinstance(rows, Entries):
        return MIN_ELEMENTS_PER_ENTRY * rows.index.size < rows.rows * math.prod(rows.shape)
    return isinstance(rows, OneHot) and (math.prod(rows.shape) > MAX_DENSE_ONE_HOT or width > MAX_DENSE_WIDTH)


def times(rows: Sparse, matrix: jax.Array, platform: str, probe: jax.Array | None = None) -> jax.Array:
    """Compute `rows @ matrix`. The gradient of `probe`, zeros of `probe_shape`, is that of the rows taken."""
    taken = take(matrix, rows.index, platform)
    scaled = (taken if probe is None else taken + probe) * rows.value[:, None]
    if isinstance(rows, OneHot):
        return scaled
    return jax.ops.segment_sum(scaled, rows.row, rows.rows, indices_are_sorted=True)


def times_part(rows: OneHot, matrix: ParameterPart) -> jax.Array:
    """Do the same where each worker has some of the matrix's rows, and looks those up for all."""
    partition = matrix.partition
    index = jax.lax.all_gather(rows.index, partition.workers, tiled=True) - partition.first
    is_own = (index >= 0) & (index < partition.length)
    taken = jnp.where(is_own[:, None], take(matrix.array, jnp.where(is_own, index, 0), "cpu"), 0)
    return jax.lax.psum_scatter(taken, partition.workers, tiled=True) * rows.value[:, None]


def take(array: jax.Array, index: jax.Array, platform: str) -> jax.Array:
    """Gather `array[index]`. On a GPU the gradient of a small gather is a product, since a repeatable scatter sorts."""
    if platform == "gpu" and index.size * array.size <= MAX_PRODUCT_FOR_SCATTER:
        return _take_with_product(array, index)
    return array.at[index].get(mode="promise_in_bounds")


def _take_by_product(tangent: jax.Array, taken: jax.Array, array: jax.Array, index: jax.Array) -> jax.Array:
    return jnp.tensordot(jax.nn.one_hot(index, len(array), dtype=array.dtype), tangent, 1, precision="highest")


_take_with_product = jax.custom_jvp(lambda array, index: take(array, index, "cpu"))
_take_with_product.defjvps(_take_by_product, None)


def times_pieces(rows: Sparse, matrix: jax.Array) -> jax.Array:
    """Cut each row into pieces as long as the matrix is high, and multiply those: `[rows * pieces, width]`."""
    pieces = math.prod(rows.shape) // len(matrix)
    row, count = (rows.row, rows.rows) if isinstance(rows, Entries) else (jnp.arange(len(rows.index)), len(rows.index))
    piece, index = jnp.divmod(rows.index, len(matrix))
    return jax.ops.segment_sum(matrix[index] * rows.value[:, None], row * pieces + piece, count * pieces)


def probe_shape(rows: Sparse, matrix_shape: tuple[int, ...]) -> tuple[int, int]:
    return len(rows.index), math.prod(matrix_shape) // math.prod(rows.shape)


def row_gradient(uses: Sequence[tuple[Sparse, jax.Array]], shape: tuple[int, ...]) -> RowGradient:
    """Add up, by row of a parameter, the gradients of the probes in its products."""
    parts = [
        RowGradient(jnp.where(rows.value != 0, rows.index, shape[0]), gradient.reshape(-1, *shape[1:]))
        for rows, gradient in uses
    ]
    return merge_rows(parts, shape[0])


def merge_rows(parts: Sequence[RowGradient], height: int) -> RowGradient:
    """Add sparse gradients of an array with `height` rows, listing each row once."""
    rows = jnp.concatenate([part.rows for part in parts])
    values = jnp.concatenate([part.values for part in parts])
    distinct, places = jnp.unique(rows, return_inverse=True, size=min(len(rows), height + 1), fill_value=height)
    return RowGradient(distinct, jax.ops.segment_sum(values, places, len(distinct)))
