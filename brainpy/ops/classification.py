"""Metrics of classifiers: accuracy, precision, recall, F1, and the area under the ROC curve."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np

from brainpy.errors import BrainpyError, suggest
from brainpy.graph.node import Network, Node, Shape, reachable
from brainpy.graph.values import NodeValue
from brainpy.ops.criteria import ClassificationError, is_linear_layer
from brainpy.ops.elementwise import Pass, Plus, Sigmoid, StableSigmoid
from brainpy.ops.metrics import LabelMetric, RecordMetric, flat_rows, quotient
from brainpy.ops.registry import op

PROBABILITY_SLACK = 1e-3
"""How far from 1 the sum of single-precision probabilities may be."""
NAMES_HINT = 'add labelMappingFile = "FILE", with one name a line, or list them, as in classes = ("O" : "B-NP")'


def class_count(labels: Node) -> int:
    """Count the classes. A single number stands for two."""
    return max(2, labels.size)


def label_classes(labels: NodeValue) -> jax.Array:
    """Return `[rows]` of class indices. A label of all zeros is of a class unseen in training, which comes last."""
    rows = flat_rows(labels)
    if rows.shape[1] == 1:
        return (rows[:, 0] > 0.5).astype(int)
    return jnp.where(rows.max(1) > 0, rows.argmax(1), rows.shape[1])


def f_score(correct: Any, predicted: Any, actual: Any) -> Any:
    return quotient(2 * correct, predicted + actual)


@dataclass(frozen=True)
class ClassMetric(LabelMetric):
    """Compares each label's class with the predicted one: that of the highest score, or yes above `threshold`."""

    threshold: float | None = None
    classes: tuple[str, ...] | None = None

    higher_is_better = True
    is_share = True
    uses_names: ClassVar[bool] = False
    """Whether `name_classes` gives it the names that the reader found."""

    def infer(self, node: Node) -> Shape | None:
        if shape := super().infer(node):
            self.resolved(node)
        return shape

    def resolved(self, node: Node) -> ClassMetric:
        """Check the attributes, and fill in those that follow from the inputs."""
        labels, scores = node.inputs
        if self.classes and len(self.classes) != class_count(labels):
            raise BrainpyError(f"{len(self.classes)} classes are named, but the labels have {class_count(labels)}")
        if scores.size == 1:
            return replace(self, threshold=_threshold(scores)) if self.threshold is None else self
        if self.threshold is not None:
            raise BrainpyError("threshold suits a single output; among several, the highest wins", hint="remove it")
        return self

    def expand(self, node: Node) -> Node | None:
        """Resolve the attributes before the compiler rewrites the inputs."""
        self.check_names(node)
        resolved = self.resolved(node)
        return None if resolved == self else Node(resolved, list(node.inputs))

    def check_names(self, node: Node) -> None:
        """Refuse missing or unsuitable names of classes. Inference is too early, since a reader may supply them."""

    def predicted_classes(self, scores: NodeValue) -> jax.Array:
        rows = flat_rows(scores)
        return rows.argmax(1) if self.threshold is None else (rows[:, 0] > self.threshold).astype(int)


def fitted_names(network: Network, labels: Node) -> tuple[str, ...] | None:
    """Find the names that the reader has for the input that the labels are, or are taken from."""
    vocabularies = (network.vocabulary(node) for node in reachable([labels]) if node.shape == labels.shape)
    return next((tuple(words) for words in vocabularies if words and len(words) > 1), None)


def name_classes(network: Network) -> None:
    """Give the reader's names to the metrics that use names and state none."""
    for node in network.nodes:
        if isinstance(node.op, ClassMetric) and node.op.uses_names and not node.op.classes:
            node.op = replace(node.op, classes=fitted_names(network, node.inputs[0]))
        elif isinstance(node.op, ClassificationError) and fitted_names(network, node.inputs[0]):
            node.op = replace(node.op, unseen_is_error=True)


def is_sigmoid(node: Node) -> bool:
    while isinstance(node.op, Pass):
        node = node.inputs[0]
    return isinstance(node.op, Sigmoid | StableSigmoid)


def is_unbounded(node: Node) -> bool:
    """Tell whether it is a linear layer, or a sum with one among its terms, and so never a probability."""
    terms = reachable([node], lambda term: term.inputs if isinstance(term.op, Pass | Plus) else ())
    return any(map(is_linear_layer, terms))


def _threshold(scores: Node) -> float:
    if is_sigmoid(scores):
        return 0.5
    if is_unbounded(scores):
        return 0.0
    raise BrainpyError(
        f"'{scores.name}' is a single output, and it is not clear above which value it means yes",
        hint="add threshold = 0.5 for a probability, or threshold = 0 for an unbounded score",
    )


class CountingMetric(ClassMetric):
    """Its statistics are `[3, classes + 1]`: how often each class is rightly predicted, predicted, and the label."""

    def zeros(self, node: Node) -> Any:
        return np.zeros((3, class_count(node.inputs[0]) + 1))

    def statistics(self, node: Node, *inputs: NodeValue) -> Any:
        labels, scores = inputs
        assert labels.layout is not None
        actual, predicted, mask = label_classes(labels), self.predicted_classes(scores), labels.layout.mask
        counted = jnp.stack([mask & (actual == predicted), mask, mask]).astype(scores.array.dtype)
        zeros = jnp.asarray(self.zeros(node), counted.dtype)
        return zeros.at[np.arange(3)[:, None], jnp.stack([actual, predicted, actual])].add(counted)

    def count(self, statistics: Any) -> Any:
        return statistics[2].sum()


@op("Accuracy")
class Accuracy(CountingMetric):
    """Extension: the share of samples whose predicted class is the label's."""

    def formula(self, statistics: Any) -> Any:
        return quotient(statistics[0].sum(), self.count(statistics))


