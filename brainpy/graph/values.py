"""What lowerings compute with: a minibatch's rows, their layout in sequences, and the state of training."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from brainpy.graph.node import Node


def static(**options: Any) -> Any:
    """Declare a pytree field that is part of the compiled program."""
    return field(metadata={"static": True}, **options)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OneHot:
    """A sample that is zero but for `value` at the flat `index`; or, with vectors for both, rows of such samples."""

    index: jax.Array
    value: jax.Array
    shape: tuple[int, ...] = static()
    """The array shape of a dense sample."""

    def dense(self) -> jax.Array:
        flat = jnp.where(self.index[..., None] == jnp.arange(np.prod(self.shape)), self.value[..., None], 0)
        return flat.reshape(self.index.shape + self.shape)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Layout:
    """Where the samples of one dynamic axis lie among a fixed number of rows.

    Samples are in no particular order. Rows beyond them hold finite values that must not reach any result.
    Sequence `s` is the same sequence on every axis of a minibatch.
    """

    mask: jax.Array
    """`[rows]`: whether the row holds a sample."""
    sequence: jax.Array
    """`[rows]`: its sequence."""
    position: jax.Array
    """`[rows]`: its step in that sequence, from 0."""
    lengths: jax.Array
    """`[sequences]`: 0 beyond the minibatch's sequences."""
    starts: jax.Array
    """`[sequences]`: the number of samples in earlier sequences."""
    rows: jax.Array
    """`[rows]`: the row of each sample, taking them sequence after sequence."""
    unsplit_rows: Any = None
    """`[rows]`, in a shard of a minibatch: each row's number in the whole, so that it draws the same random numbers."""
    longest: int = static(default=0)
    """A bound on the lengths; set only where an operation has `pads_sequences`."""

    @property
    def count(self) -> jax.Array:
        return self.lengths.sum()

    def locate(self, sequence: jax.Array, position: jax.Array) -> jax.Array:
        """Find the row of a step of a sequence; some row or other if the sequence has no such step."""
        return jnp.take(self.rows, self.starts[sequence] + position, mode="clip")

    def masked(self, rows: jax.Array, fill: float = 0) -> jax.Array:
        return jnp.where(self.mask.reshape((-1,) + (1,) * (rows.ndim - 1)), rows, fill)

    def padded(self, rows: jax.Array) -> jax.Array:
        """Arrange rows as `[sequences, longest, ...]`, with arbitrary samples past each sequence's end."""
        return rows[self.locate(jnp.arange(len(self.lengths))[:, None], jnp.arange(self.longest))]


@dataclass(frozen=True)
class NodeValue:
    """A node's value: `[rows, *array_shape]` on a dynamic axis, else `array_shape` with no layout."""

    array: Any
    layout: Layout | None = None

    def total(self) -> jax.Array:
        """Sum over all samples and elements."""
        return (self.layout.masked(self.array) if self.layout else self.array).sum()


@dataclass(frozen=True)
class TrainMode:
    """What an epoch of training sets for all nodes."""

    dropout_rate: float = 0.0
    normalization_time_constant: float | None = None
    """If given, overrides that of each batch normalisation that is not frozen; likewise the next."""
    blend_time_constant: float | None = None
    workers: str | None = None
    """The name of the mapped axis over which one minibatch is split, if it is."""
    pair: str | None = None
    """The name of the mapped axis of two cores, if each is to run one of every pair of loops."""


@dataclass
class LoweringContext:
    """What a whole-minibatch lowering may use besides its inputs."""

    dtype: np.dtype
    training: TrainMode | None
    key: jax.Array | None
    layouts: Mapping[str, Layout]
    updates: dict[str, jax.Array] = field(default_factory=dict)
    """New values for the parameters in `Op.state_inputs`, by name; lowerings add to it."""
    platform: str = "cpu"
    """JAX's name for where it will run."""
    _counts: dict[str, jax.Array] = field(default_factory=dict, init=False)

    def random_key(self, node: Node) -> jax.Array:
        """Derive a key for this node in this minibatch."""
        key = jax.random.key(0) if self.key is None else self.key
        return jax.random.fold_in(key, zlib.crc32(node.name.encode()))

    def worker_counts(self, axis: str) -> jax.Array:
        """Give the number of samples that each worker has on an axis. They exchange these once."""
        if axis not in self._counts:
            count, workers = self.layouts[axis].count.astype(self.dtype), self.training and self.training.workers
            self._counts[axis] = jax.lax.all_gather(count, workers) if workers else count[None]
        return self._counts[axis]

    def over_workers(self, total: Any) -> Any:
        """Sum a pytree over all the workers that share the minibatch."""
        return jax.lax.psum(total, self.training.workers) if self.training and self.training.workers else total
