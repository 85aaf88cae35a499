"""The epoch driver, and the strategies that it takes: one device here, and several in `distributed/`."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import chain
from typing import Any, Protocol

import jax
import numpy as np

from brainpy import compiler, log
from brainpy.compiler import TrainMode
from brainpy.data import Minibatch
from brainpy.runtime.device import core_devices, worker_devices
from brainpy.runtime.executor import pipelined
from brainpy.runtime.waiting import CpuCalls
from brainpy.training.distributed.cores import CoreParallel, shard_count
from brainpy.training.distributed.data_parallel import DataParallel, subminibatches
from brainpy.training.distributed.local_sgd import LocalSGD
from brainpy.training.distributed.mesh import WorkerMesh
from brainpy.training.distributed.micro_batches import micro_batch_count
from brainpy.training.distributed.pairs import FASTER_SHARDS, PairParallel, pairing_pays
from brainpy.training.distributed.quantize import Quantizer
from brainpy.training.distributed.stages import StageParallel, staging_pays
from brainpy.training.learner import State
from brainpy.training.options import ParallelOptions
from brainpy.training.schedules import Epoch
from brainpy.training.setup import Calls, StepInputs, StepSchedule, TrainingSetup


class Strategy(Protocol):
    """A way to train. What it has compiled serves every epoch with the same `TrainMode`."""

    def train(self, state: State, minibatches: Iterable[Minibatch], schedule: StepSchedule) -> Calls:
        """Queue the steps on the devices without waiting for them. It must work on a copy of `state`."""


Choice = tuple[Callable[..., Strategy], *tuple[Any, ...]]
"""What makes a strategy, and its arguments after the setup and the `TrainMode`."""


def run_epoch(
    strategy: Strategy,
    state: State,
    minibatches: Iterable[Minibatch],
    schedule: StepSchedule,
    progress: Callable[[np.ndarray], None],
) -> State:
    """Train on the minibatches, and give `progress` their `[minibatches, statistics]` one call behind the device."""
    steps, final = strategy.train(state, minibatches, schedule), []
    del state  # Its memory is free once the strategy has made its copy.

    def calls() -> Iterator[tuple[int, Any]]:
        final.append((yield from steps))

    for count, totals in pipelined(calls()):
        progress(totals[:count])
    return final[0]


class Serial:
    """Trains on one device: many minibatches in each call, with the state updated in place."""

    def __init__(self, setup: TrainingSetup, training: TrainMode) -> None:
        self.setup = setup
        self.program = setup.program(training)
        self._call = compiler.jit(self.train_group, donate_argnums=0)
        self._cpu_calls = CpuCalls()

    def train_group(self, carried: tuple[State, Any], batches: Any, count: Any, inputs: StepInputs) -> Any:
        return compiler.repeat(partial(self.setup.step, self.program), carried, batches, count, inputs)

    def train(self, state: State, minibatches: Iterable[Minibatch], schedule: StepSchedule) -> Calls:
        minibatches = iter(minibatches)
        if (first := next(minibatches, None)) is None:
            return state
        carry = self.program.initial_carry(first.segments.slot_count) if first.segments else None
        state, carry = jax.device_put((state._replace(workers={}), carry), may_alias=False)
        groups = self.setup.packer().groups(chain([first], minibatches), parameters=lambda: state.parameters)
        for group in groups:
            inputs = schedule.take(group.minibatches, len(group.batch.samples))
            if self.program.platform == "cpu":
                self._cpu_calls.finish_last(state, group.count)
            (state, carry), totals = self._call((state, carry), group.batch, group.count, inputs)
            yield group.count, totals
        return state


class StrategyCache:
    """Chooses each epoch's strategy, and keeps them. `parallel` is None unless the run has `parallelTrain = true`."""

    def __init__(self, setup: TrainingSetup, parallel: ParallelOptions | None) -> None:
        self._setup = setup
        self._parallel = parallel if parallel and parallel.parallelization_method not in ("none", "") else None
        self._made: dict[tuple[Any, ...], Strategy] = {}
        self._use_of_cores = cache(self._choose_use_of_cores)
        if self._parallel:
            self._mesh = WorkerMesh(worker_devices())
            log.info(
                f"Using {self._parallel.parallelization_method} with {self._mesh.size} "
                f"worker{'s' * (self._mesh.size > 1)} from epoch {self._parallel.parallelization_start_epoch}."
            )
        elif parallel and jax.process_count() > 1:
            log.warn("parallelizationMethod is none, so every worker does the same", parallel.block_span)

    def is_parallel(self, epoch: Epoch) -> bool:
        return self._parallel is not None and epoch.index + 1 >= self._parallel.parallelization_start_epoch

    def for_epoch(self, epoch: Epoch) -> Strategy:
        make, *settings = self._choose(epoch)
        choice = (make, epoch.training, *settings)
        if choice not in self._made:
            self._made[choice] = make(self._setup, epoch.training, *settings)
        return self._made[choice]

    def _choose(self, epoch: Epoch) -> Choice:
        if self._parallel and self.is_parallel(epoch):
            if self._parallel.parallelization_method == "ModelAveragingSGD":
                return LocalSGD, self._mesh, self._parallel.model_averaging
            if self._parallel.parallelization_method == "BlockMomentumSGD":
                return LocalSGD, self._mesh, self._parallel.block_momentum
            options, quantizer = self._parallel.data_parallel, None
            if options.gradient_bits and options.gradient_bits[epoch.index] < 8 * self._setup.network.dtype.itemsize:
                quantizer = Quantizer(options.gradient_bits[epoch.index], options.zero_threshold)
            if self._mesh.size > 1 or quantizer or options.buffered:
                return DataParallel, self._mesh, quantizer, options.buffered
        if subminibatches(self._setup.sgd, epoch.minibatch_size) > 1:
            return (_in_subminibatches,)
        return self._use_of_cores(epoch.training, epoch.minibatch_size)

    def _choose_use_of_cores(self, training: TrainMode, minibatch_size: int) -> Choice:
        """It follows from the data's first minibatch, so a resumed run agrees."""
        if (cores := len(core_devices())) < 2 or not self._setup.plain.inputs or self._setup.plain.prints:
            return (Serial,)
        first = next(self._setup.reader.minibatches(0, 0, minibatch_size))
        shards = shard_count(self._setup, training, first)
        if shards < FASTER_SHARDS and pairing_pays(self._setup, first):
            return (_in_pairs,)
        if shards > 1:
            shards = min(shards, cores)
            return _in_shards, shards, micro_batch_count(self._setup, first, shards)
        return (_in_stages,) if staging_pays(self._setup, first) else (Serial,)


def _in_shards(setup: TrainingSetup, training: TrainMode, cores: int, micro_batches: int) -> Strategy:
    if setup.sgd.trace_level > 0:
        log.info(f"Dividing each minibatch among {cores} cores.")
    return CoreParallel(setup, training, WorkerMesh(core_devices()[:cores]), micro_batches)


def _in_pairs(setup: TrainingSetup, training: TrainMode) -> Strategy:
    if setup.sgd.trace_level > 0:
        log.info("Running independent loops side by side on 2 cores.")
    return PairParallel(setup, training, WorkerMesh(core_devices()[:2]))


def _in_stages(setup: TrainingSetup, training: TrainMode) -> Strategy:
    if setup.sgd.trace_level > 0:
        log.info("Dividing the layers between 2 cores.")
    return StageParallel(setup, training, WorkerMesh(core_devices()[:2]))


def _in_subminibatches(setup: TrainingSetup, training: TrainMode) -> Strategy:
    """Make the current device the only worker."""
    return DataParallel(setup, training, WorkerMesh(list(jax.device_put(0).devices())))
