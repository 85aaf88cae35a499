"""Training on several CPU cores, each with a shard of every minibatch, with the numbers of a serial run.

XLA runs a small kernel on one core, and recurrences are made of small kernels. So each core becomes a device of its
own, which computes the gradients of some sequences and holds a part of each large parameter.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import jax
from jax.flatten_util import ravel_pytree

from brainpy.compiler import ParameterPart, TrainMode
from brainpy.compiler.packing.packer import CurrentParameters
from brainpy.data import Minibatch, shard
from brainpy.graph.expand import expanded_nodes
from brainpy.graph.loops import Loop, schedule
from brainpy.graph.node import Dependence, Node, state_nodes
from brainpy.ops.dropout import Dropout
from brainpy.training.distributed.data_parallel import sparse_sums
from brainpy.training.distributed.flat_parameters import FlatParameters
from brainpy.training.distributed.mesh import AXIS, WorkerMesh
from brainpy.training.distributed.micro_batches import MicroBatches
from brainpy.training.distributed.on_cores import CoreBatches, OnCores, affordable_cores, dense_weights, work_of
from brainpy.training.distributed.partitions import Partitions
from brainpy.training.learner import State
from brainpy.training.setup import StepInputs, TrainingSetup

MIN_MULTIPLICATIONS = 16_000_000
"""In a shard's forward pass. With fewer, waiting for the other cores costs more than they give."""
MIN_USES = 48
"""How often a shard uses the average parameter. Each core reads all of them, and exchanges all their gradients."""
MIN_DENSE_USES = 512
"""The same where all the work is in products outside loops, which XLA itself spreads over the cores."""
MIN_SEQUENCES = 6
"""In a shard of a recurrent network. A step with fewer lanes only waits for its weights to be read."""


def shard_count(setup: TrainingSetup, training: TrainMode, minibatch: Minibatch) -> int:
    """Choose how many cores could share minibatches like this one; 1 if more would not pay or change the numbers."""
    program = setup.plain
    looped = {node for item in schedule(program.outputs) if isinstance(item, Loop) for node in item.nodes}
    for node in program.nodes:
        reads_others = Dependence.BATCH in node.op.dependence(node, training=True)
        if reads_others and not (node.op.sums_minibatch or node.op.spans_workers):
            return 1
    if _has_dropout(looped, training):
        return 1  # Its masks follow the lanes.
    sequences = len(next(iter(minibatch.streams.values())).lengths)
    work, weights = work_of(expanded_nodes(program.outputs), minibatch), sum(dense_weights(setup).values())
    is_dense = not looped and all(n.op.product(n) or n.op.multiplications(n) == n.size for n in program.nodes)
    limits = (
        work // max(MIN_MULTIPLICATIONS, (MIN_DENSE_USES if is_dense else MIN_USES) * weights),
        sequences // (MIN_SEQUENCES if program.axes.looped else 1),
        affordable_cores(setup),
    )
    return max(1, min(limits))


def _has_dropout(nodes: Iterable[Node], training: TrainMode) -> bool:
    return any(isinstance(node.op, Dropout) and node.op.rate_in(training) for node in nodes)


class CoreParallel(OnCores):
    """Each minibatch is cut into a shard for each core, and that into up to so many `micro_batches`."""

    def __init__(self, setup: TrainingSetup, training: TrainMode, mesh: WorkerMesh, micro_batches: int) -> None:
        super().__init__(setup, setup.program(replace(training, workers=AXIS), "core"), mesh)
        self._micro_batches = micro_batches
        dense = dense_weights(setup)
        # An operation that updates a parameter itself replaces the whole array.
        learnt = dense.keys() - {node.name for node in state_nodes(self._program.nodes)}
        self._partitions = Partitions(self._program, learnt, mesh.size)
        self._small = [name for name in dense if name not in self._partitions.by_name]
        flat = learnt.intersection(self._small)
        self._flat = FlatParameters([node for node in self._program.learnable if node.name in flat], setup.learner)
        self._has_dropout = _has_dropout(self._program.nodes, training)

    def _step(self, carried: tuple[State, Any], batch: MicroBatches, inputs: StepInputs) -> Any:
        (state, carry), by_rows = carried, self._setup.learner.by_rows
        partitions, in_parts = self._partitions.by_name, self._partitions.used_in_parts(batch.first)
        parameters = self._flat.split(state.parameters)
        for name, partition in partitions.items():
            part = parameters[name]
            parameters[name] = ParameterPart(part, partition) if name in in_parts else partition.gather(part)
        parameters, batch = jax.lax.optimization_barrier((parameters, batch))
        gradients, result = batch.gradients(self._program, parameters, inputs.key, carry, by_rows)
        # Each exchange waits for every core, so they all come at the end, and all small gradients go in one.
        gradients = jax.lax.optimization_barrier(gradients)
        small = self._flat.join({name: gradients[name] for name in self._small})
        joined, unravel = ravel_pytree((small, result.totals))
        summed, totals = unravel(jax.lax.psum(joined, AXIS))
        if self._program.totals_format.record_sizes:  # Records do not add up.
            totals = self._program.totals_format.over_workers(result.totals, AXIS)
        for name, partition in partitions.items():
            summed[name] = gradients[name].array if name in in_parts else partition.scatter_sum(gradients[name])
        rows = jax.lax.all_gather({name: gradients[name] for name in by_rows}, AXIS, tiled=True)
        summed |= sparse_sums(self._setup, [rows])
        state = self._setup.update(state, summed, inputs, totals, partitions)
        state.parameters.update(result.updates)
        return (state, result.carry), totals

    def _first_part(self, minibatch: Minibatch) -> Minibatch:
        return shard(minibatch, 0, self._mesh.size)

    def _pack(self, minibatches: Iterable[Minibatch], parameters: CurrentParameters) -> Iterator[CoreBatches]:
        cores, most = self._mesh.size, self._micro_batches
        packer = self._setup.packer(cores * most)
        for group in self._setup.packer().plan(minibatches, parameters=parameters):
            taken, rows = group.batches.minibatches, max(axis.rows for axis in group.bucket.axes.values())
            # A short minibatch takes fewer micro-batches, not thinner ones.
            counts = [min(most, max(1, math.ceil(most * each.sample_count / rows))) for each in taken]
            shards = packer.pack_shards(group, [cores * n for n in counts], cores * most, parameters, self._has_dropout)
            yield taken, MicroBatches.of(shards, counts, cores)

    def _scatter(self, state: State) -> list[State]:
        """A partitioned parameter's learner state is cut as it is."""
        count, (parameters, learner, _) = self._mesh.size, self._flat.join_state(state)
        states = [State(dict(parameters), dict(learner), {}) for _ in range(count)]
        for name, partition in self._partitions.by_name.items():
            cut = {key: partition.cut(x) if x.ndim else [x] * count for key, x in learner[name].items()}
            for device, (each, part) in enumerate(zip(states, partition.cut(parameters[name]))):
                each.parameters[name], each.learner[name] = part, {key: parts[device] for key, parts in cut.items()}
        return states

    def _gather(self, states: list[State]) -> State:
        parameters, learner, _ = states[0]
        for name, partition in self._partitions.by_name.items():
            parameters[name] = partition.join([state.parameters[name] for state in states])
            for key in (key for key, x in learner.get(name, {}).items() if x.ndim):
                learner[name][key] = partition.join([state.learner[name][key] for state in states])
        return self._flat.split_state(states[0])
