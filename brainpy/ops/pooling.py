"""Pooling and unpooling.

A pooling is done one axis at a time on strided slices, whose gradient is far faster on a CPU than `reduce_window`'s.
Taking the fastest axis first makes the first maximum of the whole window the one that wins.
"""

import math
from dataclasses import replace
from functools import partial, reduce
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from brainpy import log
from brainpy.errors import BrainpyError
from brainpy.graph.node import INFERRED, Node, Op, Shape, reachable, show_shape
from brainpy.ops.build import apply, reshaped, sliced
from brainpy.ops.convolution import Convolution
from brainpy.ops.registry import op
from brainpy.ops.shape_rules import require_at_least, require_choice
from brainpy.ops.windows import CHANNELS_LAST, MAX_SLICES, NHWC, Window, Windowed, is_interleaved, through_planes

Moving = tuple[tuple[int, Window], ...]
"""The windows that change their axis, each with that axis of the array."""


class Pooled(Windowed):
    """Windows over the last input, whose axes beyond the window are kept."""

    def windows(self, node: Node) -> list[Window]:
        return self.windows_over(self.upright(node.inputs[-1].dims))

    def windows_over(self, image: Shape, round_up: bool = False) -> list[Window]:
        self.check_attributes(image)
        windows = [self.slide(image, axis, beyond=1, round_up=round_up) for axis in range(len(image))]
        for axis, window in enumerate(windows, 1):
            if max(window.lower, window.upper) >= window.kernel:
                raise BrainpyError(f"on axis {axis} of {show_shape(image)}, a window would cover nothing but padding")
        return windows


@op("Pooling")
class Pooling(Pooled):
    """The maximum or the average of each window. Padding counts only in averages with `poolIncludePad`."""

    pool: str = "max"
    ceil_out: bool = False
    pool_include_pad: bool = False

    @property
    def is_maximum(self) -> bool:
        return self.pool.lower() == "max"

    def windows_over(self, image: Shape, round_up: bool = False) -> list[Window]:
        return super().windows_over(image, self.ceil_out)

    def output_shape(self, x: Shape) -> Shape:
        require_choice(self.pool.lower(), ("max", "average"), "kind of pooling")
        return self.laid_out(tuple(window.count for window in self.windows_over(self.upright(x))))

    def check_as_written(self, node: Node) -> None:
        super().check_as_written(node)
        _require_true_sides(node, self.image_layout)

    def expand(self, node: Node) -> Node | None:
        return through_planes(replace(self, image_layout="CHW"), *node.inputs) if self.is_interleaved else None

    def lower(self, node: Node, x: jax.Array) -> Any:
        windows = _moving(self.windows(node)[: -1 if self.image_layout == NHWC else None])
        for axis, window in windows:
            x = _maxima(window, axis, x) if self.is_maximum else _average(window, axis, x, self.pool_include_pad)
        return x


@op("MaxUnpooling")
class MaxUnpooling(Pooled):
    """Each value of the first input where its window of the second has its first maximum; later windows overwrite."""

    arity = (2, 2)

    def output_shape(self, values: Shape, image: Shape) -> Shape:
        if self.is_interleaved:
            raise BrainpyError("unpooling needs images shaped [width x height x channels], with imageLayout = 'CHW'")
        pooled = tuple(window.count for window in self.windows_over(image))
        if pooled != values:
            raise BrainpyError(f"pooling {show_shape(image)} gives {show_shape(pooled)}, not {show_shape(values)}")
        return image

    def lower(self, node: Node, values: jax.Array, image: jax.Array) -> Any:
        places = _first_maxima(_moving(self.windows(node)), image)
        source = jnp.full(image.size, -1).at[places.reshape(-1)].max(jnp.arange(values.size))
        return jnp.where(source >= 0, values.reshape(-1)[source], 0).reshape(image.shape)


