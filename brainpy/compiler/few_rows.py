"""Products of a few rows with a weight matrix on a CPU, as in a loop's step, a decoder's or a small minibatch."""

import math

import jax.numpy as jnp
from jax import Array
from jax.lax import optimization_barrier

from brainpy.compiler import products, xla
from brainpy.compiler.barriers import transpose
from brainpy.compiler.targets import CONFLICTING_WIDTH, HAS_WIDE_VECTORS, Target

VECTOR = 8
"""With the weights on the left, the rows are the result's columns: fast up to half a vector, and in whole ones."""
MAX_LEFT_ROWS = 64
"""With more, copying the weights into panels costs little beside the arithmetic."""
MAX_WIDE_LEFT_ROWS = 5
"""The limit on a core of its own with wide vectors. There, most larger numbers are faster the other way round."""
SHARED_LEFT_ROWS = range(2, 49)
"""A product on several cores first copies its right operand into panels. With so few rows that takes as long as the
arithmetic. A single row has a routine of its own, which copies nothing."""
MIN_LANE_GAIN = 1.2
"""Fewer lanes take more steps, each of which reads all weights. So they must save this much arithmetic."""
SLOW_RIGHT_ROWS = range(6, MAX_LEFT_ROWS + 1)
"""So many rows run at two thirds of the speed, if the weights are on the right. With wide vectors, a loop's do not."""
SLOW_SUMMED_ROWS, MIN_SUMMED_WIDTH = range(2, 96), 128
"""The gradient of weights so wide, over so many rows, runs at three quarters of Eigen's speed."""
PADDED_RIGHT_ROWS = 4
"""With the weights on the right, one row more fills a tile and takes less time."""
UNSHARED_ROWS, MAX_UNSHARED_SIZE = range(2, 25), 250_000
"""YNNPACK would wake another thread for so few rows and so small a matrix, which takes longer than the product."""
MAX_UNSHARED_PRODUCT, MAX_UNSHARED_STEP = (2_500_000, 1_200_000) if HAS_WIDE_VECTORS else (math.inf, math.inf)
"""Eigen shares one of more multiplications too, and with wide vectors it then takes longer than YNNPACK. In a loop's
steps it does so sooner."""
MIN_LEFT_ROWS = 2
"""With the weights on the left, fewer rows take as long as these."""


def times_transposed(rows: Array, transposed: Array) -> Array:
    """Compute `rows @ transposed.T` for weights that are stored so."""
    if len(rows) == 1:  # That takes half as long again as two rows.
        return times_on_left(jnp.pad(rows, ((0, 1), (0, 0))), transposed)[:1]
    return jnp.inner(rows, transposed)


def times_on_right(rows: Array, matrix: Array, max_unshared: float = MAX_UNSHARED_STEP) -> Array:
    """Compute `rows @ matrix`, by default as a step of a loop."""
    is_small = matrix.size <= min(MAX_UNSHARED_SIZE, max_unshared / max(1, len(rows)))
    if len(rows) in UNSHARED_ROWS and is_small and xla.has_options.value:
        return products.by_eigen(rows, matrix)
    if len(rows) == PADDED_RIGHT_ROWS:
        return optimization_barrier(jnp.pad(rows, ((0, 1), (0, 0))) @ matrix)[:-1]
    return rows @ matrix


def repays_transposing(rows: int, target: Target, decoding: bool = False) -> bool:
    """Tell whether many steps repay transposing their weights for `times_on_left`."""
    is_few = decoding and target.platform == "cpu" and rows in SHARED_LEFT_ROWS
    if target.one_core:  # There a decoder gains less, and only if the rows nearly fill whole vectors.
        is_slow = rows in SLOW_RIGHT_ROWS and (decoding or not HAS_WIDE_VECTORS)
        return is_slow or (is_few and VECTOR * (-rows % VECTOR) <= rows + 1)
    return is_few


def stays_on_left(rows: int, target: Target) -> bool:
    """Tell whether many steps should take weights that are stored transposed as they lie, by `times_on_left`."""
    return rows <= (MAX_WIDE_LEFT_ROWS if HAS_WIDE_VECTORS and target.one_core else MAX_LEFT_ROWS)


def whole_vectors(rows: int) -> int:
    """Return the most rows that take as long as these, with the weights on the left."""
    return max(rows, MIN_LEFT_ROWS) if rows <= VECTOR // 2 else rows + -rows % VECTOR


def fastest_lanes(most: int, width: int, jobs: int, target: Target) -> int:
    """Choose a decoder's lanes of `width` rows each: the most allowed, or fewer whose rows fill whole vectors."""

    def time(lanes: int) -> int:
        return math.ceil(jobs / lanes) * whole_vectors(lanes * width)

    fewer = most * width // VECTOR * VECTOR // width
    is_padded = fewer and repays_transposing(most * width, target, decoding=True)
    return fewer if is_padded and MIN_LANE_GAIN * time(fewer) <= time(most) else most


def times_on_left(rows: Array, transposed: Array) -> Array:
    """Compute `rows @ transposed.T` with the weights as the left operand."""
    spare = whole_vectors(len(rows)) - len(rows) if len(rows) > VECTOR // 2 else 0
    columns = optimization_barrier(jnp.inner(transposed, jnp.pad(rows, ((0, spare), (0, 0)))))
    return transpose(columns)[: len(rows)]


def outer(left: Array, right: Array) -> Array:
    """Compute `left.T @ right`, the gradient of weights."""
    (rows, inner), columns = left.shape, right.shape[1]
    if rows > 1 and products.are_generated():
        return optimization_barrier(products.times(transpose(left), right))
    # Eigen, which takes transposed operands, halves its speed where their rows conflict.
    conflicts = columns % CONFLICTING_WIDTH == 0 and inner <= 2 * CONFLICTING_WIDTH
    if rows in SLOW_SUMMED_ROWS and min(inner, columns) >= MIN_SUMMED_WIDTH and not conflicts:
        return products.by_eigen(transpose(left), right)
    if rows > 1 and (conflicts or inner % CONFLICTING_WIDTH == 0):
        return optimization_barrier(transpose(left) @ right)
    return left.T @ right
