"""Watching an epoch as it runs: progress lines, the progress bar, TensorBoard, and criteria that are not finite."""

import logging
import math
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from brainpy import extras, log
from brainpy.errors import BrainpyError
from brainpy.files import as_output, user_path
from brainpy.metrics.totals import Totals
from brainpy.training.distributed import launch
from brainpy.training.logging.report import LogIntervals, items
from brainpy.training.options import SgdOptions
from brainpy.training.setup import StepSchedule, TrainingSetup


class Diverged(Exception):
    """Training has produced a number that is not finite. The message says where."""

    def __init__(self, message: str, minibatch: int | None = None) -> None:
        super().__init__(message)
        self.minibatch = minibatch
        """The number, from 1, of the training minibatch whose criterion it was."""


def add_finite(totals: Totals, rows: np.ndarray, epoch: int) -> None:
    """Add `[minibatches, statistics]` to the totals, and raise `Diverged` if the criterion is not finite."""
    criterion, before = totals.metrics[0], totals.minibatches
    totals.add(rows)
    statistics = rows[:, : criterion.size]
    if len(bad := np.flatnonzero(~np.isfinite(statistics).all(axis=1))):
        what, number = "NaN" if np.isnan(statistics[bad[0]]).any() else "infinite", before + int(bad[0]) + 1
        where = f"in minibatch {number} of epoch {epoch + 1}"
        raise Diverged(f"the criterion '{criterion.node.name}' is {what} {where}", number)


def tensorboard_module(sgd: SgdOptions) -> Any:
    """Import tensorboardX, if the SGD block asks for it."""
    if not sgd.tensor_board_log_dir:
        return None
    return extras.require("tensorboardX", extra="plot", span=sgd.span("tensor_board_log_dir"))


class Monitor:
    """The displays of one training run."""

    def __init__(self, setup: TrainingSetup, first_epoch: int, cleanup: ExitStack) -> None:
        self.setup, self.first_epoch = setup, first_epoch
        self.board = cleanup.enter_context(_board(setup.sgd))
        self.bar = cleanup.enter_context(_bar(setup.sgd.max_epochs, first_epoch))

    def plot(self, prefix: str, totals: Totals, step: int) -> None:
        if self.board:
            for name, value in totals.values().items():
                self.board.add_scalar(prefix + name, value, step)


class EpochLogger:
    """Takes the totals of one epoch's minibatches as they come from the device."""

    def __init__(self, monitor: Monitor, schedule: StepSchedule, minibatches_before: int) -> None:
        sgd, metrics = monitor.setup.sgd, monitor.setup.metrics
        self.totals = Totals(metrics)
        self._monitor, self._schedule, self._sgd = monitor, schedule, sgd
        self._seconds: list[float] = []
        self._clock = time.perf_counter()
        self._listeners = []
        if sgd.trace_level > 0:
            self._listeners.append(
                LogIntervals(metrics, self._log, sgd.num_mbs_to_show_result, sgd.first_mbs_to_show_result)
            )
        if monitor.board:
            every = sgd.tensor_board_num_mbs_to_log_result
            self._listeners.append(
                LogIntervals(
                    metrics,
                    lambda _, last, totals: monitor.plot("minibatch/", totals, minibatches_before + last),
                    sgd.num_mbs_to_show_result if every is None else every,
                )
            )

    def __call__(self, rows: np.ndarray) -> None:
        totals, epoch = self.totals, self._schedule.epoch.index
        add_finite(totals, rows, epoch)
        # One call trains many minibatches, so each gets an equal share of its time.
        before, self._clock = self._clock, time.perf_counter()
        self._seconds += [(self._clock - before) / len(rows)] * len(rows)
        for listener in self._listeners:
            listener(rows)
        if bar := self._monitor.bar:
            rate = self._schedule.rate(totals.minibatches)
            bar.update(
                bar.task_ids[0],
                completed=self._schedule.position(totals.minibatches),
                description=f"Epoch {epoch + 1}/{self._sgd.max_epochs}",
                status=f"{totals.metrics[0].node.name} {totals.value():.4g}  rate {rate:.3g}",
            )

    def _log(self, first: int, last: int, totals: Totals) -> None:
        sgd, epoch, percentage = self._sgd, self._schedule.epoch, ""
        if sgd.epoch_size or epoch.index > self._monitor.first_epoch:
            expected = (sgd.epoch_size or self._monitor.setup.reader.sweep_samples) / epoch.minibatch_size
            digits = max(2, math.ceil(math.log10(expected / totals.minibatches)) - 2)
            percentage = f", {100 * min(last / expected, 1):.{digits}f}%"
        seconds = sum(self._seconds[first - 1 : last])
        log.info(
            f" Epoch[{epoch.index + 1:2d} of {sgd.max_epochs}]-Minibatch[{first:4d}-{last:4d}{percentage}]: "
            f"{items(totals)}; time = {seconds:.4f}s; samplesPerSecond = {totals.count() / seconds:.1f}"
        )


@contextmanager
def _board(sgd: SgdOptions) -> Iterator[Any]:
    if not (module := tensorboard_module(sgd)) or not launch.is_first():
        yield None
        return
    folder = as_output(user_path(sgd.tensor_board_log_dir)).absolute()
    try:
        # Without a suffix, a run would replace the file of one that began in the same second.
        writer = module.SummaryWriter(str(folder), flush_secs=5, filename_suffix=f".{time.time_ns()}")
    except OSError as error:
        raise BrainpyError(f"cannot write to '{folder}': {error.strerror}", sgd.span("tensor_board_log_dir")) from None
    with writer:
        yield writer


@contextmanager
def _bar(epochs: int, done: int) -> Iterator[Any]:
    """Show a progress bar below the log, if that goes to a terminal."""
    handlers = [
        handler
        for handler in log.logger.handlers
        if isinstance(handler, logging.StreamHandler) and handler.stream is sys.stderr
    ]
    if not handlers or not sys.stderr.isatty() or not launch.is_first():
        yield None
        return
    from rich import progress
    from rich.console import Console

    terminal = sys.stderr
    bar = progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(bar_width=None),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[status]}", markup=False),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
        console=Console(file=terminal, soft_wrap=True),
        transient=True,
        expand=True,
        refresh_per_second=4,
        redirect_stdout=False,
    )
    bar.add_task(f"Epoch {done + 1}/{epochs}", total=epochs, completed=done, status="compiling")
    with bar:
        for handler in handlers:
            handler.setStream(sys.stderr)  # Now rich's stand-in, which prints above the bar.
        try:
            yield bar
        finally:
            for handler in handlers:
                handler.setStream(terminal)
