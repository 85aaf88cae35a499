"""The values that are the same in every step of a decoder, and its weights as a CPU multiplies few rows by them."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from brainpy.compiler.lowering import lower
from brainpy.graph.node import Node, reachable
from brainpy.graph.values import LoweringContext, NodeValue
from brainpy.runtime.decoding.graph import DecoderGraph


def constant_values(nodes: Iterable[Node], parameters: Mapping[str, Any], scope: LoweringContext) -> dict[Node, Any]:
    """Compute nodes that have no dynamic axis. Each comes after its inputs."""
    values: dict[Node, Any] = {}
    for node in nodes:
        if node.name in parameters and node.value is not None:
            values[node] = jnp.asarray(parameters[node.name], scope.dtype)
        else:
            values[node] = lower(node, [NodeValue(values[each]) for each in node.inputs], scope)
    return values


class TransposedWeights:
    """Makes one `[outer, inner]` copy of each product's weights, for all cores, and keeps it while they stay."""

    def __init__(self, graph: DecoderGraph) -> None:
        self._scope = LoweringContext(graph.network.dtype, None, None, {})
        self._products = {
            at: (node.inputs[0], product)
            for at, node in enumerate(graph.before + graph.after)
            if (product := node.op.product(node)) and node.inputs[0].axis is None and node.inputs[1].inputs
        }
        self._sources: list[Any] = []
        self._made: dict[int, jax.Array] = {}

    def of(self, parameters: Mapping[str, Any]) -> dict[int, jax.Array]:
        """Return them by their products' places among the nodes of a step."""
        nodes = reachable(weights for weights, _ in self._products.values())
        sources = [parameters[node.name] for node in nodes if node.name in parameters]
        # A NumPy array may have changed in place.
        are_same = all(new is old and isinstance(new, jax.Array) for new, old in zip(sources, self._sources))
        if not (self._made and are_same):
            values, self._sources = constant_values(nodes, parameters, self._scope), sources
            views = {at: product.matrix(np.asarray(values[node])).T for at, (node, product) in self._products.items()}
            self._made = jax.device_put(views)  # It transposes faster than NumPy, and needs no compilation.
        return self._made
