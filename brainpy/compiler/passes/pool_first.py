"""Pooling maxima before a layer's bias and ReLU, which then have a fraction of the pixels to work on."""

from brainpy.graph.node import Node, reachable, use_counts
from brainpy.ops.elementwise import Plus, RectifiedLinear
from brainpy.ops.pooling import Pooling
from brainpy.ops.shape_rules import with_rank
from brainpy.ops.windows import Window


def pool_first(roots: list[Node]) -> None:
    """Rewrite, in place, each `max (f (x))` as `f (max (x))` where nothing else reads `f (x)`."""
    uses = use_counts(roots)
    for node in reachable(roots):
        while isinstance(node.op, Pooling) and node.op.is_maximum and uses[below := node.inputs[0]] == 1:
            if not _keeps_order(below, node.op.windows(node)):
                break
            (x, *bias), pooling = below.inputs, node.op
            node.op, node.inputs = below.op, [below, *bias]
            below.op, below.inputs, below.shape = pooling, [x], node.shape
            node = below


def _keeps_order(node: Node, windows: list[Window]) -> bool:
    """Tell whether the node applies one rising function to all of a window's elements."""
    if node.value is not None or not isinstance(node.op, Plus | RectifiedLinear):
        return False
    x, *bias = node.inputs
    sizes = [zip(with_rank(term.dims, len(windows)), windows) for term in bias]
    is_uniform = all(size == 1 or window.keeps_axis for pairs in sizes for size, window in pairs)
    return is_uniform and (x.dims, x.axis) == (node.dims, node.axis)
