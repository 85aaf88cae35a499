"""The loop over epochs."""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from brainpy import log
from brainpy.compiler.xla import current_platform
from brainpy.data import Minibatch, Reader
from brainpy.errors import BrainpyError, Note
from brainpy.formats import load_model
from brainpy.metrics.totals import Totals, parts_of
from brainpy.runtime.executor import Executor
from brainpy.training import control, search
from brainpy.training.checkpoints.files import ResumePoint, RunId
from brainpy.training.checkpoints.format import History
from brainpy.training.checkpoints.manager import CheckpointManager
from brainpy.training.checkpoints.resume import find_checkpoint, restore
from brainpy.training.distributed import launch
from brainpy.training.divergence import explain_divergence
from brainpy.training.gradient_check import check_gradients
from brainpy.training.learner import Arrays, State
from brainpy.training.logging import metrics_file
from brainpy.training.logging.monitor import Diverged, EpochLogger, Monitor, add_finite
from brainpy.training.logging.report import final_results, items
from brainpy.training.options import OPTAX_RULES
from brainpy.training.schedules import Epoch, epoch_settings, listed_epochs, listed_rate
from brainpy.training.setup import StepSchedule, TrainingSetup
from brainpy.training.strategies import StrategyCache, run_epoch

SMALLEST_ADJUSTED_RATE = 1e-12
"""Below this, automatic control gives up whatever `minLearningRatePerSample` says."""


