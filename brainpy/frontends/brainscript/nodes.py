"""Makes graph nodes for `new ComputationNode`, attaches the inputs of delays, and reads the members of a node."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any, get_origin

from brainpy import ops
from brainpy.errors import CLOSE_MISS, BrainpyError, Note, nearest, suggest
from brainpy.frontends import MAX_NODES, BuildSettings, Seeds
from brainpy.frontends.brainscript.arguments import Request, expect, flatten, placed
from brainpy.frontends.brainscript.machine import Machine
from brainpy.frontends.brainscript.starts import is_stored_tensor
from brainpy.frontends.brainscript.syntax import Place, span_of
from brainpy.frontends.brainscript.values import Array, Closure, Evaluation, RecordValue, describe, extend_path
from brainpy.graph.edit import breadth_first
from brainpy.graph.infer import infer, infer_partial
from brainpy.graph.node import GROUPS, INFERRED, Node, Op, Shape, is_known
from brainpy.ops.leaves import DynamicAxis, LearnableParameter
from brainpy.ops.shapes import RowStack
from brainpy.schema import Converter, alternatives, fields_of, is_optional

TAGS = {group: group for group in GROUPS} | {"criteria": "criterion", "eval": "evaluation"}
EXTENSION_KEYS = {
    "rate", "rescale", "wholeSamples", "vocabularyPath", "stride", "permutation", "groups", "keepDimensions",
    "beforeFreezing", "formatting", "initFromTensor", "initTransposed", "initSlice",
}  # fmt: skip
"""CNTK does not read these, so a user's variable that happens to have such a name must not be taken for one."""
SPELLINGS = {
    "shape": "dims", "kernelShape": "kernelDims", "strideShape": "stride", "dimPadding": "pad",
    "dimPadLower": "lowerPad", "dimPadUpper": "upperPad", "dimDilation": "dilation", "mapCount": "mapDims",
}  # fmt: skip
"""What the library's functions call some keys, for messages."""


@dataclasses.dataclass
class _AttributeConverter(Converter):
    what: str

    def scalar(self, value: Any, kind: type) -> Any:
        return expect(value, kind, self.what)

    def mismatch(self, value: Any, annotation: Any) -> BrainpyError:
        return BrainpyError(f"{self.what} cannot be {describe(value)}")


def _refuse_misspelt_keys(operation: type[Op], record: RecordValue) -> None:
    """Refuse a member that nothing has read, if it resembles an attribute that would silently keep its default.

    Only a close miss counts, since a record may also hold helpers, and keys that only tune CNTK.
    """
    absent = {field.key for field in fields_of(operation).values()} - record.members.keys()
    for name, member in record.members.items():
        if member.compute and name != "inputs" and (meant := nearest(name, absent, CLOSE_MISS)):
            message = f"the operation {operation.name} has no attribute '{name}'"
            raise BrainpyError(message, span_of(member.place), f"did you mean '{meant}'?")


