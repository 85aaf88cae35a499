"""Matrix products on a CPU, by code that XLA generates where that beats its libraries, YNNPACK and Eigen.

Such code has one thread and reads its operands where they lie. The libraries first copy the right one into panels and
wake other threads, which for a small product takes as long as the arithmetic.
"""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array
from jax.lax import conv_general_dilated

from brainpy.compiler import xla
from brainpy.compiler.barriers import transpose, widened
from brainpy.compiler.targets import CONFLICTING_WIDTH
from brainpy.compiler.xla import Generated

TILE_ROWS, TILE_COLUMNS = 8, 16
"""Generated code computes so many rows at once, by one or two vectors of so many columns."""
MAX_GENERATED_SIZE = 3 << 20
"""It reads the right operand again for each tile of rows, so that must stay in the last cache."""
MAX_CONFLICTING_SIZE = 1 << 17
"""A larger right operand is slow at a `CONFLICTING_WIDTH`."""
MIN_COPYING_ROWS = 256
"""So many rows repay copying the right operand, to transpose it or to end such conflicts."""


def generates(shape: Sequence[int], generated: Generated | None = None) -> bool:
    """Tell whether a right operand of this shape takes generated code, by default in the function being traced."""
    (inner, columns), generated = shape, generated or xla.generated.value
    suits = columns >= TILE_COLUMNS and inner * columns <= MAX_GENERATED_SIZE and not _conflicts(inner, columns)
    return generated is Generated.ALL or (generated is Generated.CHOSEN and suits)


def generates_all() -> bool:
    """Tell whether the function being traced has no products of YNNPACK's, not even of stacks of matrices."""
    return xla.generated.value is Generated.ALL


def spare_columns(inner: int, columns: int) -> int:
    """Tell by how many columns to widen a right operand, for the fastest generated code."""
    spare = -columns % TILE_COLUMNS
    return spare + TILE_COLUMNS * _conflicts(inner, columns + spare)


def times(left: Array, right: Array) -> Array:
    """Compute `left @ right`. Its automatic gradient would be slow."""
    rows, (inner, columns) = len(left), right.shape
    if rows == 1 or not generates(right.shape):
        return left @ right
    # Columns past the last whole vector take a pass for eight, one for four, and one each.
    passes = (columns % TILE_COLUMNS // 4).bit_count() + columns % 4
    if (passes - 1) * min(rows, inner) > columns or (_conflicts(inner, columns) and rows >= MIN_COPYING_ROWS):
        right = widened(right, spare_columns(inner, columns))
    return (stacked_times if generates_all() else without_ynnpack)(left, right)[:, :columns]


def times_transposed(left: Array, transposed: Array) -> Array:
    """Compute `left @ transposed.T`. Its automatic gradient would be slow."""
    if len(left) >= MIN_COPYING_ROWS and generates(transposed.shape[::-1]):
        return times(left, transpose(transposed))
    return jnp.inner(left, transposed)  # Where XLA generates products, it would write a transposition out.


def stacked_times(left: Array, right: Array) -> Array:
    """Compute `left @ right` for matrices or stacks of them, padded if generated code needs whole tiles."""
    if not (xla.NEW_GENERATOR and generates_all()):
        return left @ right
    rows, (inner, columns) = left.shape[-2], right.shape[-2:]
    left = widened(widened(left, -inner % TILE_ROWS), -rows % TILE_ROWS, axis=-2)
    right = widened(widened(right, -columns % TILE_COLUMNS), -inner % TILE_ROWS, axis=-2)
    return (left @ right)[..., :rows, :columns]


def without_ynnpack(left: Array, right: Array) -> Array:
    """Compute `left @ right` by generated code if the program may have any, or else by Eigen.

    It is written as a pointwise convolution, which XLA makes a product only after YNNPACK has chosen.
    """
    numbers = "NWC", "WIO", "NWC"
    return conv_general_dilated(left[:, None], right[None], (1,), "VALID", dimension_numbers=numbers)[:, 0]


def _conflicts(inner: int, columns: int) -> bool:
    return columns % CONFLICTING_WIDTH == 0 and inner * columns > MAX_CONFLICTING_SIZE
