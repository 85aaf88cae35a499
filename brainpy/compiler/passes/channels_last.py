"""Computing on images with their channels as the fastest axis, which is how a CPU's convolutions want them.

Left to itself, XLA transposes around every convolution, and spends as long on that as on convolving. Here the NHWC
layout is carried from one convolution to the next through everything between them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import lax

from brainpy.compiler import dense
from brainpy.compiler.convolution import direct, im2col, winograd
from brainpy.graph.analysis import own_multiplications
from brainpy.graph.node import Node, Op, Shape, reachable
from brainpy.graph.values import LoweringContext, NodeValue
from brainpy.ops.convolution import Convolution
from brainpy.ops.dropout import Dropout
from brainpy.ops.elementwise import Elementwise, RectifiedLinear
from brainpy.ops.normalization import BatchNormalization
from brainpy.ops.pooling import Pooling
from brainpy.ops.shape_rules import with_rank
from brainpy.ops.shapes import RowStack, TransposeDimensions
from brainpy.ops.windows import NHWC

MIN_WINOGRAD_RATIO = 64
"""Generated code gains a quarter on a quarter of a convolution's multiplications. A large dense layer can lose four
times its own."""


class PlainConvolution(Convolution):
    """The usual convolution of NHWC images, with a faster gradient for the kernel. A pointwise one is a product."""

    method: ClassVar[Any] = direct

    @staticmethod
    def suits(node: Node, operation: Convolution) -> bool:
        kernel, x = node.inputs
        is_plain = len(node.dims) == 3 and not operation.transpose and operation.groups == 1
        return is_plain and kernel.axis is None and x.axis is not None

    def is_pointwise(self, node: Node) -> bool:
        return all(window.kernel == 1 and max(window.lower, window.upper) <= 0 for window in self.windows(node)[:-1])

    def lower_minibatch(self, node: Node, scope: LoweringContext, *inputs: NodeValue) -> Any:
        (kernel, x), windows = inputs, self.windows(node)[::-1]
        assert x.layout is not None
        if self.is_pointwise(node):
            images = x.array
            for axis, window in enumerate(windows[1:], 1):
                images = lax.slice_in_dim(images, -window.lower, window.size + window.upper, window.stride, axis)
            pixels, matrix = images.reshape(-1, windows[0].size), kernel.array.reshape(-1, windows[0].size).T
            count = x.layout.count * (len(pixels) // len(x.array))
            return dense.times(pixels, matrix, count, scope.platform).reshape(-1, *node.array_shape)
        kernels = kernel.array.reshape(-1, *(window.kernel for window in windows))
        maps, channels = kernels.shape[:2]
        method = im2col if self.method is direct and im2col.suits(windows[1:], channels, maps) else self.method
        return method.convolve(kernels, x.array, x.layout.count, tuple(windows[1:]))


class WinogradConvolution(PlainConvolution):
    """The same with fewer multiplications, for a program that has one core to itself."""

    method: ClassVar[Any] = winograd


_stored_relu = jax.custom_jvp(lambda x: lax.optimization_barrier(jax.nn.relu(x)))
_stored_relu.defjvps(lambda tangent, result, _: jnp.where(result > 0, tangent, 0))


class StoredRectifiedLinear(Elementwise):
    """A ReLU whose result a convolution needs in memory, so that its gradient and its other readers take it from there.

    XLA would compute it again for each, in a residual network from the convolutions of all earlier blocks.
    """

    function = staticmethod(_stored_relu)


def winograd_dominates(nodes: Sequence[Node]) -> bool:
    """Tell whether Winograd's products, which XLA generates only along with all others, gain more than those lose."""
    fast = [node for node in nodes if isinstance(node.op, WinogradConvolution)]
    pointwise = [node for node in nodes if isinstance(node.op, PlainConvolution) and node.op.is_pointwise(node)]
    others = own_multiplications(pointwise + [node for node in nodes if node.op.product(node)], ())
    has_delays = any(node.op.delay for node in nodes)
    return not has_delays and own_multiplications(fast, ()) > MIN_WINOGRAD_RATIO * others


def to_channels_last(roots: Iterable[Node], one_core: bool) -> None:
    """Rewrite an inferred and expanded graph in place. Every node keeps its value and its shape."""
    twins: dict[Node, Node] = {}
    for node in reachable(roots):
        rank = len(node.dims)
        is_fed = any(source in twins and len(source.dims) == rank for source in node.inputs)
        if (found := _nhwc_operation(node, is_fed, one_core)) is None:
            continue
        operation, images = found
        inputs = list(node.inputs)
        for index in images:
            source = inputs[index]
            inputs[index] = twins[source] if source in twins and len(source.dims) == rank else _to_nhwc(source, rank)
        if isinstance(operation, Convolution) and isinstance(inputs[1].op, RectifiedLinear):
            inputs[1].op = StoredRectifiedLinear()
        # Dropout's masks follow the name, so a run's checkpoints depend on this one.
        twins[node] = replace(
            node, op=operation, inputs=inputs, name=f"{node.name}.turned", shape=_nhwc_shape(node.dims)
        )
        node.op, node.inputs = TransposeDimensions(permutation=(*range(2, rank + 1), 1)), [twins[node]]


def _nhwc_operation(node: Node, is_fed: bool, one_core: bool) -> tuple[Op, Iterable[int]] | None:
    """Return the operation for NHWC images and the inputs that it takes so, if it gains by that."""
    operation, every_input = node.op, range(len(node.inputs))
    if isinstance(operation, Convolution) and len(node.dims) > 1 and operation.windows(node)[-1].covers_axis:
        nhwc = replace(operation, image_layout=NHWC)
        if not PlainConvolution.suits(node, operation):
            return nhwc, [1]
        *windows, channels = operation.windows(node)
        fast = one_core and winograd.suits(windows, channels.size, operation.maps)
        return (WinogradConvolution if fast else PlainConvolution)(**asdict(nhwc)), [1]
    if not is_fed:
        return None
    if isinstance(operation, Elementwise | Dropout):
        return operation, every_input
    if isinstance(operation, RowStack):
        return RowStack(operation.axis % len(node.dims) + 1), every_input
    if isinstance(operation, BatchNormalization) and operation.spatial:
        return replace(operation, image_layout=NHWC), [0]
    if isinstance(operation, Pooling) and operation.windows(node)[-1].keeps_axis:
        return replace(operation, image_layout=NHWC), [0]
    return None


def _nhwc_shape(shape: Shape) -> Shape:
    return (shape[-1], *shape[:-1])


def _to_nhwc(source: Node, rank: int) -> Node:
    transpose = TransposeDimensions(permutation=(rank, *range(1, rank)))
    return Node(
        transpose,
        [source],
        f"{source.name}.turning",
        source.span,
        _nhwc_shape(with_rank(source.dims, rank)),
        source.axis,
    )
