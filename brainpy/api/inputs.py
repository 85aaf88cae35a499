"""Reading what Python callers give: arguments, and arrays or lists for a network's inputs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from brainpy.data.minibatch import check_equal_lengths
from brainpy.errors import BrainpyError, suggest
from brainpy.graph.analysis import is_sequential, single_step_axes
from brainpy.graph.node import Network, Node, reachable

RAGGED = -1
"""In a shape, the number of steps of sequences that differ in it."""


def check_type(name: str, value: Any, kind: Any, wanted: str) -> None:
    """Refuse an argument that is not an instance of `kind`, which `wanted` puts in words."""
    if not isinstance(value, kind):
        raise BrainpyError(f"{name} must be {wanted}, not {type(value).__name__}")


def checked_path(name: str, value: Any) -> Path:
    check_type(name, value, str | os.PathLike, "a file's name, as a string or a Path")
    return Path(os.fsdecode(value))


@dataclass(frozen=True)
class Indices:
    """Marks whole numbers as the indices of one-hot samples, where their shape would fit dense samples too."""

    data: Any


@dataclass(slots=True)
class InputData:
    """One input's data, once it is known how it is meant."""

    samples: Any
    """`[samples]` of indices, or `[samples, elements]`; a NumPy array unless it is being traced."""
    lengths: np.ndarray
    rank: int
    """The axes that the caller had around a sample: none, samples or steps, or sequences and steps."""
    listed: bool
    """Whether it came as a list, not as one array."""


class Signature:
    """The inputs that some outputs need, and how both are arranged."""

    def __init__(self, network: Network, outputs: Sequence[Node]) -> None:
        self.network = network
        computed = reachable(outputs, lambda node: node.inputs if node.value is None else ())
        self.inputs = {node.name: node for node in computed if node.op.is_input}
        self.sequential = is_sequential(outputs)
        """Whether the steps of a sequence affect each other."""
        single = single_step_axes(outputs)
        self.single_step = [node.axis in single for node in outputs]
        """For each output, whether it has one sample a sequence, so that it is given without an axis of steps."""

    def read(self, data: Any) -> dict[str, InputData]:
        named = self._by_name(data)
        given = {name: self._read_one(node, named[name]) for name, node in self.inputs.items()}
        self._check_lengths(given)
        return given

    def _by_name(self, data: Any) -> Mapping[str, Any]:
        needed = ", ".join(self.inputs) or "none"
        if data is not None and not isinstance(data, Mapping):
            if len(self.inputs) != 1:
                raise BrainpyError(f"the inputs needed are: {needed}", hint="give a dict with the data for each")
            return dict.fromkeys(self.inputs, data)
        named = {name if name in self.inputs else self._input_name(name): value for name, value in (data or {}).items()}
        for name in self.inputs:
            if name not in named:
                raise BrainpyError(f"no data was given for the input '{name}'", hint=f"the inputs needed are: {needed}")
        return named

    def _input_name(self, name: Any) -> str:
        node = self.network.find(str(name))
        if node is None or not node.op.is_input:
            inputs = [node.name for node in self.network.nodes if node.op.is_input]
            raise BrainpyError(f"the network has no input '{name}'", hint=suggest(str(name), inputs))
        return node.name

    def _read_one(self, node: Node, data: Any) -> InputData:
        marked = isinstance(data, Indices)
        data = data.data if marked else data
        values, shape, lengths = _gathered(node, data)
        outer = _outer_shape(node, shape)
        whole = values.dtype.kind in "iu" and len(shape) <= 2
        indexed = marked or (whole and (outer is None or node.size > 1))
        if marked and not whole:
            raise BrainpyError(f"the Indices for '{node.name}' must be whole numbers, in a list or a list of lists")
        if indexed and not marked and outer is not None:
            raise BrainpyError(
                f"the whole numbers of shape {_show(shape)} for '{node.name}' could be indices or dense values",
                hint="wrap indices in brainpy.Indices(...), and give dense values as floats",
            )
        if indexed:
            outer = shape
        elif outer is None:
            sample = ", ".join(map(str, node.array_shape))
            raise BrainpyError(
                f"the input '{node.name}' has samples of shape {node.array_shape}, but was given {_show(shape)}",
                hint=f"give ({sample}), (samples, {sample}), a list of (steps, {sample}), or whole numbers as indices; "
                "arrays have CNTK's axes in reverse",
            )
        elif len(outer) == 1 and outer[0] > 1 and self.sequential:
            raise BrainpyError(
                f"the values of shape {_show(shape)} for '{node.name}' could be one sequence or {outer[0]} samples",
                hint="give [x] for one sequence, or x[:, None] for sequences of one step",
            )
        if lengths is None:
            lengths = self._even_lengths(outer)
        samples = values.reshape(-1) if indexed else values.reshape(-1, node.size)
        if isinstance(samples, np.ndarray):
            samples = _checked_indices(node, samples) if indexed else _checked_values(node, samples, self.network.dtype)
        return InputData(samples, lengths, len(outer), isinstance(data, list | tuple))

    def _even_lengths(self, outer: tuple[int, ...]) -> np.ndarray:
        if len(outer) == 2:
            return np.full(*outer)
        return np.array(outer) if outer and self.sequential else np.ones(outer or 1, int)

    def _check_lengths(self, given: Mapping[str, InputData]) -> None:
        first = next(iter(given), "")
        for name, one in given.items():
            if len(one.lengths) != len(given[first].lengths):
                raise BrainpyError(
                    f"the inputs '{first}' and '{name}' were given {len(given[first].lengths)} and {len(one.lengths)} "
                    + ("sequences" if self.sequential else "samples or sequences"),
                    hint="[3, 5] is one sequence of two indices, and [[3], [5]] is two of one"
                    if self.sequential
                    else None,
                )
        check_equal_lengths(self.inputs.values(), {name: one.lengths for name, one in given.items()})


