"""ModelAveragingSGD and BlockMomentumSGD: workers train alone, and meet after each block of samples."""

import math
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from brainpy.compiler import Training
from brainpy.minibatch import Minibatch
from brainpy.training.evaluation import Progress, one_behind
from brainpy.training.job import Cue, Job, Pace, is_empty
from brainpy.training.learner import Arrays, State
from brainpy.training.options import AveragingOptions, BlockMomentumOptions
from brainpy.training.split import Splitter, Sums, sparse_sums
from brainpy.training.team import AXIS, Team

SURVIVE_RESET = ("samples", "started")
"""CNTK keeps these outside the state that `resetSGDMomentum` clears."""


class BlockSteps:
    """With `p` the parameters at the last meeting and `w_k` those of worker `k`:

    Averaging gives the mean of `w_k`, weighted by samples. Block momentum `η` gives `Δ = η·Δ + (1−η)·rate·Σ(p − w_k)`
    and `w = p − Δ`, less `η·Δ` with Nesterov's; it averages only what is not learnt, such as running statistics.
    """

    def __init__(self, job: Job, training: Training, team: Team, options: AveragingOptions) -> None:
        self._job, self._team = job, team
        self._momentum = options if isinstance(options, BlockMomentumOptions) else None
        for_each = options.block_size_per_worker or (120_000 if self._momentum else 40_000)
        self._block_size = options.block_size or for_each * team.size
        self._splitter = Splitter(job, training, team, jointly=False)
        self._update = team.each(self._own_step, donate_argnums=0)
        self._meet = team.each(self._merge, donate_argnums=(0, 1, 2))
        self._collect = team.each(lambda arrays: jax.lax.all_gather(arrays, AXIS))

    def _own_step(self, state: State, sums: Sums, cue: Cue) -> Any:
        gradients = sums.dense | sparse_sums(self._job, sums.rows)
        step = self._job.step(cue, sums.totals)
        state = jax.lax.cond(step.samples > 0, lambda: self._job.learner.update(state, gradients, step), lambda: state)
        return state, jax.lax.psum(sums.totals, AXIS)

    def _eta(self, options: BlockMomentumOptions) -> float:
        if (constant := options.block_momentum_as_time_constant) is not None:
            return math.exp(-self._block_size / constant) if constant else 0.0
        return 1 - 1 / self._team.size if options.block_momentum_per_sync is None else options.block_momentum_per_sync

    def _merge(self, state: State, anchor: Arrays, deltas: Arrays, weight: Any) -> Any:
        changes = {name: (p - state.parameters[name]) * (1 if name in deltas else weight) for name, p in anchor.items()}
        changes = jax.lax.psum(changes, AXIS)
        learner = state.learner
        if options := self._momentum:
            eta = self._eta(options)
            deltas = {k: eta * old + (1 - eta) * options.block_learning_rate * changes[k] for k, old in deltas.items()}
            changes |= {k: delta * (1 + eta if options.use_nesterov_momentum else 1) for k, delta in deltas.items()}
            if options.reset_sgd_momentum:
                learner = {
                    name: {key: x if key in SURVIVE_RESET else jnp.zeros_like(x) for key, x in own.items()}
                    for name, own in learner.items()
                }
        parameters = {name: p - changes[name] for name, p in anchor.items()}
        return State(parameters, learner, {}), jax.tree.map(jnp.copy, parameters), deltas

    def _resume(self, state: State) -> tuple[State, Arrays]:
        """Workers get their own learner states back if there are as many as before, and else that of the first."""

        def kept(name: str, key: str, shape: tuple[int, ...], otherwise: np.ndarray) -> np.ndarray:
            array = state.workers.get(name, {}).get(key)
            return array if array is not None and array.shape == shape else np.broadcast_to(otherwise, shape)

        team, parameters = self._team, state.parameters
        learner = {
            name: {key: kept(name, key, (team.size, *x.shape), x) for key, x in own.items()}
            for name, own in state.learner.items()
        }
        zero = np.zeros((), self._job.network.dtype)
        deltas = {name: kept(name, "block", parameters[name].shape, zero) for name in learner if self._momentum}
        return State(team.copy(parameters), team.deal(learner), {}), team.copy(deltas)

    def train(self, state: State, minibatches: Iterable[Minibatch], pace: Pace, progress: Progress) -> State:
        job, team = self._job, self._team
        (held, deltas), anchor = self._resume(state), team.copy(state.parameters)
        splits, seen = self._splitter.split(minibatches, pace, lambda: held), np.zeros(team.size)

        def meet() -> None:
            nonlocal held, anchor, deltas
            weights = (seen / seen.sum()).astype(job.network.dtype)
            held, anchor, deltas = self._meet(held, anchor, deltas, team.deal(weights))
            seen[:] = 0

        def calls() -> Iterator[tuple[Any, int]]:
            nonlocal held
            carries: dict[int, Any] = {}
            for split in splits:
                sizes = [0 if is_empty(share) else job.padded_samples(share) for share in split.shares]
                samples = np.reshape(sizes, (-1, team.size)).sum(axis=0)
                cues = jax.tree.map(lambda x: x.repeat(team.size, axis=0), pace.cues([split.minibatch], 1))
                cues.numbers[:, -1] = samples
                cue = team.deal(cues)
                held, totals = self._update(held, self._splitter.sums(held, split, cue, carries), cue)
                seen[:] += samples
                if seen.sum() >= self._block_size:
                    meet()
                yield totals.addressable_data(0), 1
            if seen.any():
                meet()

        for rows in one_behind(calls()):
            progress(rows)
        learners, deltas = team.any_copy((self._collect(held.learner), deltas))
        workers = {name: own | ({"block": deltas[name]} if deltas else {}) for name, own in learners.items()}
        return State(team.any_copy(held.parameters), jax.tree.map(itemgetter((0, ...)), learners), workers)
