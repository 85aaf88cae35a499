"""A network as a Graphviz graph."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from brainpy.errors import Span
from brainpy.extras import require
from brainpy.graph.node import Network, Node, reachable
from brainpy.ops.dropout import Dropout
from brainpy.ops.leaves import LearnableParameter
from brainpy.visualize.layers import find_layers, is_named
from brainpy.visualize.summary import printable, show_value

COLOURS = {
    "input": "#dbeafe",
    "parameters": "#fef3c7",
    "operation": "#f3f4f6",
    "output": "#e9d5ff",
    "training only": "#bbf7d0",
}


def draw(network: Network, roots: list[Node], detail: Literal["layers", "nodes"], span: Span | None = None) -> Any:
    """Build a `graphviz.Digraph` of everything under the roots, with a key to its colours."""
    drawing = _Drawing(network, span)
    if detail == "layers":
        drawing.add_layers(roots)
    else:
        drawing.add_nodes(roots)
    drawing.add_key()
    return drawing.graph


def _training_only(network: Network) -> set[Node]:
    """Find dropout, and whatever only the criteria and metrics need."""
    groups = network.groups
    metrics = groups["criterion"] + groups["evaluation"]
    if groups["output"]:
        only_metrics = set(reachable(metrics)) - set(reachable(groups["output"]))
    else:
        only_metrics = {*metrics, *groups["label"]}
    return only_metrics | {node for node in network.nodes if isinstance(node.op, Dropout)}


class _Drawing:
    def __init__(self, network: Network, span: Span | None) -> None:
        self._graphviz = require("graphviz", extra="plot", span=span)
        font = {"fontname": "Helvetica", "fontsize": "11"}
        self.graph = self._graphviz.Digraph(
            graph_attr={"ranksep": "0.3", "nodesep": "0.3", **font},
            node_attr={"shape": "box", "style": "rounded,filled", "color": "#6b7280", "margin": "0.16,0.06", **font},
            edge_attr={"color": "#4b5563", "arrowsize": "0.7", **font},
        )
        self._training_only = _training_only(network)
        self._outputs = set(network.groups["output"])
        self._kinds: set[str] = set()

    def add_layers(self, roots: list[Node]) -> None:
        layers = find_layers(roots)
        ids = {layer: f"n{number}" for number, layer in enumerate(layers)}
        for layer in layers:
            count = f", {layer.parameter_count:,} parameters" if layer.parameter_count else ""
            lines = [layer.name] if layer.record or is_named(layer.output) else []
            lines += [layer.operations, show_value(layer.output) + count]
            self._box(ids[layer], lines, self._kind(layer.nodes, stores=layer.record is not None))
            for source in layer.sources:
                self.graph.edge(ids[source], ids[layer])
            if layer.loop:
                self.graph.edge(ids[layer], ids[layer], style="dashed")

    def add_nodes(self, roots: list[Node]) -> None:
        ids = {node: f"n{number}" for number, node in enumerate(reachable(roots))}
        for node, identifier in ids.items():
            kind = self._kind([node], stores=isinstance(node.op, LearnableParameter))
            self._box(identifier, [node.name, f"{node.op.name} {show_value(node)}"], kind)
            for number, source in enumerate(node.inputs):
                if node.op.delay and number == 0:
                    self.graph.edge(
                        ids[source], identifier, f" t{-node.op.delay:+d}", style="dashed", constraint="false"
                    )
                else:
                    self.graph.edge(ids[source], identifier)

    def add_key(self) -> None:
        cells = "".join(
            f'<td bgcolor="{colour}">{kind}</td>' for kind, colour in COLOURS.items() if kind in self._kinds
        )
        if cells:
            self.graph.attr(label=f'<<table border="0" cellspacing="6" cellpadding="4"><tr>{cells}</tr></table>>')

    def _kind(self, nodes: Sequence[Node], stores: bool) -> str:
        if self._training_only.issuperset(nodes):
            return "training only"
        if self._outputs.intersection(nodes):
            return "output"
        if nodes[0].op.is_input:
            return "input"
        return "parameters" if stores else "operation"

    def _box(self, identifier: str, lines: Iterable[str], kind: str) -> None:
        # Graphviz reads backslash codes and HTML entities even in plain labels.
        label = "\\n".join(self._graphviz.escape(printable(line)).replace("&", "&amp;") for line in lines)
        self.graph.node(identifier, self._graphviz.nohtml(label), fillcolor=COLOURS[kind])
        self._kinds.add(kind)
