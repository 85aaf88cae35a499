"""brainpy's own model file: the arrays by node name, and the graph as JSON in the metadata.

Every later release must open the files written today. The names of operations and of their attributes are
therefore part of the format; tests/formats pins them.
"""

import dataclasses
import json
import math
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from brainpy.data.preprocessing import Preprocessing
from brainpy.errors import BrainpyError
from brainpy.formats.assemble import DamagedError, link
from brainpy.formats.tensor_file import write_tensors
from brainpy.graph.node import DTYPES, GROUPS, Network, Node, precision_name
from brainpy.ops import OPERATIONS
from brainpy.ops.leaves import LearnableParameter
from brainpy.schema import Converter, fields_of

FORMAT_VERSION = 2
"""It adds `preprocessing` to version 1. A model without any is written as version 1."""
GRAPH_KEY = "brainpy.graph"

_NOT_FINITE = ("inf", "-inf", "nan")
_PARAMETER_ATTRIBUTES = ("shape", "learning_rate_multiplier", "before_freezing")
"""A parameter's other attributes only say how its first value was made, perhaps from a file that is gone."""


@cache
def stored_attributes(operation: str) -> dict[str, Any]:
    """Return the types of the attributes that files hold for an operation, by name."""
    fields = fields_of(OPERATIONS[operation])
    names = _PARAMETER_ATTRIBUTES if OPERATIONS[operation] is LearnableParameter else fields
    return {name: fields[name].annotation for name in names}


def describe_graph(network: Network) -> dict[str, Any]:
    """Describe the network without its values, as JSON data."""
    return {
        "version": 1,
        "precision": precision_name(network.dtype),
        "nodes": [_describe_node(node) for node in network.nodes],
        "groups": {group: [node.name for node in network.groups.get(group, ())] for group in GROUPS},
    }


def save_model(
    network: Network,
    path: Path,
    values: Mapping[str, Any] | None = None,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write the network whole or not at all. `values` replace the nodes' stored arrays, by name."""
    arrays = {}
    for node in network.nodes:
        value = (values or {}).get(node.name, node.value)
        if value is not None:
            arrays[_array_name(node.name)] = np.asarray(value, network.dtype).reshape(node.array_shape)
    description = describe_graph(network)
    if network.preprocessing:
        description |= {"version": FORMAT_VERSION, "preprocessing": vars(network.preprocessing)}
    graph = json.dumps(description, separators=(",", ":"), allow_nan=False)
    write_tensors(path, arrays, {**(metadata or {}), GRAPH_KEY: graph})


def decode(arrays: Mapping[str, np.ndarray], metadata: Mapping[str, str]) -> Network:
    """Build the network that a file's contents describe, linked but not yet inferred."""
    if GRAPH_KEY not in metadata:
        raise BrainpyError(
            "it holds arrays but no network", hint="if it is a checkpoint (.ckp), name the model beside it instead"
        )
    try:
        graph = json.loads(metadata[GRAPH_KEY])
    except ValueError, RecursionError:
        raise DamagedError("its graph is not JSON") from None
    version = _field(graph, "version", int)
    if version > FORMAT_VERSION:
        raise BrainpyError(
            f"it has format version {version}, and this release reads up to {FORMAT_VERSION}", hint="upgrade brainpy"
        )
    precision = _field(graph, "precision", str)
    if precision not in DTYPES:
        raise DamagedError(f"its precision is '{precision}'")
    nodes = _field(graph, "nodes", list)
    if unknown := {_field(node, "operation", str) for node in nodes} - OPERATIONS.keys():
        message = f"it uses operations that this release does not support: {', '.join(sorted(unknown))}"
        raise BrainpyError(message, hint="upgrade brainpy")
    groups = {group: _field(_field(graph, "groups", dict), group, tuple[str, ...]) for group in GROUPS}
    network = link(dict(_read_node(node, arrays) for node in nodes), groups, DTYPES[precision])
    if "preprocessing" in graph:
        network.preprocessing = _read_preprocessing(graph["preprocessing"])
    return network


def _read_preprocessing(stored: Any) -> Preprocessing:
    shapes, vocabularies = _field(stored, "shapes", dict), _field(stored, "vocabularies", dict)
    for name in shapes:
        _field(shapes, name, tuple[int, ...])
    for name, words in vocabularies.items():
        if not (isinstance(words, list) and shapes.get(name) == [len(words)] and set(map(type, words)) == {str}):
            raise DamagedError(f"the vocabulary of '{name}' does not fit its stream")
    reader_type, target = _field(stored, "reader_type", str), _field(stored, "target", str)
    return Preprocessing(reader_type, shapes, vocabularies, target, _field(stored, "state", dict))


def _array_name(node_name: str) -> str:
    return node_name + " " if node_name == "__metadata__" else node_name  # safetensors reserves that key


def _describe_node(node: Node) -> dict[str, Any]:
    attributes = {name: getattr(node.op, name) for name in stored_attributes(node.op.name)}
    if isinstance(node.op, LearnableParameter):
        attributes["shape"] = node.dims
    return {
        "name": node.name,
        "operation": node.op.name,
        "attributes": {name: _to_json(value) for name, value in attributes.items()},
        "inputs": [source.name for source in node.inputs],
    }


def _to_json(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_to_json(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _read_node(description: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> tuple[Node, tuple[str, ...]]:
    name = _field(description, "name", str)
    kind = OPERATIONS[description["operation"]]
    stored = _field(description, "attributes", dict)
    known = stored_attributes(kind.name)
    if unknown := sorted(stored.keys() - known.keys()):
        raise BrainpyError(
            f"node '{name}' has attributes that this release does not know: {', '.join(unknown)}",
            hint="upgrade brainpy",
        )
    # An attribute newer than the file has a default, which must mean what the operation did without it.
    required = [field.name for field in fields_of(kind).values() if field.required]
    op = kind(**{key: _field(stored, key, known[key]) for key in {*stored, *required}})
    holds_value = kind is LearnableParameter or op.precomputed
    value = arrays.get(_array_name(name)) if holds_value else None
    return Node(op, name=name, value=value), _field(description, "inputs", tuple[str, ...])


def _field(record: Any, key: str, kind: Any) -> Any:
    if not isinstance(record, dict) or key not in record:
        raise DamagedError(f"its graph lacks a '{key}'")
    return _JsonConverter(key).convert(record[key], kind)


@dataclasses.dataclass
class _JsonConverter(Converter):
    key: str

    def scalar(self, value: Any, kind: type) -> Any:
        if kind is float and (value in _NOT_FINITE or (type(value) is int and abs(value) <= sys.float_info.max)):
            return float(value)
        if type(value) is not kind:
            raise self.mismatch(value, kind)
        return value

    def mismatch(self, value: Any, annotation: Any) -> BrainpyError:
        return DamagedError(f"its graph has the wrong kind of value for '{self.key}'")
