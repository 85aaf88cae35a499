"""Convolution as generated products with the images' patches, for a program that has one core to itself.

A patch's row is a run of neighbouring numbers in an NHWC image. It is copied in whole vectors, and the kernel has zeros
for the excess.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from brainpy.compiler import products
from brainpy.compiler.barriers import stored, transpose, widened
from brainpy.compiler.chunks import by_chunks
from brainpy.compiler.convolution.direct import input_gradient
from brainpy.compiler.products import TILE_COLUMNS, TILE_ROWS
from brainpy.ops.windows import Window

CHUNK_ELEMENTS, MAX_IMAGE_ELEMENTS = 1 << 16, 1 << 18
"""Of the patches that are made at once, and of one image's, which must stay in the core's cache."""
MIN_CHUNK_PIXELS = 256
"""Each chunk reads the whole kernel, and adds to its gradient."""
MAX_KERNEL_SIZE = 1 << 16
"""With larger kernels, XLA's routines run near the peak rate."""


def suits(windows: Sequence[Window], channels: int, maps: int) -> bool:
    """Tell whether this method beats XLA's convolution in the function that is being traced."""
    size = _patch_size(windows, channels)
    fits = size * maps <= MAX_KERNEL_SIZE and size * _pixels(windows) <= MAX_IMAGE_ELEMENTS
    return products.are_generated() and fits and all(window.dilation == 1 for window in windows)


@partial(jax.custom_vjp, nondiff_argnums=(3,))
@partial(jax.jit, static_argnums=3)  # Layers of one shape are traced once.
def convolve(kernel: jax.Array, x: jax.Array, used: Any, windows: tuple[Window, ...]) -> jax.Array:
    """Slide `[maps, channels, height, width]` kernels over the first `used` of `[images, height, width, channels]`."""
    maps, channels, height, _ = kernel.shape
    rows = stored(kernel.transpose(2, 3, 1, 0), height, -1, maps)
    edges = [(0, 0), (0, _run(windows, channels) - rows.shape[1]), (0, -maps % TILE_COLUMNS)]
    matrix = stored(jnp.pad(rows, edges), _patch_size(windows, channels), -1)

    def chunk(_: jax.Array, images: jax.Array) -> tuple[jax.Array, None]:
        y = (_patches(images, windows) @ matrix)[: len(images) * _pixels(windows)]
        return stored(y, len(images), *(window.count for window in windows), -1)[..., :maps], None

    return by_chunks(chunk, [x], _chunk_size(windows, channels), used)[0]


@partial(jax.jit, static_argnums=0)
def _backward(windows: tuple[Window, ...], saved: tuple[Any, ...], gradient: jax.Array) -> Any:
    kernel, x, used = saved
    maps, channels, height, width = kernel.shape

    def chunk(is_new: jax.Array, gradients: jax.Array, images: jax.Array) -> tuple[None, jax.Array]:
        rows = stored(widened(jnp.where(is_new, gradients, 0), -maps % TILE_ROWS), len(images) * _pixels(windows), -1)
        return None, transpose(widened(rows, -len(rows) % TILE_ROWS, axis=0)) @ _patches(images, windows)

    _, total = by_chunks(chunk, [gradient, x], _chunk_size(windows, channels), used)
    d_kernel = total[:maps].reshape(maps, height, -1)[..., : width * channels].reshape(maps, height, width, channels)
    return d_kernel.transpose(0, 3, 1, 2), input_gradient(kernel, gradient, windows), None


convolve.defvjp(lambda *arguments: (convolve.fun(*arguments), arguments[:3]), _backward)


def _pixels(windows: Sequence[Window]) -> int:
    return math.prod(window.count for window in windows)


def _run(windows: Sequence[Window], channels: int) -> int:
    """Count the numbers that are copied for one row of a patch."""
    return TILE_COLUMNS * math.ceil(windows[1].kernel * channels / TILE_COLUMNS)


def _patch_size(windows: Sequence[Window], channels: int) -> int:
    return windows[0].kernel * _run(windows, channels)


def _chunk_size(windows: Sequence[Window], channels: int) -> int:
    pixels, size = _pixels(windows), _patch_size(windows, channels)
    return max(CHUNK_ELEMENTS // (pixels * size), -(-MIN_CHUNK_PIXELS // pixels))


def _patches(x: jax.Array, windows: Sequence[Window]) -> jax.Array:
    """Arrange `[images, height, width, channels]` as `[output pixels, kernel height * run]`, in whole tiles of rows."""
    (down, across), channels, run = windows, x.shape[3], _run(windows, x.shape[3])
    edges = [(0, 0, 0), (down.lower, down.upper, 0)]
    edges += [(across.lower * channels, across.upper * channels + run - across.kernel * channels, 0)]
    padded = lax.pad(stored(x, *x.shape[:2], -1), jnp.zeros((), x.dtype), edges)
    image, row, column, tap = np.ogrid[: len(x), : down.count, : across.count, : down.kernel]
    starts = (image * padded.shape[1] + row * down.stride + tap) * padded.shape[2] + column * across.stride * channels
    spare = -len(x) * _pixels(windows) % TILE_ROWS
    starts = np.pad(starts.reshape(-1, down.kernel), [(0, spare), (0, 0)]).astype(np.int32)
    numbers = lax.GatherDimensionNumbers(offset_dims=(1,), collapsed_slice_dims=(), start_index_map=(0,))
    runs = lax.gather(stored(padded, -1), starts.reshape(-1, 1), numbers, (run,), mode="promise_in_bounds")
    return stored(runs, len(starts), -1)
