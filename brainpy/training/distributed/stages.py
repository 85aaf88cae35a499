"""Training on two CPU cores, of which the front one has the layers before the loops, and the back one the rest.

They exchange the loops' inputs and those inputs' gradients. No weight leaves its core's cache, so this serves
minibatches that are too small to be sharded.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from brainpy.compiler import DeviceBatch, TrainMode
from brainpy.data import Minibatch
from brainpy.graph.expand import expanded_nodes
from brainpy.graph.loops import Loop, by_depth, schedule
from brainpy.graph.node import Node, reachable
from brainpy.training.distributed.mesh import AXIS, WorkerMesh
from brainpy.training.distributed.on_cores import (
    UPDATE_MULTIPLICATIONS,
    OnCores,
    affordable_cores,
    dense_weights,
    work_of,
)
from brainpy.training.distributed.split_step import BACK, FRONT, split_step
from brainpy.training.learner import State
from brainpy.training.setup import StepInputs, TrainingSetup

EXCHANGE_MULTIPLICATIONS, ELEMENT_MULTIPLICATIONS = 2_000_000, 30
"""Sending an array and its gradient takes as long as so many multiplications do, and so many more for each element."""
SERIAL_SHARE, SERIAL_OUTPUT_SHARE = 0.85, 0.5
"""On one device XLA's threads share the work outside loops, which then takes this much of one core's time. They gain
most on the layers after the loops, and little where they must pass the weights between their caches."""
MAX_SMALL_CELL = 250_000
"""Those threads also share a step's products. With so few multiplications for a sample that gains nothing, and between
cores without a common cache it takes three times as long. On the whole, that cancels their gain on the weights."""
MAX_SAMPLES = 256
"""With more in a minibatch, those threads share the products so well that one device is faster."""


def staging_pays(setup: TrainingSetup, minibatch: Minibatch) -> bool:
    """Tell whether the two cores would have about equal work outside the loops, for minibatches like this one."""
    program = setup.plain
    if not program.axes.looped or program.unpacked_axes or minibatch.sample_count > MAX_SAMPLES:
        return False
    if affordable_cores(setup) < 2:
        return False
    front = _front(program.nodes)
    sent = {source for node in program.nodes if node not in front for source in node.inputs if source in front}
    trained = [node for node in sent if any(source.op.learnable for source in reachable([node]))]
    if not all(node.axis for node in trained):
        return False  # Both cores read some weights.
    nodes = expanded_nodes(program.outputs)
    looped = [node for item in schedule(nodes) if isinstance(item, Loop) for node in item.nodes]
    alone, first, last = _turns(setup, minibatch, nodes, looped)
    share = 1 if work_of(looped, minibatch) <= MAX_SMALL_CELL * minibatch.sample_count else SERIAL_SHARE
    exchanges = sum(
        EXCHANGE_MULTIPLICATIONS + ELEMENT_MULTIPLICATIONS * node.size * minibatch.sample_count for node in trained
    )
    return alone + max(first, last) + exchanges <= SERIAL_OUTPUT_SHARE * alone + share * (first + last)


def _turns(
    setup: TrainingSetup, minibatch: Minibatch, nodes: Sequence[Node], looped: Sequence[Node]
) -> tuple[float, float, float]:
    """Estimate the work outside loops: the back core's while the front one waits, and then the front's and its own."""
    front, weights = _front(nodes), dense_weights(setup)
    after = set(nodes).difference(front, looped)

    def update(nodes: Iterable[Node]) -> int:
        return UPDATE_MULTIPLICATIONS * sum(weights.get(node.name, 0) for node in nodes)

    # Of a layer's three products, the back core leaves only the weights' gradient for its last turn.
    last = work_of([*looped, *after], minibatch) / 3 + update(after)
    return 2 / 3 * work_of(after, minibatch), work_of(front, minibatch) + update(front), last


def _front(nodes: Sequence[Node]) -> set[Node]:
    """Find the nodes below the steps that the first loops read."""
    loops = (item for depth, item in by_depth(schedule(nodes)) if isinstance(item, Loop) and not depth)
    read = (source for loop in loops for node in loop.nodes for source in node.inputs if source not in loop.nodes)
    return set(reachable(source for source in read if source.axis))


class StageParallel(OnCores):
    """Both cores are given the whole state, and each trains only its own parameters."""

    def __init__(self, setup: TrainingSetup, training: TrainMode, mesh: WorkerMesh) -> None:
        super().__init__(setup, setup.program(training, "core"), mesh)
        self._front = {node.name for node in _front(self._program.nodes) if node.value is not None}

    def _step(self, carried: tuple[State, Any], batch: DeviceBatch, inputs: StepInputs) -> Any:
        setup = self._setup

        def step(front: State, rest: tuple[State, Any], batch: DeviceBatch, inputs: StepInputs) -> Any:
            back, carry = rest
            parameters = front.parameters | back.parameters
            gradients, result = self._program.gradients(parameters, batch, inputs.key, carry, setup.learner.by_rows)
            state = _joined(*(setup.update(each, gradients, inputs, result.totals) for each in (front, back)))
            state.parameters.update(result.updates)
            front, back = self._halves(state)
            return front, (back, result.carry), result.totals

        front, back = self._halves(carried[0])
        front, (back, carry), totals = split_step(step, AXIS, front, (back, carried[1]), batch, inputs)
        return (_joined(front, back), carry), totals

    def _halves(self, state: State) -> list[State]:
        """Return the front core's part of a state, and the back core's."""
        return [
            State(*({name: x for name, x in arrays.items() if (name in self._front) == is_front} for arrays in state))
            for is_front in (True, False)
        ]

    def _scatter(self, state: State) -> list[State]:
        return [state, state]

    def _gather(self, states: list[State]) -> State:
        return _joined(states[BACK], self._halves(states[FRONT])[0])


def _joined(first: State, second: State) -> State:
    return State(*(one | other for one, other in zip(first, second)))
