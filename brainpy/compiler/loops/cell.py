"""One step of a loop: what it reads, what it gives, and how it is computed."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp

from brainpy.compiler.lowering import lower
from brainpy.compiler.passes.pair_ops import MirroredDelay, is_second
from brainpy.compiler.passes.primitives import Move, Positional, StepProduct
from brainpy.errors import BrainpyError
from brainpy.graph.loops import Loop, by_depth, schedule
from brainpy.graph.node import Node, consumers, reachable
from brainpy.graph.values import Layout, LoweringContext, NodeValue
from brainpy.ops.elementwise import Elementwise

Multiply = Callable[[int, jax.Array], jax.Array]
"""The `[lanes, size]` of one of a cell's products, by its number, for the given operand."""


@dataclass(frozen=True, eq=False)
class Cell:
    loop: Loop
    outputs: list[Node]
    products: list[Node]
    outside: list[Node]
    """What its nodes read from outside, apart from the products' weights and addends and the delays' fills."""

    @property
    def axis(self) -> str:
        return self.loop.nodes[0].axis or ""

    def descending(self) -> Any:
        """Tell whether it goes from the last step to the first. Where that depends on the core, it is traced."""
        op = self.loop.delays[0].op
        return self.loop.backward ^ (isinstance(op, MirroredDelay) and is_second(op.cores))

    @cached_property
    def broadcast(self) -> list[Node]:
        """The outside values that are the same for all lanes, and that only element-wise operations read."""
        users = consumers(self.loop.nodes)
        shared = (node for node in self.outside if not node.axis and not isinstance(node.op, Positional))
        return [node for node in shared if all(isinstance(user.op, Elementwise) for user in users[node])]

    @staticmethod
    def of(loop: Loop, wanted: set[Node], training: bool) -> Cell:
        """Make a loop's cell. `wanted` holds the nodes whose values are needed after the loop."""
        members = set(loop.nodes)
        products = [node for node in loop.nodes if isinstance(node.op, StepProduct)]
        ordinary = [node for node in loop.nodes if not node.op.delay and not isinstance(node.op, StepProduct)]
        for node in ordinary:
            if node.op.dependence(node, training):
                raise BrainpyError(
                    f"{node.op.name} '{node.name}' works on whole minibatches, so it cannot be part of a loop",
                    node.span,
                    "apply it to the loop's input or output",
                )
        outside = dict.fromkeys(source for node in ordinary for source in node.inputs if source not in members)
        return Cell(loop, [node for node in loop.nodes if node in wanted], products, list(outside))

    def compute(
        self, given: dict[Node, Any], in_use: jax.Array, multiply: Multiply, scope: LoweringContext
    ) -> dict[Node, Any]:
        """Compute each node's `[lanes, ...]` from the values of the delays and the outside nodes.

        A node without a dynamic axis may be given once for each lane.
        """
        lane = jnp.arange(len(in_use))
        layout = Layout(in_use, lane, 0 * lane, in_use.astype(lane.dtype), lane, lane)
        arrays = dict(given)

        def value_of(node: Node) -> NodeValue:
            by_lane = node.axis or (node in self.broadcast and arrays[node].ndim > len(node.dims))
            return NodeValue(arrays[node], layout if by_lane else None)

        for node in self.outside:
            if isinstance(node.op, Positional) and node.axis is None:
                arrays[node] = node.op.lower_minibatch(node, scope)  # as a literal, which XLA can fold
        for node in (node for node in self.loop.nodes if not node.op.delay):
            if isinstance(node.op, StepProduct):
                flat = multiply(self.products.index(node), arrays[node.inputs[1]])
                arrays[node] = flat.reshape(-1, *node.array_shape)
            elif isinstance(node.op, Move):
                arrays[node] = arrays[node.inputs[0]]
            else:
                arrays[node] = lower(node, list(map(value_of, node.inputs)), scope)
        return arrays


def evaluation_order(
    roots: Sequence[Node], kept: Sequence[Node], training: bool, share_loops: bool
) -> list[Node | list[Cell]]:
    """List the nodes and loops under the roots, each after what it reads. Loops also give the values of `kept`.

    A loop is a list of cells. With `share_loops`, cells on one axis that do not depend on each other share a loop.
    """
    items = schedule(roots)
    home = {node: item for item in items if isinstance(item, Loop) for node in item.nodes}
    wanted = {source for node in reachable(roots) for source in node.inputs if home.get(source) is not home.get(node)}
    cells = {loop: Cell.of(loop, wanted.union(kept), training) for loop in dict.fromkeys(home.values())}
    if not share_loops:
        return [[cells[item]] if isinstance(item, Loop) else item for item in items]
    # Stage s holds the nodes with at most s loops below them on any path, and then the loops that read those.
    stages: dict[int, tuple[list[Node], dict[str, list[Cell]]]] = defaultdict(lambda: ([], {}))
    for stage, item in by_depth(items):
        if isinstance(item, Loop):
            stages[stage][1].setdefault(cells[item].axis, []).append(cells[item])
        else:
            stages[stage][0].append(item)
    order: list[Node | list[Cell]] = []
    for _, (nodes, loops) in sorted(stages.items()):
        order += [*nodes, *loops.values()]
    return order
