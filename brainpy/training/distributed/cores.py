"""Training on several CPU cores, each with a shard of every minibatch, with the numbers of a serial run.

XLA runs a small kernel on one core, and recurrences are made of small kernels. So each core becomes a device of its
own, which computes the gradients of some sequences and holds a part of each large parameter.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from brainpy import compiler
from brainpy.compiler import DeviceBatch, ParameterPart, TrainMode
from brainpy.data import Minibatch, SparseRows, prefetch, shard
from brainpy.graph.analysis import multiplications
from brainpy.graph.loops import Loop, schedule
from brainpy.graph.node import Dependence, Node
from brainpy.graph.values import static
from brainpy.ops.dropout import Dropout
from brainpy.runtime.cores import MAX_COPIED_BYTES
from brainpy.runtime.device import finish_call
from brainpy.training.distributed.data_parallel import sparse_sums
from brainpy.training.distributed.mesh import AXIS, WorkerMesh
from brainpy.training.distributed.partitions import Partitions
from brainpy.training.learner import Arrays, State
from brainpy.training.setup import Calls, StepInputs, StepSchedule, TrainingSetup

MIN_MULTIPLICATIONS = 16_000_000
"""In a shard's forward pass. With fewer, waiting for the other cores costs more than they give."""
MIN_USES = 48
"""How often a shard uses the average parameter. Each core reads all of them, and exchanges all their gradients."""
MIN_DENSE_USES = 512
"""The same where all the work is in products outside loops, which XLA itself spreads over the cores."""
MIN_SEQUENCES = 6
"""In a shard of a recurrent network. A step with fewer lanes only waits for its weights to be read."""
MAX_BUNDLED_SIZE = 1 << 15
"""A larger array would take longer to copy than to pass by itself."""


def shard_count(setup: TrainingSetup, training: TrainMode, minibatch: Minibatch, cores: int) -> int:
    """Choose how many cores share minibatches like this one; 1 if more would not pay or would change the numbers."""
    program = setup.plain
    looped = {node for item in schedule(program.outputs) if isinstance(item, Loop) for node in item.nodes}
    for node in program.nodes:
        reads_others = Dependence.BATCH in node.op.dependence(node, training=True)
        if reads_others and not (node.op.sums_minibatch or node.op.spans_workers):
            return 1
    if _has_dropout(looped, training):
        return 1  # Its masks follow the lanes.
    streams = minibatch.streams.values()
    sequences = len(next(iter(streams)).lengths)
    sparse = [name for name, stream in minibatch.streams.items() if isinstance(stream.samples, SparseRows)]
    work = multiplications(program.outputs, sparse) * max(len(stream.samples) for stream in streams)
    weights = sum(math.prod(node.dims) for node in program.learnable if node.name not in setup.learner.by_rows)
    size = sum(array.nbytes for array in program.parameters().values())
    is_dense = not looped and all(n.op.product(n) or n.op.multiplications(n) == n.size for n in program.nodes)
    limits = (
        work // max(MIN_MULTIPLICATIONS, (MIN_DENSE_USES if is_dense else MIN_USES) * weights),
        sequences // (MIN_SEQUENCES if program.axes.looped else 1),
        1 + MAX_COPIED_BYTES // max(1, 2 * size),
    )
    return max(1, min(cores, *limits))


def _has_dropout(nodes: Iterable[Node], training: TrainMode) -> bool:
    return any(isinstance(node.op, Dropout) and node.op.rate_in(training) for node in nodes)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Bundled:
    """A pytree with its small arrays joined into one. A deep network has a thousand, and each slows a sharded call."""

    large: list[Any]
    small: Any
    structure: Any = static()  # noqa: RUF009
    shapes: tuple[tuple[int, ...] | None, ...] = static()
    """For each leaf, its shape if it is small."""

    @staticmethod
    def of(tree: Any) -> "Bundled":
        leaves, structure = jax.tree.flatten(tree)
        shapes = tuple(x.shape if x.size < MAX_BUNDLED_SIZE else None for x in leaves)
        small = [x.ravel() for x, shape in zip(leaves, shapes) if shape is not None]
        joined = small[0].__array_namespace__().concatenate(small) if small else None
        return Bundled([x for x, shape in zip(leaves, shapes) if shape is None], joined, structure, shapes)

    def tree(self) -> Any:
        large, start, leaves = iter(self.large), 0, []
        for shape in self.shapes:
            if shape is None:
                leaves.append(next(large))
            else:
                leaves.append(self.small[start : (start := start + math.prod(shape))].reshape(shape))
        return jax.tree.unflatten(self.structure, leaves)


