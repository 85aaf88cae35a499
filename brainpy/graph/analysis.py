"""Questions about a graph: which samples and inputs its nodes read, and which values follow from position alone."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from brainpy.data.minibatch import StepLimit
from brainpy.graph.expand import expanded, expanded_nodes
from brainpy.graph.node import Dependence, Node, reachable, state_nodes

MAX_TERMS = 64
"""A larger positional expression is computed node by node, since shared terms would be evaluated again and again."""
MAX_PROBED_REACH = 100
"""Probing an expression takes time quadratic in its reach."""


def inputs_under(nodes: Iterable[Node]) -> list[Node]:
    """List the nodes under these whose values a reader supplies. A precomputed statistic needs none."""
    read = reachable(nodes, lambda node: () if node.op.precomputed else node.inputs)
    return [node for node in read if node.op.is_input]


def step_limits(nodes: Iterable[Node]) -> dict[str | None, StepLimit]:
    """Find, by dynamic axis, the shortest table of positions among the nodes."""
    limits = [(node.axis, StepLimit(node.op.max_steps, node.span)) for node in nodes if node.op.max_steps]
    return dict(sorted(limits, key=lambda each: -each[1].steps))


def dependence(roots: Sequence[Node], training: bool = False) -> Dependence:
    """Combine what the roots and all nodes under them read."""
    found = Dependence.SAMPLE
    for _, part in _parts(roots):
        found |= part.op.dependence(part, training)
    return found


def first_reading(roots: Sequence[Node], reads: Dependence) -> Node | None:
    """Find the lowest node under the roots that, in inference, reads any of `reads`."""
    return next((node for node, part in _parts(roots) if part.op.dependence(part, training=False) & reads), None)


def first_needing_whole_sequences(roots: Sequence[Node]) -> Node | None:
    """Find the lowest node that cannot take sequences in segments: it looks ahead, or back without keeping state."""
    for node, part in _parts(roots):
        reads = part.op.dependence(part, training=False)
        if Dependence.SEQUENCE in reads or (Dependence.PAST in reads and not part.op.carries_state):
            return node
    return None


def is_recurrent(roots: Sequence[Node]) -> bool:
    """Tell whether any node under the roots reads other steps of its sequence."""
    return bool(dependence(roots) & (Dependence.PAST | Dependence.SEQUENCE))


def is_sequential(roots: Sequence[Node]) -> bool:
    """Tell whether it matters how samples form sequences: steps read each other, or two dynamic axes meet."""
    return is_recurrent(roots) or any(
        source.axis not in (None, node.axis) for node in reachable(roots) if node.axis for source in node.inputs
    )


def is_additive(node: Node) -> bool:
    """Tell whether, in inference, the node's total over some data is the same however that is cut into minibatches."""
    root = expanded([node])[node]
    terms = root.inputs if root.op.sums_minibatch else [root]
    return any(term.axis for term in terms) and Dependence.BATCH not in dependence(terms)


def multiplications(roots: Sequence[Node], sparse: Collection[str]) -> int:
    """Estimate the multiplications for one sample. A product with one of the `sparse` inputs only looks rows up."""
    return own_multiplications(expanded_nodes(roots), sparse)


def own_multiplications(nodes: Iterable[Node], sparse: Collection[str]) -> int:
    """Do as `multiplications` does, for these nodes of an expanded graph and none below them."""
    return sum(
        node.op.multiplications(node)
        for node in nodes
        if node.axis and node.inputs and not any(source.op.is_input and source.name in sparse for source in node.inputs)
    )


def _parts(roots: Sequence[Node]) -> Iterator[tuple[Node, Node]]:
    """Pair each node, lowest first, with each node of its expansion. Stored statistics count as constants."""
    copies = expanded(roots)
    whole = set(copies.values())
    for node in reachable(roots, lambda node: () if node.op.precomputed else node.inputs):
        for part in reachable([copies[node]], lambda part: [source for source in part.inputs if source not in whole]):
            yield node, part


