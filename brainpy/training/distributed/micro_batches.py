"""Computing a core's large shard of a minibatch a part at a time, so that its activations stay in the cache."""

import math
from collections.abc import Collection, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from brainpy import compiler
from brainpy.compiler import DeviceBatch, Program, RowGradient
from brainpy.compiler.program import Parameters, Result
from brainpy.compiler.targets import CORE, HAS_WIDE_VECTORS
from brainpy.data import Minibatch
from brainpy.training.distributed.on_cores import dense_weights
from brainpy.training.setup import TrainingSetup

LANES = 48 if HAS_WIDE_VECTORS else CORE.max_lanes
"""With wide vectors, a step's products are fastest for so many, and memory takes a large share of the time."""
MAX_MICRO_BATCHES = 64


def micro_batch_count(setup: TrainingSetup, minibatch: Minibatch, shards: int) -> int:
    """Choose into how many parts a core cuts its shard of minibatches like this one; 1 if they would not add up.

    Each part prepares all weights and adds to all gradients, so a larger network needs more samples in one.
    """
    program, samples = setup.plain, minibatch.sample_count // shards
    if minibatch.segments or not (program.axes.looped and program.adds_up and program.repeats_well):
        return 1
    lanes = samples // int(minibatch.longest_lengths().max())
    repaid = samples // math.isqrt(max(1, sum(dense_weights(setup).values())))
    return max(1, min(math.ceil(lanes / LANES), repaid, MAX_MICRO_BATCHES))


class MicroBatches(NamedTuple):
    """The parts of a shard, along a leading axis. The first `used` of them hold its samples.

    A shard that is never divided has no such axis, and `used` is None. XLA would copy the arrays to drop it.
    """

    parts: DeviceBatch
    used: Any

    @staticmethod
    def of(shards: DeviceBatch, used: Sequence[int], cores: int) -> MicroBatches:
        """Deal `[parts × cores, minibatches, ...]` out as `[cores, minibatches, parts, ...]`, on the host."""
        if len(shards.samples) == cores:
            return MicroBatches(shards, None)
        parts = jax.tree.map(lambda x: np.moveaxis(x.reshape(len(x) // cores, cores, *x.shape[1:]), 0, 2), shards)
        counts = np.zeros(parts.samples.shape[:2], np.int32)
        counts[:, : len(used)] = used
        return MicroBatches(parts, counts)

    @property
    def first(self) -> DeviceBatch:
        first: DeviceBatch = self.parts if self.used is None else jax.tree.map(itemgetter(0), self.parts)
        return first

    def gradients(
        self, program: Program, parameters: Parameters, key: Any, carry: Any, by_rows: Collection[str]
    ) -> tuple[dict[str, Any], Result]:
        """Give what `Program.gradients` would for the whole shard. With several parts, there are no outputs."""
        if self.used is None:
            return program.gradients(parameters, self.first, key, carry, by_rows)

        def add(sums: dict[str, Any], part: DeviceBatch) -> Any:
            gradients, result = program.gradients(parameters, part, key, None, by_rows)
            rows = {name: gradients.pop(name) for name in by_rows}
            return jax.tree.map(jnp.add, sums, gradients), (rows, result.totals)

        dense = {node.name: parameters[node.name] for node in program.learnable if node.name not in by_rows}
        sums, (rows, totals) = compiler.repeat(add, jax.tree.map(jnp.zeros_like, dense), self.parts, self.used)
        is_used = (jnp.arange(len(totals)) < self.used)[:, None]
        for name, (numbers, values) in rows.items():
            numbers = jnp.where(is_used, numbers, len(parameters[name]))
            sums[name] = RowGradient(numbers.ravel(), jnp.concatenate(values))
        return sums, Result([], program.totals_format.join(list(totals)), {}, None)
