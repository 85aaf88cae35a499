"""Decisions after an epoch: `adjustAfterEpoch`, early stopping, and the best model for each metric.

What they remember is part of the history, so it survives a resume and follows a roll-back. Constructing them refuses
what they cannot do.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from brainpy import log
from brainpy.errors import BrainpyError, suggest
from brainpy.graph.node import Node
from brainpy.metrics.direction import higher_is_better
from brainpy.metrics.totals import Metric, Totals
from brainpy.training.checkpoints.format import History
from brainpy.training.logging.metrics_file import Record
from brainpy.training.options import SgdOptions
from brainpy.training.schedules import listed_epochs
from brainpy.training.setup import TrainingSetup


def controllers(setup: TrainingSetup, validates: bool) -> tuple[RateControl, EarlyStopping, BestEpochs]:
    return RateControl(setup), EarlyStopping(setup), BestEpochs(setup, validates)


def _sign(setup: TrainingSetup, metric: Metric, purpose: str) -> int:
    """Return the factor, 1 or -1, that makes lower values of the metric better."""
    return -1 if is_score(metric, setup.nodes[0], setup.sgd, purpose) else 1


def is_score(metric: Metric, criterion: Node | None, sgd: SgdOptions, purpose: str) -> bool:
    """Tell whether higher values are better. For the node that early stopping watches, its `maximize` decides first."""
    stopping = sgd.early_stopping
    watched = stopping.metric or (criterion.name if criterion else "")
    if stopping.maximize is not None and watched.lower() == metric.node.name.lower():
        return stopping.maximize
    return higher_is_better(metric, criterion, sgd, purpose)


def _watched(setup: TrainingSetup) -> int:
    """Find the metric that early stopping watches."""
    options, names = setup.sgd.early_stopping, [node.name for node in setup.nodes]
    wanted = options.metric or names[0]
    if not (matches := [index for index, name in enumerate(names) if name.lower() == wanted.lower()]):
        raise BrainpyError(
            f"earlyStopping cannot watch '{wanted}', which is neither the criterion nor an evaluation node",
            options.span("metric"),
            suggest(wanted, names),
        )
    return matches[0]


class RateControl:
    """`adjustAfterEpoch`: compares each interval of epochs with the one before."""

    def __init__(self, setup: TrainingSetup) -> None:
        self._sgd, self._adjust = setup.sgd, setup.sgd.auto_adjust
        self._index = int(self._adjust.use_eval_criterion and len(setup.nodes) > 1)
        judges_metric = self._index and self._adjust.after_epoch
        self._sign = _sign(setup, setup.metrics[1], "adjustAfterEpoch") if judges_metric else 1

    def roll_back_target(self, epoch: int) -> int | None:
        """Find the last epoch before the interval that this one lies in, if that interval may be undone.

        One that starts with a listed rate may not: it would be repeated just as it was.
        """
        adjust = self._adjust
        target = (epoch - 1) // adjust.interval * adjust.interval
        return target if adjust.after_epoch and adjust.load_best_model and target >= listed_epochs(self._sgd) else None

    def watch(self, history: History, training: Totals, validation: Totals | None) -> tuple[float, float | None] | None:
        """Note an epoch. If the rate is due for a change, return this interval's mean value and the previous one's."""
        totals = validation if validation and self._adjust.use_validation else training
        history.interval_criteria.append(totals.value(self._index))
        if history.epoch % self._adjust.interval:
            return None
        current, before = sum(history.interval_criteria) / len(history.interval_criteria), history.previous_criterion
        history.interval_criteria, history.previous_criterion = [], current
        return (current, before) if self._adjust.after_epoch and history.epoch > listed_epochs(self._sgd) else None

    def is_worse(self, current: float, before: float | None) -> bool:
        return not math.isfinite(current) or (before is not None and self._sign * (before - current) < 0)

    def adjust_rate(self, history: History, current: float, before: float | None) -> None:
        """Change the history's rate by how much `current` gained on `before`, or end the training."""
        adjust = self._adjust
        assert history.rate is not None
        # What is repeated must be repeated at a lower rate, even if the criterion is negative.
        small, large = adjust.load_best_model and self.is_worse(current, before), False
        if before is not None:
            gain = self._sign * (before - current)
            scale = before if self._sign > 0 else abs(before)  # CNTK keeps the sign of a negative criterion.
            small |= gain <= adjust.reduce_learn_rate_if_improve_less_than * scale
            large = gain > adjust.increase_learn_rate_if_improve_more_than * abs(before)
        if adjust.continue_reduce and small and history.reducing:
            log.info("Finished training, since the criterion has stalled for the second time.")
            history.stopped_of = self._sgd.max_epochs
        elif small or (adjust.continue_reduce and history.reducing):
            history.reducing = adjust.continue_reduce
            history.rate *= adjust.learn_rate_decrease_factor
            log.info(f"learnRatePerSample reduced to {history.rate:.8g}")
        elif large and not adjust.continue_reduce:
            history.rate *= adjust.learn_rate_increase_factor
            log.info(f"learnRatePerSample increased to {history.rate:.8g}")


