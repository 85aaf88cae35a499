"""Dropout."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from brainpy.errors import BrainpyError
from brainpy.graph.node import Dependence, Node, Op, Shape
from brainpy.graph.values import LoweringContext, NodeValue, TrainMode
from brainpy.ops.hashing import hashed
from brainpy.ops.registry import op


@op("Dropout")
class Dropout(Op):
    """In training, zero a random share of the elements and scale up the rest; otherwise the input itself.

    Extensions: a `rate` of its own in place of SGD's `dropoutRate`, no scaling without `rescale`, and `wholeSamples`.
    """

    rate: float | None = None
    rescale: bool = True
    whole_samples: bool = False

    reads = Dependence.SAMPLE

    def infer(self, node: Node) -> Shape | None:
        if self.rate is not None and not 0 <= self.rate < 1:
            raise BrainpyError(f"the rate is the share that is dropped, from 0 to below 1, not {self.rate:g}")
        return super().infer(node)

    def rate_in(self, training: TrainMode | None) -> float:
        """Return the share that is dropped in that mode."""
        return 0 if training is None else training.dropout_rate if self.rate is None else self.rate

    def lower_minibatch(self, node: Node, scope: LoweringContext, *inputs: NodeValue) -> Any:
        x, layout, rate = inputs[0].array, inputs[0].layout, self.rate_in(scope.training)
        if not rate:
            return x
        sample_rank = len(node.dims)
        shape = x.shape[: x.ndim - sample_rank] + (1,) * sample_rank if self.whole_samples else x.shape
        keep = _random_words(scope.random_key(node), shape, layout and layout.unsplit_rows) >= np.uint32(rate * 2**32)
        return jnp.where(keep, x * (1 / (1 - rate)) if self.rescale else x, 0)


def _random_words(key: jax.Array, shape: tuple[int, ...], rows: Any = None) -> jax.Array:
    """Hash each element's number with the key. `rows` renumbers the rows."""
    words = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    if rows is not None:
        words = words[:1] + rows.astype(jnp.uint32).reshape((-1,) + (1,) * (len(shape) - 1)) * math.prod(shape[1:])
    return hashed(words, jax.random.key_data(key)[-2:])