@op("MaxPooling")
class MaxPooling(Op):
    """The maximum of each window of an image, without padding.

    With `legacyEngine`, an HWC image is pooled as CNTK does it, on which models trained there depend: it is read as
    [height x width x channels] and pooled along the width alone, and the first elements of that are the result.
    """

    window_width: int
    window_height: int
    horizontal_subsample: int
    vertical_subsample: int
    image_layout: str = "CHW"
    legacy_engine: bool = False

    pool: ClassVar[str] = "max"

    def output_shape(self, *shapes: Shape) -> Shape:
        require_choice(self.image_layout, CHANNELS_LAST, "imageLayout")
        require_at_least(1, windowWidth=self.window_width, windowHeight=self.window_height)
        if len(shapes[0]) != 3:
            raise BrainpyError(f"an image has width, height and channels, but the input is {show_shape(shapes[0])}")
        return self._general.output_shape(*shapes)

    def expand(self, node: Node) -> Node:
        if not self._misreads_image:
            return apply(self._general, *node.inputs)
        (x,) = node.inputs
        along_width = Pooling((1, self.window_width), (1, self.horizontal_subsample), (False,), pool=self.pool)
        pooled = apply(along_width, reshaped(x, *x.array_shape))
        return reshaped(sliced(reshaped(pooled, INFERRED), 0, node.size), *node.dims)

    def check_as_written(self, node: Node) -> None:
        if not self.legacy_engine:
            _require_true_sides(node, self.image_layout)

    def check_operands(self, node: Node) -> None:
        if self._misreads_image and node.inputs[0].dims[2] > 1:
            log.warn(
                f"as in CNTK, {self.name} in the HWC layout mixes up the image's axes and drops part of the image",
                node.span,
                "give the inputs, convolutions and poolings imageLayout = 'cudnn'",
            )

    @property
    def _misreads_image(self) -> bool:
        return self.legacy_engine and is_interleaved(self.image_layout)

    @property
    def _general(self) -> Pooling:
        channels = () if CHANNELS_LAST[self.image_layout] else (1,)
        window = (*channels, self.window_width, self.window_height)
        return Pooling(
            window, (*channels, self.horizontal_subsample, self.vertical_subsample), (False,), pool=self.pool
        )


@op("AveragePooling")
class AveragePooling(MaxPooling):
    """The average of each window of an image, without padding."""

    pool: ClassVar[str] = "average"


def _require_true_sides(node: Node, image_layout: str) -> None:
    """Refuse to pool an oblong HWC image that a convolution has written, since its sides are swapped in memory."""
    if is_interleaved(image_layout) and len(set(node.inputs[0].dims[1:])) > 1:
        for below in reachable(node.inputs):
            if isinstance(below.op, Convolution) and below.op.is_interleaved:
                problem = f"the HWC convolution '{below.name}' swaps the sides of this image, which is not square"
                raise BrainpyError(problem, node.span, "use imageLayout = 'CHW' throughout")


def _moving(windows: list[Window]) -> Moving:
    return tuple((len(windows) - axis, window) for axis, window in enumerate(windows, 1) if not window.keeps_axis)


def _padded(x: jax.Array, axis: int, before: int, after: int, fill: float) -> jax.Array:
    """Pad one axis. Negative padding cuts."""
    padding = [(before, after, 0) if other == axis else (0, 0, 0) for other in range(x.ndim)]
    return jax.lax.pad(x, jnp.asarray(fill, x.dtype), padding)


def _cells(window: Window, axis: int, x: jax.Array, fill: float) -> list[jax.Array]:
    """List, for each place in a window, what all the windows hold there."""
    padded = _padded(x, axis, window.lower, window.upper, fill)
    reach = (window.count - 1) * window.stride + 1
    return [jax.lax.slice_in_dim(padded, at, at + reach, window.stride, axis) for at in range(window.kernel)]


def _is_wide(window: Window) -> bool:
    return window.covers_axis or window.kernel > MAX_SLICES


def _gathered(window: Window, axis: int, x: jax.Array, fill: float) -> jax.Array:
    """Replace the axis by two, `[count, kernel]`."""
    x = _padded(x, axis, window.lower, window.upper, fill)
    if window.count == 1 or window.stride == window.kernel:
        return x.reshape(*x.shape[:axis], window.count, window.kernel, *x.shape[axis + 1 :])
    return jnp.take(x, window.stride * jnp.arange(window.count)[:, None] + jnp.arange(window.kernel), axis, mode="clip")


