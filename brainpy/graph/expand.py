"""A copy of a graph in which operations that are defined by others have been replaced by those."""

from collections.abc import Iterable

from brainpy.graph.edit import copy_nodes, relink, unique_name
from brainpy.graph.infer import infer_nodes
from brainpy.graph.node import Node, reachable


def expanded(roots: Iterable[Node]) -> dict[Node, Node]:
    """Map each inferred node under the roots to its counterpart in the copy, which has its name and shape."""
    copies = copy_nodes(reachable(roots))
    pending = list(copies.values())
    known = set(pending)
    names = {node.name.lower() for node in pending}
    while pending:
        node = pending.pop()
        if (root := node.op.expand(node)) is None:
            continue
        parts = reachable([root], lambda part: [source for source in part.inputs if source not in known])[:-1]
        # The node takes the root's place, so that links to it, and those of a loop back to the root, stay right.
        node.op, node.inputs, node.value = root.op, root.inputs, root.value
        relink(parts, {root: node})
        for number, part in enumerate(parts):
            part.name = part.name or unique_name(f"{node.name}.{part.op.name}{number}", names)
            part.span = node.span
        known.update(parts)
        infer_nodes([*parts, node])
        pending += [*parts, node]
    return copies


def expanded_nodes(roots: Iterable[Node]) -> list[Node]:
    """List all nodes of the expanded graph, each after its inputs."""
    return reachable(expanded(roots).values())
