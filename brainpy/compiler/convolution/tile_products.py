"""The matrix products of Winograd's method, one for each place of a tile. Narrow ones are faster as fused sums."""

from functools import reduce

import jax
import jax.numpy as jnp
from jax import lax

from brainpy.compiler import products
from brainpy.compiler.barriers import stored, written
from brainpy.compiler.targets import CPU_VECTOR

MAX_FUSED_CHANNELS = CPU_VECTOR
"""A place's weights then stay in registers, and the sum takes half the time of the library's product."""
MAX_FUSED_GRADIENT_CHANNELS = 2 * CPU_VECTOR
"""A product would need an operand transposed, and a pass to add it to the total."""
FUSED_TILES = range(8, 18)
"""How many tiles a fused gradient adds up. More would not stay in registers, and fewer leave many sums to store."""
VECTOR = 8
"""Channels are the innermost loop of every transform."""


def column_multiple() -> int:
    """Tell to what multiple the channels are padded that become a product's columns."""
    return products.TILE_COLUMNS if products.are_generated() else VECTOR


def times(tiles: jax.Array, weights: jax.Array) -> jax.Array:
    """Compute `[places, tiles, channels] @ [places, channels, maps]`."""
    if products.are_generated() or max(weights.shape[1:]) > MAX_FUSED_CHANNELS:
        return products.stacked_times(tiles, weights)
    return written(_fused(tiles, weights, 2))


def outer(left: jax.Array, right: jax.Array) -> jax.Array:
    """Compute `left.mT @ right` as `[places * parts, channels, maps]`. Each place's parts are still to be added up."""
    (_, tiles, channels), maps = left.shape, right.shape[2]
    terms = max((count for count in FUSED_TILES if tiles % count == 0), default=0)
    most = MAX_FUSED_CHANNELS if products.are_generated() else MAX_FUSED_GRADIENT_CHANNELS
    if not terms or max(channels, maps) > most:
        return products.stacked_times(written(left.mT), right)
    return _fused(stored(left, -1, terms, channels), stored(right, -1, terms, maps), 1)


def _fused(left: jax.Array, right: jax.Array, axis: int) -> jax.Array:
    """Multiply stacks of matrices, along this axis of the left ones. Two running sums hide each other's latency."""
    terms = [lax.index_in_dim(left, at, axis, False)[..., None] * right[:, at : at + 1] for at in range(right.shape[1])]
    return reduce(jnp.add, terms[::2]) + reduce(jnp.add, terms[1::2])
