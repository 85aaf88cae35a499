"""Computing on images with their channels as the fastest axis, which is how a CPU's convolutions want them.

Left to itself, XLA transposes around every convolution, and spends as long on that as on convolving. Here the turned
layout is carried from one convolution to the next through everything between them.
"""

from collections.abc import Iterable
from dataclasses import replace

from brainpy.graph.node import Node, Shape, reachable
from brainpy.graph.op import Op
from brainpy.ops.convolution import Convolution
from brainpy.ops.dropout import Dropout
from brainpy.ops.elementwise import Elementwise
from brainpy.ops.normalization import BatchNormalization
from brainpy.ops.pooling import Pooling
from brainpy.ops.rules import with_rank
from brainpy.ops.shapes import RowStack, TransposeDimensions
from brainpy.ops.windows import TURNED


def turn_images(roots: Iterable[Node]) -> None:
    """Rewrite an inferred and expanded graph in place. Each node keeps its value, perhaps by turning its twin's back."""
    twins: dict[Node, Node] = {}
    for node in reachable(roots):
        rank = len(node.dims)
        is_fed = any(source in twins and len(source.dims) == rank for source in node.inputs)
        if (found := _turned_operation(node, is_fed)) is None:
            continue
        operation, images = found
        inputs = list(node.inputs)
        for index in images:
            source = inputs[index]
            inputs[index] = twins[source] if source in twins and len(source.dims) == rank else _turned(source, rank)
        twins[node] = replace(node, op=operation, inputs=inputs, name=f"{node.name}.turned", shape=_turn(node.dims))
        node.op, node.inputs = TransposeDimensions(permutation=(*range(2, rank + 1), 1)), [twins[node]]


def _turned_operation(node: Node, is_fed: bool) -> tuple[Op, Iterable[int]] | None:
    """The operation for turned images and the inputs that it takes turned, if it gains by that."""
    operation, every_input = node.op, range(len(node.inputs))
    if isinstance(operation, Convolution) and len(node.dims) > 1 and operation.windows(node)[-1].covers_axis:
        return replace(operation, image_layout=TURNED), [1]
    if not is_fed:
        return None
    if isinstance(operation, Elementwise | Dropout):
        return operation, every_input
    if isinstance(operation, RowStack):
        return RowStack(operation.axis % len(node.dims) + 1), every_input
    if isinstance(operation, BatchNormalization) and operation.spatial:
        return replace(operation, image_layout=TURNED), [0]
    if isinstance(operation, Pooling) and operation.windows(node)[-1].keeps_axis:
        return replace(operation, image_layout=TURNED), [0]
    return None


def _turn(shape: Shape) -> Shape:
    return (shape[-1], *shape[:-1])


def _turned(source: Node, rank: int) -> Node:
    turn = TransposeDimensions(permutation=(rank, *range(1, rank)))
    return Node(turn, [source], f"{source.name}.turning", source.span, _turn(with_rank(source.dims, rank)), source.axis)
