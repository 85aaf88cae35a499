"""ONNX for the operations that move or combine the steps of sequences."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from brainpy.errors import BrainpyError
from brainpy.formats.axis_groups import is_packed_gather
from brainpy.formats.onnx.axes import BATCH
from brainpy.formats.onnx.builder import DOUBLE, INTEGER, Builder, Operand, Tensor, rows_shape, value_shape
from brainpy.formats.onnx.samples import REDUCERS, attributes
from brainpy.graph.node import Node
from brainpy.ops.attention_kernel import MASKED
from brainpy.ops.reductions import NEUTRAL
from brainpy.ops.sequences import FLAG_MARGIN, GatherPacked


class PaddedLayout:
    """The `batch * steps` rows of a dynamic axis: sequence after sequence, each padded to `steps`.

    `batch` and `steps` are `[1]`, and `lengths` is `[batch]`. Padding holds arbitrary values, perhaps NaN, so it is
    always selected away and never multiplied by 0.
    """

    def __init__(self, g: Builder, batch: Tensor, steps: Tensor, lengths: Tensor, has_padding: bool = True) -> None:
        self.g, self.batch, self.steps, self.lengths, self.has_padding = g, batch, steps, lengths, has_padding
        self.grid = g.join(batch, steps)
        self.sequence = self._for_each_row(g.op("Unsqueeze", count_to(g, batch), [1]))
        self.position = self._for_each_row(count_to(g, steps))
        self.length = self.lengths_in(self)
        self.mask = g.op("Less", self.position, self.length)

    def lengths_in(self, other: PaddedLayout) -> Tensor:
        """Return `[rows]`: the length of each row's sequence on the other axis."""
        return self.g.op("Gather", other.lengths, self.sequence)

    def rows_in(self, other: PaddedLayout, position: Tensor) -> Tensor:
        """Return `[rows]`: where the other axis has step `position` of each row's sequence; any row if nowhere."""
        g = self.g
        inside = g.op("Max", g.op("Min", position, g.op("Sub", other.steps, 1)), 0)
        return g.op("Add", g.op("Mul", self.sequence, other.steps), inside)

    def take(self, x: Tensor, source: PaddedLayout, position: Tensor) -> Tensor:
        return self.g.op("Gather", x, self.rows_in(source, position), shape=x.shape)

    def adopt(self, x: Tensor, source: PaddedLayout) -> Tensor:
        """Move `x` here from an axis whose sequences are equally long, or have one step, which is repeated."""
        if source is self:
            return x
        return self.take(x, source, self.g.op("Min", self.position, self.g.op("Sub", self.lengths_in(source), 1)))

    def select(self, flags: Tensor, x: Tensor, otherwise: Operand) -> Tensor:
        """Take `x` `[rows, ...]` where `flags` `[rows]` are true."""
        assert x.shape is not None
        column = self.g.reshape(flags, (-1, *[1] * (len(x.shape) - 1)))
        return self.g.op("Where", column, x, otherwise, shape=x.shape)

    def masked(self, x: Tensor, fill: float = 0.0) -> Tensor:
        return self.select(self.mask, x, fill) if self.has_padding else x

    def padded(self, x: Tensor, sample: Sequence[int]) -> Tensor:
        """Reshape rows to `[batch, steps, *sample]`."""
        return self.g.op("Reshape", x, self.g.join(self.grid, sample))

    def filled(self, x: Operand, sample: Sequence[int]) -> Tensor:
        """Repeat a value without a dynamic axis as `[rows, *sample]`."""
        rows = self.g.op("Mul", self.batch, self.steps)
        return self.g.op("Expand", x, self.g.join(rows, sample), shape=(-1, *sample))

    def _for_each_row(self, x: Tensor) -> Tensor:
        return self.g.reshape(self.g.op("Expand", x, self.grid), (-1,))


def count_to(g: Builder, size: Tensor) -> Tensor:
    """Count from 0 up to `size` `[1]`."""
    return g.op("Range", 0, g.op("Squeeze", size), 1)


@dataclass
class ExportState:
    """The values and the layouts found so far."""

    g: Builder
    values: dict[Node, Tensor] = field(default_factory=dict)
    layouts: dict[str | None, PaddedLayout] = field(default_factory=dict)

    def on_axis(self, node: Node, axis: str | None) -> Tensor:
        """Return the node's value, moved to `axis` if it has a dynamic axis."""
        x = self.values[node]
        return self.layouts[axis].adopt(x, self.layouts[node.axis]) if node.axis else x


