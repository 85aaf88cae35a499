"""Training on minibatches that are split: among workers, into sub-minibatches, or both."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from brainpy.compiler import DeviceBatch, RowGradient, TrainMode, merge_rows
from brainpy.compiler.packing.packer import MAX_MINIBATCHES, MAX_VALUES
from brainpy.data import Minibatch, shard
from brainpy.training.distributed.mesh import AXIS, WorkerMesh
from brainpy.training.distributed.quantize import Quantizer, quantized_sum, zero_residuals
from brainpy.training.learner import Arrays, State
from brainpy.training.options import SgdOptions
from brainpy.training.setup import Calls, StepInputs, StepSchedule, TrainingSetup


def subminibatches(sgd: SgdOptions, minibatch_size: int) -> int:
    """Tell into how many parts a minibatch is cut to save memory."""
    if sgd.num_subminibatches > 1:
        return min(sgd.num_subminibatches, minibatch_size)
    return math.ceil(minibatch_size / (sgd.max_samples_in_ram or minibatch_size))


class ShardedMinibatch(NamedTuple):
    minibatch: Minibatch
    shards: list[Minibatch]
    """Every worker's first sub-minibatch, then their second, and so on."""
    batch: DeviceBatch
    """The shards, packed along a leading axis."""


class WorkerSums(NamedTuple):
    """One worker's gradients and totals for a minibatch."""

    dense: Arrays
    totals: Any
    rows: list[dict[str, RowGradient]]
    """The sparse gradients of each sub-minibatch."""


class ShardedGradients:
    """Computes each worker's `WorkerSums` over its shard of a minibatch, one sub-minibatch after the other."""

    def __init__(self, setup: TrainingSetup, training: TrainMode, mesh: WorkerMesh, jointly: bool) -> None:
        """Prepare the program. With `jointly`, the workers' shards are one minibatch for batch normalisation."""
        self._setup, self._mesh, self._jointly = setup, mesh, jointly
        self._program = setup.program(replace(training, workers=AXIS if jointly and mesh.size > 1 else None))
        self._compute = mesh.shard_map(self._differentiate)
        self.totals_format = self._program.totals_format
        self._add = mesh.shard_map(lambda a, b: jax.tree.map(jnp.add, a, b), donate_argnums=0)
        self._join = mesh.shard_map(self.totals_format.join)

    def _differentiate(
        self, parameters: Arrays, inputs: StepInputs, carry: Any, batch: Any, place: Any, used: Any
    ) -> Any:
        by_rows = self._setup.learner.by_rows
        key = jax.random.fold_in(inputs.key, place)
        gradients, result = self._program.gradients(parameters, batch, key, carry, by_rows)
        rows = {name: gradients.pop(name) for name in by_rows}
        updates = {name: jnp.where(used, new, parameters[name]) for name, new in result.updates.items()}
        # An empty shard counts for nothing, even where the criterion's value or slope at zero is not 0.
        sums = jax.tree.map(lambda x: jnp.where(used, x, 0), (gradients, result.totals))
        return sums, rows, updates, result.carry

    def split(
        self, minibatches: Iterable[Minibatch], schedule: StepSchedule, state: Callable[[], State]
    ) -> Iterator[ShardedMinibatch]:
        """Shard and pack the minibatches, many at once, which is faster and settles on array sizes sooner."""
        size = self._mesh.size
        count = size * subminibatches(self._setup.sgd, math.ceil(schedule.epoch.minibatch_size / size))
        source = iter(minibatches)
        for first in source:
            parts = [stream.samples for stream in first.streams.values()]
            values = sum(part.size for part in parts)
            most = 1 if self._program.lengths_depend_on_parameters else MAX_VALUES // (values or 1)
            taken = [first, *islice(source, np.clip(most, 1, MAX_MINIBATCHES) - 1)]
            shards = [shard(minibatch, k, count) for minibatch in taken for k in range(count)]
            group = self._setup.packer(count).pack_together(shards, lambda: self._mesh.unreplicate(state().parameters))
            for index, minibatch in enumerate(taken):
                part = itemgetter(slice(index * count, (index + 1) * count))
                yield ShardedMinibatch(minibatch, part(shards), jax.tree.map(part, group.batch))

    def sums(self, state: State, sharded: ShardedMinibatch, inputs: StepInputs, carries: dict[int, Any]) -> WorkerSums:
        """Compute the sums, and update the statistics among the state's parameters, and each sub-minibatch's carry."""
        mesh = self._mesh
        summed: Any = None
        rows, totals = [], []
        for start in range(0, len(sharded.shards), mesh.size):
            part = itemgetter(slice(start, start + mesh.size))
            used = np.array([one.sample_count > 0 for one in part(sharded.shards)])
            if self._jointly:
                used[:] = used.any()
            if start not in carries and (segments := sharded.shards[start].segments):
                carries[start] = mesh.replicate(self._program.initial_carry(segments.slot_count))
            places = np.arange(start, start + mesh.size, dtype=np.uint32)
            arguments = mesh.shard((jax.tree.map(part, sharded.batch), places, used))
            (new, part_totals), sparse, updates, carries[start] = self._compute(
                state.parameters, inputs, carries.get(start), *arguments
            )
            state.parameters.update(updates)
            summed = new if summed is None else self._add(summed, new)
            rows.append(sparse)
            totals.append(part_totals)
        return WorkerSums(summed, totals[0] if len(totals) == 1 else self._join(totals), rows)