class CoreParallel:
    """Trains like `Serial`, many minibatches in each call, with each minibatch cut into a shard for each device."""

    def __init__(self, setup: TrainingSetup, training: TrainMode, mesh: WorkerMesh) -> None:
        self._setup, self._mesh = setup, mesh
        self._program = setup.program(replace(training, workers=AXIS), "core")
        self._dense = [node.name for node in self._program.learnable if node.name not in setup.learner.by_rows]
        self._partitions = Partitions(self._program, self._dense, mesh.size)
        self._has_dropout = _has_dropout(self._program.nodes, training)
        self._call = mesh.shard_map(self.train_group, platform="core", donate_argnums=0)

    def train_group(self, carried: tuple[Bundled, Any], batches: DeviceBatch, count: Any, inputs: StepInputs) -> Any:
        bundled, carry = carried
        (state, carry), totals = compiler.repeat(self._step, (bundled.tree(), carry), batches, count, inputs)
        return (Bundled.of(state), carry), totals

    def _step(self, carried: tuple[State, Any], batch: DeviceBatch, inputs: StepInputs) -> Any:
        (state, carry), by_rows = carried, self._setup.learner.by_rows
        partitions, in_parts = self._partitions.by_name, self._partitions.used_in_parts(batch)
        parameters = dict(state.parameters)
        for name, partition in partitions.items():
            part = parameters[name]
            parameters[name] = ParameterPart(part, partition) if name in in_parts else partition.gather(part)
        if partitions:
            parameters, batch = jax.lax.optimization_barrier((parameters, batch))
        gradients, result = self._program.gradients(parameters, batch, inputs.key, carry, by_rows)
        # Each exchange waits for every core, so they all come at the end, and all small gradients go in one.
        gradients = jax.lax.optimization_barrier(gradients)
        small = {name: gradients[name] for name in self._dense if name not in partitions}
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

    def train(self, state: State, minibatches: Iterable[Minibatch], schedule: StepSchedule) -> Calls:
        mesh, minibatches = self._mesh, iter(minibatches)
        if (first := next(minibatches, None)) is None:
            return state
        segments = shard(first, 0, mesh.size).segments
        carry = mesh.replicate(self._program.initial_carry(segments.slot_count)) if segments else None
        bundled = mesh.shard_parts(list(map(Bundled.of, self._scatter(state))))
        del state

        def parameters() -> Any:
            return self._whole_parameters(self._states(bundled))

        # The serial run's groups decide the dropout masks, and a resumed run may have another number of cores.
        groups = self._setup.packer().plan(chain([first], minibatches), parameters=parameters)
        pack = partial(self._setup.packer(mesh.size).pack_shards, count=mesh.size, renumbered=self._has_dropout)
        packed = ((group, pack(group, parameters=parameters)) for group in groups)
        for group, batches in packed if self._program.length_programs else prefetch(packed):
            count, inputs = len(group.batches.minibatches), schedule.take(group.batches.minibatches, group.size)
            same = jax.tree.map(lambda x: np.stack([x] * mesh.size), (np.int32(count), inputs))
            arguments = mesh.shard((batches, *same), copy=False)
            finish_call(bundled)
            (bundled, carry), totals = self._call((bundled, carry), *arguments)
            yield count, totals.addressable_data(0)[0]
        return self._gather(bundled)

    def _scatter(self, state: State) -> list[State]:
        """Give each device's state. A partitioned parameter's learner state is cut as it is."""
        count, (parameters, learner) = self._mesh.size, jax.device_get((state.parameters, state.learner))
        states = [State(dict(parameters), dict(learner), {}) for _ in range(count)]
        for name, partition in self._partitions.by_name.items():
            cut = {key: partition.cut(x) if x.ndim else [x] * count for key, x in learner[name].items()}
            for device, (each, part) in enumerate(zip(states, partition.cut(parameters[name]))):
                each.parameters[name], each.learner[name] = part, {key: parts[device] for key, parts in cut.items()}
        return states

    def _gather(self, bundled: Bundled) -> State:
        """Undo `_scatter`."""
        states = self._states(bundled)
        learner = states[0].learner
        for name, partition in self._partitions.by_name.items():
            for key in (key for key, x in learner[name].items() if x.ndim):
                learner[name][key] = partition.join([state.learner[name][key] for state in states])
        return State(self._whole_parameters(states), learner, {})

    def _states(self, bundled: Bundled) -> list[State]:
        return [self._mesh.unreplicate(bundled, device).tree() for device in range(self._mesh.size)]

    def _whole_parameters(self, states: list[State]) -> Arrays:
        return states[0].parameters | {
            name: partition.join([state.parameters[name] for state in states])
            for name, partition in self._partitions.by_name.items()
        }
