"""Choosing how each epoch's steps are taken."""

from collections.abc import Callable
from typing import Any

import jax

from brainpy import log
from brainpy.compiler import Training
from brainpy.training import workers
from brainpy.training.blocks import BlockSteps
from brainpy.training.job import Job
from brainpy.training.options import ParallelOptions
from brainpy.training.quantize import Quantizer
from brainpy.training.schedule import Epoch
from brainpy.training.split import SharedSteps, subminibatches
from brainpy.training.step import SerialSteps, Steps
from brainpy.training.team import Team


class Methods:
    """Keeps the steps that have been compiled. `parallel` is None unless the run has `parallelTrain = true`."""

    def __init__(self, job: Job, parallel: ParallelOptions | None) -> None:
        self._job = job
        self._parallel = parallel if parallel and parallel.parallelization_method not in ("none", "") else None
        self._made: dict[tuple[Any, ...], Steps] = {}
        if self._parallel:
            self._team = Team(workers.devices())
            log.info(
                f"Using {self._parallel.parallelization_method} with {self._team.size} "
                f"worker{'s' * (self._team.size > 1)} from epoch {self._parallel.parallelization_start_epoch}."
            )
        elif parallel and jax.process_count() > 1:
            log.warn("parallelizationMethod is none, so every worker does the same", parallel.block_span)

    def is_parallel(self, epoch: Epoch) -> bool:
        return self._parallel is not None and epoch.index + 1 >= self._parallel.parallelization_start_epoch

    def steps(self, epoch: Epoch) -> Steps:
        make, *settings = self._choose(epoch)
        choice = (make, epoch.training, *settings)
        if choice not in self._made:
            self._made[choice] = make(self._job, epoch.training, *settings)
        return self._made[choice]

    def _choose(self, epoch: Epoch) -> tuple[Callable[..., Steps], *tuple[Any, ...]]:
        """What makes the steps, and its arguments after the job and the `Training`."""
        if self._parallel and self.is_parallel(epoch):
            if self._parallel.parallelization_method == "ModelAveragingSGD":
                return BlockSteps, self._team, self._parallel.model_averaging
            if self._parallel.parallelization_method == "BlockMomentumSGD":
                return BlockSteps, self._team, self._parallel.block_momentum
            options, quantizer = self._parallel.data_parallel, None
            if options.gradient_bits and options.gradient_bits[epoch.index] < 8 * self._job.network.dtype.itemsize:
                quantizer = Quantizer(options.gradient_bits[epoch.index], options.zero_threshold)
            if self._team.size > 1 or quantizer or options.buffered:
                return SharedSteps, self._team, quantizer, options.buffered
        return (_alone,) if subminibatches(self._job.sgd, epoch.minibatch_size) > 1 else (SerialSteps,)


def _alone(job: Job, training: Training) -> Steps:
    """Sub-minibatches on the current device."""
    return SharedSteps(job, training, Team(list(jax.device_put(0).devices())))
