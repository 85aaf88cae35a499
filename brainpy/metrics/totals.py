"""Reported nodes as metrics, and their statistics summed over minibatches."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from brainpy.data import Minibatch
from brainpy.errors import BrainpyError
from brainpy.graph.edit import copy_nodes
from brainpy.graph.node import Network, Node, reachable
from brainpy.ops.classification import ClassMetric
from brainpy.ops.leaves import LearnableParameter
from brainpy.ops.metrics import ElementMean, EpochAccumulator, MetricOp, Quotient, RecordMetric, TotalsFormat
from brainpy.runtime.executor import Executor


class Metric:
    """How a node is reported: a program sums the statistics of its `parts`, and the value is computed from those.

    An ordinary node is its only part, and its value is its sum over its count. A `MetricOp` has statistics of its own.
    A node that reads the data only through such operations is a formula, computed once from their final values;
    unless it `is_criterion`, since training sees one minibatch at a time.
    """

    def __init__(self, network: Network, node: Node, is_criterion: bool = False, logged: bool = True) -> None:
        self.network, self.node, self.is_criterion = network, node, is_criterion
        self.logged = logged
        """Whether log lines and results show its value."""
        above = reachable([node], lambda source: () if _sums_data(source) else source.inputs)
        summed = [source for source in above if _sums_data(source)]
        data = next((source for source in above if source.op.is_input), None)
        accumulates = any(isinstance(source.op, EpochAccumulator) for source in summed)
        if data and accumulates:
            raise BrainpyError(f"'{node.name}' reads '{data.name}' both through an EpochAccumulator and not", node.span)
        if data or not summed or (is_criterion and not accumulates):
            above = summed = [node]
        for part in summed:
            if isinstance(part.op, ClassMetric):
                part.op.check_names(part)
        self._summed = summed
        self.formula = [source for source in above if source not in summed]
        """The nodes that are computed from the parts' values."""
        self.parts = [
            replace(part, op=ElementMean()) if isinstance(part.op, EpochAccumulator) else part for part in summed
        ]
        self._ops = [part.op if isinstance(part.op, MetricOp) else Quotient() for part in self.parts]
        zeros = [part.op.zeros(part) if isinstance(part.op, MetricOp) else (0.0, 0.0) for part in self.parts]
        self._zeros, self._structure = jax.tree.flatten(zeros)
        self.size = sum(map(np.size, self._zeros))
        """How many numbers its statistics take in `Result.totals`."""

    @property
    def is_mean(self) -> bool:
        """Whether it is an ordinary node, whose sum is divided by a number of samples."""
        return not isinstance(self.parts[0].op, MetricOp)

    def statistics(self, sums: np.ndarray) -> list[Any]:
        """Arrange `[size]` numbers as the pytree of each part."""
        leaves = np.split(sums, np.cumsum([np.size(zero) for zero in self._zeros[:-1]]))
        return jax.tree.unflatten(self._structure, map(np.reshape, leaves, map(np.shape, self._zeros)))

    def count(self, sums: np.ndarray) -> float:
        return float(self._ops[0].count(self.statistics(sums)[0]))

    def value(self, sums: np.ndarray, records: Sequence[np.ndarray | None]) -> np.ndarray:
        """Compute it from its sums, and from the records of each part that has any."""
        values = []
        for op, statistics, table in zip(self._ops, self.statistics(sums), records, strict=True):
            assert table is None or table[:, 0].sum() == statistics, "records were added, not joined"
            with np.errstate(all="ignore"):
                values.append(op.formula(table if isinstance(op, RecordMetric) else statistics))
        if not self.formula:
            return np.asarray(values[0])
        dtype = self.network.dtype
        given = {part.name: np.reshape(v, part.array_shape).astype(dtype) for part, v in zip(self.parts, values)}
        (outputs,) = self._formula_executor.outputs([Minibatch({})], given)
        return outputs.values[0][0]

    @cached_property
    def _formula_executor(self) -> Executor:
        """Takes the parts' values as its parameters."""
        leaves = {
            part: replace(part, op=LearnableParameter(part.dims), inputs=[], value=np.zeros(part.array_shape))
            for part in self._summed
        }
        root = copy_nodes(self.formula, leaves)[self.node]
        return Executor(Network(reachable([root]), dtype=self.network.dtype), [root])


