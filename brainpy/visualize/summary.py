"""A network's layers and parameters as plain tables."""

from collections.abc import Mapping, Sequence

from brainpy.graph.node import DEFAULT_AXIS, Network, Node, parameter_count, show_shape
from brainpy.visualize.layers import find_layers

WORDS_SHOWN = 8
MAX_WORD_SHOWN = 20


def summary(network: Network) -> str:
    """Tabulate each layer with its shape, parameter count and role, and the totals."""
    roles = {node: ["input"] for node in network.nodes if node.op.is_input}
    for group in ("label", "output", "criterion", "evaluation"):
        for node in network.groups[group]:
            roles.setdefault(node, []).append(group)
    rows = [
        (
            layer.name,
            layer.operations,
            show_value(layer.output),
            f"{layer.parameter_count:,}" if layer.parameter_count else "",
            ", ".join(role for node in layer.nodes for role in roles.get(node, ())),
        )
        for layer in find_layers(network.groups["output"] + network.nodes)
    ]
    tensors = sum(node.op.learnable for node in network.nodes)
    total = (
        f"{parameter_count(network.nodes):,} learnable parameters in {tensors} tensors; "
        f"{len(network.nodes)} nodes; {network.dtype}"
    )
    layers = f"{_table(('Layer', 'Operations', 'Shape', 'Parameters', 'Role'), rows, right=3)}\n{total}"
    fitted = network.preprocessing
    return f"{layers}\n\n{_vocabulary_table(fitted.vocabularies)}" if fitted and fitted.vocabularies else layers


def _vocabulary_table(vocabularies: Mapping[str, Sequence[str]]) -> str:
    def first(words: Sequence[str]) -> str:
        shown = [word[:MAX_WORD_SHOWN] for word in words[:WORDS_SHOWN]]
        return ", ".join(shown + ["..."] * (len(words) > WORDS_SHOWN))

    rows = [(name, f"{len(words):,}", first(words)) for name, words in vocabularies.items()]
    return _table(("Vocabulary", "Size", "First entries"), rows, right=1)


def parameter_table(network: Network) -> str:
    """Tabulate every stored array."""
    rows = [
        (node.name, show_shape(node.dims), f"{node.value.size:,}", "yes" if node.op.learnable else "no")
        for node in network.nodes
        if node.value is not None
    ]
    return _table(("Parameter", "Shape", "Elements", "Learnable"), rows, right=2)


def node_table(network: Network) -> str:
    rows = [
        (node.name, node.op.name, show_value(node), ", ".join(source.name for source in node.inputs))
        for node in network.nodes
    ]
    return _table(("Node", "Operation", "Shape", "Inputs"), rows)


def show_value(node: Node) -> str:
    """Show a node's shape, with its dynamic axis last, as CNTK shows it. Axes without a name of the user's are `*`."""
    if node.axis is None:
        return show_shape(node.dims)
    axis = node.axis if node.axis.isidentifier() else DEFAULT_AXIS
    return f"[{' x '.join([*map(str, node.dims), axis])}]"


def printable(text: str) -> str:
    """Escape control characters, since names come from model files and could move a cursor or break a drawing."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _table(titles: Sequence[str], rows: Sequence[Sequence[str]], right: int | None = None) -> str:
    cells = [[printable(cell) for cell in row] for row in (titles, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    cells.insert(1, ["-" * width for width in widths])
    lines = (
        "  ".join(
            cell.rjust(width) if i == right else cell.ljust(width) for i, (cell, width) in enumerate(zip(row, widths))
        )
        for row in cells
    )
    return "\n".join(line.rstrip() for line in lines)
