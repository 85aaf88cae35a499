"""Grouping a network's nodes into layers, for people to read.

Model files keep no layers, so they are found from the graph. Each loop, and each other node that depends on data,
starts as a layer. In evaluation order, it is then merged into the first of these that fits:

1. the part of a Transformer that its name puts it in;
2. the layer that it reads last, if it continues that one, as a bias or an activation does;
3. a layer that has the same sources, and parameters from the same record, as the gates of a cell do.
"""

import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from brainpy.graph.loops import Loop, schedule
from brainpy.graph.node import Node, consumers, reachable
from brainpy.ops.dropout import Dropout
from brainpy.ops.imported import Unavailable
from brainpy.ops.leaves import LearnableParameter
from brainpy.ops.pooling import MaxPooling, Pooled
from brainpy.ops.sequences import GatherPacked
from brainpy.ops.shapes import Slice

STANDALONE = (Dropout, Pooled, MaxPooling)
"""Operations that are layers by themselves."""
MAX_OPERATIONS_NAMED = 4
_NUMBERED = re.compile(r"[A-Z][A-Za-z]{2,}[0-9]+")
"""How CNTK's Python API names the nodes that its user did not, such as `Times44`."""
_PARTS = {
    "_selfAttention": "self-attention, residual, norm",
    "_crossAttention": "cross-attention, residual, norm",
    "_feedForward": "feed-forward, residual, norm",
    "_attention": "multi-head attention",
    "_normalization": "normalisation",
    "_positions": "positions",
}
"""The members of library/transformers.bs whose nodes make one layer, with what to call it."""
_PART = re.compile(rf".*?\.({'|'.join(_PARTS)})(?=\.)")
_PART_RESULT = re.compile(r"\.out(\._\w+\.out)?")


@dataclass(eq=False)
class Layer:
    nodes: list[Node]
    """Those that depend on data, in evaluation order."""
    parameters: list[Node]
    record: str | None
    """The path of the record that holds its parameters; None if it has none."""
    loop: Loop | None
    output: Node
    """The last node that another layer reads, or else the last of all."""
    sources: list[Layer] = field(default_factory=list)
    title: str | None = None
    """What it is, for a part of a Transformer."""
    parameter_count: int = 0
    """The learnable elements that no earlier layer uses."""

    def merge(self, other: Layer) -> None:
        self.nodes += other.nodes
        self.parameters += other.parameters
        self.parameter_count += other.parameter_count
        self.sources += [source for source in other.sources if source is not self and source not in self.sources]
        self.loop, self.output = other.loop or self.loop, other.output

    @property
    def name(self) -> str:
        if self.record and not is_named(self.output):
            return self.record.replace(".arrayOfFunctions[", "[")
        return self.output.name

    @property
    def operations(self) -> str:
        if self.title:
            return self.title
        if self.loop:
            return f"{'backward' if self.loop.backward else 'forward'} recurrence"
        if isinstance(self.output.op, GatherPacked):
            return "selected steps"
        names = list(dict.fromkeys(node.op.name for node in self.nodes))
        if len(names) > MAX_OPERATIONS_NAMED:
            names = [names[0], "...", self.output.op.name]
        return ", ".join(names)


def find_layers(roots: list[Node]) -> list[Layer]:
    """Find the layers under the roots, in evaluation order."""
    unmerged = list(_unmerged(roots))
    plain = [each.output for each in unmerged if not each.loop]
    parts, read_outside_loops = _transformer_parts(plain), consumers(plain)
    layer_of: dict[Node, Layer] = {}
    place: dict[Layer, int] = {}
    by_key: dict[Hashable, Layer] = {}
    for number, new in enumerate(unmerged):
        inputs = (source for node in new.nodes for source in node.inputs)
        new.sources = list(dict.fromkeys(layer_of[source] for source in inputs if source in layer_of))
        latest = max(new.sources, key=place.__getitem__, default=None)
        if part := parts.get(new.output):
            layer = by_key.setdefault(part[0], new)
            layer.record = _common_record(layer.parameters + new.parameters) or part[0].rpartition(".")[0]
            layer.title, place[layer] = _PARTS[part[1]], number  # It comes after all it reads, such as the encoder.
        elif latest and _continues(latest, new, feeds_loop=new.output not in read_outside_loops):
            layer = latest
        else:
            layer = by_key.setdefault((new.record, *new.sources), new) if new.record else new
        if layer is not new:
            layer.merge(new)
        place.setdefault(layer, number)
        layer_of |= dict.fromkeys(new.nodes, layer)

    read = {source for node, layer in layer_of.items() for source in node.inputs if layer_of.get(source) is not layer}
    for layer in place:
        layer.output = next((node for node in reversed(layer.nodes) if node in read), layer.output)
    return sorted(place, key=place.__getitem__)