SequenceExporter = Callable[[ExportState, Node], Tensor]


def sequence_exporter(node: Node) -> SequenceExporter | None:
    takes_column = isinstance(node.op, GatherPacked) and not is_packed_gather(node)
    return None if takes_column else SEQUENCE_EXPORTERS.get(node.op.name)


def delay_edge(export: ExportState, node: Node) -> tuple[Tensor, Tensor]:
    """Flag the `[rows]` of a delay that read a step inside their sequence, and give the value of the others."""
    g, layout = export.g, export.layouts[node.axis]
    read = g.op("Sub", layout.position, node.op.delay)
    inside = g.op("GreaterOrEqual", read, 0) if node.op.delay > 0 else g.op("Less", read, layout.length)
    if len(node.inputs) == 1:
        return inside, g.constant(float(attributes(node).default_hidden_activation), f"{node.name}/initial")
    state = node.inputs[1]
    shape = ((1,) * len(node.dims) + state.array_shape)[len(state.dims) :]
    if not state.axis:
        return inside, g.reshape(export.values[state], shape)
    # A state that is a sequence counts as the steps just before the start, or just after the end.
    source = export.layouts[state.axis]
    position = g.op("Add", read, layout.lengths_in(source)) if node.op.delay > 0 else g.op("Sub", read, layout.length)
    return inside, layout.take(g.reshape(export.values[state], (-1, *shape)), source, position)


def _delay(export: ExportState, node: Node) -> Tensor:
    layout = export.layouts[node.axis]
    inside, initial = delay_edge(export, node)
    read = export.g.op("Sub", layout.position, node.op.delay)
    return layout.select(inside, layout.take(export.on_axis(node.inputs[0], node.axis), layout, read), initial)


def _reverse(export: ExportState, node: Node) -> Tensor:
    g, layout = export.g, export.layouts[node.axis]
    mirrored = g.op("Sub", g.op("Sub", layout.length, 1), layout.position)
    return layout.take(export.values[node.inputs[0]], layout, mirrored)


def _where(export: ExportState, node: Node) -> Tensor:
    """Step j of the new axis is the first at which the running sum of the flags passes j."""
    g, source = export.g, export.layouts[node.inputs[0].axis]
    flags = source.padded(source.masked(export.values[node.inputs[0]]), ())
    if node.axis == BATCH:
        return g.cast(g.op("ArgMax", flags, axis=1))
    sums = g.op("Mul", g.op("CumSum", g.cast(flags, DOUBLE), 1), g.cast(g.constant(FLAG_MARGIN), DOUBLE))
    whole = g.cast(sums, INTEGER)
    taken = g.op("Add", whole, g.cast(g.op("Less", g.cast(whole, DOUBLE), sums), INTEGER))
    lengths = g.op("Max", g.op("ReduceMax", taken, [1], keepdims=0), 0)
    steps = g.op("Max", g.op("ReduceMax", lengths), 1)
    export.layouts[node.axis] = PaddedLayout(g, source.batch, steps, lengths)
    passed = g.op("Greater", g.op("Unsqueeze", taken, [1]), g.op("Unsqueeze", count_to(g, steps), [1]))
    return g.reshape(g.cast(g.op("ArgMax", g.cast(passed), axis=2)), (-1, 1))


def _steps(export: ExportState, index: Node) -> Tensor:
    return export.g.cast(export.g.reshape(export.values[index], (-1,)), INTEGER)


def _gather(export: ExportState, node: Node) -> Tensor:
    index, source = node.inputs
    layout = export.layouts[node.axis]
    if not source.axis:
        return layout.filled(export.values[source], node.array_shape)
    return layout.take(export.values[source], export.layouts[source.axis], _steps(export, index))


def _scatter(export: ExportState, node: Node) -> Tensor:
    _, index, source = node.inputs
    if not index.axis:
        raise BrainpyError(f"the steps of ScatterPacked '{node.name}' are not a sequence", node.span)
    g, layout, selected = export.g, export.layouts[node.axis], export.layouts[index.axis]
    rows = g.reshape(selected.rows_in(layout, _steps(export, index)), (-1, 1))
    x = export.on_axis(source, index.axis) if source.axis else selected.filled(export.values[source], node.array_shape)
    return g.op("ScatterND", layout.filled(0.0, node.array_shape), rows, selected.masked(x), reduction="add")


