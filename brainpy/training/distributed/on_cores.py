"""What the ways to train on several CPU cores have in common. Each core is a device, with a state of its own."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import jax
import numpy as np

from brainpy import compiler
from brainpy.compiler import Program
from brainpy.compiler.packing.packer import CurrentParameters
from brainpy.data import Minibatch, SparseRows, prefetch
from brainpy.graph.analysis import own_multiplications
from brainpy.graph.node import Node
from brainpy.graph.values import static
from brainpy.runtime.cores import MAX_COPIED_BYTES
from brainpy.runtime.waiting import CpuCalls
from brainpy.training.distributed.flat_parameters import flatten, unflatten
from brainpy.training.distributed.mesh import WorkerMesh
from brainpy.training.learner import Arrays, State
from brainpy.training.setup import Calls, StepInputs, StepSchedule, TrainingSetup

MAX_BUNDLED_SIZE = 1 << 15
"""A larger array would take longer to copy than to pass by itself."""
UPDATE_MULTIPLICATIONS = 8
"""Updating a weight takes as long as so many multiplications of a forward pass do, with their gradients."""

CoreBatches = tuple[Sequence[Minibatch], Any]
"""A call's minibatches, and each core's arrays for them along a leading axis."""


def work_of(nodes: Iterable[Node], minibatch: Minibatch) -> int:
    """Estimate the multiplications of these nodes of an expanded graph, in a forward pass."""
    sparse = [name for name, stream in minibatch.streams.items() if isinstance(stream.samples, SparseRows)]
    return own_multiplications(nodes, sparse) * minibatch.sample_count


def dense_weights(setup: TrainingSetup) -> dict[str, int]:
    """Give the size of each parameter that every step updates whole."""
    return {node.name: node.size for node in setup.plain.learnable if node.name not in setup.learner.by_rows}


def affordable_cores(setup: TrainingSetup) -> int:
    """Tell for how many cores the memory may hold the parameters and their gradients."""
    size = sum(array.nbytes for array in setup.plain.parameters().values())
    return 1 + MAX_COPIED_BYTES // max(1, 2 * size)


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
    def of(tree: Any) -> Bundled:
        leaves, structure = jax.tree.flatten(tree)
        shapes = tuple(x.shape if x.size < MAX_BUNDLED_SIZE else None for x in leaves)
        small = [x for x, shape in zip(leaves, shapes) if shape is not None]
        joined = flatten(small) if small else None
        return Bundled([x for x, shape in zip(leaves, shapes) if shape is None], joined, structure, shapes)

    def tree(self) -> Any:
        large, small = iter(self.large), iter(unflatten(self.small, [s for s in self.shapes if s is not None]))
        return jax.tree.unflatten(self.structure, [next(large if shape is None else small) for shape in self.shapes])


class _LeftState(NamedTuple):
    """What an epoch has left on the cores, and the arrays of the `State` that equals it."""

    bundled: Bundled
    copies: list[weakref.ref[np.ndarray]]


class OnCores(ABC):
    """Trains like `Serial`, many minibatches in each call, with one program on all devices of a mesh."""

    def __init__(self, setup: TrainingSetup, program: Program, mesh: WorkerMesh) -> None:
        self._setup, self._program, self._mesh = setup, program, mesh
        self._left: _LeftState | None = None
        generate_all = program.gains_by_generating_all
        self._call = mesh.shard_map(self.train_group, platform="core", generate_all=generate_all, donate_argnums=0)
        self._cpu_calls = CpuCalls()

    def train_group(self, carried: tuple[Bundled, Any], batches: Any, count: Any, inputs: StepInputs) -> Any:
        bundled, carry = carried
        (state, carry), totals = compiler.repeat(self._step, (bundled.tree(), carry), batches, count, inputs)
        return (Bundled.of(state), carry), totals

    def train(self, state: State, minibatches: Iterable[Minibatch], schedule: StepSchedule) -> Calls:
        mesh, minibatches = self._mesh, iter(minibatches)
        if (first := next(minibatches, None)) is None:
            return state
        segments = self._first_part(first).segments
        carry = mesh.replicate(self._program.initial_carry(segments.slot_count)) if segments else None
        bundled = self._place(state._replace(workers={}))
        del state

        def states() -> list[State]:
            return [mesh.unreplicate(bundled, device).tree() for device in range(mesh.size)]

        def parameters() -> Arrays:
            return self._gather([each._replace(learner={}) for each in states()]).parameters

        packed = self._pack(chain([first], minibatches), parameters)
        for taken, batches in packed if self._program.length_programs else prefetch(packed):
            inputs = schedule.take(taken, jax.tree.leaves(batches)[0].shape[1])
            same = jax.tree.map(lambda x: np.stack([x] * mesh.size), (np.int32(len(taken)), inputs))
            arguments = mesh.shard((batches, *same), copy=False)
            self._cpu_calls.finish_last(bundled, len(taken))
            (bundled, carry), totals = self._call((bundled, carry), *arguments)
            yield len(taken), totals.addressable_data(0)[0]
        return self._leave(bundled, self._gather(states()))

    def _place(self, state: State) -> Bundled:
        """Put a state on the cores, unless the last epoch has left it there."""
        left, self._left = self._left, None
        if left and [id(copy()) for copy in left.copies] == list(map(id, jax.tree.leaves(state))):
            return left.bundled
        del left
        return self._mesh.shard_parts(list(map(Bundled.of, self._scatter(jax.device_get(state)))))

    def _leave(self, bundled: Bundled, gathered: State) -> State:
        """Return a copy of the cores' state. They keep theirs for the next epoch, for as long as that copy lives."""

        def forget(_: Any) -> None:
            self._left = None

        state: State = jax.tree.map(partial(np.require, requirements="W"), gathered)  # Views of theirs are read-only.
        self._left = _LeftState(bundled, [weakref.ref(array, forget) for array in jax.tree.leaves(state)])
        return state

    def _first_part(self, minibatch: Minibatch) -> Minibatch:
        """Give what the first core takes of a minibatch."""
        return minibatch

    def _pack(self, minibatches: Iterable[Minibatch], parameters: CurrentParameters) -> Iterator[CoreBatches]:
        """Pack the serial run's groups. They decide the dropout masks, and a resumed run may have other cores."""
        for group in self._setup.packer().groups(minibatches, parameters=parameters):
            copies = jax.tree.map(lambda x: np.broadcast_to(x, (self._mesh.size, *x.shape)), group.batch)
            yield group.minibatches, copies

    @abstractmethod
    def _step(self, carried: tuple[State, Any], batch: Any, inputs: StepInputs) -> Any:
        """Train one core on one minibatch. Return its state and carry, and on the first core the whole totals."""

    @abstractmethod
    def _scatter(self, state: State) -> list[State]:
        """Give each core's state."""

    @abstractmethod
    def _gather(self, states: list[State]) -> State:
        """Undo `_scatter`."""