def _unmerged(roots: list[Node]) -> Iterator[Layer]:
    """Yield a layer for each loop, each other node that depends on data, and each node that nothing reads."""
    read = consumers(reachable(roots))
    varying: set[Node] = set()
    counted: set[Node] = set()
    for unit in schedule(roots):
        loop, nodes = (unit, list(unit.nodes)) if isinstance(unit, Loop) else (None, [unit])
        last, inputs = nodes[-1], [source for node in nodes for source in node.inputs]
        if loop or last.op.is_input or isinstance(last.op, Unavailable) or not varying.isdisjoint(inputs):
            varying.update(nodes)
        elif last in read or not (inputs or _is_parameter(last)):
            continue
        fixed = reachable(node for node in inputs if node not in varying) if inputs else nodes
        parameters = [node for node in fixed if _is_parameter(node)]
        record = min((node.name.rpartition(".")[0] for node in parameters), key=len, default=None)
        count = sum(node.size for node in parameters if node.op.learnable and node not in counted)
        counted.update(parameters)
        yield Layer(nodes, parameters, record, loop, last, parameter_count=count)


def _continues(layer: Layer, new: Layer, feeds_loop: bool) -> bool:
    """Tell whether a node or a loop belongs to the layer that it reads last. `feeds_loop`: only loops read it."""
    node = new.output
    if layer.title or isinstance(layer.output.op, STANDALONE) or is_named(layer.output):
        return False
    if any(source is not layer and source not in layer.sources for source in new.sources):
        return False
    if new.loop:
        return not layer.loop and _same_record(layer.record, new.record)
    if isinstance(node.op, STANDALONE) or node.op.sums_minibatch:
        return False
    if new.record is not None:  # Top-level parameters all have one record, so there each product starts a layer.
        return _same_record(layer.record, new.record) and not (new.record == "" and node.op.product(node))
    keeps_shape = all((source.dims, source.axis) == (node.dims, node.axis) for source in node.inputs)
    is_gate = feeds_loop and isinstance(node.op, Slice)
    is_tail = (keeps_shape or is_gate) and len(new.sources) == 1 and not layer.loop and not node.op.delay
    return layer.record is None or is_tail


def _transformer_parts(nodes: list[Node]) -> dict[Node, re.Match[str]]:
    """Match the names of the nodes in parts of Transformers. A result that the user has renamed counts too."""
    parts = {node: match for node in nodes if (match := _PART.match(node.name))}
    whole = {match[0] for node, match in parts.items() if _PART_RESULT.fullmatch(node.name, match.end())}
    for node in nodes:
        for source in () if node in parts else node.inputs:
            if source in parts and parts[source][0] not in whole:
                parts[node] = parts[source]
                whole.add(parts[source][0])
    return parts


def _common_record(parameters: list[Node]) -> str:
    """Find the innermost record that holds all the matrices or, without any, all the vectors."""
    named = [node for node in parameters if len(node.dims) > 1] or parameters
    levels = zip(*(node.name.split(".")[:-1] for node in named))
    return ".".join(level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels))


def _same_record(first: str | None, second: str | None) -> bool:
    """Tell whether two records are one, or one holds the other."""
    if first is None or second is None:
        return False
    return f"{first}.".startswith(f"{second}.") or f"{second}.".startswith(f"{first}.")


def _is_parameter(node: Node) -> bool:
    """Tell whether it is learnable, or a table of fixed numbers such as a frozen embedding."""
    return node.op.learnable or (isinstance(node.op, LearnableParameter) and node.size > 1)


def is_named(node: Node) -> bool:
    """Tell whether the user chose its name: it is an input, or a member of the network's own record."""
    return node.op.is_input or (node.name.isidentifier() and not _NUMBERED.fullmatch(node.name))
