"""Convolution and its transpose, over any number of axes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from brainpy.errors import BrainpyError
from brainpy.graph.node import INFERRED, Node, Op, Shape, is_known, show_shape
from brainpy.ops.build import apply, permuted, reshaped
from brainpy.ops.leaves import constant
from brainpy.ops.registry import op
from brainpy.ops.shape_rules import broadcast, complete, require_at_least
from brainpy.ops.windows import NHWC, Window, Windowed

MAX_UNSHARED_INPUTS = 2**24
"""Windows that do not share kernels are gathered by index, and float32 holds whole numbers exactly up to here."""


@op("Convolution")
class Convolution(Windowed):
    """The first input, `mapCount` kernels, slid over the second. Axes beyond the window are summed over.

    With `transpose`, the adjoint of the convolution that leads from the result to the second input. Along an axis
    without `dimSharing`, each position has kernels of its own. In the HWC layout, images of shape [C x W x H] are read
    and written as [C x H x W], and the kernel is [maps x height x width x C].
    """

    map_count: tuple[int, ...] = (0,)
    dim_sharing: tuple[bool, ...] = (True,)
    dim_dilation: tuple[int, ...] = (1,)
    transpose: bool = False
    dim_output_shape: tuple[int, ...] = (0,)
    groups: int = 1

    arity = (2, 2)

    @property
    def maps(self) -> int:
        return math.prod(self.map_count)

    def windows(self, node: Node) -> list[Window]:
        """List the windows for each axis. The last lies over one group's channels."""
        return self._windows(self.upright(node.inputs[1].dims))

    def shares(self, windows: list[Window]) -> list[bool]:
        """Tell for each axis whether all its windows use the same kernels."""
        return [window.count == 1 or self.along(axis, self.dim_sharing, True) for axis, window in enumerate(windows)]

    def upright(self, shape: Shape) -> Shape:
        # Given a window with channels, CNTK takes the shape as [W x H x C] even in the HWC layout.
        return shape if self.is_interleaved and self.kernel_shape[2:] == shape[2:] else super().upright(shape)

    def check_as_written(self, node: Node) -> None:
        # A transposed convolution's windows lie over its result.
        super().check_as_written(replace(node, inputs=[node.inputs[0], node]) if self.transpose else node)

    def multiplications(self, node: Node) -> int:
        return node.inputs[0].size * math.prod(window.count for window in self.windows(node))

    def supply_sizes(self, kernel: Node, x: Node) -> None:
        if kernel.shape is not None and is_known(x.shape):
            *window, kernels = self._kernel_shape(self._windows(self.upright(x.shape)))
            as_matrix = len(kernel.shape) == 2 and len(window) > 1
            complete(kernel, (kernels, math.prod(window)) if as_matrix else (*window, kernels))
            if not is_known(kernel.shape) and len(kernel.shape) > len(x.shape) + 1:
                raise BrainpyError(
                    f"the kernel {show_shape(kernel.shape)} needs channels, but the input is {show_shape(x.shape)}",
                    hint="give the input a last axis of channels, with NewReshape, or set reductionRank = 0",
                )

    def output_shape(self, kernel: Shape, x: Shape) -> Shape:
        windows = self._windows(self.upright(x))
        needed = self._kernel_shape(windows)
        if math.prod(kernel) != math.prod(needed):
            raise BrainpyError(
                f"the kernel is {show_shape(kernel)}, but the input {show_shape(x)} needs {show_shape(needed)}",
                hint="a layer that is applied twice needs inputs with the same number of channels",
            )
        counts = _scaled(tuple(window.count for window in windows), self.maps)
        if self.transpose:
            result = _scaled(tuple(window.size for window in windows), self.groups)
            if counts != x:
                raise BrainpyError(
                    f"a convolution of {show_shape(result)} gives {show_shape(counts)}, not the input's {show_shape(x)}"
                )
            return result
        if self._stated_output not in (None, counts):
            raise BrainpyError(f"the result is {show_shape(counts)}, not {show_shape(self.dim_output_shape)}")
        return self.laid_out(counts)

    def expand(self, node: Node) -> Node | None:
        windows = self.windows(node)
        if self.is_interleaved:
            return self._through_planes(node, windows)
        return None if all(self.shares(windows)) else self._unshared(node, windows)

    def lower(self, node: Node, kernel: jax.Array, x: jax.Array) -> Any:
        layout = _convolve_channels_last if self.image_layout == NHWC else _convolve
        convolve = partial(layout, kernel, windows=self.windows(node)[::-1], groups=self.groups)
        if self.transpose:
            return jax.linear_transpose(convolve, jax.ShapeDtypeStruct(node.array_shape, x.dtype))(x)[0]
        return convolve(x)

    @property
    def _stated_output(self) -> Shape | None:
        return self.dim_output_shape if any(self.dim_output_shape) else None

    def _kernel_shape(self, windows: list[Window]) -> Shape:
        positions = math.prod(window.count for window, shared in zip(windows, self.shares(windows)) if not shared)
        return (*(window.kernel for window in windows), positions * self.maps)

    def _through_planes(self, node: Node, windows: list[Window]) -> Node:
        across, down, channels = windows
        sides = (down, across)
        planar = Convolution(
            kernel_shape=tuple(side.kernel for side in sides),
            stride_shape=tuple(side.stride for side in sides),
            dim_padding=(False,),
            dim_pad_lower=tuple(side.lower for side in sides),
            dim_pad_upper=tuple(max(side.upper, 0) for side in sides),
            map_count=(self.maps,),
        )
        kernel = permuted(reshaped(node.inputs[0], self.maps, *planar.kernel_shape, channels.size), 2, 3, 4, 1)
        image = permuted(reshaped(node.inputs[1], channels.size, down.size, across.size), 2, 3, 1)
        return reshaped(permuted(apply(planar, kernel, image), 3, 1, 2), *node.dims)

    def _unshared(self, node: Node, windows: list[Window]) -> Node:
        kernel, x = node.inputs
        size = x.size
        padded = apply("RowStack", reshaped(x, size), constant([0.0]))
        patches = apply("Gather", constant(_patch_indices(windows, padding=size)), padded)
        positions = (1 if shared else window.count for window, shared in zip(windows, self.shares(windows)))
        return reshaped(apply(LocalTimes(), reshaped(kernel, INFERRED, *positions, self.maps), patches), *node.dims)

    def _interleaved_windows(self, x: Shape, windows: list[Window]) -> list[Window]:
        """Check what the HWC layout allows, and pad by half a kernel, as it does whatever the stride."""
        if len(x) != 3 or not windows[-1].covers_axis or any(window.kernel > window.size for window in windows):
            raise BrainpyError(
                f"the window {show_shape(self.kernel_shape)} does not suit an HWC image",
                hint="the image is [channels x width x height], as ImageInput makes it, and the window width : height",
            )
        is_dilated = any(window.dilation > 1 for window in windows)
        if self.transpose or is_dilated or self.groups > 1 or not all(self.shares(windows)):
            raise BrainpyError("transposing, dilation, groups and sharing = false need imageLayout = 'CHW'")
        return [
            replace(window, lower=window.kernel // 2) if self.along(axis, self.dim_padding, False) else window
            for axis, window in enumerate(windows[:2])
        ] + windows[2:]

    def _windows(self, x: Shape) -> list[Window]:
        self._check(x)
        image = (self._stated_output or self._upsampled(x)) if self.transpose else x
        if len(image) != len(x) or min(image) < 1:
            raise BrainpyError(f"the result cannot be {show_shape(image)} for an input of {show_shape(x)}")
        if image[-1] % self.groups or self.maps % self.groups:
            raise BrainpyError(f"{image[-1]} channels and {self.maps} maps do not make {self.groups} equal groups")
        group = (*image[:-1], image[-1] // self.groups)
        windows = [self.slide(group, axis, size, self._dilation(axis, group)) for axis, size in enumerate(group)]
        channels = windows[-1]
        if self.groups > 1 and not channels.covers_axis:
            raise BrainpyError(f"the window must cover the {channels.size} channels of a group")
        if self.transpose and channels.kernel > channels.size:
            raise BrainpyError(
                f"a window of {channels.kernel} does not fit into the last axis of the result, {show_shape(image)}",
                hint="padding must leave out the channels, as in pad = (true : true : false)",
            )
        if self.is_interleaved:
            return self._interleaved_windows(x, windows)
        if not all(self.shares(windows)) and (self.transpose or self.groups > 1):
            raise BrainpyError("sharing = false cannot be combined with transposing or groups")
        if not all(self.shares(windows)) and math.prod(x) >= MAX_UNSHARED_INPUTS:
            raise BrainpyError(f"with sharing = false, an input has fewer than {MAX_UNSHARED_INPUTS:,} elements")
        return windows

    def _check(self, x: Shape) -> None:
        self.check_attributes(x)
        require_at_least(1, dilation=self.dim_dilation, groups=self.groups)
        if min(self.map_count, default=0) < 1:
            raise BrainpyError("mapDims, the number of kernels, is required and must be at least 1")
        if self.maps != self.map_count[-1]:
            raise BrainpyError(f"mapDims must be one number, not {show_shape(self.map_count)}")

    def _dilation(self, axis: int, image: Shape) -> int:
        """Return an axis's dilation. One number for all axes does not spread a window that has all the channels."""
        is_channels = axis == len(image) - 1 and self.along(axis, self.kernel_shape, 0) in (0, image[axis])
        return 1 if is_channels else self.along(axis, self.dim_dilation, 1)

    def _upsampled(self, x: Shape) -> Shape:
        """Find the smallest image whose convolution has the shape `x`."""
        if x[-1] % self.maps:
            raise BrainpyError(
                f"the input {show_shape(x)} has {x[-1]} channels, but the kernel is for {self.maps}",
                hint="numInputChannels (mapDims) is the size of the input's last axis",
            )
        image = []
        for axis, count in enumerate((*x[:-1], x[-1] // self.maps)):
            size = (count - 1) * self.along(axis, self.stride_shape, x[axis]) + 1
            if not self.along(axis, self.dim_padding, False):
                dilation = 1 if axis == len(x) - 1 and count == 1 else self.along(axis, self.dim_dilation, 1)
                size += ((self.along(axis, self.kernel_shape, 0) or x[axis]) - 1) * dilation
                size -= self.along(axis, self.dim_pad_lower, 0) + self.along(axis, self.dim_pad_upper, 0)
            image.append(size)
        return _scaled(tuple(image), self.groups)


@op("LocalTimes")
class LocalTimes(Op):
    """Extension: kernels [n x positions x maps] times patches [n x positions]. For `Convolution` without sharing.

    There may be several axes of positions, and the kernels' broadcast.
    """

    arity = (2, 2)

    def output_shape(self, kernels: Shape, patches: Shape) -> Shape:
        if (
            len(kernels) != len(patches) + 1
            or kernels[:1] != patches[:1]
            or broadcast(kernels[:-1], patches) != patches
        ):
            raise BrainpyError(f"the kernels {show_shape(kernels)} do not fit the patches {show_shape(patches)}")
        return (*patches[1:], *kernels[-1:])

    def lower(self, node: Node, kernels: jax.Array, patches: jax.Array) -> Any:
        return jnp.einsum("m...n,...n->m...", kernels, patches)


def _patch_indices(windows: list[Window], padding: int) -> np.ndarray:
    """List the flat index of each input of each window, as `[*counts, window]` in array order."""
    sides = windows[::-1]
    grid = np.indices([side.count for side in sides] + [side.kernel for side in sides], sparse=True)
    places = [at * side.stride - side.lower + k * side.dilation for side, at, k in zip(sides, grid, grid[len(sides) :])]
    inside = reduce(np.logical_and, ((place >= 0) & (place < side.size) for side, place in zip(sides, places)))
    flat = np.ravel_multi_index(places, [side.size for side in sides], mode="clip")
    return np.where(inside, flat, padding).reshape(*(side.count for side in sides), -1)


def _scaled(shape: Shape, factor: int) -> Shape:
    return (*shape[:-1], shape[-1] * factor)


def _convolve(kernel: jax.Array, x: jax.Array, windows: list[Window], groups: int) -> jax.Array:
    """Convolve one image. `windows` are in array order; if the first covers its axis, that holds the channels."""
    if not (windows[0].covers_axis and len(windows) > 1):
        x, windows = x[None], [Window(size=1, kernel=1, stride=1, dilation=1, lower=0, count=1), *windows]
        maps = _convolve(kernel, x, windows, groups)
        return maps.reshape(-1, *maps.shape[2:])
    return jnp.moveaxis(_convolve_channels_last(kernel, jnp.moveaxis(x, 0, -1), windows, groups), -1, 0)


def _convolve_channels_last(kernel: jax.Array, x: jax.Array, windows: list[Window], groups: int) -> jax.Array:
    """Convolve `[*positions, channels]` to `[*counts, maps]`. The first window is still theirs."""
    return convolve_images(kernel.reshape(-1, *(window.kernel for window in windows)), x[None], windows[1:], groups)[0]


def convolve_images(kernel: jax.Array, x: jax.Array, windows: Sequence[Window], groups: int = 1) -> jax.Array:
    """Slide `[maps, channels of a group, *taps]` kernels over `[images, *positions, channels]`."""
    last = x.ndim - 1
    image_axes = (0, last, *range(1, last))
    return jax.lax.conv_general_dilated(
        x,
        kernel.transpose(*range(2, kernel.ndim), 1, 0),
        window_strides=[window.stride for window in windows],
        padding=[(window.lower, window.upper) for window in windows],
        rhs_dilation=[window.dilation for window in windows],
        dimension_numbers=jax.lax.ConvDimensionNumbers(image_axes, (last, last - 1, *range(last - 1)), image_axes),
        feature_group_count=groups,
    )
