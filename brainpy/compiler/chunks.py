"""Working on some rows at a time, so that what is made of them stays in the core's cache."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from brainpy.compiler.barriers import zeros


def by_chunks(
    function: Callable[..., tuple[Any, Any]], arrays: Sequence[jax.Array], most: int, used: Any, in_place: bool = False
) -> tuple[Any, Any]:
    """Apply `function(is_new, *parts)` to up to `most` rows of the arrays at a time.

    Its first results are stacked, and its second are added up; either may be None. The last chunk moves back to be as
    large as the others, and `is_new`, which broadcasts to the first part, is false for the rows that it repeats. Chunks
    past the first `used` rows are skipped, and give zeros, unless there is only one. If `in_place`, results of the
    first array's shape overwrite it, which spares a pass through memory. It must then be zero past `used`.
    """
    count = len(arrays[0])
    chunks = -(-count // most)
    size = -(-count // chunks)
    flags = (size,) + (1,) * (arrays[0].ndim - 1)
    if chunks == 1:
        return function(jnp.ones(flags, bool), *arrays)

    apply = jax.jit(function)  # It is traced once, for its results' shapes and for the loop.

    def part(array: jax.Array, first: Any) -> jax.Array:
        return lax.dynamic_slice_in_dim(array, first, size, allow_negative_indices=False)

    def step(index: jax.Array, state: tuple[Any, Any]) -> tuple[Any, Any]:
        (stacked, total), first = state, jnp.minimum(index * size, count - size)
        is_new = ((first + jnp.arange(size) >= index * size) | (count % size == 0)).reshape(flags)
        parts = [part(array, first) for array in ([stacked, *arrays[1:]] if in_place else arrays)]
        result, term = apply(is_new, *parts)
        if result is not None:
            result = jnp.where(is_new, result, part(stacked, first)) if in_place and count % size else result
            stacked = lax.dynamic_update_slice_in_dim(stacked, result, first, 0, allow_negative_indices=False)
        return stacked, jax.tree.map(jnp.add, total, term)

    shapes = [jax.ShapeDtypeStruct((size, *array.shape[1:]), array.dtype) for array in arrays]
    result, term = apply.eval_shape(jax.ShapeDtypeStruct(flags, bool), *shapes)
    in_place = in_place and result.shape == shapes[0].shape

    def start(shape: Sequence[int]) -> jax.Array:
        return zeros([shape], arrays[0].dtype, arrays[0])[0]

    stacked = arrays[0] if in_place else jax.tree.map(lambda one: start((count, *one.shape[1:])), result)
    total = jax.tree.map(lambda one: start(one.shape), term)
    return lax.fori_loop(0, -(-used // size), step, (stacked, total))
