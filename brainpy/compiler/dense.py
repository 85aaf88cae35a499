"""Products of a minibatch's rows with a weight matrix, arranged for the device's fastest routine.

Spare rows and idle lanes come last. On a CPU a large product is compiled for a few numbers of rows, and each call takes
the smallest that covers those in use; a very tall one goes by chunks, as far as those reach. The others' results are
zeros.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.lax import optimization_barrier

from brainpy.compiler.chunks import by_chunks
from brainpy.compiler.targets import Target
from brainpy.graph.values import static

MIN_ROWS, MIN_COLUMNS = 256, 128
"""With fewer rows, or with both sides of the matrix narrower, copying an operand costs what it gains."""
ROW_SHARES = (0.2, 0.5, 0.8)
"""For an epoch's last minibatch, and for a bucket that was made with room to spare."""
MIN_SHORTENED = 50_000_000
"""A product of fewer multiplications would not repay the compilation of its shorter forms."""
MIN_CHUNKED, CHUNK_ROWS, SUMMED_CHUNK_ROWS = 2560, 960, 512
"""A CPU reads a product's left operand again for every few columns of the result. From so many rows on that leaves the
cache, so they go by chunks; by shorter ones where they are summed, since both operands must stay in it."""
LANE_SHARES = (0.25, 0.5, 0.75)
"""Lanes fall idle as their sequences end."""
MIN_SAVED = 150_000
"""In a loop's step, fewer multiplications take less time than choosing among products does."""
PANEL, PADDED_COLUMNS = 16, range(32, 512)
"""A CPU multiplies by so many columns at once, and by a remainder slowly. In a step, that shows for these widths."""
CONFLICTING_COLUMNS, MAX_UNPACKED_ROWS = 512, 60
"""For so few rows a CPU reads the matrix where it lies. Rows of a multiple of that width all share cache lines."""
FEW_ROWS = range(2, 49)
"""A product on several CPU cores first copies its right operand into panels. With so few rows that takes as long as
the arithmetic, so a decoder's weights go on the left. A single row has a routine of its own, which copies nothing."""
SLOW_SINGLE_ROWS = jax.__version_info__ >= (0, 12)
"""There XLA splits a single row's product among a CPU's threads, and it takes several times as long as two rows'."""


def _product(rows: Array, matrix: Array, platform: str, transposed: bool = False) -> Array:
    if not (SLOW_SINGLE_ROWS and platform == "cpu" and len(rows) == 1):
        return rows @ matrix
    if transposed:  # On the right, weights that are stored so would be copied for each row.
        return times_on_left(jnp.pad(rows, ((0, 1), (0, 0))), matrix.T)[:1]
    return optimization_barrier(optimization_barrier(jnp.pad(rows, ((0, 1), (0, 0)))) @ matrix)[:1]


def weights_for_left(matrix: Array, rows: int, target: Target) -> Array | None:
    """Arrange an `[inner, outer]` matrix for `times_on_left`, if that is faster for the many steps of a decoder."""
    pays = target.platform == "cpu" and not target.one_core and rows in FEW_ROWS
    return optimization_barrier(matrix.T) if pays else None


def times_on_left(rows: Array, transposed: Array) -> Array:
    """Compute `rows @ transposed.T` with the weights as the left operand."""
    return optimization_barrier(transposed @ optimization_barrier(rows.T)).T


def for_smallest(sizes: Sequence[int], needed: Any, function: Callable[[int], Any]) -> Any:
    """Call `function` with the first of the ascending sizes that reaches `needed`, which may be traced."""
    index, branches = sum(needed > size for size in sizes[:-1]), [partial(function, size) for size in sizes]
    return lax.switch(index, branches) if isinstance(index, Array) else branches[index]()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class UsedRows:
    """The first `count` rows of a product's operand, which are all that matter."""

    count: Any
    sizes: tuple[int, ...] = static()
    """The numbers of rows that products are compiled for. The last is all of them."""
    is_chunked: bool = static(default=False)
    """Whether `times` and `outer` go by chunks instead, in a loop that JAX cannot differentiate."""

    @staticmethod
    def of(count: Any, rows: int, weights: int, platform: str) -> "UsedRows":
        shares = ROW_SHARES if platform == "cpu" and rows * weights >= MIN_SHORTENED else ()
        sizes = tuple(sorted({rows, *(math.ceil(share * rows) for share in shares)}))
        return UsedRows(count, sizes, is_chunked=bool(shares) and rows >= MIN_CHUNKED)

    def choose(self, function: Callable[[int], Any]) -> Any:
        return for_smallest(self.sizes, self.count, function)

    @partial(jax.jit, static_argnames="transposed")  # Layers of one shape are traced once.
    def times(self, rows: Array, matrix: Array, transposed: bool = False) -> Array:
        """Compute `rows @ matrix`, or `rows @ matrix.T`."""
        matrix = matrix.T if transposed else matrix
        if self.is_chunked:
            return by_chunks(lambda _, part: (part @ matrix, None), [rows], CHUNK_ROWS, self.count)[0]
        return self.choose(lambda size: jnp.pad(rows[:size] @ matrix, ((0, len(rows) - size), (0, 0))))

    @jax.jit
    def outer(self, left: Array, right: Array) -> Array:
        """Compute `left.T @ right`. The barriers keep XLA from folding a transposition into the product."""

        def product(left: Array, right: Array) -> Array:
            return optimization_barrier(left.T) @ right

        def chunk(is_new: Array, left: Array, right: Array) -> tuple[None, Array]:
            return None, product(optimization_barrier(jnp.where(is_new, left, 0)), right)

        if self.is_chunked:
            return by_chunks(chunk, [left, right], SUMMED_CHUNK_ROWS, self.count)[1]
        return optimization_barrier(self.choose(lambda size: product(left[:size], right[:size])))


