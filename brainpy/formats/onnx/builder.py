"""Building an ONNX graph one operator at a time.

A node's value is `[rows, *array_shape]` on a dynamic axis, and `array_shape` otherwise. Shapes write -1 for the rows.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from brainpy.graph.node import Node

FLOAT, DOUBLE, INTEGER, BOOLEAN = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT64, TensorProto.BOOL


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    shape: tuple[int, ...] | None = None
    array: np.ndarray | None = None
    """For a constant, which is rearranged here and not by the runtime."""
    origin: Tensor | None = None
    """What it is a reshape of."""
    indices: Tensor | None = None
    """`[rows]`: for one-hot rows, the place of each 1."""


Operand = Tensor | float | Sequence[int] | np.ndarray | None
"""Python's floats become 32-bit constants and its integers 64-bit ones; None skips an optional input."""


def rows_shape(node: Node) -> tuple[int, ...]:
    """Return `(-1, *array_shape)`. A value without a dynamic axis then has one row."""
    return (-1, *node.array_shape)


def value_shape(node: Node) -> tuple[int, ...]:
    return rows_shape(node) if node.axis else node.array_shape


@dataclass
class Builder:
    """The operators of one graph. A loop's body shares its names and constants with the graph around it."""

    scope: str = ""
    """The name of the node being exported, which its tensors' names start with."""
    operators: list[onnx.NodeProto] = field(default_factory=list)
    names: Counter[str] = field(default_factory=Counter)
    constants: dict[str, np.ndarray] = field(default_factory=dict)
    derived: dict[Any, Tensor] = field(default_factory=dict)
    rearrangements: dict[str, onnx.NodeProto] = field(default_factory=dict)
    """For each constant that is a reshape or transpose of another, the operator that would make it."""
    free_sizes: dict[int, Tensor] = field(default_factory=dict)
    """For each prime that stands for a size known only at run time, that size as `[1]`. Shapes hold multiples of it."""

    def body(self) -> Builder:
        return replace(self, operators=[])

    def name(self, wanted: str) -> str:
        name = wanted
        while name in self.names:
            self.names[wanted] += 1
            name = f"{wanted}_{self.names[wanted]}"
        self.names[name] = 0
        return name

    def constant(self, value: Any, name: str = "constant") -> Tensor:
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" and array.size else np.int64, copy=False)
        tensor = Tensor(self.name(name), array.shape, array)
        self.constants[tensor.name] = array
        return tensor

    def op(self, operator: str, *inputs: Operand, shape: tuple[int, ...] | None = None, **attributes: Any) -> Tensor:
        return Tensor(self.several(operator, 1, *inputs, **attributes)[0].name, shape)

    def several(self, operator: str, count: int, *inputs: Operand, **attributes: Any) -> list[Tensor]:
        """Add an operator with `count` outputs."""
        outputs = [self.name(f"{self.scope}/{operator}") for _ in range(count)]
        self.operators.append(
            helper.make_node(operator, [*map(self._input, inputs)], outputs, outputs[0], **attributes)
        )
        return [Tensor(name) for name in outputs]

    def publish(self, x: Tensor, name: str) -> None:
        """Give a tensor a name that was set aside for a graph's output."""
        self.operators.append(helper.make_node("Identity", [x.name], [name]))

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        shape = tuple(shape)
        if x.shape == shape:
            return x
        origin = x.origin or x
        if origin.shape == shape:
            return origin
        if origin.array is None:
            return Tensor(self.op("Reshape", origin, shape).name, shape, origin=origin)
        reshaped = self._rearranged(origin, origin.array.reshape(shape), "Reshape", shape)
        return Tensor(reshaped.name, reshaped.shape, reshaped.array, origin)

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        if x.array is not None:
            return self._rearranged(x, x.array.transpose(order), "Transpose", perm=tuple(order))
        return self.op("Transpose", x, perm=order)

    def cast(self, x: Tensor, element: int = FLOAT) -> Tensor:
        return self.op("Cast", x, to=element, shape=x.shape)

    def join(self, *sizes: Operand) -> Tensor:
        """Concatenate vectors of sizes into a shape."""
        return self.op("Concat", *sizes, axis=0)

    def declare(self, name: str, element: int, shape: Sequence[int | str | None]) -> onnx.ValueInfoProto:
        free = [size for size in shape if isinstance(size, int) and any(size % each == 0 for each in self.free_sizes)]
        return helper.make_tensor_value_info(name, element, [None if size in free else size for size in shape])

    def used(self, outputs: Iterable[str]) -> tuple[list[onnx.NodeProto], set[str]]:
        """Find the operators that the outputs need, and every tensor that those read."""
        needed, kept = set(outputs), []
        for operator in reversed(self.operators):
            if needed.intersection(operator.output):
                kept.append(operator)
                needed.update(_reads(operator))
        return kept[::-1], needed

    def stored(self, needed: set[str]) -> tuple[dict[str, np.ndarray], list[onnx.NodeProto]]:
        """Choose the arrays that the file holds, and the operators that make the other needed constants from them.

        A parameter that is used in one arrangement is stored in that. One that is used in several is stored once.
        """
        origins: dict[str, str] = {}
        for name, operator in self.rearrangements.items():
            origins[name] = origins.get(operator.input[0], operator.input[0])
        uses = Counter(origins.get(name, name) for name in needed)
        shared = [operator for name, operator in self.rearrangements.items() if uses[origins[name]] > 1]
        operators, needed = Builder(operators=shared).used(needed)
        needed -= {operator.output[0] for operator in operators}
        return {name: array for name, array in self.constants.items() if name in needed}, operators

    def _rearranged(
        self, source: Tensor, array: np.ndarray, operator: str, *inputs: Operand, **attributes: Any
    ) -> Tensor:
        """Add the constant `array`, which is what the operator makes of the constant `source`."""
        key = (source.name, operator, inputs, *attributes.values())
        if key not in self.derived:
            name = self.derived.setdefault(key, self.constant(array, source.name)).name
            self.rearrangements[name] = helper.make_node(
                operator, [source.name, *map(self._input, inputs)], [name], **attributes
            )
        return self.derived[key]

    def _input(self, operand: Operand) -> str:
        if operand is None or isinstance(operand, Tensor):
            return operand.name if operand else ""
        array = np.asarray(operand)
        for prime, size in self.free_sizes.items():
            if array.dtype.kind == "i" and array.ndim == 1 and (free := (array > 0) & (array % prime == 0)).any():
                factors = self.op("Add", self.op("Mul", size, free.astype(int)), 1 - free)
                return self.op("Mul", np.where(free, array // prime, array), factors).name
        key = (array.dtype.kind, array.shape, array.tobytes())
        if key not in self.derived:
            self.derived[key] = self.constant(array)
        return self.derived[key].name


def _reads(operator: onnx.NodeProto) -> Iterator[str]:
    yield from operator.input
    for attribute in operator.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)