def _gathered(node: Node, data: Any) -> tuple[Any, tuple[int, ...], np.ndarray | None]:
    """Return all the numbers in one array, the shape that the caller gave them, and the lengths if they differ."""
    lengths = None
    try:
        traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(data))
        arrays: Any = jnp if traced else np
        if isinstance(data, list | tuple) and data and arrays.asarray(data[0]).ndim:
            sizes = np.array([len(sequence) for sequence in data])
            if not sizes.all():
                raise BrainpyError(f"sequence {sizes.argmin()} of the input '{node.name}' is empty")
            values = arrays.concatenate([arrays.asarray(sequence) for sequence in data])
            lengths = sizes if (sizes != sizes[0]).any() else None
            shape = (len(data), int(sizes[0]) if lengths is None else RAGGED, *values.shape[1:])
        else:
            values = arrays.asarray(data)
            shape = values.shape
    except TypeError, ValueError:
        raise BrainpyError(
            f"the data for the input '{node.name}' is neither an array nor a list of sequences of like samples"
        ) from None
    if values.dtype.kind not in "biuf":
        raise BrainpyError(
            f"the input '{node.name}' takes numbers, but was given {type(data).__name__} data of type {values.dtype}",
            hint="look words up in the vocabulary and give their indices" if values.dtype.kind in "SU" else None,
        )
    if not values.size:
        raise BrainpyError(f"the input '{node.name}' was given no samples")
    return values, shape, lengths


def _checked_indices(node: Node, indices: np.ndarray) -> np.ndarray:
    size = node.size
    if indices.min() < 0 or indices.max() >= size:
        wrong = indices[(indices < 0) | (indices >= size)][0]
        raise BrainpyError(
            f"the input '{node.name}' takes indices from 0 to {size - 1}, but was given {wrong}",
            hint="whole numbers are indices of one-hot samples; give dense values as floats",
        )
    return indices.astype(np.int32)


def _checked_values(node: Node, values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    with np.errstate(over="ignore"):
        values = values.astype(dtype, copy=False)
    if not np.isfinite(values).all():
        raise BrainpyError(f"the input '{node.name}' was given a NaN or an infinity")
    return values


def _outer_shape(node: Node, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """Find the axes around dense samples, which may be flattened, if the shape ends in such samples."""
    for sample in (node.array_shape, (node.size,)):
        rank = len(shape) - len(sample)
        if 0 <= rank <= 2 and shape[rank:] == sample:
            return shape[:rank]
    return None


def _show(shape: tuple[int, ...]) -> str:
    return str(shape).replace(str(RAGGED), "varying")
