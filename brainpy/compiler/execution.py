"""Compiling and repeating functions that run programs."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

XLA_OPTIONS: dict[str, Any] = {
    # Without this analysis XLA copies every parameter, and all of the optimizer's state, at each update.
    "xla_cpu_copy_insertion_use_region_analysis": True,
    # Not convolutions: this library runs them on one core, and XLA's other routine on all.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_REDUCE",
}


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit` with the XLA options that programs run best with. It must be the outermost."""
    return jax.jit(function, compiler_options=_known_options(), **options)


@cache
def _known_options() -> dict[str, Any]:
    """The options only affect speed, and XLA renames its options freely, so a later JAX goes without them."""
    try:
        jax.jit(lambda: (), compiler_options=XLA_OPTIONS).lower().compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return XLA_OPTIONS


def repeat(step: Callable[..., tuple[Any, Any]], state: Any, batch: Any, count: Any, *extras: Any) -> tuple[Any, Any]:
    """Apply `step(state, batch, *extras) -> (state, output)` to the first `count` minibatches of a group.

    Outputs are stacked, with zeros beyond `count`. `count` may be traced, so a short group needs no compilation.
    """
    stacked = jax.tree.map(jnp.asarray, (batch, *extras))
    size = len(jax.tree.leaves(stacked)[0])

    def item(index: Any) -> Any:
        return jax.tree.map(lambda array: lax.dynamic_index_in_dim(array, index, keepdims=False), stacked)

    if size == 1:
        state, output = step(state, *jax.tree.map(lambda array: array[0], stacked))
        return state, jax.tree.map(lambda array: array[None], output)
    step = jax.jit(step, inline=True)  # so that it is traced once, for its outputs' shapes and for the loop
    shapes = jax.eval_shape(step, state, *item(0))[1]

    def body(index: Any, carried: tuple[Any, Any]) -> tuple[Any, Any]:
        state, output = step(carried[0], *item(index))
        return state, jax.tree.map(
            lambda all_, one: lax.dynamic_update_index_in_dim(all_, one, index, 0), carried[1], output
        )

    return lax.fori_loop(0, count, body, (state, jax.tree.map(lambda s: jnp.zeros((size, *s.shape), s.dtype), shapes)))
