"""A network's outputs as an ONNX model: its inputs, its outputs, and the order of what lies between."""

import json
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import ValueInfoProto, helper, numpy_helper

from brainpy import log
from brainpy.data.preprocessing import Preprocessing
from brainpy.data.registry import predictor_for
from brainpy.errors import BrainpyError
from brainpy.formats.axis_groups import AxisGroups
from brainpy.formats.onnx import images  # noqa: F401  (importing it registers its exporters)
from brainpy.formats.onnx.axes import BATCH, label_axes, simplify_axes
from brainpy.formats.onnx.builder import FLOAT, INTEGER, Builder, Tensor, rows_shape
from brainpy.formats.onnx.loops import export_loop
from brainpy.formats.onnx.samples import EXPORTERS
from brainpy.formats.onnx.sequences import SEQUENCE_EXPORTERS, ExportState, PaddedLayout, as_value, sequence_exporter
from brainpy.formats.onnx.tables import is_features, take_columns
from brainpy.graph.expand import expanded
from brainpy.graph.loops import Loop, schedule
from brainpy.graph.node import DEFAULT_AXIS, Network, Node, Op, reachable
from brainpy.ops.free_axes import unpacked_axes, with_longest
from brainpy.ops.leaves import LearnableParameter
from brainpy.ops.sequences import Where

OPSET = 18
IR_VERSION = 8
_PRIMES = [number for number in range(211, 1000) if all(number % factor for factor in range(2, 32))]
"""Sizes for free axes: above most strides and kernels, and small enough that their squares are possible shapes."""


def encode(network: Network, outputs: Sequence[Node] | None) -> bytes:
    """Encode the model that computes `outputs`, or else the network's output nodes."""
    outputs = list(dict.fromkeys(outputs or network.groups.get("output", ())))
    if not outputs:
        raise BrainpyError("the network has no output nodes", hint="name the nodes to export")
    if network.dtype == np.float64:
        log.warn("the ONNX model computes in single precision, since runtimes lack many operators in double")
    if not (axes := sorted(unpacked_axes(outputs))):
        return _encode(network, outputs)
    # Each free size is exported as a prime, which the builder replaces in shapes. If a second export with other primes
    # gives the same file, none of them has been left in it.
    nodes = reachable(outputs)
    groups, sizes = AxisGroups(nodes), {size for node in nodes for size in node.dims}
    primes = [prime for prime in _PRIMES if all(size % prime for size in sizes)]
    numbers = {axis: min(map(axes.index, groups.of(axis) & {*axes})) for axis in axes}
    first, second = (
        _encode(network, with_longest(outputs, {axis: primes[skipped + at] for axis, at in numbers.items()}))
        for skipped in (0, len(axes))
    )
    if first != second:
        raise BrainpyError("ONNX export cannot leave the length of an unpacked sequence free here, as in a slice")
    return first


def _encode(network: Network, outputs: Sequence[Node]) -> bytes:
    copies = expanded(outputs)
    roots = [copies[node] for node in outputs]
    simplify_axes(roots, label_axes(network))
    nodes = reachable(roots)
    _require_exportable(nodes)
    return _Model(roots, nodes, network.preprocessing).encode()


def is_exported(kind: type[Op]) -> bool:
    """Tell whether the operation has an exporter. Others are expanded first, or declined."""
    is_given = kind.is_input or kind.precomputed or kind is LearnableParameter
    return is_given or kind.name in EXPORTERS or kind.name in SEQUENCE_EXPORTERS


def _require_exportable(nodes: list[Node]) -> None:
    lacking: dict[str, str] = {}
    for node in nodes:
        if node.value is None and node.op.precomputed:
            raise BrainpyError(f"{node.op.name} '{node.name}' has no value yet", node.span, "training computes it")
        if node.value is not None and np.abs(node.value[np.isfinite(node.value)]).max(initial=0) > np.finfo("f4").max:
            raise BrainpyError(f"'{node.name}' has values too large for the single precision of the ONNX model")
        if not is_exported(type(node.op)):
            lacking.setdefault(node.op.name, node.name)
    if lacking:
        listed = ", ".join(f"{operation} ('{name}')" for operation, name in sorted(lacking.items()))
        raise BrainpyError(f"ONNX export does not support {listed}", hint="name output nodes that do not need them")


def _takes_indices(node: Node, preprocessing: Preprocessing) -> bool:
    if node.name not in preprocessing.vocabularies or len(node.dims) != 1:
        return False
    return node.name != preprocessing.target or not predictor_for(preprocessing).is_multilabel(preprocessing)


def _metadata(preprocessing: Preprocessing, of_columns: dict[str, list[str]]) -> dict[str, str]:
    """Give each vocabulary a key of its own, and the rest of what the reader fitted another."""
    stored = dict(vars(preprocessing))
    entries = {f"vocabulary.{name}": words for name, words in (stored.pop("vocabularies") | of_columns).items()}
    return {key: json.dumps(value) for key, value in (entries | {"preprocessing": stored}).items()}