def times(rows: Array, matrix: Array, count: Any, platform: str, transposed: bool = False) -> Array:
    """Compute `[rows, inner] @ [inner, outer]` for the first `count` rows. The matrix may be stored `transposed`."""
    used = UsedRows.of(count, len(rows), matrix.size, platform)
    if _copying_pays(len(rows), matrix.shape, platform):
        return _times(rows, matrix, used)
    return _product(rows, matrix, platform, transposed)


def matrix_gradient(rows: Array, gradient: Array, count: Any, platform: str) -> Array:
    """Compute `[rows, inner].T @ [rows, outer]`, where the gradient is zero after `count` rows.

    On a CPU a product whose left operand is transposed runs at two thirds of the speed, so the narrower one is copied.
    """
    shape = rows.shape[1], gradient.shape[1]
    if not _copying_pays(len(rows), shape, platform):
        return rows.T @ gradient
    used = UsedRows.of(count, len(rows), math.prod(shape), platform)
    return used.outer(rows, gradient) if rows.size <= gradient.size else used.outer(gradient, rows).T


def _copying_pays(rows: int, shape: tuple[int, ...], platform: str) -> bool:
    return platform == "cpu" and rows >= MIN_ROWS and max(shape) >= MIN_COLUMNS


@jax.custom_vjp
def _times(rows: Array, matrix: Array, used: UsedRows) -> Array:
    return used.times(rows, matrix)


def _backward(saved: tuple[Array, Array, UsedRows], gradient: Array) -> tuple[Array, Array, None]:
    rows, matrix, used = saved
    return used.times(gradient, matrix, transposed=True), matrix_gradient(rows, gradient, used.count, "cpu"), None


_times.defvjp(lambda *saved: (_times.fun(*saved), saved), _backward)


def _spare_columns(columns: int, lanes: int) -> int:
    if columns % CONFLICTING_COLUMNS == 0 and lanes <= MAX_UNPACKED_ROWS:
        return PANEL
    return -columns % PANEL if columns in PADDED_COLUMNS else 0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class StepWeights:
    """An `[inner, outer]` matrix, prepared before a loop for the products of its steps."""

    array: Array
    outer: int = static()
    target: Target = static()  # noqa: RUF009
    widths: tuple[int, ...] = static()
    """The numbers of lanes that a product is compiled for."""
    fused: bool = static(default=False)
    """Whether a product is a sum along the rows of `array`, which is then transposed."""

    @staticmethod
    def of(matrix: Array, lanes: int, target: Target) -> "StepWeights":
        if lanes * matrix.size <= target.max_fused_product:
            return StepWeights(optimization_barrier(matrix.T), matrix.shape[1], target, (lanes,), fused=True)
        if target.platform != "cpu":
            return StepWeights(matrix, matrix.shape[1], target, (lanes,))
        narrower = {max(2, math.ceil(share * lanes)) for share in LANE_SHARES}
        paying = (width for width in narrower if (lanes - width) * matrix.size >= MIN_SAVED)
        padded = jnp.pad(matrix, ((0, 0), (0, _spare_columns(matrix.shape[1], lanes))))
        return StepWeights(padded, matrix.shape[1], target, (*sorted(paying), lanes))

    def times(self, by_lane: Array, in_use: Array) -> Array:
        """Multiply `[lanes, ..., inner]` by the matrix, giving `[rows, outer]`."""
        if self.fused:
            return (by_lane.reshape(-1, 1, self.array.shape[1]) * self.array).sum(axis=2)
        rows = by_lane.reshape(-1, len(self.array))
        if len(self.widths) == 1:
            return _product(rows, self.array, self.target.platform)[:, : self.outer]
        each = len(rows) // len(by_lane)
        used = UsedRows(each * in_use.sum(), tuple(each * width for width in self.widths))
        return used.times(rows, self.array)[:, : self.outer]
