"""XLA's convolution, with the kernel's gradient as a matrix product with the images' patches (im2col).

XLA computes that gradient as a convolution with images in the place of channels, at a half to a tenth of this speed.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from brainpy.compiler.barriers import stored, widened, written
from brainpy.compiler.chunks import by_chunks
from brainpy.compiler.targets import CPU_VECTOR
from brainpy.ops.convolution import convolve_images
from brainpy.ops.windows import MAX_SLICES, Window

MIN_CHUNK_PIXELS = 512
"""The inner size of each product. With fewer, adding up the products would take much of the time."""
MIN_MAPS, MAP_MULTIPLE, CHANNEL_MULTIPLE = 32, 8, 4
"""XLA's fast routine is slower for fewer maps and for other multiples."""
MIN_MAPS_OF_FEW_CHANNELS = 4 * CPU_VECTOR
"""With fewer channels than that multiple, as a picture has, it takes up to five times as long for fewer maps."""


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def convolve(kernel: jax.Array, x: jax.Array, used: Any, windows: tuple[Window, ...]) -> jax.Array:
    """Slide `[maps, channels, height, width]` kernels over `[images, height, width, channels]`.

    Too few maps are filled up with those of the next pixels in the row, and then with zeros.
    """
    (maps, channels), (down, across) = kernel.shape[:2], windows
    least, spare = MIN_MAPS, -channels % CHANNEL_MULTIPLE
    if channels < CHANNEL_MULTIPLE:
        least, spare = MIN_MAPS_OF_FEW_CHANNELS, 0
    pixels = max(min(least // maps, across.count), 1) if across.dilation == 1 and across.stride < across.kernel else 1
    shifts = range(0, pixels * across.stride, across.stride)
    kernel = jnp.concatenate([jnp.pad(kernel, [(0, 0), (0, spare), (0, 0), (at, shifts[-1] - at)]) for at in shifts])
    kernel = jnp.pad(kernel, [(0, max(-len(kernel) % MAP_MULTIPLE, least - len(kernel))), (0, 0), (0, 0), (0, 0)])
    wide = replace(across, kernel=kernel.shape[3], stride=pixels * across.stride, count=-(-across.count // pixels))
    y = convolve_images(kernel, widened(x, spare), (down, wide))
    return y[..., : pixels * maps].reshape(len(x), down.count, -1, maps)[:, :, : across.count]


def _backward(windows: tuple[Window, ...], saved: tuple[Any, ...], gradient: jax.Array) -> Any:
    kernel, x, used = saved
    return _kernel_gradient(x, gradient, used, windows), input_gradient(kernel, gradient, windows), None


convolve.defvjp(lambda *arguments: (convolve.fun(*arguments), arguments[:3]), _backward)


def input_gradient(kernel: jax.Array, gradient: jax.Array, windows: Sequence[Window]) -> jax.Array:
    """Convolve the spread-out gradient with the mirrored kernel. Inside a loop, XLA is fast only in these layouts."""
    return lax.conv_general_dilated(
        gradient,
        written(kernel[..., ::-1, ::-1].transpose(2, 3, 0, 1)),
        window_strides=(1, 1),
        padding=[(window.extent - 1 - window.lower, window.extent - 1 - window.upper) for window in windows],
        lhs_dilation=[window.stride for window in windows],
        rhs_dilation=[window.dilation for window in windows],
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )


def _kernel_gradient(x: jax.Array, gradient: jax.Array, used: Any, windows: Sequence[Window]) -> jax.Array:
    """Compute `[maps, channels, height, width]` from NHWC images and the gradient of their convolution."""
    channels, maps = x.shape[3], gradient.shape[3]

    def chunk(is_new: jax.Array, images: jax.Array, gradients: jax.Array) -> tuple[None, jax.Array]:
        return None, _patches(jnp.where(is_new, images, 0), windows) @ stored(gradients, -1, maps)

    _, total = by_chunks(chunk, [x, gradient], -(-MIN_CHUNK_PIXELS // math.prod(gradient.shape[1:3])), used)
    return total.reshape(*(window.kernel for window in windows), channels, maps).transpose(3, 2, 0, 1)


def _patches(x: jax.Array, windows: Sequence[Window]) -> jax.Array:
    """Arrange `[images, height, width, channels]` as `[kernel height * kernel width * channels, output pixels]`."""
    edges = [(window.lower, window.upper, 0) for window in windows]
    planes = lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *edges, (0, 0, 0)]).transpose(3, 0, 1, 2)
    for axis, window in zip((-1, -2), reversed(windows)):
        planes, reach = written(planes), (window.count - 1) * window.stride + 1
        starts = range(0, window.extent, window.dilation)
        if window.kernel <= MAX_SLICES:
            planes = jnp.stack([lax.slice_in_dim(planes, at, at + reach, window.stride, axis) for at in starts])
        else:
            places = np.add.outer(starts, range(0, reach, window.stride))
            planes = jnp.moveaxis(jnp.take(planes, places, axis, mode="clip"), axis - 1, 0)
    return stored(planes, math.prod(planes.shape[:3]), -1)
