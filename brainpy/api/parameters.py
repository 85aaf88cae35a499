"""A model's stored arrays by name."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from brainpy.api.inputs import check_type
from brainpy.errors import BrainpyError, suggest
from brainpy.graph.node import Network, Node, show_shape, state_nodes


class UnknownParameter(BrainpyError, KeyError):
    """A name that no parameter has."""


class Parameters(Mapping[str, np.ndarray]):
    """Weights, fixed tables and statistics, with CNTK's axes in reverse: `[150 x 943]` is an array `(943, 150)`.

    The arrays are read-only, since the device holds a copy. Assign a new one to change a parameter.
    """

    def __init__(self, network: Network, changed: Callable[[Node], None]) -> None:
        self._dtype = network.dtype
        self._changed = changed
        state = state_nodes(network.nodes)
        self._nodes = {node.name.lower(): node for node in network.nodes if node in state or _is_listed(node)}

    @property
    def learnable(self) -> dict[str, np.ndarray]:
        """Those that training changes by their gradients."""
        return {node.name: self[node.name] for node in self._nodes.values() if node.op.learnable}

    def update(self, values: Mapping[str, ArrayLike]) -> None:
        """Assign several, or none if one does not fit."""
        check_type("values", values, Mapping, "a dict of arrays by name")
        checked = {(node := self._node(name)): self._checked(node, value) for name, value in values.items()}
        for node, value in checked.items():
            node.value = value
            self._changed(node)

    def __setitem__(self, name: str, value: ArrayLike) -> None:
        self.update({name: value})

    def __getitem__(self, name: str) -> np.ndarray:
        node = self._node(name)
        if node.value is None:
            raise UnknownParameter(f"'{name}' is computed from the training data, and has no value yet")
        view = np.asarray(node.value).view()
        view.flags.writeable = False
        return view

    def __iter__(self) -> Iterator[str]:
        return (node.name for node in self._nodes.values() if node.value is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"Parameters({', '.join(f'{name}: {value.shape}' for name, value in self.items())})"

    def _node(self, name: Any) -> Node:
        if node := self._nodes.get(str(name).lower()):
            return node
        raise UnknownParameter(f"the model has no parameter '{name}'", hint=suggest(str(name), self))

    def _checked(self, node: Node, value: ArrayLike) -> np.ndarray:
        try:
            array = np.array(value, self._dtype, order="C")
        except TypeError, ValueError:
            raise BrainpyError(f"the parameter '{node.name}' must be given an array of numbers") from None
        if array.shape != node.array_shape:
            raise BrainpyError(
                f"the parameter '{node.name}' has shape {node.array_shape}, but was given {array.shape}",
                hint=f"arrays have CNTK's axes, here {show_shape(node.dims)}, in reverse",
            )
        if not np.isfinite(array).all():
            raise BrainpyError(f"the parameter '{node.name}' was given a NaN or an infinity")
        return array


def _is_listed(node: Node) -> bool:
    """Leave out the numbers that were merely written in an expression."""
    if node.value is None:
        return node.op.precomputed
    return node.op.learnable or node.value.size > 1 or node.name.isidentifier()