class _Model:
    def __init__(self, roots: list[Node], nodes: list[Node], preprocessing: Preprocessing | None) -> None:
        self.roots, self.preprocessing = roots, preprocessing
        self.g = Builder()
        self.export = ExportState(self.g)
        data = [node for node in nodes if node.op.is_input]
        selected = {node.axis for node in nodes if isinstance(node.op, Where)}
        self.given_axes = sorted({node.axis for node in nodes if node.axis} - selected - {BATCH})
        self.indexed = {node for node in data if preprocessing and _takes_indices(node, preprocessing)}
        self.inputs = [self._declare(self.g.name(node.name), node, node in self.indexed) for node in data]
        self.output_names = [self.g.name(node.name) for node in roots]
        self.column_vocabularies: dict[str, list[str]] = {}
        for position, node in enumerate(data):
            if preprocessing and node.axis == BATCH and is_features(node, preprocessing):
                self.inputs[position : position + 1], self.column_vocabularies = take_columns(self.g, preprocessing)
        self._take_inputs(data)

    def encode(self) -> bytes:
        items = schedule(self.roots)
        read_outside = set(self.roots)
        for item in items:
            members = set(item.nodes) if isinstance(item, Loop) else {item}
            read_outside |= {source for node in members for source in node.inputs} - members
        for item in items:
            if isinstance(item, Loop):
                export_loop(self.export, item, read_outside)
            elif not item.op.is_input:
                self.g.scope = item.name
                self.export.values[item] = as_value(self.g, item, self._compute(item))
        outputs = [declared for pair in zip(self.roots, self.output_names) for declared in self._publish(*pair)]
        operators, needed = self.g.used(output.name for output in outputs)
        inputs = [declared for declared in self.inputs if declared.name in needed]
        arrays, rearrangements = self.g.stored(needed)
        if sum(array.nbytes for array in arrays.values()) >= onnx.checker.MAXIMUM_PROTOBUF:
            raise BrainpyError("an ONNX file holds less than 2 GB of parameters")
        initializers = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
        graph = helper.make_graph(rearrangements + operators, "network", inputs, outputs, initializers)
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="brainpy")
        if self.preprocessing:
            helper.set_model_props(model, _metadata(self.preprocessing, self.column_vocabularies))
        return model.SerializeToString()

    def _prefix(self, axis: str) -> str:
        """Return the start of the names of an axis's lengths and of its number of steps."""
        return "sequence" if self.given_axes == [axis] or axis == DEFAULT_AXIS else axis

    def _declare(self, name: str, node: Node, indexed: bool = False) -> ValueInfoProto:
        free = ["batch"] if node.axis else []
        if node.axis and node.axis != BATCH:
            free.append(f"{self._prefix(node.axis)}_steps")
        if indexed:
            return self.g.declare(name, INTEGER, free)
        return self.g.declare(name, FLOAT, [*free, *node.array_shape])

    def _take_inputs(self, data: list[Node]) -> None:
        g, layouts = self.g, self.export.layouts
        lengths = {axis: Tensor(g.name(f"{self._prefix(axis)}_lengths")) for axis in self.given_axes}
        self.inputs += [g.declare(x.name, INTEGER, ["batch"]) for x in lengths.values()]
        if not self.inputs:
            return
        batch = g.op("Shape", Tensor(self.inputs[0].name), end=1)
        layouts[BATCH] = PaddedLayout(g, batch, g.constant([1]), g.op("Expand", 1, batch), has_padding=False)
        for axis, x in lengths.items():
            sample = next((Tensor(node.name) for node in data if node.axis == axis), None)
            steps = g.op("Shape", sample, start=1, end=2) if sample else g.op("ReduceMax", x)
            layouts[axis] = PaddedLayout(g, batch, steps, x)
        for node in data:
            x = Tensor(node.name, rows_shape(node) if node.axis == BATCH else None)
            self.export.values[node] = self._one_hot(node) if node in self.indexed else g.reshape(x, rows_shape(node))

    def _one_hot(self, node: Node) -> Tensor:
        """Make an input's rows from its indices. Products look those up, so usually the rows are never computed."""
        g, layout = self.g, self.export.layouts[node.axis or BATCH]
        indices = g.reshape(Tensor(node.name), (-1,))
        indices = layout.select(layout.mask, indices, 0)
        rows = g.cast(g.op("Equal", g.reshape(indices, (-1, 1)), g.op("Range", 0, node.dims[0], 1)))
        return Tensor(rows.name, rows_shape(node), indices=indices)

    def _compute(self, node: Node) -> Tensor:
        g, export = self.g, self.export
        if node.value is not None:
            return g.constant(np.asarray(node.value, np.float32).reshape(node.array_shape), node.name or "constant")
        if across_steps := sequence_exporter(node):
            return across_steps(export, node)
        axis = node.axis or next((source.axis for source in node.inputs if source.axis), None)
        result = EXPORTERS[node.op.name](g, node, *(export.on_axis(source, axis) for source in node.inputs))
        if node.op.sums_minibatch and axis:
            return g.op("ReduceSum", export.layouts[axis].masked(Tensor(result.name, (-1, 1))))
        return result

    def _publish(self, node: Node, name: str) -> list[ValueInfoProto]:
        """Declare the output, with zeros in its padding, and its lengths if they depend on the network."""
        g, x, outputs = self.g, self.export.values[node], [self._declare(name, node)]
        if node.axis and node.axis != BATCH:
            layout = self.export.layouts[node.axis]
            x = layout.padded(layout.masked(x), node.array_shape)
            if node.axis not in self.given_axes:
                outputs.append(g.declare(g.name(f"{name}_lengths"), INTEGER, ["batch"]))
                g.publish(layout.lengths, outputs[-1].name)
        g.publish(x, name)
        return outputs
