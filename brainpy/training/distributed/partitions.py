"""Choosing how to cut each large parameter among the cores, and which they can use without putting it together."""

import math
from collections.abc import Collection
from typing import NamedTuple

from brainpy.compiler import DeviceBatch, Partition, Program
from brainpy.compiler.passes.output_layer import BLOCK, OutputLayer
from brainpy.graph.node import Node, consumers
from brainpy.graph.values import OneHot
from brainpy.training.distributed.mesh import AXIS

MIN_PARTITIONED_SIZE = 1 << 15
"""A smaller parameter is updated by every core, which is quicker than two exchanges."""
MIN_WORDS_PER_ROW = 4
"""With fewer in an embedding, exchanging a minibatch's rows takes as long as exchanging the matrix."""


class _TokenUse(NamedTuple):
    """A matrix's only use, as an embedding or as the weights of a softmax layer."""

    view: tuple[int, int]
    axis: int
    """That of its tokens."""
    stream: str
    """The input that has them."""
    max_rows: float
    """In a minibatch for which the parts serve as they are."""


class Partitions:
    """Those of a program's large parameters among the `names`, for so many cores."""

    def __init__(self, program: Program, names: Collection[str], cores: int) -> None:
        users, self._cores = consumers(program.nodes), cores
        large = [node for node in program.learnable if node.name in names and node.size >= MIN_PARTITIONED_SIZE]
        only_users = {node: users[node][0] for node in program.nodes if node.op.learnable and len(users[node]) == 1}
        uses = {node.name: _token_use(node, user, cores) for node, user in only_users.items()}
        self._uses = {node.name: use for node in large if node not in program.outputs and (use := uses.get(node.name))}
        self.by_name: dict[str, Partition] = {}
        for node in large:
            view, axis = self._uses[node.name][:2] if node.name in self._uses else ((node.size,), 0)
            self.by_name[node.name] = Partition(node.array_shape, view, axis, AXIS, cores)

    def used_in_parts(self, batch: DeviceBatch) -> set[str]:
        """Name the parameters that the program should take as a `ParameterPart` for this shard of a minibatch."""
        uses = ((name, use, batch.inputs[use.stream]) for name, use in self._uses.items())
        return {name for name, use, x in uses if isinstance(x, OneHot) and self._cores * len(x.index) <= use.max_rows}


def _token_use(weights: Node, user: Node, cores: int) -> _TokenUse | None:
    if isinstance(user.op, OutputLayer) and user.inputs[1] is weights:
        view, axis = user.op.weights_shape(user), user.op.class_axis
        return _TokenUse(view, axis, user.inputs[0].name, math.inf) if view[axis] >= cores * BLOCK else None
    product, tokens = user.op.product(user), user.inputs[-1]
    if product and not product.transposed and tokens.op.is_input and tokens.size == product.inner:
        return _TokenUse((tokens.size, weights.size // tokens.size), 0, tokens.name, tokens.size / MIN_WORDS_PER_ROW)
    return None
