"""Products of a minibatch's rows with a weight matrix, arranged for the device's fastest routine."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.lax import optimization_barrier

from brainpy.compiler.targets import Target
from brainpy.graph.values import static

MIN_ROWS, MIN_COLUMNS = 256, 128
"""With fewer rows, or with both sides of the matrix narrower, copying an operand costs what it gains."""
LANE_PARTS = 4
"""Lanes fall idle as their sequences end, so on a CPU a step multiplies only so many quarters of them as it needs."""
MIN_SAVED = 150_000
"""Fewer multiplications take less time than choosing among products does."""


def times(rows: Array, matrix: Array, platform: str) -> Array:
    """Compute `[rows, inner] @ [inner, outer]`."""
    return _times(rows, matrix) if _copying_pays(len(rows), matrix.shape, platform) else rows @ matrix


def matrix_gradient(rows: Array, gradient: Array, platform: str) -> Array:
    """Compute `[rows, inner].T @ [rows, outer]`.

    On a CPU a product whose left operand is transposed runs at two thirds of the speed, so the narrower one is copied.
    """
    if not _copying_pays(len(rows), (rows.shape[1], gradient.shape[1]), platform):
        return rows.T @ gradient
    return _transposed_times(rows, gradient) if rows.size <= gradient.size else _transposed_times(gradient, rows).T


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class StepWeights:
    """An `[inner, outer]` matrix, prepared before a loop for the products of its steps."""

    array: Array
    is_fused: bool = static()
    """Whether a product is a sum along the rows of `array`, which is then transposed."""
    widths: tuple[int, ...] = static()
    """The numbers of lanes that a product is compiled for. A step takes the least that covers its lanes in use."""

    @staticmethod
    def of(matrix: Array, lanes: int, target: Target) -> "StepWeights":
        if lanes * matrix.size <= target.max_fused_product:
            return StepWeights(optimization_barrier(matrix.T), True, (lanes,))
        parts = range(1, LANE_PARTS) if target.platform == "cpu" else ()
        narrower = {-(-part * lanes // LANE_PARTS) for part in parts}
        paying = (width for width in narrower if (lanes - width) * matrix.size >= MIN_SAVED)
        return StepWeights(matrix, False, (*sorted(paying), lanes))

    def times(self, rows: Array, in_use: Array) -> Array:
        """Multiply `[lanes, ..., inner]` by the matrix, giving `[rows, outer]`. Lanes not `in_use` may get zeros."""
        if self.is_fused:
            return (rows.reshape(-1, 1, self.array.shape[1]) * self.array).sum(axis=2)

        def first(width: int) -> Array:
            result = rows[:width].reshape(-1, len(self.array)) @ self.array
            return jnp.pad(result, ((0, len(result) // width * (len(rows) - width)), (0, 0)))

        too_few = in_use[np.array(self.widths[:-1], int)].sum()
        return lax.switch(too_few, [partial(first, width) for width in self.widths])


def _copying_pays(rows: int, shape: tuple[int, ...], platform: str) -> bool:
    return platform == "cpu" and rows >= MIN_ROWS and max(shape) >= MIN_COLUMNS


def _transposed_times(left: Array, right: Array) -> Array:
    """Compute `left.T @ right`. The barriers keep XLA from folding either transposition into the product."""
    return optimization_barrier(optimization_barrier(left.T) @ right)


@jax.custom_vjp
def _times(rows: Array, matrix: Array) -> Array:
    return rows @ matrix


def _backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    rows, matrix = saved
    return gradient @ matrix.T, matrix_gradient(rows, gradient, "cpu")


_times.defvjp(lambda rows, matrix: (rows @ matrix, (rows, matrix)), _backward)