class DataParallel:
    """DataParallelSGD: workers sum their gradients, and all take the same step. There may be just one."""

    def __init__(
        self,
        setup: TrainingSetup,
        training: TrainMode,
        mesh: WorkerMesh,
        quantizer: Quantizer | None = None,
        late: bool = False,
    ) -> None:
        self._setup, self._mesh, self._quantizer, self._late = setup, mesh, quantizer, late
        self._gradients = ShardedGradients(setup, training, mesh, jointly=True)
        self.exchange = mesh.shard_map(self._sum_over_workers, donate_argnums=1)
        self._update = mesh.shard_map(setup.update, donate_argnums=0)

    def _sum_over_workers(self, sums: WorkerSums, residuals: Any) -> Any:
        if self._quantizer and sums.dense:
            gradients, residuals = quantized_sum(self._quantizer, sums.dense, residuals, AXIS)
        else:
            gradients = jax.lax.psum(sums.dense, AXIS)
        totals = self._gradients.totals_format.over_workers(sums.totals, AXIS)
        rows = jax.lax.all_gather(sums.rows, AXIS, tiled=True)
        return gradients | sparse_sums(self._setup, rows), totals, residuals

    def train(self, state: State, minibatches: Iterable[Minibatch], schedule: StepSchedule) -> Calls:
        mesh, residuals = self._mesh, None
        if self._quantizer:
            dense = {name: state.parameters[name] for name in state.learner if name not in self._setup.learner.by_rows}
            residuals = mesh.replicate(zero_residuals(dense, mesh.size))
            del dense
        state = mesh.replicate(state._replace(workers={}))
        carries: dict[int, Any] = {}
        waiting = []
        sharded_minibatches = self._gradients.split(minibatches, schedule, lambda: state)
        for sharded in sharded_minibatches:
            inputs = mesh.replicate(jax.tree.map(itemgetter(0), schedule.take([sharded.minibatch], 1)))
            sums = self._gradients.sums(state, sharded, inputs, carries)
            gradients, totals, residuals = self.exchange(sums, residuals)
            waiting.append((gradients, inputs, totals))
            if len(waiting) > self._late:
                state = self._update(state, *waiting.pop(0))
            yield 1, totals.addressable_data(0)
        if waiting:
            state = self._update(state, *waiting.pop())
        return mesh.unreplicate(state)


def sparse_sums(setup: TrainingSetup, rows: Sequence[dict[str, RowGradient]]) -> dict[str, RowGradient]:
    heights = {node.name: node.array_shape[0] for node in setup.plain.learnable if node.name in setup.learner.by_rows}
    return {name: merge_rows([part[name] for part in rows], height) for name, height in heights.items()}