def _reconcile(export: ExportState, node: Node) -> Tensor:
    source = node.inputs[0]
    if source.axis:
        return export.on_axis(source, node.axis)
    x = export.values[source]
    return export.layouts[node.axis].filled(x, node.array_shape) if node.axis else x


def _reduce_minibatch(export: ExportState, node: Node) -> Tensor:
    (source,), kind = node.inputs, attributes(node).reduction_op
    g, layout = export.g, export.layouts[source.axis]
    rows = layout.masked(export.values[source], NEUTRAL[kind])
    total = g.op(REDUCERS["Sum" if kind == "Mean" else kind], rows, [0], keepdims=0)
    if kind == "Mean":
        total = g.op("Div", total, g.cast(g.op("ReduceSum", layout.lengths, keepdims=0)))
    return Tensor(total.name, node.array_shape)


def _unpack(export: ExportState, node: Node) -> Tensor:
    g, op, source = export.g, attributes(node), node.inputs[0]
    layout = export.layouts[source.axis]
    longest = g.free_sizes.setdefault(op.steps, g.op("ReduceMax", layout.lengths))
    padded = layout.padded(layout.masked(export.values[source], op.padding), source.array_shape)
    return g.op("Slice", padded, [0], longest, [1])


def _to_sequence(export: ExportState, node: Node) -> Tensor:
    g, layout, x = export.g, export.layouts[node.axis], export.values[node.inputs[0]]
    size = g.op("Shape", x, start=1, end=2)
    rows = g.op("Add", g.op("Mul", layout.sequence, size), g.op("Min", layout.position, g.op("Sub", size, 1)))
    steps = g.op("Gather", g.reshape(x, rows_shape(node)), rows, shape=rows_shape(node))
    return layout.select(g.op("Less", layout.position, size), steps, float("nan"))


def _position(export: ExportState, node: Node) -> Tensor:
    g, layout = export.g, export.layouts[node.axis]
    position = g.op("Where", layout.mask, layout.position, 0)
    if most := node.op.max_steps:  # A runtime refuses an index past the end.
        position = g.op("Gather", g.op("Range", 0, most, 1), position)
    return g.reshape(g.cast(position), (-1, 1))


def _attention(export: ExportState, node: Node) -> Tensor:
    g, op = export.g, attributes(node)
    queries, keys = (export.layouts[source.axis] for source in node.inputs[:2])

    def by_head(layout: PaddedLayout, source: Node, order: Sequence[int]) -> Tensor:
        rows = layout.masked(export.values[source])
        return g.transpose(layout.padded(rows, (op.num_heads, node.dims[0] // op.num_heads)), order)

    query, key, value = node.inputs
    scores = g.op("MatMul", by_head(queries, query, (0, 2, 1, 3)), by_head(keys, key, (0, 2, 3, 1)))
    place = count_to(g, keys.steps)
    visible = g.op("Less", place, g.op("Unsqueeze", keys.lengths, [1, 2, 3]))
    if op.causal:
        visible = g.op("And", visible, g.op("LessOrEqual", place, g.op("Unsqueeze", place, [1])))
    weights = g.op("Softmax", g.op("Where", visible, g.op("Mul", scores, float(op.score_scale(node))), MASKED), axis=3)
    heads = g.op("MatMul", weights, by_head(keys, value, (0, 2, 1, 3)))
    return g.reshape(g.transpose(heads, (0, 2, 1, 3)), rows_shape(node))


SEQUENCE_EXPORTERS: dict[str, SequenceExporter] = {
    "PastValue": _delay,
    "FutureValue": _delay,
    "TimeReverse": _reverse,
    "StepPosition": _position,
    "Attention": _attention,
    "Where": _where,
    "PackedIndex": lambda export, node: export.values[node.inputs[1]],
    "GatherPacked": _gather,
    "ScatterPacked": _scatter,
    "ReconcileDynamicAxis": _reconcile,
    "UnpackSequence": _unpack,
    "ToSequenceLike": _to_sequence,
    "ReduceMinibatch": _reduce_minibatch,
}


def as_value(g: Builder, node: Node, x: Tensor) -> Tensor:
    """Reshape an exporter's result to `value_shape (node)`."""
    return g.reshape(x if x.shape is not None else Tensor(x.name, rows_shape(node)), value_shape(node))
