"""Matrix products on a CPU, by code that XLA generates where that beats its libraries, YNNPACK and Eigen.

Such code has one thread and reads its operands where they lie. The libraries first copy the right one into panels and
wake other threads, which for a small product takes as long as the arithmetic.
"""

import jax.numpy as jnp
from jax import Array
from jax.lax import conv_general_dilated

from brainpy.compiler import xla
from brainpy.compiler.barriers import transpose, widened
from brainpy.compiler.targets import CONFLICTING_WIDTH

TILE_ROWS, TILE_COLUMNS = 8, 16
"""Generated code computes so many rows at once, by one or two vectors of so many columns."""
MAX_CONFLICTING_SIZE = 1 << 17
"""It reads the right operand again for each tile of rows, and a larger one is slow at a `CONFLICTING_WIDTH`."""
MIN_COPYING_ROWS = 256
"""So many rows repay copying the right operand, to transpose it or to end such conflicts."""


def are_generated() -> bool:
    """Tell whether XLA generates the products of the function being traced."""
    return xla.generating.value


def times(left: Array, right: Array) -> Array:
    """Compute `left @ right`. Its automatic gradient would be slow."""
    rows, (inner, columns) = len(left), right.shape
    if rows == 1 or not are_generated():
        return left @ right
    # Columns past the last whole vector take a pass for eight, one for four, and one each.
    passes = (columns % TILE_COLUMNS // 4).bit_count() + columns % 4
    if (passes - 1) * min(rows, inner) > columns or (_conflicts(inner, columns) and rows >= MIN_COPYING_ROWS):
        right = widened(right, _spare_columns(inner, columns))
    return stacked_times(left, right)[:, :columns]


def times_transposed(left: Array, transposed: Array) -> Array:
    """Compute `left @ transposed.T`. Its automatic gradient would be slow."""
    if len(left) >= MIN_COPYING_ROWS and are_generated():
        return times(left, transpose(transposed))
    return jnp.inner(left, transposed)  # Where XLA generates products, it would write a transposition out.


def stacked_times(left: Array, right: Array) -> Array:
    """Compute `left @ right` for matrices or stacks of them, padded if generated code needs whole tiles."""
    if not are_generated():
        return left @ right
    rows, (inner, columns) = left.shape[-2], right.shape[-2:]
    left = widened(widened(left, -inner % TILE_ROWS), -rows % TILE_ROWS, axis=-2)
    right = widened(widened(right, -columns % TILE_COLUMNS), -inner % TILE_ROWS, axis=-2)
    return (left @ right)[..., :rows, :columns]


def by_eigen(left: Array, right: Array) -> Array:
    """Compute `left @ right` by Eigen, where YNNPACK would take it.

    It is written as a pointwise convolution, which XLA makes a product only after YNNPACK has chosen.
    """
    numbers = "NWC", "WIO", "NWC"
    return conv_general_dilated(left[:, None], right[None], (1,), "VALID", dimension_numbers=numbers)[:, 0]


def _spare_columns(inner: int, columns: int) -> int:
    """Tell by how many columns to widen a right operand, for the fastest generated code."""
    spare = -columns % TILE_COLUMNS
    return spare + TILE_COLUMNS * _conflicts(inner, columns + spare)


def _conflicts(inner: int, columns: int) -> bool:
    return columns % CONFLICTING_WIDTH == 0 and inner * columns > MAX_CONFLICTING_SIZE
