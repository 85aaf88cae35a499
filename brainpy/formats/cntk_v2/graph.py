"""Reading a v2 file into an ordinary graph: blocks are inlined, and nodes get the names that users gave."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from brainpy.errors import BrainpyError
from brainpy.formats.assemble import BATCH_ONLY_AXIS, DamagedError, infer_available, unsupported
from brainpy.formats.cntk_v2.functions import CONVERTERS, NAMES, PrimitiveCall, ShapeNeeded
from brainpy.formats.cntk_v2.messages import Axis, Dictionary, SparseArray, parse
from brainpy.formats.cntk_v2.sequences import reduced_unpacked
from brainpy.graph.edit import unique_name
from brainpy.graph.infer import infer_nodes
from brainpy.graph.node import GROUPS, INFERRED, Network, Node, Op, Shape, is_known, reachable
from brainpy.ops.build import apply
from brainpy.ops.free_axes import FreeInput
from brainpy.ops.imported import Unavailable
from brainpy.ops.leaves import DynamicAxis, InputValue, LearnableParameter, SparseInputValue
from brainpy.ops.sequences import PastValue

INPUT, PARAMETER, CONSTANT, PLACEHOLDER = 0, 2, 3, 4
"""The kinds of variable."""
UNKNOWN_SHAPE = (-2,)
DOUBLE = 2
"""A variable's `data_type` in double precision."""
UNKNOWN_AXES = "UnknownAxes"
DEFAULT_SEQUENCE_AXIS = "defaultDynamicAxis"
OUTPUT = "_Output_"


def decode(content: bytes) -> Network:
    """Read the file's network."""
    top = parse(content)
    if top.field("type", str, "") != "CompositeFunction":
        raise BrainpyError(
            "it is a CNTK dictionary but not a model",
            hint="if it is a trainer's checkpoint (.ckp), name the model beside it instead",
        )
    return _NetworkBuilder(_File(top)).network()


def _kind(function: Dictionary) -> str:
    if function.get("type") == "UserDefinedFunction":
        return "UserFunction"
    code = function.field("op", int)
    return NAMES.get(code, f"operation {code}")


def _output_count(function: Dictionary) -> int:
    match _kind(function):
        case "Combine":
            return len(function.items_of("inputs", str))
        case "UnpackSequence":
            return 2 - function.field("attributes", Dictionary).field("sequenceUnpackSuppressMaskOutput", bool)
        case "TopK":
            return 2
    return 1


class _File:
    """The variables and functions by uid."""

    def __init__(self, top: Dictionary) -> None:
        self.root = top.field("root", str)
        variables = top.items_of("inputs", Dictionary)
        self.stated_shapes = {v.field("uid", str): v.field("shape", tuple) for v in variables}
        self.functions = {f.field("uid", str): f for f in top.items_of("primitive_functions", Dictionary)}
        self.bound: dict[str, str] = {}
        for function in self.functions.values():
            if _kind(function) == "Block":
                keys, values = (f"block_function_composite_arguments_map_{part}" for part in ("keys", "values"))
                self.bound.update(zip(function.items_of(keys, str), function.items_of(values, str)))
        self.leaves = {v["uid"]: v for v in variables if self._is_leaf(v["uid"], v.field("kind", int))}

    def _is_leaf(self, uid: str, kind: int) -> bool:
        """Tell whether a variable is a leaf. A placeholder is, unless it is a block's argument or closes a loop."""
        is_open = kind == PLACEHOLDER and uid not in self.bound and OUTPUT not in uid
        return is_open or kind in (INPUT, PARAMETER, CONSTANT)

    def function(self, uid: str) -> Dictionary:
        if uid not in self.functions:
            raise DamagedError(f"it refers to '{uid}', which is not in the file")
        return self.functions[uid]

    def producer(self, uid: str) -> tuple[Dictionary, int]:
        """Find the function that has this output, and which of its outputs it is."""
        function, _, index = uid.rpartition(OUTPUT)
        if not (index.isdecimal() and len(index) < 10):
            raise DamagedError(f"it refers to '{uid}', which is not in the file")
        return self.function(function), int(index)

    def resolve(self, uid: str) -> str:
        """Find the leaf or the output that a uid stands for, through blocks' arguments and `Combine`."""
        for _ in range(len(self.bound) + len(self.functions) + 1):
            if uid in self.bound:
                uid = self.bound[uid]
                continue
            if uid in self.leaves:
                return uid
            function, index = self.producer(uid)
            if _kind(function) != "Combine" or index >= len(function.items_of("inputs", str)):
                return uid
            uid = function["inputs"][index]
        raise DamagedError(f"'{uid}' stands for itself")

    def outputs(self) -> list[str]:
        function = self.function(self.root)
        for _ in self.functions:
            if _kind(function) == "Block":
                function = self.function(self.body(function))
        return [self.resolve(f"{self.root}{OUTPUT}{index}") for index in range(_output_count(function))]

    def body(self, block: Dictionary) -> str:
        return block.field("block_function_composite", Dictionary).field("root", str)

    def outside_blocks(self) -> set[str]:
        """Collect the uids of the functions that lie in no block's body."""
        found, pending = {self.root}, [self.root]
        while pending:
            for uid in self.function(pending.pop()).items_of("inputs", str):
                function = uid.rpartition(OUTPUT)[0]
                if function in self.functions and function not in found:
                    found.add(function)
                    pending.append(function)
        return found


