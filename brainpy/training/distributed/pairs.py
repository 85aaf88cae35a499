"""Training on two CPU cores that each run one of a pair of loops, such as one direction of a bidirectional layer.

Both take the whole minibatch and compute the rest of the network. They exchange the loops' inputs and outputs, and no
weights, so this serves minibatches that are too small to be sharded.
"""

from dataclasses import replace
from itertools import starmap
from typing import Any

from brainpy.compiler import DeviceBatch, TrainMode
from brainpy.compiler.passes.pair_loops import pair_loops
from brainpy.compiler.passes.rewrite import rewrite
from brainpy.data import Minibatch
from brainpy.graph.node import reachable
from brainpy.training.distributed.mesh import AXIS, WorkerMesh
from brainpy.training.distributed.on_cores import UPDATE_MULTIPLICATIONS, OnCores, dense_weights, work_of
from brainpy.training.learner import Arrays, State
from brainpy.training.setup import StepInputs, TrainingSetup

MIN_MULTIPLICATIONS = 1_000_000
"""In the forward pass of one core's loops. With fewer, waiting for the other core costs more than it gives."""
MAX_REPEATED_WORK = 1.0
"""What both cores compute alike, relative to one core's loops. In a serial run XLA would share some of that out."""
FASTER_SHARDS = 5
"""A minibatch that could be cut into so many shards trains faster so, even on two cores."""


def pairing_pays(setup: TrainingSetup, minibatch: Minibatch) -> bool:
    """Tell whether the network has pairs of loops that do most of the work of minibatches like this one."""
    program = setup.plain
    if not program.axes.looped or program.unpacked_axes:  # With those, each length could have other pairs.
        return False
    roots = rewrite(program.outputs, program.stateful).outputs
    whole, names = work_of(reachable(roots), minibatch), pair_loops(roots, AXIS)
    if not names or not all(starmap(setup.learner.treats_alike, names.items())):
        return False
    own, paired = whole - work_of(reachable(roots), minibatch), {*names, *names.values()}
    repeated_weights = sum(size for name, size in dense_weights(setup).items() if name not in paired)
    repeated = whole - 2 * own + UPDATE_MULTIPLICATIONS * repeated_weights
    return own >= MIN_MULTIPLICATIONS and repeated <= MAX_REPEATED_WORK * own


class PairParallel(OnCores):
    """A core holds the parameters of its own loops, under the names of the first core's, and all others whole."""

    def __init__(self, setup: TrainingSetup, training: TrainMode, mesh: WorkerMesh) -> None:
        super().__init__(setup, setup.program(replace(training, pair=AXIS), "core"), mesh)
        self._names = self._program.paired_parameters

    def _step(self, carried: tuple[State, Any], batch: DeviceBatch, inputs: StepInputs) -> Any:
        return self._setup.step(self._program, carried, batch, inputs)

    def _scatter(self, state: State) -> list[State]:
        def own(arrays: Arrays, names: dict[str, str]) -> Arrays:
            return {name: arrays[names.get(name, name)] for name in arrays if name not in self._names.values()}

        return [State(own(state.parameters, names), own(state.learner, names), {}) for names in ({}, self._names)]

    def _gather(self, states: list[State]) -> State:
        def whole(first: Arrays, second: Arrays) -> Arrays:
            return first | {other: second[name] for name, other in self._names.items() if name in second}

        first, second = states
        return State(whole(first.parameters, second.parameters), whole(first.learner, second.learner), {})
