"""Having XLA write a value out on a CPU, where its own fusions and layouts would be slower."""

from collections.abc import Sequence
from typing import Any

import jax
from jax import lax
from jax.experimental.layout import Layout, with_layout_constraint

from brainpy.compiler import xla


def written(x: jax.Array) -> jax.Array:
    """Keep XLA from folding `x` into what reads it.

    Unless its layout is fixed, XLA copies a transposed array before a barrier and reorders it afterwards.
    """
    if xla.has_options.value:  # A caller's own program loses its barriers anyway, and `jax.export` refuses layouts.
        x = with_layout_constraint(x, Layout(tuple(range(x.ndim))))
    return lax.optimization_barrier(x)


def stored(x: jax.Array, *shape: int) -> jax.Array:
    """Have XLA write `x` out, and read it in this shape. A reshape inside a fused loop stops it from vectorising."""
    return lax.optimization_barrier(written(x).reshape(shape))


def transpose(matrix: jax.Array) -> jax.Array:
    """Copy a matrix into its transpose, so that whatever reads that goes along its rows."""
    return written(matrix.T)


def widened(x: jax.Array, count: int, axis: int = -1) -> jax.Array:
    """Append zeros to an axis. XLA pads number by number, but joins arrays run by run."""
    if not count:
        return x
    shape = list(x.shape)
    shape[axis] = count
    parts = lax.optimization_barrier([x, lax.full(shape, 0, x.dtype)])
    return lax.optimization_barrier(lax.concatenate(parts, axis % x.ndim))


def zeros(shapes: Sequence[Sequence[int]], dtype: Any, after: Any) -> list[jax.Array]:
    """Make arrays for a loop to write into, each by itself, and only once the arrays `after` are known.

    XLA would make them at the start of the step, and make equal ones once and copy that.
    """
    scalars, _ = lax.optimization_barrier(([lax.full((), 0, dtype)] * len(shapes), after))
    return list(map(lax.broadcast, scalars, shapes))