def _sums_data(node: Node) -> bool:
    """Tell whether the node is a `MetricOp` over the data, and not merely over the values of others."""
    if not isinstance(node.op, MetricOp):
        return False
    below = reachable(node.inputs, lambda source: () if isinstance(source.op, MetricOp) else source.inputs)
    return any(source.op.is_input for source in below)


def parts_of(metrics: Sequence[Metric]) -> list[Node]:
    """List the outputs of the program whose `Result.totals` are the statistics of these metrics."""
    return [part for metric in metrics for part in metric.parts]


class Totals:
    """The statistics of some metrics, summed over minibatches in double precision."""

    def __init__(self, metrics: Sequence[Metric]) -> None:
        self.metrics, self.minibatches = metrics, 0
        self._format = TotalsFormat(parts_of(metrics))
        self.sums = np.zeros(self._format.sums)
        """`[statistics]`, laid out as in `Result.totals`."""
        self._records = {number: [np.zeros((0, size))] for number, size in self._format.record_sizes.items()}
        self._values: dict[int, float] = {}

    @classmethod
    def of(cls, metrics: Sequence[Metric], calls: Iterable[np.ndarray]) -> Totals:
        """Sum what `Executor.totals` yields."""
        totals = cls(metrics)
        for rows in calls:
            totals.add(rows)
        return totals

    def add(self, rows: np.ndarray) -> None:
        """Add `[minibatches, statistics]`."""
        with np.errstate(invalid="ignore"):
            self.sums = self.sums + rows[:, : len(self.sums)].sum(axis=0, dtype=np.float64)
        for number, records in self._format.decode(rows).items():
            self._records[number].append(records)
        self.minibatches += len(rows)
        self._values.clear()

    def of_workers(self, gather: Callable[[Any], np.ndarray], workers: slice = slice(None)) -> Totals:
        """Combine the totals of some processes. `gather` stacks an array that has one shape in all of them."""
        totals = Totals(self.metrics)
        totals.sums = gather(self.sums)[workers].sum(axis=0)
        totals.minibatches = int(gather(self.minibatches)[workers].sum())
        for number, tables in self._records.items():
            table = np.concatenate(tables)
            spare = 1 + int(gather(len(table)).max()) - len(table)
            stacked = gather(np.pad(table, ((0, spare), (0, 0))))[workers]
            totals._records[number].append(stacked[stacked[..., 0] > 0])
        return totals

    def sums_of(self, index: int) -> np.ndarray:
        start = sum(metric.size for metric in self.metrics[:index])
        return self.sums[start : start + self.metrics[index].size]

    def value(self, index: int = 0) -> float:
        """Compute one metric, by default the first, which in training is the criterion."""
        if index not in self._values:
            metric, first = self.metrics[index], len(parts_of(self.metrics[:index]))
            tables = [self._records.get(first + part) for part in range(len(metric.parts))]
            records = [np.concatenate(table) if table else None for table in tables]
            self._values[index] = float(metric.value(self.sums_of(index), records).sum())
        return self._values[index]

    def count(self, index: int = 0) -> int:
        return round(self.metrics[index].count(self.sums_of(index)))

    def logged(self) -> list[tuple[int, Metric]]:
        """List the metrics to show, each with its index."""
        return [(index, metric) for index, metric in enumerate(self.metrics) if metric.logged]

    def values(self) -> dict[str, float]:
        return {metric.node.name: self.value(index) for index, metric in self.logged()}

    def counts(self) -> dict[str, int]:
        return {metric.node.name: self.count(index) for index, metric in self.logged()}
