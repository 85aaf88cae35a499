"""CNTK's log lines for criteria and metrics."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from brainpy.graph.node import Node
from brainpy.metrics.totals import Metric, Totals
from brainpy.ops.metrics import MetricOp

PLURAL = re.compile(r"(?<![sS])(?<![lL]osse)s$")
"""CNTK takes any name that ends in `s` for a count of errors. `loss` is none."""


def items(totals: Totals, perplexity: bool = False) -> str:
    """Format each metric as `name = value * count`, and a count of errors as a percentage."""
    parts = []
    for index, metric in totals.logged():
        node, value = metric.node, totals.value(index)
        shown = _number(100 * value, 3) + "%" if _is_share(node) else _number(value, 8)
        parts.append(f"{node.name} = {shown} * {totals.count(index)}")
        if perplexity and node.op.has_perplexity:
            with np.errstate(over="ignore"):
                parts.append(f"perplexity = {np.exp(value):.8f}")
    return "; ".join(parts)


def _is_share(node: Node) -> bool:
    if isinstance(node.op, MetricOp) and node.op.is_share is not None:
        return node.op.is_share
    return bool(PLURAL.search(node.name)) and not node.op.has_perplexity


def final_results(totals: Totals) -> str:
    return f"Final Results: Minibatch[1-{totals.minibatches}]: {items(totals, perplexity=True)}"


def _number(value: float, digits: int) -> str:
    """Format as `%f`, or as `%e` where `%g` would use an exponent."""
    return f"{value:.{digits}{'e' if 'e' in f'{value:.{digits}g}' else 'f'}}"


class LogIntervals:
    """Cuts a run of minibatches into the intervals that progress lines cover.

    Call it with `[minibatches, statistics]` as they come. An interval ends at each of the `first` minibatches and at
    every multiple of `every`; `show` then gets its first and last minibatch, counted from 1, and its totals.
    """

    def __init__(
        self, metrics: Sequence[Metric], show: Callable[[int, int, Totals], None], every: int, first: int = 0
    ) -> None:
        self._show, self._every, self._first = show, every, first
        self._open = Totals(metrics)
        self._seen = 0

    def __call__(self, rows: np.ndarray) -> None:
        start = 0
        for stop in range(1, len(rows) + 1):
            self._seen += 1
            if self._seen <= self._first or (self._every and self._seen % self._every == 0):
                self._open.add(rows[start:stop])
                self.flush()
                start = stop
        self._open.add(rows[start:])

    def flush(self) -> None:
        """Show the minibatches since the last interval, if there are any."""
        if self._open.minibatches:
            self._show(self._seen - self._open.minibatches + 1, self._seen, self._open)
            self._open = Totals(self._open.metrics)
