"""The training step on one device: many minibatches in each call, with the state updated in place."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, Protocol

import jax
import numpy as np

from brainpy import compiler
from brainpy.compiler import Training
from brainpy.minibatch import Minibatch
from brainpy.training.evaluation import Progress, one_behind
from brainpy.training.job import Cue, Job, Pace
from brainpy.training.learner import Arrays, State


class Steps(Protocol):
    """A way to train. What it has compiled serves every epoch with the same `Training`."""

    def train(self, state: State, minibatches: Iterable[Minibatch], pace: Pace, progress: Progress) -> State:
        """The state after these minibatches. Both states are on the host, and the first stays as it is."""


class SerialSteps:
    def __init__(self, job: Job, training: Training) -> None:
        self.job = job
        self.program = job.program(training)
        self.call = compiler.jit(self.train_group, donate_argnums=0)

    def train_group(self, held: tuple[State, Any], batches: Any, count: Any, cues: Cue) -> Any:
        return compiler.repeat(self._step, held, batches, count, cues)

    def _step(self, held: tuple[State, Any], batch: Any, cue: Cue) -> Any:
        (state, carry), learner = held, self.job.learner
        gradients, result = self.program.gradients(state.parameters, batch, cue.key, carry, learner.by_rows)
        state = learner.update(state, gradients, self.job.step(cue, result.totals))
        state.parameters.update(result.updates)
        return (state, None if carry is None else result.carry), result.totals

    def train(self, state: State, minibatches: Iterable[Minibatch], pace: Pace, progress: Progress) -> State:
        minibatches = iter(minibatches)
        if (first := next(minibatches, None)) is None:
            return state
        carry = self.program.initial_carry(first.pieces.row_count) if first.pieces else None
        held = jax.device_put((state._replace(workers={}), carry), may_alias=False)

        def parameters() -> Arrays:
            return held[0].parameters

        def calls() -> Iterator[tuple[Any, int]]:
            nonlocal held
            for group in self.job.packer().groups(chain([first], minibatches), parameters=parameters):
                cues = pace.cues(group.minibatches, len(group.batch.samples))
                held, totals = self.call(held, group.batch, group.count, cues)
                yield totals, group.count

        for rows in one_behind(calls()):
            progress(rows)
        return jax.tree.map(np.asarray, held[0])