class EarlyStopping:
    """Ends training once one metric has stalled."""

    def __init__(self, setup: TrainingSetup) -> None:
        self._sgd, self._options, self._index = setup.sgd, setup.sgd.early_stopping, _watched(setup)
        self._name = setup.nodes[self._index].name
        self._sign = _sign(setup, setup.metrics[self._index], "earlyStopping") if self._options.patience else 1
        self._label = f"{'highest' if self._sign < 0 else 'lowest'} {self._name}"

    def watch(self, history: History, totals: Totals) -> None:
        if self._options.patience is None or math.isnan(value := self._sign * totals.value(self._index)):
            return
        history.record(self._label, value)
        stalled = history.epoch - history.record(f"clearly {self._label}", value, self._options.min_improvement)
        if stalled >= self._options.patience and history.epoch < self._sgd.max_epochs:
            log.info(f"Stopping early: {self._name} has not improved for {stalled} epoch{'s' * (stalled > 1)}.")
            history.stopped_of = self._sgd.max_epochs

    def kept_epoch(self, history: History) -> int:
        """Choose the epoch whose model is the result."""
        if self._options.patience is None or self._label not in history.records:
            return history.epoch
        value, epoch = history.records[self._label]
        log.info(f"Keeping the model of epoch {epoch}, which has the {self._label}: {self._sign * value:.8g}")
        return epoch


class BestEpochs:
    """`saveBestModelPerCriterion`: follows each metric on the validation data."""

    def __init__(self, setup: TrainingSetup, validates: bool) -> None:
        metrics = setup.metrics if validates and setup.sgd.save_best_model_per_criterion else []
        self._signs = {metric.node.name: _sign(setup, metric, "saveBestModelPerCriterion") for metric in metrics}

    def watch(self, history: History, records: Sequence[Record]) -> None:
        """Note the last of the metrics file's records; or all, if the history has followed the other direction."""
        for name, sign in self._signs.items():
            turned = history.records.pop(self._key(name, -sign), None)
            for record in records if turned else records[-1:]:
                value = record.get("validation", {}).get(name)
                at_epoch = replace(history, epoch=record["epoch"])  # It shares the history's records.
                at_epoch.record(self._key(name, sign), math.inf if value is None else sign * value)
        if best := [f"{name} = {value:f} (Epoch {epoch})" for name, (value, epoch) in self.best(history).items()]:
            log.info(f"Best epoch per criterion so far: [Validate] {'; '.join(best)}")

    def best(self, history: History) -> dict[str, tuple[float, int]]:
        """Return each metric's best value and its epoch."""
        found = {name: history.records.get(self._key(name, sign)) for name, sign in self._signs.items()}
        return {name: (self._signs[name] * record[0], record[1]) for name, record in found.items() if record}

    @staticmethod
    def _key(name: str, sign: int) -> str:
        return f"best {'highest ' * (sign < 0)}{name}"
