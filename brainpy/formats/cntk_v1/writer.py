"""Writing a network as a v1 file, for applications that embed CNTK."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from brainpy.errors import BrainpyError
from brainpy.formats.axis_groups import AxisGroups, axes_of
from brainpy.formats.cntk_v1.codecs import ELEMENT_TYPES, NAMES, TEXT, U64, ByteWriter
from brainpy.formats.cntk_v1.payloads import GROUP_MARKERS, PAYLOADS, WRITTEN_VERSION, Fields, write_payload
from brainpy.graph.expand import expanded
from brainpy.graph.node import DEFAULT_AXIS, Network, Node, precision_name, reachable
from brainpy.ops.convolution import Convolution
from brainpy.ops.leaves import DynamicAxis, InputValue, LearnableParameter
from brainpy.ops.normalization import BatchNormalization, Mean
from brainpy.ops.reductions import SEQUENCE, WHOLE_MINIBATCH, WHOLE_SAMPLE, ReduceElements
from brainpy.ops.sequences import PastValue, Where
from brainpy.ops.shapes import Reshape, RowRepeat, RowStack, Slice, TransposeDimensions
from brainpy.ops.windows import Windowed, is_interleaved

MAX_NODES_NAMED = 10
ALWAYS_EXPANDED = frozenset(
    {
        "Crop",
        "CrossEntropy",
        "DiagTimes",
        "KhatriRaoProduct",
        "LegacyReshape",
        "LookupTable",
        "MatrixL1Reg",
        "MatrixL2Reg",
        "OptimizedRNNStack",
        "PerDimMeanVarDeNormalization",
    }
)
"""The format has these, but CNTK's library either cannot load them or runs them only on a GPU."""


def encode(network: Network, outputs: Sequence[Node] | None) -> bytes:
    """Encode the whole network, or only what `outputs` need."""
    copies = _in_cntk_operations(outputs or network.nodes)
    nodes = reachable(copies[node] for node in outputs or network.nodes)
    nodes += _axes_lacking(nodes)
    nodes.sort(key=lambda node: node.name.lower())
    if lacking := sorted({f"{what} ('{node.name}')" for node in nodes if (what := _lacking(node))}):
        raise BrainpyError(
            f"CNTK's v1 format has no {', '.join(lacking[:MAX_NODES_NAMED])}",
            hint="name output nodes that do not need them",
        )

    precision = precision_name(network.dtype)
    sink = ByteWriter(ELEMENT_TYPES[precision])
    sink.mark("BCN", "BVersion")
    U64.write(sink, WRITTEN_VERSION)
    sink.mark("EVersion")
    U64.write(sink, len(nodes))
    sink.mark("BNodeList")
    axis_names = _axis_names(nodes)
    for node in nodes:
        sink.mark(precision, node.op.name, node.name)
        write_payload(sink, node.op.name, dataclasses.asdict(node.op) | _fields(node) | axis_names.get(node, {}))
    sink.mark("ENodeList", "BRelation")
    for node in nodes:
        TEXT.write(sink, node.name)
        NAMES.write(sink, [source.name for source in node.inputs])
    sink.mark("ERelation", "BRootNodes")
    for marker, group in GROUP_MARKERS.items():
        members = outputs if outputs and group == "output" else network.groups.get(group, ())
        sink.mark("B" + marker)
        NAMES.write(sink, [node.name for node in members if node in copies])
        sink.mark("E" + marker)
    sink.mark("ERootNodes", "ECN")
    return b"".join(sink.pieces)


def _in_cntk_operations(roots: Sequence[Node]) -> dict[Node, Node]:
    """Copy each node under the roots, and expand it only if CNTK needs that."""
    copies = expanded(roots)
    for node, copy in copies.items():
        over_steps = isinstance(node.op, ReduceElements) and SEQUENCE in node.op.axis
        interleaved = is_interleaved(vars(node.op).get("image_layout", "CHW"))  # which CNTK's library ignores
        if node.op.name in PAYLOADS and node.op.name not in ALWAYS_EXPANDED and not (over_steps or interleaved):
            copy.op, copy.inputs, copy.value = node.op, [copies[source] for source in node.inputs], node.value
    for copy in reachable(copies.values()):
        if isinstance(copy.op, RowRepeat):  # CNTK's library cannot load it
            copy.inputs *= copy.op.num_repeats
            copy.op = RowStack(len(copy.dims))
        elif isinstance(copy.op, TransposeDimensions) and copy.op.permutation:
            _as_swaps(copy, copy.op.order(len(copy.dims)))
    return copies


