"""Convolution on one CPU core by Winograd's minimal filtering, F(m x m, r x r).

An image is cut into overlapping tiles of `m + r - 1` pixels a side. Between two linear transforms, a tile's
convolution is one matrix product for each of its places. With `m = 4`, that is a quarter of the multiplications for
3 x 3 kernels, and a sixth for 5 x 5. The transforms' rounding errors are about ten times those of a direct sum.
"""

import math
from collections.abc import Sequence
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from brainpy.compiler.barriers import stored, widened
from brainpy.compiler.chunks import by_chunks
from brainpy.compiler.convolution import tile_products
from brainpy.compiler.convolution.tile_products import VECTOR, column_multiple
from brainpy.ops.windows import Window

TILE_COSTS = {4: 1.0, 5: 1.05, 3: 1.05}
"""For each `m`, the time along one axis for a pixel that the tiles cover. Larger tiles lose digits quickly."""
MAX_TAPS, MIN_SIZE = 5, 4
"""Of a kernel and of an output, along each axis."""
POINTS = (0, 1, -1, 0.5, -2, -0.5, 2)
"""Where the polynomials are evaluated, beside infinity. These keep the transforms' entries near 1."""
MIN_CHANNELS = 9
"""With fewer on either side, the transforms cost more than the products save."""
CHUNK_ELEMENTS = 1 << 14
"""Of the images that are transformed at once, so that the tiles stay in the core's cache."""
MIN_CHUNK_TILES, MIN_TILES_PER_CHANNEL = 64, 2
"""The rows of each matrix product. Each chunk also reads all weights, and adds to their gradient."""


class Transforms(NamedTuple):
    """Along one axis, `y = output.T @ ((kernel @ w) * (image @ x))` correlates a tile `x` with `w`."""

    image: np.ndarray
    """`[m + r - 1, m + r - 1]`"""
    kernel: np.ndarray
    """`[m + r - 1, r]`"""
    output: np.ndarray
    """`[m + r - 1, m]`"""

    @property
    def tile(self) -> int:
        """The outputs of a tile, `m`."""
        return int(self.output.shape[1])

    def covered(self, size: int) -> int:
        """Round a size up to whole tiles."""
        return size + -size % self.tile


def suits(windows: Sequence[Window], channels: int, maps: int) -> bool:
    """Tell whether this method is the faster one for these two windows."""
    fits = all(w.stride == w.dilation == 1 and 3 <= w.kernel <= MAX_TAPS and w.count >= MIN_SIZE for w in windows)
    return fits and min(channels, maps) >= MIN_CHANNELS


@partial(jax.custom_vjp, nondiff_argnums=(3,))
@partial(jax.jit, static_argnums=3)  # Layers of one shape are traced once.
def convolve(kernel: jax.Array, x: jax.Array, used: Any, windows: tuple[Window, ...]) -> jax.Array:
    """Slide `[maps, channels, height, width]` kernels over the first `used` of `[images, height, width, channels]`."""
    transforms, sizes = [_fastest(w.kernel, w.count) for w in windows], [w.count for w in windows]
    weights = _transform_kernel(_kernel_transform(transforms), kernel.transpose(2, 3, 1, 0))

    def chunk(_: jax.Array, images: jax.Array) -> tuple[jax.Array, None]:
        tiles = _overlapping_tiles(images, transforms, [w.lower for w in windows], sizes)
        return _assemble(tile_products.times(tiles, weights), transforms, sizes, len(kernel)), None

    return by_chunks(chunk, [x], _chunk_size(transforms, sizes, len(kernel)), used)[0]


