"""Keeping small parameters end to end in one array, which the learner updates as one.

A deep network has hundreds. Each would need kernels of its own, which take longer to compile and load than to run.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any

from brainpy.graph.node import Node
from brainpy.training.learner import Arrays, Learner, State


def flatten(arrays: Sequence[Any]) -> Any:
    """Lay NumPy's or JAX's arrays end to end."""
    return arrays[0].__array_namespace__().concatenate([array.ravel() for array in arrays])


def unflatten(flat: Any, shapes: Collection[tuple[int, ...]]) -> list[Any]:
    """Undo `flatten`."""
    end = 0
    return [flat[end : (end := end + math.prod(shape))].reshape(shape) for shape in shapes]


class FlatParameters:
    """Groups of these parameters that the learner treats alike. A group's array has the name of its first one."""

    def __init__(self, nodes: Sequence[Node], learner: Learner) -> None:
        groups: dict[str, dict[str, tuple[int, ...]]] = {}
        # A scalar's learner state could not be told from the rule's own scalars.
        for node in (node for node in nodes if node.dims and learner.is_elementwise):
            first = next((name for name in groups if learner.treats_alike(name, node.name)), node.name)
            groups.setdefault(first, {})[node.name] = node.array_shape
        self._groups = {first: shapes for first, shapes in groups.items() if len(shapes) > 1}

    def join(self, arrays: Arrays) -> Arrays:
        """Put one array in the place of each group's parameters, or of their gradients."""
        arrays = dict(arrays)
        for first, shapes in self._groups.items():
            arrays[first] = flatten([arrays.pop(name) for name in shapes])
        return arrays

    def split(self, arrays: Arrays) -> Arrays:
        """Undo `join`."""
        arrays = dict(arrays)
        for first, shapes in self._groups.items():
            arrays.update(zip(shapes, unflatten(arrays[first], shapes.values())))
        return arrays

    def join_state(self, state: State) -> State:
        """Join the learner's state too. Its scalars count steps or samples, and so are the same for all parameters."""
        learner = dict(state.learner)
        for first, shapes in self._groups.items():
            each = [learner.pop(name) for name in shapes]
            learner[first] = {key: flatten([one[key] for one in each]) if x.ndim else x for key, x in each[0].items()}
        return State(self.join(state.parameters), learner, state.workers)

    def split_state(self, state: State) -> State:
        """Undo `join_state`, for a state that may lack the learner's."""
        learner = dict(state.learner)
        for first, shapes in self._groups.items() if learner else ():
            cut = {k: unflatten(x, shapes.values()) if x.ndim else [x] * len(shapes) for k, x in learner[first].items()}
            learner.update({name: {key: cut[key][index] for key in cut} for index, name in enumerate(shapes)})
        return State(self.split(state.parameters), learner, state.workers)