def _as_swaps(node: Node, wanted: list[int]) -> None:
    """Turn a permutation of axes into swaps of two, which are all that CNTK's library loads."""
    order, x = sorted(wanted), node.inputs[0]
    for place, axis in enumerate(wanted):
        if (other := order.index(axis)) != place:
            order[place], order[other] = axis, order[place]
            x = Node(TransposeDimensions(place + 1, other + 1), [x], f"{node.name}.swap{place + 1}", axis=node.axis)
    node.op, node.inputs = Reshape(node.dims), [x]


def _axes_lacking(nodes: list[Node]) -> list[Node]:
    """Make the `DynamicAxis` nodes that were not reached because inputs refer to them by name, not by a link."""
    used = {node.axis for node in nodes if node.op.is_input} - {DEFAULT_AXIS, *(node.name for node in nodes)}
    return [Node(DynamicAxis(), name=name) for name in used if name]


def _axis_names(nodes: list[Node]) -> dict[Node, Fields]:
    """Name the axis of each `Where`. CNTK's library combines only values whose axes have the same name."""
    groups, given = AxisGroups(nodes), axes_of(node for node in nodes if node.op.is_input)
    names = {}
    for node in nodes:
        if isinstance(node.op, Where):
            group = groups.of(node.name)
            name = min(group & given, default=min(group) + "Axis")
            names[node] = {"axis_name": "" if name == DEFAULT_AXIS else name}
    return names


def _lacking(node: Node) -> str | None:
    if node.op.name not in PAYLOADS:
        return node.op.name
    if isinstance(node.op, Convolution) and node.op.groups > 1:
        return "Convolution with groups"
    return None


def _fields(node: Node) -> Fields:
    """Work out the fields that differ from the attribute of their name, or have none."""
    op = node.op
    layout = {"image_layout": "CHW"}
    match op:
        case InputValue():
            return {"axes": (op.dynamic_axis,)}
        case LearnableParameter():
            return {"shape": node.dims or (1,), "matrix": _matrix(node)}
        case Mean():
            return {"computed": node.value is not None, "matrix": _matrix(node)}
        case PastValue():
            return {"shape": node.dims}
        case Slice():
            strides = op.stride * len(op.axis) if len(op.stride) == 1 else op.stride
            lengths = (end - begin for begin, end in zip(op.begin_index, op.end_index))
            return {"ranges": list(zip(op.begin_index, lengths, op.axis, strides))}
        case ReduceElements() if op.keep_dimensions is None:
            return {"keep_dimensions": not {WHOLE_SAMPLE, WHOLE_MINIBATCH} & set(op.axis)}
        case BatchNormalization():
            count = _matrix(node.inputs[5]).item()
            return layout | {"count": int(count) if 0 < count < 2**63 else 0}
        case Windowed():
            return layout | _window_fields(node, op)
    return layout


def _window_fields(node: Node, op: Windowed) -> Fields:
    """Spell out each window setting for every axis of the image, as CNTK stores them."""
    windows = op.windows(node)
    axes = range(len(windows))
    fields: Fields = {
        "kernel_shape": [window.kernel for window in windows],
        "stride_shape": [window.stride for window in windows],
        "dim_dilation": [window.dilation for window in windows],
        "dim_sharing": [True for _ in axes],
        "dim_padding": [op.along(axis, op.dim_padding, False) for axis in axes],
        "dim_pad_lower": [op.along(axis, op.dim_pad_lower, 0) for axis in axes],
        "dim_pad_upper": [op.along(axis, op.dim_pad_upper, 0) for axis in axes],
    }
    if isinstance(op, Convolution):
        return fields | {"map_count": (op.maps,), "dim_sharing": op.shares(windows)}
    return fields | {"pool": vars(op).get("pool", "max").lower()}


def _matrix(node: Node) -> np.ndarray:
    """Return the value as `[columns, rows]`, with CNTK's first axis as the rows; zeros if not yet computed."""
    value = np.zeros(node.array_shape) if node.value is None else node.value
    return np.reshape(value, (-1, node.dims[0] if node.dims else 1))