class NodeFactory:
    """Makes the nodes of one script, gives them their seeds, and remembers the delays that still lack inputs."""

    def __init__(self, settings: BuildSettings, seeds: Seeds) -> None:
        self.machine = Machine()
        self.settings = settings
        self.seeds = seeds
        self.axis_nodes: dict[Node, Node] = {}
        """The `DynamicAxis` of an input. Graphs refer to it by name, which is final only in a network."""
        self.written: set[Node] = set()
        """The nodes whose attributes the script states, as against loaded ones."""
        self._postponed: dict[Node, Request] = {}
        self._count = 0

    def admit(self, node: Node) -> Node:
        """Count a new node against the limit."""
        self._count += 1
        if self._count > MAX_NODES:
            raise BrainpyError(f"the script makes more than {MAX_NODES:,} nodes", node.span)
        return node

    def add(self, op: Op, inputs: list[Node], name: str, site: Place | None) -> Node:
        return self.admit(Node(op, inputs, name, span_of(site)))

    def constant(self, value: float, shape: Shape, name: str, site: Place | None) -> Node:
        return self.add(LearnableParameter(shape=shape, learning_rate_multiplier=0.0, init_value=value), [], name, site)

    def construct(self, request: Request) -> Evaluation:
        """Evaluate `new ComputationNode`. Attributes come first, then the seed, then the inputs from left to right."""
        operation = ops.operation((yield from request.get("operation", str)))
        fields = yield from self._attributes(operation, request)
        axis = fields.get("dynamic_axis")
        if isinstance(axis, Node):
            fields["dynamic_axis"] = axis.name
        if operation.is_input and fields.get("shape") == (INFERRED,):
            fields["shape"] = self.settings.input_shape(request.path)
        op = operation(**fields)
        if isinstance(op, LearnableParameter) and op.is_random:
            seed = self.seeds.draw() if op.takes_seed else self.seeds.vary(op.random_seed)
            op = dataclasses.replace(op, random_seed=seed)
        inputs = [] if op.delay else (yield from self._inputs(op, request))
        node = self.add(op, inputs, request.path, request.site)
        self.written.add(node)
        if op.delay:
            self._postponed[node] = request
        if isinstance(axis, Node):
            self.axis_nodes[node] = axis
        if tag := (yield from request.optional("tag", str, "")):
            if tag not in TAGS:
                raise BrainpyError(f"unknown tag '{tag}'", hint=suggest(tag, GROUPS))
            node.tags = (TAGS[tag],)
        if not request.from_library:
            _refuse_misspelt_keys(operation, request.record)
        return node

    def _attributes(self, operation: type[Op], request: Request) -> Evaluation:
        fields: dict[str, Any] = {}
        stored: dict[str, Any] = {}
        for field in fields_of(operation).values():
            key = field.key
            inherited = request.from_library or key not in EXTENSION_KEYS
            thunk = request.record.find(key) if inherited else request.record.members.get(key)
            if thunk is None:
                if field.required:
                    raise BrainpyError(f"the operation {operation.name} needs '{key}'")
                continue
            value = yield thunk
            what = f"'{SPELLINGS.get(key, key) if request.from_library else key}'"
            if key == "dynamicAxis" and isinstance(value, Node | Closure):
                if not (isinstance(value, Node) and isinstance(value.op, DynamicAxis)):
                    hint = "write axis = DynamicAxis (), and give dynamicAxis = axis to each input on it"
                    shown = f"'{value.name}'" if isinstance(value, Node) else describe(value)
                    raise BrainpyError(f"'dynamicAxis' must be a DynamicAxis, but {shown} is not", hint=hint)
                fields[field.name] = value
                continue
            if key == "init" and is_stored_tensor(value):
                stored = yield from self._attributes_of_tensor(value)
                continue
            if key == "formatting" and isinstance(value, RecordValue):
                fields[field.name] = ()
                for name, member in sorted(value.members.items()):
                    fields[field.name] += (f"{name}={(yield member)}",)
                continue
            if is_optional(field.annotation) and (value == "" or (isinstance(value, Array) and not value.elements)):
                value = None
            elif get_origin(alternatives(field.annotation)[0]) is tuple:
                value = yield from flatten(self.machine, value, what)
            fields[field.name] = _AttributeConverter(what).convert(value, field.annotation)
        if stored and fields.get("init_from_file_path"):
            raise BrainpyError("initFromFilePath would be ignored, because init is a StoredTensor")
        return fields | stored

    def _attributes_of_tensor(self, tensor: RecordValue) -> Evaluation:
        """Read what `StoredTensor` gives, a record of some attributes of a parameter."""
        fields = {}
        for field in fields_of(LearnableParameter).values():
            if member := tensor.members.get(field.key):
                what, value = "an argument of StoredTensor", (yield member)
                if isinstance(value, Array):
                    value = yield from flatten(self.machine, value, what)
                fields[field.name] = _AttributeConverter(what).convert(value, field.annotation)
        return fields

    def _inputs(self, op: Op, request: Request) -> Evaluation:
        if op.arity[1] == 0:
            return []
        given = yield from request.get("inputs")
        inputs = []
        for index, element in enumerate(given.elements if isinstance(given, Array) else [given]):
            value = yield element
            if isinstance(value, float | bool) and not isinstance(op, RowStack):
                name = extend_path(request.path, f"inputs.arr[{index}].res")
                value = self.constant(float(value), (1, 1), name, request.site)
            inputs.append(expect(value, Node, f"input {index + 1} of {op.name}"))
        return inputs

    def attach(self, node: Node) -> Evaluation:
        """Evaluate the inputs of a delay, if that is still to do."""
        self.machine.charge(1)
        if request := self._postponed.get(node):
            node.inputs = yield from placed(self._inputs(node.op, request), request.site)
            self._postponed.pop(node, None)

    def attach_all(self, roots: Iterable[Node], skip: Callable[[Node], bool] = lambda node: False) -> Evaluation:
        """Complete the graph under the roots, breadth first, but not under the nodes to skip."""
        for node in breadth_first(roots, lambda node: () if skip(node) else node.inputs):
            if not skip(node):
                yield from self.attach(node)

    def member(self, node: Node, name: str) -> Evaluation:
        if name == "name":
            return node.name
        if name == "operation":
            return node.op.name
        if name in ("inputs", f"{node.op.name}Args"):
            yield from self.attach(node)
            return Array.of(node.inputs)
        if name not in ("dim", "dims"):
            hint = suggest(name, ("name", "operation", "inputs", "dim", "dims"))
            raise BrainpyError(f"a node has no member '{name}'", hint=hint)
        # Without its input, a delay of unstated shape would leave the inference to guess.
        yield from self.attach_all([node], lambda n: is_known(n.op.stated_shape if n.op.delay else n.shape))
        if not is_known(infer_partial(node)):
            yield from self.attach_all([node])
            try:
                infer([node])
            except BrainpyError as error:
                notes = [Note(error.message, error.span), *error.notes]
                message = f"the dimensions of '{node.name}' are not known yet"
                raise BrainpyError(message, None, error.hint, notes) from None
        return Array.of(map(float, node.dims)) if name == "dims" else math.prod(map(float, node.dims), start=1.0)