class Trainer:
    """Trains from a state and its history to the end. In a parallel run every process takes the same decisions."""

    def __init__(
        self,
        setup: TrainingSetup,
        validation: Reader | None,
        strategies: StrategyCache,
        checkpoints: CheckpointManager,
        monitor: Monitor,
        start: tuple[State, History],
    ) -> None:
        self.state, self.history = start
        self.records: list[metrics_file.Record] = metrics_file.read_records(checkpoints.files.metrics)
        self.counts: dict[str, int] = {}
        self._setup, self._sgd, self._validation = setup, setup.sgd, validation
        self._strategies, self._checkpoints, self._monitor = strategies, checkpoints, monitor
        self._rate_control, self._stopping, self._best = control.controllers(setup, validation is not None)
        if validation:
            self._executor = Executor(setup.network, parts_of(setup.metrics), stateful=validation.packing.truncated)

    def run(self) -> list[Path]:
        """Train, and return the paths of the final models."""
        sgd = self._sgd
        self._forget_later_records()
        self._setup.restore_layouts(self.history.layouts)
        if sgd.gradient_check:
            first = next(self._setup.reader.minibatches(0, 0, sgd.minibatch_size[0]))
            training = epoch_settings(sgd, self.history.epoch, 0).training
            check_gradients(self._setup, self.state.parameters, first, training)
        stalled = False
        while not stalled and max(self.history.epoch, self.history.stopped_of) < sgd.max_epochs:
            if epoch := self._plan():
                self._run_epoch(epoch)
            stalled = epoch is None
        kept = self._stopping.kept_epoch(self.history)
        best = {name: epoch for name, (_, epoch) in self._best.best(self.history).items()}
        copies = self._checkpoints.copy_best(best, kept)
        # A listed rate that is too low can be corrected in the config; one that automatic control chose is final.
        resumable = stalled and not (sgd.auto_adjust.after_epoch or sgd.auto_adjust.before_epoch)
        self._checkpoints.finish(kept, early=kept < sgd.max_epochs, resumable=resumable)
        return [sgd.model_path, *copies]

    @property
    def _last_model(self) -> Path:
        return self._checkpoints.files.model(self.history.epoch)

    def _minibatches(self, epoch: Epoch) -> Iterator[Minibatch]:
        return self._setup.reader.minibatches(epoch.index, self._sgd.epoch_size, epoch.minibatch_size)

    def _plan(self) -> Epoch | None:
        """Choose the next epoch's settings, or return None if its rate is too low to go on."""
        sgd, history, adjust = self._sgd, self.history, self._sgd.auto_adjust
        controlled = (adjust.after_epoch or adjust.before_epoch) and history.epoch >= listed_epochs(sgd)
        rate = history.rate if controlled and history.rate is not None else listed_rate(sgd, history.epoch)
        epoch = epoch_settings(sgd, history.epoch, rate)
        if controlled and adjust.before_epoch:
            epoch = replace(epoch, rate=search.search_rate(sgd, epoch, history, self._trial))
        least = max(sgd.min_learning_rate_per_sample, SMALLEST_ADJUSTED_RATE if controlled else 0)
        if np.float32(epoch.rate) < np.float32(least):
            log.info(
                f"Learn Rate Per Sample for Epoch[{epoch.index + 1}] = {epoch.rate:.8g} is less than "
                f"minLearningRatePerSample {least:.8g}. Training complete."
            )
            return None
        if adjust.auto_adjust_minibatch and epoch.index >= len(sgd.minibatch_size):
            size = search.search_minibatch_size(sgd, epoch, history, epoch.rate / rate if rate else 1, self._trial)
            epoch = replace(epoch, minibatch_size=size)
        return epoch

    def _trial(self, epoch: Epoch) -> float:
        """Train on the start of an epoch, and keep nothing but the criterion."""
        totals = Totals(self._setup.metrics)
        progress = partial(add_finite, totals, epoch=epoch.index)

        def minibatches() -> Iterator[Minibatch]:
            left = search.trial_samples(self._sgd, epoch.index)
            for minibatch in self._minibatches(epoch):
                yield minibatch
                if (left := left - self._setup.reader.samples_in(minibatch)) < 0:
                    return

        try:
            schedule = StepSchedule(self._setup, epoch)
            run_epoch(self._strategies.for_epoch(epoch), self.state, minibatches(), schedule, progress)
            value = totals.value()
        except Diverged:
            value = math.inf
        log.info(
            f" Finished Mini-Epoch[{epoch.index + 1}]: {items(totals)}; learningRatePerSample = {epoch.rate:.8g}; "
            f"minibatchSize = {epoch.minibatch_size}"
        )
        return float(launch.gather(value)[0, 0])

    def _run_epoch(self, epoch: Epoch) -> None:
        history, number = self.history, epoch.index + 1
        history.rate, target = epoch.rate, self._rate_control.roll_back_target(number)
        try:
            state, training, rate, seconds = self._train(epoch)
            validation = self._validate(state, epoch)
        except Diverged as diverged:
            if target is None:
                raise self._divergence(diverged, epoch) from None
            log.warn(str(diverged))
            return self._roll_back(target, math.nan, None)
        history.epoch, history.layouts = number, self._setup.layouts()
        history.samples_seen += training.count()
        history.minibatches_seen += training.minibatches
        verdict = self._rate_control.watch(history, training, validation)
        if verdict and target is not None and self._rate_control.is_worse(*verdict):
            return self._roll_back(target, *verdict)
        if verdict:
            self._rate_control.adjust_rate(history, *verdict)
        self.records.append(record := metrics_file.epoch_record(number, rate, seconds, training, validation))
        self._best.watch(history, self.records)
        self._stopping.watch(history, validation or training)
        self.state, self.counts = state, training.counts()
        self._checkpoints.save_epoch(
            state, history, partial(metrics_file.append_record, self._checkpoints.files.metrics, record)
        )

    def _train(self, epoch: Epoch) -> tuple[State, Totals, float, float]:
        """Train one epoch. Return the new state, the totals, the last minibatch's rate and the time taken."""
        sgd, number, started = self._sgd, epoch.index + 1, time.perf_counter()
        if sgd.trace_level > 0:
            per_sample = epoch.log_momentum / (sgd.minibatch_samples(epoch.index) if sgd.rule in OPTAX_RULES else 1)
            log.info(
                f"Starting Epoch {number}: learning rate per sample = {epoch.rate:f}  "
                f"effective momentum = {math.exp(per_sample * epoch.minibatch_size * sgd.slots[epoch.index]):f}  "
                f"momentum as time constant = {-1 / per_sample if per_sample else 0:.1f} samples"
            )
        schedule = StepSchedule(self._setup, epoch)
        logger = EpochLogger(self._monitor, schedule, self.history.minibatches_seen)

        def progress(rows: np.ndarray) -> None:
            logger(rows)
            self._checkpoints.poll()

        strategy = self._strategies.for_epoch(epoch)
        state = run_epoch(strategy, self._release_state(), self._minibatches(epoch), schedule, progress)
        totals = logger.totals
        if not self._strategies.is_parallel(epoch):  # Each process has trained alone, perhaps rounding differently.
            state, totals = launch.from_first(state), totals.of_workers(launch.gather, slice(1))
        seconds, rate = time.perf_counter() - started, schedule.rate(max(1, totals.minibatches))
        log.info(
            f"Finished Epoch[{number:2d} of {sgd.max_epochs}]: [Training] {items(totals)}; "
            f"totalSamplesSeen = {self.history.samples_seen + totals.count()}; "
            f"learningRatePerSample = {rate:.8g}; epochTime={seconds:.6g}s"
        )
        self._monitor.plot("summary/", totals, number)
        for name, finite in jax.device_get(_are_finite(state.parameters)).items():
            if not finite and np.isfinite(self._setup.plain.parameters()[name]).all():
                raise Diverged(f"'{name}' is NaN or infinite after minibatch {totals.minibatches} of epoch {number}")
        return state, totals, rate, seconds

    def _release_state(self) -> State:
        """Hand the state over, so that its memory is not held for an epoch. A roll-back reads it from the files."""
        state, self.state = self.state, State({}, {}, {})
        return state

    def _validate(self, state: State, epoch: Epoch) -> Totals | None:
        if not self._validation:
            return None
        minibatches: Iterable[Minibatch] = self._validation.minibatches(0, 0, self._sgd.minibatch_size[epoch.index])
        if self._validation.packing.truncated:  # These minibatches continue each other.
            minibatches = minibatches if launch.is_first() else ()
        else:
            minibatches = islice(minibatches, jax.process_index(), None, jax.process_count())
        totals = Totals.of(self._setup.metrics, self._executor.totals(minibatches, state.parameters))
        totals = totals.of_workers(launch.gather)
        log.info(final_results(totals))
        log.info(f"Finished Epoch[{epoch.index + 1:2d} of {self._sgd.max_epochs}]: [Validate] {items(totals)}")
        self._monitor.plot("summary/test_", totals, epoch.index + 1)
        if not math.isfinite(totals.value()):
            where = f"on the cvReader's data in epoch {epoch.index + 1}"
            raise Diverged(f"the criterion '{self._setup.nodes[0].name}' is NaN or infinite {where}")
        return totals

    def _divergence(self, diverged: Diverged, epoch: Epoch) -> BrainpyError:
        notes, network = [], self._setup.network
        if diverged.minibatch and jax.process_count() == 1:
            self._checkpoints.wait()
            values = load_model(self._last_model, self._sgd.span("model_path"), network.dtype).values()
            criterion, minibatches = self._setup.nodes[0], self._minibatches(epoch)
            notes = explain_divergence(network, criterion, values, epoch.training, minibatches, diverged.minibatch)
        return BrainpyError(
            str(diverged),
            self._setup.nodes[0].span,
            "lower the learning rate, scale the inputs (MeanVarNorm) or set clippingThresholdPerSample; "
            "also look for a Log, Sqrt or division at 0",
            [*notes, Note(f"the last good model is '{self._last_model}'")],
        )

    def _roll_back(self, epoch: int, current: float, before: float | None) -> None:
        """Go back to the end of that epoch, and lower the rate."""
        sgd, files, later = self._sgd, self._checkpoints.files, self.history
        saved = ResumePoint(files.model(epoch), epoch, RunId(self._checkpoints.run, epoch))
        log.info(f"Loading (rolling back to) previous model with the best criterion value: {saved.path}.")
        self._checkpoints.wait()
        launch.wait_for_all()
        values = load_model(saved.path, sgd.span("model_path"), self._setup.network.dtype).values()
        fresh = self._setup.learner.initial_state(
            {name: values.get(name, fixed) for name, fixed in self._setup.plain.parameters().items()}
        )
        self.state, self.history = restore(sgd, fresh, saved, find_checkpoint(files, saved))
        self.history.reducing, self.history.layouts = later.reducing, self._setup.layouts()
        if self.history.rate is None:
            self.history.rate = later.rate
        self._rate_control.adjust_rate(self.history, current, before)
        launch.wait_for_all()
        self._checkpoints.roll_back(self.state, self.history)
        self._forget_later_records()

    def _forget_later_records(self) -> None:
        self.records = [record for record in self.records if record["epoch"] <= self.history.epoch]
        self._checkpoints.submit(
            partial(metrics_file.write_records, self._checkpoints.files.metrics, list(self.records))
        )


def _are_finite(arrays: Arrays) -> Arrays:
    """Tell for each array whether it is finite. On a CPU NumPy reads them in place, which spares a compilation."""
    if current_platform() == "cpu":
        return {name: np.isfinite(array).all() for name, array in arrays.items()}
    return _are_finite_on_device(arrays)


@jax.jit
def _are_finite_on_device(arrays: Arrays) -> Arrays:
    return jax.tree.map(lambda array: jnp.isfinite(array).all(), arrays)
