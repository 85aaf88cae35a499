"""Attention for one step, over keys and values that are kept from step to step.

They are kept in tiles, and a step visits only the tiles in use, so its cost follows the length so far and not the room.
Arrays lead with the lanes. A lane decodes one sequence, with `beams` hypotheses.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from brainpy.ops.attention_kernel import MASKED

MEMORY_TILE = 32
MIN_TILE, MAX_TILE = 8, 64
TILE_ELEMENTS = 2**18
"""A tile of a cache has as many steps as make about this many numbers, which stay in the processor's cache."""


class Memory(NamedTuple):
    """What a source or a prompt gives to attend to. A lane's hypotheses share it."""

    keys: Array
    """`[lanes, tiles, heads, size, tile]`"""
    values: Array
    """`[lanes, tiles, heads, tile, size]`"""
    lengths: Array

    @staticmethod
    def of(keys: Array, values: Array, lengths: Array, heads: int) -> Memory:
        """Arrange `[lanes, steps, heads * size]`, where the steps fill whole tiles or less than one."""
        lanes, steps = keys.shape[:2]
        shape = (lanes, -1, min(steps, MEMORY_TILE), heads, keys[0, 0].size // heads)
        keys, values = (array.reshape(shape) for array in (keys, values))
        return Memory(keys.transpose(0, 1, 3, 4, 2), values.swapaxes(2, 3), lengths)


class Cache(NamedTuple):
    """The keys and values of the decoded steps, in a ring that all lanes write at the same place.

    Each hypothesis adds an entry at each step. Entries never move: when hypotheses are reordered, only `ancestors` is.
    """

    keys: Array
    """`[lanes, tiles, heads, size, tile * beams]`"""
    values: Array
    """`[lanes, tiles, heads, tile * beams, size]`"""
    ancestors: Array | None
    """`[lanes, beams, tiles * tile]`: whose entry at each step is this hypothesis's. None for a single one."""

    @staticmethod
    def empty(lanes: int, beams: int, steps: int, heads: int, dim: int, dtype: Any) -> Cache:
        tile = min(steps, max(MIN_TILE, min(MAX_TILE, TILE_ELEMENTS // (lanes * beams * dim))))
        tiles = -(-steps // tile)
        return Cache(
            jnp.zeros((lanes, tiles, heads, dim // heads, tile * beams), dtype),
            jnp.zeros((lanes, tiles, heads, tile * beams, dim // heads), dtype),
            jnp.zeros((lanes, beams, tiles * tile), jnp.int16) if beams > 1 else None,
        )

    def written(self, key: Array, value: Array, clock: Array) -> Cache:
        """Add a step's `[lanes, heads, beams, size]`. The `clock` counts the steps of all sequences."""
        lanes, _, beams, _ = key.shape
        tile = self.keys.shape[-1] // beams
        place = clock % (self.keys.shape[1] * tile)
        zero, number, entry = 0 * place, place // tile, place % tile * beams
        keys = _put(self.keys, key.swapaxes(2, 3)[:, None], (zero, number, zero, zero, entry))
        values = _put(self.values, value[:, None], (zero, number, zero, entry, zero))
        if self.ancestors is None:
            return Cache(keys, values, None)
        themselves = jnp.broadcast_to(jnp.arange(beams, dtype=self.ancestors.dtype)[:, None], (lanes, beams, 1))
        return Cache(keys, values, _put(self.ancestors, themselves, (zero, zero, place)))

    def reordered(self, parents: Array) -> Cache:
        """Let each hypothesis go on from its parent, `[lanes, beams]`."""
        assert self.ancestors is not None
        return self._replace(ancestors=self.ancestors[jnp.arange(len(parents))[:, None], parents])


class Attending(NamedTuple):
    """A softmax-weighted average that takes in its keys tile by tile, for `[lanes, heads, beams, size]` queries."""

    query: Array
    top: Array
    total: Array
    weighted: Array

    @staticmethod
    def of(query: Array) -> Attending:
        """Start with scaled queries."""
        return Attending(query, jnp.full_like(query[..., :1], MASKED), 0 * query[..., :1], jnp.zeros_like(query))

    @property
    def result(self) -> Array:
        return self.weighted / self.total

    def over_memory(self, memory: Memory) -> Attending:
        tile = memory.keys.shape[-1]

        def visible(number: Array) -> Array:
            return (number * tile + jnp.arange(tile) < memory.lengths[:, None])[:, None]

        return self._over(memory, 0, -(-memory.lengths.max() // tile), visible)

    def over_cache(self, cache: Cache, clock: Array, earlier: Array) -> Attending:
        """Attend to the step that was written at `clock`, and to `[lanes]` steps before it."""
        lanes, _, beams, _ = self.query.shape
        tiles, tile = cache.keys.shape[1], cache.keys.shape[-1] // beams

        def visible(number: Array) -> Array:
            age = (clock - number * tile - jnp.arange(tile)) % (tiles * tile)
            recent = (age <= earlier[:, None])[:, None]
            if cache.ancestors is None:
                return recent
            ancestors = lax.dynamic_slice_in_dim(cache.ancestors, number * tile, tile, axis=2)
            return (recent[..., None] & (ancestors[..., None] == jnp.arange(beams))).reshape(lanes, beams, -1)

        first = (clock - earlier.max()) // tile
        return self._over(cache, first, jnp.minimum(clock // tile + 1, first + tiles), visible)

    def _over(self, kept: Memory | Cache, first: Any, end: Array, visible: Callable[[Array], Array]) -> Attending:
        """Visit tiles. `visible (number)` tells which keys of one count, as `[lanes, beams or 1, keys]`."""
        tiles = kept.keys.shape[1]

        def visit(number: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
            top, total, weighted = state
            number %= tiles
            keys, values = (lax.dynamic_index_in_dim(array, number, 1, keepdims=False) for array in kept[:2])
            scores = jnp.where(visible(number)[:, None], self.query @ keys, MASKED)
            new_top = jnp.maximum(top, scores.max(-1, keepdims=True))
            weights, share = jnp.exp(scores - new_top), jnp.exp(top - new_top)
            return new_top, total * share + weights.sum(-1, keepdims=True), weighted * share + weights @ values

        state = visit(jnp.int32(0), self[1:]) if tiles == 1 else lax.fori_loop(first, end, visit, self[1:])
        return Attending(self.query, *state)


def _put(array: Array, part: Array, start: tuple[Array, ...]) -> Array:
    return lax.dynamic_update_slice(array, part, start, allow_negative_indices=False)
