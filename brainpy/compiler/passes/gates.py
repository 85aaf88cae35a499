"""Computing a cell's gates by a short formula for tanh, and all at once where they can be."""

from itertools import accumulate

from brainpy.compiler.passes.primitives import Gate, Join, Part, SplitSample, StepProduct
from brainpy.graph.loops import Loop, schedule
from brainpy.graph.node import Node, consumers, reachable
from brainpy.ops.elementwise import Sigmoid, StableSigmoid, Tanh


def fuse_gates(roots: list[Node], one_core: bool) -> None:
    """Rewrite, in place, the sigmoids and tanh of loops as `Gate`s.

    Where every column of a `StepProduct` only feeds one, the product applies them all. The backward pass then finds
    the activations saved, and need not compute them again. The other gates change only for a program on `one_core`.
    """
    users = consumers(reachable(roots))
    for loop in (item for item in schedule(roots) if isinstance(item, Loop)):
        members = set(loop.nodes)
        # A sigmoid by way of tanh is accurate only in absolute terms, which suits a gate but not an output.
        inner = {node: users[node] for node in loop.nodes if node not in roots and members.issuperset(users[node])}
        for product in (node for node in loop.nodes if isinstance(node.op, StepProduct)):
            gates = sorted(_gates(product, inner), key=lambda gate: gate[0])
            starts, widths = [start for start, _ in gates], [node.size for _, node in gates]
            if gates and list(accumulate(widths, initial=0)) == [*starts, product.size]:
                sigmoids = [not isinstance(node.op, Tanh) for _, node in gates]
                product.op = StepProduct(tuple(zip(widths, sigmoids)), short=one_core)
                for (_, node), sigmoid in zip(gates, sigmoids):
                    node.op = Gate(sigmoid, computed=True)
        for node in loop.nodes if one_core else ():
            if isinstance(node.op, Tanh):
                node.op = Gate(sigmoid=False)
            elif isinstance(node.op, (Sigmoid, StableSigmoid)) and node in inner and _only_weighs(inner[node]):
                node.op = Gate(sigmoid=True)


def _only_weighs(users: list[Node]) -> bool:
    """Tell whether these only multiply or add, unlike a logarithm, which needs the digits of a small sigmoid."""
    return all(user.op.is_arithmetic for user in users)


def _gates(product: Node, inner: dict[Node, list[Node]]) -> list[tuple[int, Node]]:
    """List the activations of the product's columns, each with its first column; none if anything else reads them."""
    gates, pending = [], [(0, product)]
    while pending:
        start, view = pending.pop()
        if view not in inner or view.size != view.dims[0]:
            return []
        for user in inner[view]:
            if isinstance(user.op, (Sigmoid, StableSigmoid, Tanh)) and user in inner:
                gates.append((start, user))
            elif isinstance(user.op, Part) and isinstance(view.op, SplitSample):
                pending.append((start + sum(view.op.sizes[: user.op.index]), user))
            elif isinstance(user.op, SplitSample | Join) and len(user.inputs) == 1:
                pending.append((start, user))
            else:
                return []
    return gates
