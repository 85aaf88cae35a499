"""Choosing tokens from rows of scores: the largest few, and random draws."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from brainpy.ops.hashing import hashed

MIN_ROW_PER_CHOICE = 256
"""From this many scores for each one wanted, it pays to find the best blocks first."""


def largest(scores: Array, count: int) -> tuple[Array, Array]:
    """Return the `count` largest of each row of `[rows, size]`, in descending order, and their indices."""
    rows, size = scores.shape
    if size < MIN_ROW_PER_CHOICE * count:
        values, indices = lax.top_k(scores, count)
        return values, indices
    blocks = _in_blocks(scores, math.isqrt(4 * size // count))
    row, width = jnp.arange(rows)[:, None], blocks.shape[2]
    best = lax.top_k(blocks.max(axis=2), count)[1].sort(axis=1)
    values, places = lax.top_k(blocks[row, best].reshape(rows, -1), count)
    return values, jnp.minimum(best[row, places // width] * width + places % width, size - 1)


def draw(seeds: Sequence[Array], logits: Array, temperature: float, top_k: int, top_p: float) -> tuple[Array, Array]:
    """Draw an index from each row of `[rows, size]`, and return it with the row's log-sum-exp.

    A row's integers in `seeds`, each of which is `[rows]`, decide its draw.
    """
    if temperature == 0:
        return logits.argmax(axis=1), jax.nn.logsumexp(logits, axis=1)
    temperature = max(temperature, float(jnp.finfo(logits.dtype).tiny))
    kept, indices = largest(logits, top_k) if 0 < top_k < logits.shape[1] else (logits, None)
    kept = _nucleus(kept, temperature, top_p) if top_p < 1 else kept
    drawn, total = _draw(seeds, kept, temperature)
    if indices is not None:
        drawn = indices[jnp.arange(len(drawn)), drawn]
    return drawn, total if kept is logits and temperature == 1 else jax.nn.logsumexp(logits, axis=1)


def _in_blocks(scores: Array, width: int) -> Array:
    padded = jnp.pad(scores, ((0, 0), (0, -scores.shape[1] % width)), constant_values=-jnp.inf)
    return padded.reshape(len(scores), -1, width)


def _draw(seeds: Sequence[Array], logits: Array, temperature: float) -> tuple[Array, Array]:
    """Draw a block first, and then a place in it, which takes one pass over the row and few random numbers.

    The second result is the log-sum-exp if the temperature is 1.
    """
    width = math.isqrt(logits.shape[1])
    blocks, top = _in_blocks(logits, width), logits.max(axis=1, keepdims=True)
    # Without the barrier, XLA would go through the whole row again for the total.
    weights = lax.optimization_barrier(jnp.exp((blocks - top[:, :, None]) / temperature).sum(axis=2))
    noise = _gumbel_noise(seeds, width + blocks.shape[1], logits.dtype)
    block = (jnp.log(weights) + noise[:, width:]).argmax(axis=1)
    place = ((blocks[jnp.arange(len(logits)), block] - top) / temperature + noise[:, :width]).argmax(axis=1)
    return block * width + place, top[:, 0] + jnp.log(weights.sum(axis=1))


def _gumbel_noise(seeds: Sequence[Array], count: int, dtype: Any) -> Array:
    """Return `[rows, count]`. The places are hashed by themselves first, or another seed would only reorder them."""
    bits = hashed(jnp.arange(count, dtype=jnp.uint32), [0, *(seed.astype(jnp.uint32)[:, None] for seed in seeds), 0])
    uniform = ((bits >> 9).astype(jnp.float32) + 0.5) / 2**23
    return -jnp.log(-jnp.log(uniform)).astype(dtype)


def _nucleus(logits: Array, temperature: float, mass: float) -> Array:
    """Keep the fewest likeliest tokens that have `mass`, and any that tie with the last of them.

    Positive floats are ordered as their bits are, so the threshold is found bit by bit, without a sort.
    """
    weights = jnp.exp((logits - logits.max(axis=1, keepdims=True)) / temperature).astype(jnp.float32)
    wanted = mass * weights.sum(axis=1, keepdims=True)

    def reaching(bits: Array) -> Array:
        return weights >= lax.bitcast_convert_type(bits, jnp.float32)

    def refine(index: Array, bits: Array) -> Array:
        higher = bits | (1 << (29 - index)).astype(bits.dtype)  # The two highest bits of a weight up to 1 are 0.
        enough = jnp.where(reaching(higher), weights, 0).sum(axis=1, keepdims=True) >= wanted
        return jnp.where(enough & (lax.bitcast_convert_type(higher, jnp.float32) <= 1), higher, bits)

    return jnp.where(reaching(lax.fori_loop(0, 30, refine, jnp.zeros(wanted.shape, jnp.int32))), logits, -jnp.inf)