@dataclass(frozen=True)
class _Deferred(Op):
    """Stands in during a first inference for a function whose converter needs the shapes of its operands."""

    build: Callable[[list[Node]], Node]

    name = "function"
    arity = (0, None)

    def infer(self, node: Node) -> Shape | None:
        if not all(is_known(source.shape) for source in node.inputs):
            return None
        root = self.build(node.inputs)
        parts = reachable([root], lambda part: [source for source in part.inputs if source not in node.inputs])
        for part in parts:
            part.name = node.name  # a `Where` needs one for its axis
        infer_nodes(parts)
        return root.shape


class _NetworkBuilder:
    def __init__(self, file: _File) -> None:
        self.file = file
        self.nodes: dict[str, Node] = {}
        self.pending: list[str] = []

    def network(self) -> Network:
        outputs = list(dict.fromkeys(self._node(uid) for uid in self.file.outputs()))
        while self.pending:
            uid = self.pending.pop()
            if uid in self.file.leaves:
                self._leaf(self.nodes[uid], self.file.leaves[uid])
            else:
                self._function(self.nodes[uid], *self.file.producer(uid))
        inputs = [node for node in reachable(outputs) if node.op.is_input]
        axes = self._declare_axes(inputs)
        taken = self._name(outputs, axes)
        nodes = self._name_parts(outputs, taken)
        infer_available(nodes)
        for node in nodes:
            if isinstance(node.op, _Deferred):
                self._build(node, node.op.build)
        nodes = self._name_parts(nodes, taken)
        is_double = any(leaf.field("data_type", int, 0) == DOUBLE for leaf in self.file.leaves.values())
        groups = {group: {"feature": inputs, "output": outputs}.get(group, []) for group in GROUPS}
        return Network(axes + nodes, groups, np.dtype(np.float64 if is_double else np.float32))

    def _node(self, uid: str) -> Node:
        """Return the node for a uid. It is filled in later, which lets loops close."""
        uid = self.file.resolve(uid)
        if uid not in self.nodes:
            self.nodes[uid] = apply("Pass")
            self.pending.append(uid)
        return self.nodes[uid]

    def _leaf(self, node: Node, variable: Dictionary) -> None:
        shape, is_input = variable.field("shape", tuple), variable["kind"] in (INPUT, PLACEHOLDER)
        is_fixed = min(shape, default=1) > 0
        if shape == UNKNOWN_SHAPE or not (is_fixed or is_input):
            raise BrainpyError(
                f"'{variable.field('name', str, '') or variable['uid']}' has no shape yet",
                hint="in CNTK, apply the model to an input_variable and save the result",
            )
        if is_input:
            axes = variable.items_of("dynamic_axis", Axis)
            axis = next((axis.name for axis in axes if axis.ordered), BATCH_ONLY_AXIS)
            if any(axis.name == UNKNOWN_AXES for axis in axes):
                axis = DEFAULT_SEQUENCE_AXIS
            kind = FreeInput if not is_fixed else SparseInputValue if variable.get("is_sparse") is True else InputValue
            node.op = kind(tuple(max(size, INFERRED) for size in shape), axis)
        elif isinstance(variable.get("value"), SparseArray):
            node.op = Unavailable("it needs a sparse array, which brainpy does not read")
        else:
            node.op = LearnableParameter(shape, learning_rate_multiplier=float(variable["kind"] == PARAMETER))
            node.value = variable.field("value", np.ndarray)

    def _function(self, node: Node, function: Dictionary, index: int) -> None:
        kind, uids = _kind(function), function.items_of("inputs", str)
        if kind == "Block":
            node.inputs = [self._node(f"{self.file.body(function)}{OUTPUT}{index}")]
            return
        if kind not in CONVERTERS or index >= _output_count(function):
            node.op, node.inputs = unsupported(kind), [self._node(uid) for uid in uids]
            return
        call = partial(PrimitiveCall, kind, function.field("attributes", Dictionary), index)
        if kind == "ReduceElements" and (unpack := self._unpacking(uids)):
            unpack_call = partial(PrimitiveCall, "UnpackSequence", unpack.field("attributes", Dictionary), 0)
            node.inputs = [self._node(uid) for uid in unpack.items_of("inputs", str)]
            self._build(node, lambda inputs: reduced_unpacked(unpack_call(inputs), call(inputs)))
            return
        node.inputs = [self._node(uid) for uid in uids]
        stated = self.file.stated_shapes.get(uids[0], ()) if uids else ()
        self._build(node, lambda inputs: CONVERTERS[kind](call(inputs)))
        if isinstance(node.op, PastValue) and min(stated, default=0) > 0:
            node.op = replace(node.op, shape=stated)

    def _unpacking(self, uids: list[str]) -> Dictionary | None:
        """Find the `UnpackSequence` whose values are the only operand, if there is one."""
        if len(uids) != 1 or (uid := self.file.resolve(uids[0])) in self.file.leaves:
            return None
        function, index = self.file.producer(uid)
        return function if _kind(function) == "UnpackSequence" and not index else None

    def _build(self, node: Node, build: Callable[[list[Node]], Node]) -> None:
        try:
            root = build(node.inputs)
        except ShapeNeeded:
            node.op = _Deferred(build)
        except DamagedError:
            raise
        except BrainpyError as error:
            node.op = Unavailable(error.message)
        else:
            node.op, node.inputs = root.op, root.inputs

    def _declare_axes(self, inputs: list[Node]) -> list[Node]:
        """Put inputs on the default axis where the file does, or has no sequences at all; return the other axes."""
        declared = {node: node.op for node in inputs if isinstance(node.op, InputValue)}
        names = dict.fromkeys(op.dynamic_axis for op in declared.values())
        default = BATCH_ONLY_AXIS if list(names) == [BATCH_ONLY_AXIS] else DEFAULT_SEQUENCE_AXIS
        for node, op in declared.items():
            if op.dynamic_axis == default:
                node.op = replace(op, dynamic_axis="")
        return [Node(DynamicAxis(), name=name) for name in names if name != default]

    def _name(self, outputs: list[Node], axes: list[Node]) -> set[str]:
        """Give each name to the one node that a user most likely means by it, and the other nodes their uids."""
        outside = self.file.outside_blocks()
        claims = []
        for uid, node in self.nodes.items():
            entry, index = (self.file.leaves[uid], 0) if uid in self.file.leaves else self.file.producer(uid)
            merits = [node.op.is_input, node in outputs, entry["uid"] in outside, uid in self.file.leaves]
            rank = [*merits, True].index(True)
            claims.append((rank, "" if index else entry.field("name", str, ""), uid if index else entry["uid"], node))
        rivals = Counter((rank, name.lower()) for rank, name, _, _ in claims)
        taken = {axis.name.lower() for axis in axes}
        for rank, name, uid, node in sorted(claims, key=lambda claim: claim[0]):
            is_free = name and rivals[rank, name.lower()] == 1 and name.lower() not in taken
            node.name = unique_name(name if is_free else uid, taken)
        return taken

    def _name_parts(self, roots: list[Node], taken: set[str]) -> list[Node]:
        """Name the nodes that converters made after their consumers, and list all nodes under the roots."""
        nodes = reachable(roots)
        for node in reversed(nodes):
            for source in node.inputs:
                source.name = source.name or unique_name(f"{node.name}.{source.op.name}", taken)
        return nodes
