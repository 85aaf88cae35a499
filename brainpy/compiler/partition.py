"""Parameters of which each worker holds a part."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from brainpy.graph.values import static


@dataclass(frozen=True)
class Partition:
    """An array of `shape`, seen in the shape `view` and cut along an `axis` of that. Zeros fill the last parts up."""

    shape: tuple[int, ...]
    view: tuple[int, ...]
    axis: int
    workers: str
    """The name of their mapped axis."""
    count: int

    @property
    def length(self) -> int:
        """Of a part, along the axis."""
        return -(-self.view[self.axis] // self.count)

    @property
    def first(self) -> jax.Array:
        """Where this worker's part starts."""
        return lax.axis_index(self.workers) * self.length

    @property
    def present(self) -> jax.Array:
        """Which of this worker's elements are no filling. It broadcasts to the part."""
        flags = self.first + jnp.arange(self.length) < self.view[self.axis]
        return jnp.expand_dims(flags, range(1, len(self.view) - self.axis))

    def cut(self, whole: np.ndarray) -> list[np.ndarray]:
        return np.split(self._filled(whole), self.count, self.axis)

    def join(self, parts: list[np.ndarray]) -> np.ndarray:
        return self._trimmed(np.concatenate(parts, self.axis))

    def own(self, whole: jax.Array) -> jax.Array:
        """Take this worker's part."""
        return lax.dynamic_slice_in_dim(self._filled(whole), self.first, self.length, self.axis)

    def gather(self, part: jax.Array) -> jax.Array:
        """Give every worker the whole."""
        return self._trimmed(lax.all_gather(part, self.workers, axis=self.axis, tiled=True))

    def scatter_sum(self, whole: jax.Array) -> jax.Array:
        """Give each worker its part of the sum of all their arrays."""
        return lax.psum_scatter(self._filled(whole), self.workers, scatter_dimension=self.axis, tiled=True)

    def _filled(self, whole: Any) -> Any:
        edges, whole = [(0, 0)] * len(self.view), whole.reshape(self.view)
        edges[self.axis] = (0, self.count * self.length - self.view[self.axis])
        return whole.__array_namespace__().pad(whole, edges) if any(edges[self.axis]) else whole

    def _trimmed(self, filled: Any) -> Any:
        return filled[tuple(map(slice, self.view))].reshape(self.shape)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ParameterPart:
    """A worker's part in the place of a parameter. The workers then exchange rows, and neither it nor its gradient."""

    array: jax.Array
    partition: Partition = static()  # noqa: RUF009
