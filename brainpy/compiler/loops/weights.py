"""A weight matrix, prepared before a loop for the products of its steps, which have few rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import optimization_barrier

from brainpy.compiler import dense, few_rows
from brainpy.compiler.barriers import transpose, widened
from brainpy.compiler.targets import CONFLICTING_WIDTH, HAS_WIDE_VECTORS, Target
from brainpy.graph.values import static

LANE_SHARES = (0.25, 0.5, 0.75)
"""Lanes fall idle as their sequences end, so a CPU's product is compiled for these shares of them too."""
MIN_SAVED = 150_000
"""Fewer multiplications take less time than choosing among products does."""
PANEL, PADDED_COLUMNS = 16, range(32, 512)
"""A CPU multiplies by so many columns at once, and by a remainder slowly. In a step, that shows for these widths."""
WIDE_PANEL, MIN_WIDELY_PADDED_LANES = 64, 16
"""With wide vectors, a remainder of over half a panel takes longer than a whole one. Fewer lanes would not repay the
padding."""
MAX_UNPACKED_ROWS = 60
"""For so few rows a CPU reads the matrix where it lies. With narrow vectors, twice a `CONFLICTING_WIDTH` is slow."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class StepWeights:
    array: Array
    inner: int = static()
    outer: int = static()
    product: Callable[[Array, Array], Array] = static()  # noqa: RUF009
    """Of the rows and `array`."""
    widths: tuple[int, ...] = static()
    """The numbers of lanes that it is compiled for."""

    @staticmethod
    def of(matrix: Array, lanes: int, target: Target, transposed: bool = False) -> StepWeights:
        """Prepare `[inner, outer]`, or if `transposed` `[outer, inner]`."""
        (inner, outer), size = matrix.shape[:: -1 if transposed else 1], matrix.size
        if lanes * size <= target.max_fused_product:
            return StepWeights(optimization_barrier(matrix if transposed else matrix.T), inner, outer, _fused, (lanes,))
        if target.platform != "cpu":
            return StepWeights(matrix.T if transposed else matrix, inner, outer, jnp.matmul, (lanes,))
        if (few_rows.stays_on_left if transposed else few_rows.repays_transposing)(lanes, target):
            left, widths = matrix if transposed else transpose(matrix), _widths(lanes, size, few_rows.whole_vectors)
            return StepWeights(left, inner, outer, few_rows.times_on_left, widths)
        padded = widened(transpose(matrix) if transposed else matrix, _spare_columns(outer, lanes))
        return StepWeights(padded, inner, outer, few_rows.times_on_right, _widths(lanes, size, partial(max, 2)))

    def times(self, by_lane: Array, used_lanes: Array) -> Array:
        """Multiply `[lanes, ..., inner]` by the matrix, giving `[rows, outer]`."""
        rows = by_lane.reshape(-1, self.inner)
        each = len(rows) // len(by_lane)
        used = dense.UsedRows(each * used_lanes, tuple(each * width for width in self.widths))
        return _times(rows, self.array, used, self.product)[:, : self.outer]


@partial(jax.jit, static_argnames="product")  # Layers of one shape are traced once.
def _times(rows: Array, array: Array, used: dense.UsedRows, product: Callable[[Array, Array], Array]) -> Array:
    return used.map(lambda part: product(part, array), rows)


def _fused(rows: Array, transposed: Array) -> Array:
    return (rows[:, None] * transposed).sum(axis=2)


def _widths(lanes: int, size: int, rounded: Callable[[int], int]) -> tuple[int, ...]:
    narrower = {rounded(math.ceil(share * lanes)) for share in LANE_SHARES}
    return *sorted(width for width in narrower if width < lanes and (rounded(lanes) - width) * size >= MIN_SAVED), lanes


def _spare_columns(columns: int, lanes: int) -> int:
    if lanes == 1:  # A vector's product has a routine of its own, and a copy would take as long as several.
        return 0
    if HAS_WIDE_VECTORS and columns > 2 * WIDE_PANEL and lanes >= MIN_WIDELY_PADDED_LANES:
        return -columns % (WIDE_PANEL if columns % WIDE_PANEL > WIDE_PANEL // 2 else PANEL)
    if columns % (2 * CONFLICTING_WIDTH) == 0 and lanes <= MAX_UNPACKED_ROWS and not HAS_WIDE_VECTORS:
        return PANEL
    return -columns % PANEL if columns in PADDED_COLUMNS else 0