@partial(jax.jit, static_argnums=0)
def _backward(windows: tuple[Window, ...], saved: tuple[Any, ...], gradient: jax.Array) -> Any:
    """The input's gradient is a convolution with the mirrored kernel, and its tiles give the kernel's gradient too."""
    kernel, x, used = saved
    transforms, sizes = [_fastest(w.kernel, w.size) for w in windows], [w.size for w in windows]
    mirroring = _kernel_transform(transforms)[:, ::-1]
    weights = _transform_kernel(mirroring, kernel.transpose(2, 3, 0, 1))

    def chunk(is_new: jax.Array, gradients: jax.Array, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        tiles = _overlapping_tiles(gradients, transforms, [w.kernel - 1 - w.lower for w in windows], sizes)
        d_weights = tile_products.outer(tiles, _adjoining_tiles(jnp.where(is_new, images, 0), transforms))
        return _assemble(tile_products.times(tiles, weights), transforms, sizes, x.shape[3]), d_weights

    d_x, d_weights = by_chunks(chunk, [gradient, x], _chunk_size(transforms, sizes, x.shape[3]), used, in_place=True)
    d_weights = d_weights.reshape(len(weights), -1, *d_weights.shape[1:]).sum(1)
    d_kernel = _transform_kernel(mirroring.T, d_weights)[:, : len(kernel), : x.shape[3]]
    return d_kernel.transpose(1, 2, 0).reshape(kernel.shape), d_x, None


convolve.defvjp(lambda *arguments: (convolve.fun(*arguments), arguments[:3]), _backward)


def _fastest(taps: int, size: int) -> Transforms:
    """Choose the tiles for so many outputs along an axis."""
    possible = (_transforms(taps, tile) for tile in TILE_COSTS if tile + taps - 2 <= len(POINTS))
    return min(possible, key=lambda each: each.covered(size) * TILE_COSTS[each.tile])


@cache
def _transforms(taps: int, tile: int) -> Transforms:
    """Derive them by Toom and Cook's method: evaluate two polynomials, multiply, and interpolate."""
    points = POINTS[: tile + taps - 2]

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    return Transforms(np.linalg.inv(evaluation(len(points) + 1)).T, evaluation(taps), evaluation(tile))


def _chunk_size(transforms: Sequence[Transforms], sizes: Sequence[int], channels: int) -> int:
    tiles = math.prod(-(-size // each.tile) for each, size in zip(transforms, sizes))
    least = max(MIN_CHUNK_TILES, MIN_TILES_PER_CHANNEL * channels)
    return max(CHUNK_ELEMENTS // (math.prod(sizes) * channels), -(-least // tiles))


def _kernel_transform(transforms: Sequence[Transforms]) -> np.ndarray:
    """Combine both axes' into `[places, taps]`."""
    return np.kron(transforms[0].kernel, transforms[1].kernel)


def _transform_kernel(matrix: np.ndarray, kernel: jax.Array) -> jax.Array:
    """Multiply `[..., channels, maps]` by the matrix along its leading axes, and pad the last two."""
    edges = [(0, -size % multiple) for size, multiple in zip(kernel.shape[-2:], (VECTOR, column_multiple()))]
    padded = jnp.pad(kernel, [(0, 0)] * (kernel.ndim - 2) + edges)
    return stored(matrix.astype(kernel.dtype) @ stored(padded, matrix.shape[1], -1), -1, *padded.shape[-2:])


def _combine(matrix: np.ndarray, x: jax.Array, along: int, axis: int, step: int = 1) -> jax.Array:
    """Multiply each tile `along` an axis by the matrix, in one pass. XLA's products are slow for so few terms.

    Tiles start every `step`. That axis then numbers them, and the matrix's rows become a new `axis`. `x` is read once
    for each row, so a late one keeps it in the fastest cache meanwhile.
    """
    taps = matrix.shape[1]
    columns = matrix.T.astype(x.dtype).reshape(taps, *[1] * axis, -1, *[1] * (x.ndim - axis))
    # Only the slices are computed. A product for each would double the instructions, which XLA loads at 9 KB apiece.
    products, before = columns * jnp.expand_dims(x, (0, axis + 1)), [slice(None)] * (along + (along >= axis))
    terms = (products[at : at + 1, *before, at : at + x.shape[along] - taps + 1 : step] for at in range(taps))
    return reduce(jnp.add, terms)[0]


def _padded(x: jax.Array, before: Sequence[int], sizes: Sequence[int], multiple: int = VECTOR) -> jax.Array:
    """Pad or cut `[images, height, width, channels]` to these sizes, and the channels to a multiple."""
    edges = [(lower, size - lower - old, 0) for lower, size, old in zip(before, sizes, x.shape[1:3])]
    return lax.pad(widened(x, -x.shape[3] % multiple), jnp.zeros((), x.dtype), [(0, 0, 0), *edges, (0, 0, 0)])


def _overlapping_tiles(
    x: jax.Array, transforms: Sequence[Transforms], before: Sequence[int], sizes: Sequence[int]
) -> jax.Array:
    """Transform `[images, height, width, channels]` into the `[places, tiles, channels]` for outputs of `sizes`."""
    read = [each.covered(size) + len(each.image) - each.tile for each, size in zip(transforms, sizes)]
    return _transformed(_padded(x, before, read), [(each.image, each.tile) for each in transforms])


def _transformed(padded: jax.Array, axes: Sequence[tuple[np.ndarray, int]]) -> jax.Array:
    """Apply each axis's matrix to tiles that start so many pixels apart, giving `[places, tiles, channels]`."""
    (images, height, width, channels), ((rows, down), (columns, across)) = padded.shape, axes
    pixels = stored(padded, images, height, -1)
    tiles = _combine(rows, pixels, 1, 2, down)
    tiles = stored(tiles, -1, len(rows), width, channels).swapaxes(0, 1)
    tiles = _combine(columns, tiles, 2, 1, across)
    return stored(tiles, len(rows) * len(columns), -1, channels)


def _assemble(tiles: jax.Array, transforms: Sequence[Transforms], sizes: Sequence[int], channels: int) -> jax.Array:
    """Transform `[places, tiles, padded channels]` back into `[images, *sizes, channels]`."""
    (rows, columns), (down, across) = (each.output for each in transforms), map(Transforms.covered, transforms, sizes)
    padded = tiles.shape[2]
    tiles = _combine(rows.T, stored(tiles, len(rows), -1, across // transforms[1].tile * padded), 0, 2)
    pixels = _combine(columns.T, stored(tiles, len(columns), -1, padded), 0, 2)
    return stored(pixels, -1, down, across, padded)[:, : sizes[0], : sizes[1], :channels]


def _adjoining_tiles(x: jax.Array, transforms: Sequence[Transforms]) -> jax.Array:
    """Apply the transpose of `_assemble`, giving `[places, tiles, padded channels]`."""
    padded = _padded(x, (0, 0), list(map(Transforms.covered, transforms, x.shape[1:3])), column_multiple())
    strips = padded.reshape(-1, transforms[0].tile, *padded.shape[2:])
    return _transformed(strips, [(each.output, each.tile) for each in transforms])