@dataclass(frozen=True)
class PerClassMetric(CountingMetric):
    """A figure of the `positive` class, or else its mean over the classes that occur as label or prediction."""

    positive: int | str | None = None
    average: Literal["binary", "macro"] | None = None

    uses_names = True

    def resolved(self, node: Node) -> ClassMetric:
        count = class_count(node.inputs[0])
        if self.average == "macro" and self.positive is not None:
            raise BrainpyError("average = 'macro' covers all classes, so none is positive", hint="remove one of them")
        if self.average == "binary" and self.positive is None and count > 2:
            raise BrainpyError(f"there are {count} classes", hint="choose one with positive = NAME or its index")
        return super().resolved(node)

    def check_names(self, node: Node) -> None:
        count, positive = class_count(node.inputs[0]), self.positive
        if positive is None or str(positive) in (self.classes or ()):
            return
        if isinstance(positive, str) and self.classes:
            raise BrainpyError(f"no class is named '{positive}'", node.span, suggest(positive, self.classes))
        if isinstance(positive, str):
            raise BrainpyError(f"the classes have no names, so '{positive}' cannot be found", node.span, NAMES_HINT)
        if not 0 <= positive < count:
            raise BrainpyError(f"positive is {positive}, but the classes are numbered from 0 to {count - 1}", node.span)

    def positive_index(self, count: int) -> int | None:
        """Choose the class to report, or None for the mean. Of two names, such as no and yes, the later is positive."""
        if self.positive is not None:
            names = self.classes or ()
            return names.index(str(self.positive)) if str(self.positive) in names else int(self.positive)
        if count > 2 or self.average == "macro":
            return None
        first, second = (name.lstrip("+").casefold() for name in self.classes or "01")
        return int(first <= second)

    def of_classes(self, correct: Any, predicted: Any, actual: Any) -> Any:
        raise NotImplementedError

    def formula(self, statistics: Any) -> Any:
        values = self.of_classes(*statistics)
        if (index := self.positive_index(len(values) - 1)) is not None:
            return values[index]
        return quotient(values.sum(), (statistics.sum(0) > 0).sum())


@op("Precision")
class Precision(PerClassMetric):
    """Extension: the share of a class's predictions that are right; with over two classes, by default their mean."""

    def of_classes(self, correct: Any, predicted: Any, actual: Any) -> Any:
        return quotient(correct, predicted)


@op("Recall")
class Recall(PerClassMetric):
    """Extension: the share of a class's samples that are found; with over two classes, by default their mean."""

    def of_classes(self, correct: Any, predicted: Any, actual: Any) -> Any:
        return quotient(correct, actual)


@op("F1")
class F1(PerClassMetric):
    """Extension: the harmonic mean of a class's precision and recall; with over two classes, by default their mean."""

    def of_classes(self, correct: Any, predicted: Any, actual: Any) -> Any:
        return f_score(correct, predicted, actual)


@op("AUC")
class AUC(LabelMetric, RecordMetric):
    """Extension: the area under the ROC curve; with over two classes, the mean of each against the rest."""

    higher_is_better = True

    def record_size(self, node: Node) -> int:
        return 2 + node.inputs[1].size

    def records(self, node: Node, *inputs: NodeValue) -> jax.Array:
        """Keep each sample's class and scores, since no histogram is exact for all distributions of scores."""
        labels, scores = inputs
        assert scores.layout is not None
        rows = flat_rows(scores)
        return scores.layout.masked(jnp.column_stack([jnp.ones_like(rows[:, 0]), label_classes(labels), rows]))

    def formula(self, statistics: Any) -> Any:
        xp = statistics.__array_namespace__()
        weights, labels, scores = statistics[:, 0], statistics[:, 1], statistics[:, 2:]
        if not len(weights):
            return xp.asarray(math.nan)
        ranked = _class_scores(xp, scores, weights)
        areas = xp.stack([_area(xp, column, labels == index, weights) for index, column in enumerate(ranked.T)])
        return xp.where(xp.isnan(ranked).any(), math.nan, xp.nansum(areas) / (~xp.isnan(areas)).sum())


def _class_scores(xp: Any, scores: Any, weights: Any) -> Any:
    """Turn `[samples, outputs]` into `[samples, classes]` that rank the samples as the classes' probabilities do."""
    if scores.shape[1] <= 2:
        margin = scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores[:, 0]
        return xp.stack([-margin, margin], 1)
    are_probabilities = (scores >= 0).all() & (abs(scores.sum(1) - 1) * weights < PROBABILITY_SLACK).all()
    # Log-odds, since a softmax would round the surest samples to ties.
    is_best = xp.arange(scores.shape[1]) == scores.argmax(1)[:, None]
    best, others = scores.max(1, keepdims=True), xp.where(is_best, -math.inf, scores)
    second, shares = others.max(1, keepdims=True), xp.exp(scores - best)
    against_best = second + xp.log(xp.exp(others - second).sum(1, keepdims=True))
    against = xp.where(is_best, against_best, best + xp.log(shares.sum(1, keepdims=True) - shares))
    return xp.where(are_probabilities, scores, scores - against)


def _area(xp: Any, scores: Any, is_positive: Any, weights: Any) -> Any:
    """Find the share of pairs whose positive sample scores higher, a tie counting half. Without pairs it is NaN."""
    order = xp.argsort(scores)
    scores, positives, negatives = scores[order], (weights * is_positive)[order], (weights * ~is_positive)[order]
    before = xp.concatenate([xp.zeros(1, negatives.dtype), xp.cumsum(negatives)])
    beaten = sum(before[xp.searchsorted(scores, scores, side=side)] for side in ("left", "right")) / 2
    return (positives * beaten).sum() / (positives.sum() * negatives.sum())
