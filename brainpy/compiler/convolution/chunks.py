"""Working on a few images at a time, so that what is made of them stays in the core's cache."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax


def stored(x: jax.Array, *shape: int) -> jax.Array:
    """Have XLA write `x` out, and read it in this shape. A reshape inside a fused loop stops it from vectorising."""
    return lax.optimization_barrier(lax.optimization_barrier(x).reshape(shape))


def by_chunks(
    function: Callable[..., tuple[Any, Any]], arrays: Sequence[jax.Array], most: int, used: Any
) -> tuple[Any, Any]:
    """Apply `function(is_new, *parts)` to up to `most` images of the arrays at a time.

    Its first results are stacked, and its second are added up; either may be None. The last chunk moves back to be as
    large as the others, and `is_new`, `[images, 1, 1, 1]`, is false for the images that it repeats. Chunks past the
    first `used` images are skipped, and give zeros.
    """
    count = len(arrays[0])
    chunks = -(-count // most)
    size = -(-count // chunks)

    @jax.jit  # It is traced once, for its results' shapes and for the loop.
    def apply(index: jax.Array) -> tuple[jax.Array, Any, Any]:
        first = jnp.minimum(index * size, count - size)
        is_new = (first + jnp.arange(size) >= index * size) | (count % size == 0)
        parts = (lax.dynamic_slice_in_dim(array, first, size, allow_negative_indices=False) for array in arrays)
        return first, *function(is_new.reshape(-1, 1, 1, 1), *parts)

    def step(index: jax.Array, state: tuple[Any, Any]) -> tuple[Any, Any]:
        (stacked, total), (first, images, term) = state, apply(index)
        if images is not None:
            stacked = lax.dynamic_update_slice_in_dim(stacked, images, first, 0, allow_negative_indices=False)
        return stacked, jax.tree.map(jnp.add, total, term)

    _, images, term = apply.eval_shape(0)
    # Tied to the arrays, the zeros are made when they are needed, and do not take memory from the start of the step.
    zero, _ = lax.optimization_barrier((jnp.zeros((), arrays[0].dtype), arrays[0]))
    stacked = jax.tree.map(lambda one: jnp.full((count, *one.shape[1:]), zero), images)
    total = jax.tree.map(lambda one: jnp.full(one.shape, zero), term)
    return lax.fori_loop(0, -(-used // size), step, (stacked, total))
