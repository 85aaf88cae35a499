"""Where the windows of a convolution or a pooling lie."""

from contextlib import suppress
from dataclasses import dataclass, replace

from brainpy.errors import BrainpyError
from brainpy.graph.node import Node, Op, Shape, show_shape
from brainpy.ops.build import apply, permuted
from brainpy.ops.shape_rules import require_at_least, require_choice

CHANNELS_LAST = {"CHW": True, "cudnn": True, "HWC": False, "legacy": False}
"""By `imageLayout`, whether an image is [width x height x channels] rather than [channels x width x height]."""
NHWC = "NHWC"
"""The layout that only `to_channels_last` sets: the image's last axis has been moved to the front."""
MAX_SLICES = 8
"""A wider window's places are gathered, since a slice for each would add to the compile time and to the passes."""


@dataclass(frozen=True)
class Window:
    """Along one axis of `size` inputs: output i of `count` covers `kernel` inputs from i * stride - lower."""

    size: int
    kernel: int
    stride: int
    dilation: int
    lower: int
    count: int

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def upper(self) -> int:
        """The padding after the inputs; like `lower`, negative where inputs are left out."""
        return (self.count - 1) * self.stride + self.extent - self.lower - self.size

    @property
    def covers_axis(self) -> bool:
        return self.count == 1 and self.lower == 0 and self.kernel == self.extent == self.size

    @property
    def keeps_axis(self) -> bool:
        return self.extent == 1 and self.lower == self.upper == 0 and self.count == self.size


@dataclass(frozen=True)
class Windowed(Op):
    """The attributes that convolution and pooling share. A list shorter than the window repeats its last item."""

    kernel_shape: tuple[int, ...]
    stride_shape: tuple[int, ...] = (1,)
    dim_padding: tuple[bool, ...] = (True,)
    dim_pad_lower: tuple[int, ...] = (0,)
    dim_pad_upper: tuple[int, ...] = (0,)
    image_layout: str = "CHW"

    @property
    def is_interleaved(self) -> bool:
        return is_interleaved(self.image_layout)

    def windows(self, node: Node) -> list[Window]:
        """List the windows for each axis, in CNTK's order, of the image that they slide over."""
        raise NotImplementedError

    def along[Item](self, axis: int, items: tuple[Item, ...], beyond: Item) -> Item:
        """Pick a list's item for an axis counted from 0; `beyond` for axes that neither it nor the window names."""
        if axis < len(items):
            return items[axis]
        return items[-1] if items and axis < len(self.kernel_shape) else beyond

    def infer(self, node: Node) -> Shape | None:
        require_choice(self.image_layout, CHANNELS_LAST, "imageLayout")
        return super().infer(node)

    def check_as_written(self, node: Node) -> None:
        """Automatic padding overrides `lowerPad` and `upperPad`, so these must ask for the same windows."""
        axes = range(max(len(self.kernel_shape), len(self.dim_padding)))
        stated = [self.along(axis, self.dim_pad_lower, 0) + self.along(axis, self.dim_pad_upper, 0) for axis in axes]
        automatic = tuple(self.along(axis, self.dim_padding, False) for axis in axes)
        explicit = replace(self, dim_padding=tuple(auto and not cells for auto, cells in zip(automatic, stated)))
        with suppress(BrainpyError):
            if explicit.dim_padding == automatic or explicit.windows(node) == self.windows(node):
                return
        hint = "write autoPadding = false (in a layer, pad = false), or leave them out"
        raise BrainpyError("automatic padding would override lowerPad and upperPad", node.span, hint)

    def upright(self, shape: Shape) -> Shape:
        """Put an image's shape in the order that the attributes have."""
        return (*shape[1:], *shape[:1]) if self.image_layout == NHWC or self.is_interleaved else shape

    def laid_out(self, upright: Shape) -> Shape:
        """Undo `upright` for the legacy layout."""
        return (upright[-1], *upright[:-1]) if self.is_interleaved else upright

    def check_attributes(self, image: Shape) -> None:
        require_at_least(0, kernelDims=self.kernel_shape, lowerPad=self.dim_pad_lower, upperPad=self.dim_pad_upper)
        require_at_least(1, stride=self.stride_shape)
        if len(self.kernel_shape) > len(image) or not image:
            raise BrainpyError(
                f"the window {show_shape(self.kernel_shape)} has more axes than the input {show_shape(image)}",
                hint="an image is declared with its shape, as in Input {(28 : 28 : 1)}",
            )
        lists = {
            "stride": self.stride_shape,
            "pad": self.dim_padding,
            "lowerPad": self.dim_pad_lower,
            "upperPad": self.dim_pad_upper,
        }
        for key, items in lists.items():
            if len(items) > len(image):
                raise BrainpyError(f"{key} has {len(items)} items, but the input is {show_shape(image)}")

    def slide(self, image: Shape, axis: int, beyond: int, dilation: int = 1, round_up: bool = False) -> Window:
        """Place the windows along an axis. `beyond` is their size and stride where the attributes name neither."""
        size = image[axis]
        kernel = self.along(axis, self.kernel_shape, beyond) or size
        stride = self.along(axis, self.stride_shape, beyond)
        extent = (kernel - 1) * dilation + 1
        if self.along(axis, self.dim_padding, False):
            count = (size - 1) // stride + 1
            lower = (extent - 1) // 2 - (size - 1 - (count - 1) * stride) // 2
            return Window(size, kernel, stride, dilation, lower, count)
        lower = self.along(axis, self.dim_pad_lower, 0)
        slack = size + lower + self.along(axis, self.dim_pad_upper, 0) - extent
        if slack < 0:
            raise BrainpyError(
                f"a window of {extent} does not fit into axis {axis + 1} of {show_shape(image)}",
                hint="use a smaller window, padding, or fewer layers that shrink the image",
            )
        return Window(size, kernel, stride, dilation, lower, (slack + (stride - 1) * round_up) // stride + 1)


def is_interleaved(image_layout: str) -> bool:
    """Tell whether it is the legacy layout, with the channels first."""
    return not CHANNELS_LAST.get(image_layout, True)


def through_planes(operation: Op, image: Node, *others: Node) -> Node:
    """Apply an operation on images whose channels are last to one whose channels are first."""
    rank = len(image.dims)
    return permuted(apply(operation, permuted(image, *range(2, rank + 1), 1), *others), rank, *range(1, rank))