@dataclass(frozen=True, eq=False)
class PositionalExpr:
    """Every element of a node, as a function of a step's position (from 0) and its sequence's length.

    `IsFirst`, `Last` and their kin are built from delays of zeros. Recognising them lets the host work out the axes
    that they make from sequence lengths alone, and frees them from the data that they only seem to read.
    """

    at: Callable[[Any, Any], Any]
    constant: float | None = None
    reach: int = 0
    """Farther than this from both ends of a sequence, the value does not change."""
    terms: int = 1

    @staticmethod
    def of(value: float) -> PositionalExpr:
        return PositionalExpr(lambda position, length: value, constant=value)

    def table(self, position: np.ndarray, length: np.ndarray) -> np.ndarray:
        """Evaluate it on the host, giving an array shaped like `position`."""
        return np.broadcast_to(self.at(position, length), position.shape)

    def _probes(self) -> Iterable[np.ndarray]:
        """Evaluate it along sequences of enough lengths to show every case."""
        return (self.table(np.arange(length), np.asarray(length)) for length in range(1, 2 * self.reach + 4))

    @property
    def flags_one_step(self) -> bool:
        return self.reach <= MAX_PROBED_REACH and all(
            np.count_nonzero(flags) == 1 and flags.sum() == 1 for flags in self._probes()
        )

    @property
    def flags_first_step(self) -> bool:
        return self.flags_one_step and all(flags[0] for flags in self._probes())


def positional_exprs(nodes: list[Node], delays: bool = True) -> dict[Node, PositionalExpr]:
    """Find the expression of each node that has one. Without `delays`, as for segments of sequences, only constants."""
    updated = state_nodes(nodes)
    found: dict[Node, PositionalExpr] = {}
    while True:  # again and again, since in a cycle some node comes before its input
        known = len(found)
        for node in nodes:
            if node not in found and node not in updated and (delays or not node.op.delay):
                expr = _positional(node, [found.get(source) for source in node.inputs])
                if expr and expr.terms <= MAX_TERMS:
                    found[node] = expr
        if len(found) == known:
            return found


def single_step_axes(nodes: Iterable[Node]) -> set[str]:
    """Name the axes that have exactly one step in every sequence, as those of `First` and `Last` do."""
    everything = reachable(nodes)
    exprs = positional_exprs(everything)
    selections = [node for node in everything if node.op.selects_steps and node.inputs[0] in exprs]
    return {node.name for node in selections if exprs[node.inputs[0]].flags_one_step}


def _positional(node: Node, inputs: list[PositionalExpr | None]) -> PositionalExpr | None:
    if node.value is not None:
        fixed = node.value.size == 1 and not node.op.learnable and not node.inputs
        return PositionalExpr.of(node.value.item()) if fixed and math.isfinite(node.value.item()) else None
    if node.op.keeps_zero and any(expr and expr.constant == 0 for expr in inputs):
        return PositionalExpr.of(0.0)
    if node.op.keeps_constant:
        return inputs[0] if inputs[0] and inputs[0].constant is not None else None
    known = [expr for expr in inputs if expr]
    if not known or len(known) < len(inputs) or any(source.axis not in (None, node.axis) for source in node.inputs):
        return None
    if node.op.delay:
        return _delayed(node, *known)
    return _computed(node, known) if node.op.is_arithmetic else None


def _computed(node: Node, inputs: list[PositionalExpr]) -> PositionalExpr | None:
    if all(expr.constant is not None for expr in inputs):
        value = float(node.op.lower(node, *(expr.constant for expr in inputs)))
        return PositionalExpr.of(value) if abs(value) < float(np.finfo(np.float32).max) else None
    return PositionalExpr(
        lambda position, length: node.op.lower(node, *(expr.at(position, length) for expr in inputs)),
        reach=max(expr.reach for expr in inputs),
        terms=1 + sum(expr.terms for expr in inputs),
    )


def _delayed(node: Node, source: PositionalExpr, state: PositionalExpr | None = None) -> PositionalExpr | None:
    fill, delay = state.constant if state else node.op.initial_value, node.op.delay
    if fill is None or not math.isfinite(fill) or node.axis is None:
        return None

    def at(position: Any, length: Any) -> Any:
        inside = (position >= delay) & (position - delay < length)
        return inside * source.at(position - delay, length) + ~inside * fill

    return PositionalExpr(at, reach=source.reach + abs(delay), terms=source.terms + 1)
