"""Products of a minibatch's rows with a weight matrix, arranged for the device's fastest routine.

Spare rows come last. On a CPU a large product is compiled for a few numbers of rows, and each call takes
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

from brainpy.compiler import few_rows, products, xla
from brainpy.compiler.barriers import transpose
from brainpy.compiler.chunks import by_chunks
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
    def of(count: Any, rows: int, weights: int, platform: str) -> UsedRows:
        shares = ROW_SHARES if platform == "cpu" and rows * weights >= MIN_SHORTENED else ()
        sizes = tuple(sorted({rows, *(math.ceil(share * rows) for share in shares)}))
        return UsedRows(count, sizes, is_chunked=bool(shares) and rows >= MIN_CHUNKED)

    def choose(self, function: Callable[[int], Any]) -> Any:
        return for_smallest(self.sizes, self.count, function)

    def map(self, function: Callable[[Array], Array], rows: Array) -> Array:
        """Apply a function of rows to those in use."""
        return self.choose(lambda size: jnp.pad(function(rows[:size]), ((0, len(rows) - size), (0, 0))))

    @partial(jax.jit, static_argnames="transposed")  # Layers of one shape are traced once.
    def times(self, rows: Array, matrix: Array, transposed: bool = False) -> Array:
        """Compute `rows @ matrix`, or `rows @ matrix.T`."""
        if self.is_chunked:
            matrix = matrix.T if transposed else matrix
            return by_chunks(lambda _, part: (products.times(part, matrix), None), [rows], CHUNK_ROWS, self.count)[0]
        product = products.times_transposed if transposed else products.times
        return self.map(lambda part: product(part, matrix), rows)

    @jax.jit
    def outer(self, left: Array, right: Array) -> Array:
        """Compute `left.T @ right`. The barriers keep XLA from folding a transposition into the product."""

        def chunk(is_new: Array, left: Array, right: Array) -> tuple[None, Array]:
            return None, products.times(transpose(optimization_barrier(jnp.where(is_new, left, 0))), right)

        if self.is_chunked:
            return by_chunks(chunk, [left, right], SUMMED_CHUNK_ROWS, self.count)[1]
        return optimization_barrier(self.choose(lambda size: products.times(transpose(left[:size]), right[:size])))


def times(rows: Array, matrix: Array, count: Any, platform: str, transposed: bool = False) -> Array:
    """Compute `[rows, inner] @ [inner, outer]` for the first `count` rows. The matrix may be stored `transposed`."""
    used = UsedRows.of(count, len(rows), matrix.size, platform)
    if _copying_pays(len(rows), matrix.shape, platform) or (not transposed and products.are_generated()):
        return _times(rows, matrix, used)
    if platform != "cpu":
        return rows @ matrix
    if transposed:
        return few_rows.times_transposed(rows, matrix.T)
    return few_rows.times_on_right(rows, matrix, few_rows.MAX_UNSHARED_PRODUCT)


def matrix_gradient(rows: Array, gradient: Array, count: Any, platform: str) -> Array:
    """Compute `[rows, inner].T @ [rows, outer]`, where the gradient is zero after `count` rows.

    On a CPU a product whose left operand is transposed runs at two thirds of the speed, so the narrower one is copied.
    """
    shape = rows.shape[1], gradient.shape[1]
    if platform == "cpu" and len(rows) < MIN_ROWS and xla.has_options.value:
        return few_rows.outer(rows, gradient)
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