def _first_maxima(windows: Moving, x: jax.Array) -> jax.Array:
    """Find where each window has its first maximum, as an index into the flattened image."""
    x, places = jax.lax.stop_gradient(x), jnp.arange(x.size, dtype=jnp.int32).reshape(x.shape)
    for axis, window in windows:
        if _is_wide(window):
            wide = _gathered(window, axis, x, -math.inf), _gathered(window, axis, places, 0)
            first = wide[0].argmax(axis + 1, keepdims=True)
            x, places = (jnp.take_along_axis(array, first, axis + 1).squeeze(axis + 1) for array in wide)
            continue
        (x, places), *later = zip(_cells(window, axis, x, -math.inf), _cells(window, axis, places, 0))
        for value, place in later:
            x, places = jnp.maximum(x, value), jnp.where(value > x, place, places)
    return places


def _maxima(window: Window, axis: int, x: jax.Array) -> jax.Array:
    """Take each window's maximum along one axis. Only its first place gets the gradient."""
    if _is_wide(window):
        return _first_maximum(axis + 1, _gathered(window, axis, x, -math.inf))
    return _narrow_maxima(window, axis, x)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _first_maximum(axis: int, x: jax.Array) -> jax.Array:
    return x.max(axis)


@_first_maximum.defjvp
def _first_maximum_jvp(axis: int, primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    (x,), (tangent,) = primals, tangents
    is_first = jax.lax.broadcasted_iota(jnp.int32, x.shape, axis) == x.argmax(axis, keepdims=True)
    return x.max(axis), jnp.where(is_first, tangent, 0).sum(axis)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _narrow_maxima(window: Window, axis: int, x: jax.Array) -> jax.Array:
    return reduce(jnp.maximum, _cells(window, axis, x, -math.inf))


@_narrow_maxima.defjvp
def _narrow_maxima_jvp(window: Window, axis: int, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    best, *later = _cells(window, axis, primals[0], -math.inf)
    place = jnp.zeros(best.shape, jnp.int8)
    for at, value in enumerate(later, 1):
        best, place = jnp.maximum(best, value), jnp.where(value > best, at, place)
    best, place = jax.lax.optimization_barrier((best, place))
    return best, *jax.linear_transpose(partial(_spread_gradient, window, axis, place), best)(tangents[0])


def _spread_gradient(window: Window, axis: int, place: jax.Array, gradient: jax.Array) -> jax.Array:
    """Fill the padded input as `[strides, stride]`. Each stride lies in a few windows, so this needs no scatter."""
    reach = -(-window.kernel // window.stride) - 1
    strides = window.count + reach
    padded = [jax.lax.optimization_barrier(_padded(each, axis, reach, reach, 0)) for each in (place, gradient)]
    offset = jnp.arange(window.stride).reshape(-1, *[1] * (place.ndim - 1 - axis))

    def from_window(back: int) -> jax.Array:
        parts = (jax.lax.slice_in_dim(each, reach - back, reach - back + strides, axis=axis) for each in padded)
        places, gradients = (jnp.expand_dims(part, axis + 1) for part in parts)
        return jnp.where(places == offset + back * window.stride, gradients, 0)

    filled = jax.lax.optimization_barrier(reduce(jnp.add, map(from_window, range(reach + 1))))
    joined = jax.lax.optimization_barrier(jax.lax.collapse(filled, axis, axis + 2))
    return _padded(joined, axis, -window.lower, window.lower + window.size - strides * window.stride, 0)


def _average(window: Window, axis: int, x: jax.Array, include_padding: bool) -> jax.Array:
    if window.covers_axis:
        return x.mean(axis, keepdims=True)
    starts = np.arange(window.count) * window.stride - window.lower
    real = np.minimum(starts + window.kernel, window.size) - np.maximum(starts, 0)
    counts = np.where(include_padding, window.kernel, real).reshape(-1, *[1] * (x.ndim - 1 - axis))
    total = _gathered(window, axis, x, 0).sum(axis + 1) if _is_wide(window) else sum(_cells(window, axis, x, 0))
    return total * jnp.asarray(1 / counts, x.dtype)
