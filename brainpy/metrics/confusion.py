"""The confusion matrix: how often each class of the labels is predicted as each class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from brainpy.errors import BrainpyError, Span
from brainpy.graph.infer import infer_nodes
from brainpy.graph.node import Network, Node, reachable
from brainpy.graph.values import NodeValue
from brainpy.metrics.totals import Metric
from brainpy.ops.classification import AUC, ClassMetric, class_count, fitted_names, label_classes
from brainpy.ops.crf import CRFDecode, CRFLoss
from brainpy.ops.criteria import ClassificationError, LabelCriterion

MAX_CLASSES = 300
"""Nobody can read a larger table, and its size grows with the square."""
MAX_LINE = 120
"""Where names would make the lines longer, the columns are numbered instead."""
UNSEEN = "(unseen)"


@dataclass(frozen=True)
class ConfusionMatrix:
    """`counts[i, j]` samples with the label `i` were predicted as `j`.

    If there are labels that training did not see, one more row holds them.
    """

    classes: tuple[str, ...]
    counts: np.ndarray

    @staticmethod
    def of(metric: Metric, sums: np.ndarray) -> ConfusionMatrix:
        """Read the summed statistics of a `confusion_metric`."""
        assert isinstance(metric.node.op, ConfusionCounts)
        counts = metric.statistics(sums)[0].round().astype(np.int64)
        return ConfusionMatrix(metric.node.op.classes or (), counts if counts[-1].any() else counts[:-1])

    @property
    def row_names(self) -> tuple[str, ...]:
        return (*self.classes, UNSEEN)[: len(self.counts)]

    def __str__(self) -> str:
        """Tabulate the counts, with each class's recall at the right and its precision below."""
        named = self._table(self.row_names, self.classes)
        if len(named[0]) <= MAX_LINE:
            return "\n".join(named)
        numbers = [str(number) for number in range(len(self.counts))]
        rows = [f"{number:>{len(numbers[-1])}} {name}" for number, name in zip(numbers, self.row_names)]
        return "\n".join(self._table(rows, numbers[: len(self.classes)]))

    def _table(self, row_names: Sequence[str], column_names: Sequence[str]) -> list[str]:
        def shares(totals: np.ndarray) -> list[str]:
            correct = [*self.counts.diagonal(), 0]
            return [f"{right / total:.1%}" if total else "-" for right, total in zip(correct, totals)]

        body = zip(row_names, self.counts, shares(self.counts.sum(1)))
        cells = [
            ["", *column_names, "recall"],
            *([name, *map(str, row), recall] for name, row, recall in body),
            ["precision", *shares(self.counts.sum(0)), ""],
        ]
        first, *widths = (max(map(len, column)) for column in zip(*cells))
        return ["  ".join([name.ljust(first), *map(str.rjust, row, widths)]).rstrip() for name, *row in cells]


class ConfusionCounts(ClassMetric):
    """Its statistics are `[classes + 1, classes]`, by label and prediction. As a number, it is the accuracy."""

    name = "ConfusionMatrix"

    def zeros(self, node: Node) -> Any:
        count = class_count(node.inputs[0])
        return np.zeros((count + 1, count))

    def statistics(self, node: Node, *inputs: NodeValue) -> Any:
        labels, scores = inputs
        assert labels.layout is not None
        zeros = jnp.asarray(self.zeros(node), scores.array.dtype)
        return zeros.at[label_classes(labels), self.predicted_classes(scores)].add(labels.layout.mask)

    def formula(self, statistics: Any) -> Any:
        return statistics.trace() / statistics.sum()

    def count(self, statistics: Any) -> Any:
        return statistics.sum()


def confusion_metric(network: Network, reported: Sequence[Node], names: Sequence[str], span: Span | None) -> Metric:
    """Count the labels and predictions of the first reported node that compares classes, preferring metrics."""
    below = reachable(reported)
    metrics = [node for node in below if isinstance(node.op, ClassMetric | AUC | ClassificationError)]
    found = next(iter(metrics + [node for node in below if isinstance(node.op, LabelCriterion)]), None)
    if found is None:
        hint = "report a node such as Accuracy (labels, z); evalNodeNames chooses among the network's nodes"
        raise BrainpyError("a confusion matrix needs a reported node that compares classes", span, hint)
    labels, scores = found.inputs[:2]
    if scores.op.is_input and not labels.op.is_input:
        labels, scores = scores, labels
    if isinstance(found.op, CRFLoss):
        scores = Node(CRFDecode(), found.inputs[1:], f"{found.name}.tags", found.span)
        infer_nodes([scores])
    count = class_count(labels)
    if count > MAX_CLASSES:
        raise BrainpyError(f"'{labels.name}' has {count} classes; a confusion matrix has at most {MAX_CLASSES}", span)
    stated = found.op if isinstance(found.op, ClassMetric) else ClassMetric()
    classes = tuple(names) or stated.classes or fitted_names(network, labels) or tuple(map(str, range(count)))
    node = Node(ConfusionCounts(stated.threshold, classes), [labels, scores], f"{found.name}.confusion", span)
    infer_nodes([node])
    return Metric(network, node, logged=False)
