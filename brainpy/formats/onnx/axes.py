"""Deciding which dynamic axes are sequences in the exported model, and which are only the batch."""

from brainpy.formats.assemble import BATCH_ONLY_AXIS
from brainpy.formats.axis_groups import AxisGroups, axes_of, is_packed_gather
from brainpy.graph.analysis import positional_exprs, single_step_axes
from brainpy.graph.node import DEFAULT_AXIS, Dependence, Network, Node, consumers, reachable
from brainpy.ops import constant
from brainpy.ops.sequences import ReconcileDynamicAxis, ScatterPacked, Where

BATCH = " batch"
"""Stands for every axis with one sample for each item of the batch. No node can have this name."""


def label_axes(network: Network) -> set[str]:
    """Find the axes whose inputs are all labels: tagged as such, or read by criteria and metrics alone."""
    inputs, readers = [node for node in network.nodes if node.op.is_input], consumers(network.nodes)

    def is_label(node: Node) -> bool:
        reading = [user for user in readers[node] if user.inputs.index(node) not in user.op.layout_inputs]
        return node in network.groups["label"] or (bool(reading) and all(user.axis is None for user in reading))

    return axes_of(inputs) - axes_of(node for node in inputs if not is_label(node))


def simplify_axes(roots: list[Node], labels: set[str]) -> None:
    """Change an expanded copy of a graph so that no node reads another for its sequence lengths alone.

    Afterwards a node's axis is `BATCH`, that of a `Where`, or one whose lengths the model takes as an input.
    """
    nodes = reachable(roots)
    single = single_step_axes(roots) | {BATCH_ONLY_AXIS}
    wheres = {node.name: node for node in nodes if isinstance(node.op, Where)}
    _fold_constants(nodes)

    def needs(node: Node) -> list[Node]:
        sources = (wheres.get(x.axis or "") if at in node.op.layout_inputs else x for at, x in enumerate(node.inputs))
        return [source for source in sources if source]

    needed = reachable(roots, needs)
    representatives = _representatives(needed, single, set(wheres), labels)
    for node in needed:
        for at in node.op.layout_inputs:
            node.inputs[at] = wheres.get(representatives.get(node.inputs[at].axis, ""), constant(0.0))
    for node in needed:
        node.axis = node.axis and representatives[node.axis]


def _fold_constants(nodes: list[Node]) -> None:
    """Free nodes such as `ZeroesLike (x)` from the data that they only seem to read."""
    for node, rule in positional_exprs(nodes).items():
        if rule.constant is not None and node.axis:
            like = Node(node.op, axis=node.axis)
            node.op, node.inputs = ReconcileDynamicAxis(), [constant(rule.constant), like]
    for node in nodes:
        if node.value is not None:
            node.inputs = []


def _stepped_through(node: Node) -> list[Node]:
    """List the nodes around this one whose steps it tells apart."""
    if is_packed_gather(node):
        return node.inputs[1:]
    if isinstance(node.op, ScatterPacked):
        return [node]
    return node.inputs if node.op.dependence(node, training=False) & (Dependence.PAST | Dependence.SEQUENCE) else []


def _representatives(
    nodes: list[Node], single: set[str], selected: set[str], labels: set[str]
) -> dict[str | None, str]:
    """Choose for each axis the one that takes its place."""
    groups = AxisGroups(nodes)
    fed = axes_of([node for node in nodes if node.op.is_input])
    stepped = axes_of([source for node in nodes for source in _stepped_through(node)])
    summed = axes_of(source for node in nodes if not node.axis for source in node.inputs)
    for node in nodes:
        if isinstance(node.op, ReconcileDynamicAxis) and node.axis and (source := node.inputs[0].axis):
            target = groups.of(node.axis)
            # A value that is moved to the labels' axis only for the sake of a criterion stays as it is.
            if target & single or (target <= labels and not target & (fed | stepped | summed)):
                groups.join({node.axis, source})
            elif source not in target:
                stepped |= {node.axis, source}

    def representative(axis: str) -> str:
        group = groups.of(axis)
        # Samples whose order does not matter can make up the batch, unless the items of another axis do.
        is_unordered = group & fed and not group & (stepped | selected) and axes_of(nodes) <= group
        if group & single or is_unordered:
            return BATCH
        if axis in selected:
            return axis
        return min(group & fed or group & selected or group, key=lambda name: (name != DEFAULT_AXIS, name))

    return {
        axis: representative(axis) for axis in axes_of(nodes + [source for node in nodes for source in node.inputs])
    }
