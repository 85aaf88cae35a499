"""Criteria that compare each sample with its label and sum over the minibatch. Labels come first."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from brainpy.errors import BrainpyError
from brainpy.graph.node import INFERRED, Dependence, Node, Op, Shape, is_known, reachable, show_shape
from brainpy.graph.values import LoweringContext, NodeValue, OneHot
from brainpy.ops.build import apply, minus, plus, reshaped, times
from brainpy.ops.elementwise import Plus, Sigmoid, StableSigmoid
from brainpy.ops.leaves import constant
from brainpy.ops.reductions import Softmax
from brainpy.ops.registry import op
from brainpy.ops.shape_rules import complete_each_other, require_same_size, require_scalar


class Criterion(Op):
    """Its first two inputs have the same size."""

    arity = (2, 2)
    sums_minibatch = True
    takes_logits: ClassVar[bool] = False
    """Whether input 1 holds unbounded scores, and not values to be made equal to the labels."""

    def supply_sizes(self, *inputs: Node) -> None:
        complete_each_other(*inputs[:2])

    def output_shape(self, *shapes: Shape) -> Shape:
        require_same_size(*shapes[:2], hint="the last layer needs as many outputs as the labels have dimensions")
        return (1,)


class LabelCriterion(Criterion):
    """A cross-entropy, whose two operands play different parts. `Pass` round an operand says that it is meant."""

    applies: ClassVar[tuple[type[Op], ...]] = ()
    """The operations that turn scores into probabilities, if it does that itself."""

    def check_operands(self, node: Node) -> None:
        check_labels_first(node, self.applies, self.takes_logits)


def check_labels_first(node: Node, applies: tuple[type[Op], ...] = (), takes_logits: bool = True) -> None:
    """Refuse swapped operands, and scores that are squashed twice or not at all."""
    labels, scores = node.inputs[:2]
    if scores.op.is_input and any(source.op.learnable for source in reachable([labels])):
        problem = f"takes the labels first, but here the input '{scores.name}' comes second"
        hint = "swap the two arguments"
    elif isinstance(scores.op, applies):
        problem = f"squashes the scores itself, but these are already a {scores.op.name}"
        hint = f"give it the input of the {scores.op.name}"
    elif not takes_logits and is_linear_layer(scores):
        problem = "takes probabilities, but these are a linear layer's scores"
        hint = "use CrossEntropyWithSoftmax or CrossEntropyWithSigmoid"
    else:
        return
    hint += "; if this is meant, put Pass (...) round the second argument"
    raise BrainpyError(f"{node.op.name} {problem}", node.span, hint)


def is_linear_layer(node: Node) -> bool:
    """Tell whether it is `W * x` or `W * x + b`, for a learnable `W`."""
    if isinstance(node.op, Plus) and node.inputs[1].op.learnable:
        node = node.inputs[0]
    return bool(node.op.product(node)) and node.inputs[0].op.learnable


def _vectors(node: Node) -> list[Node]:
    return [reshaped(source, INFERRED) for source in node.inputs]


def _flat(labels: jax.Array | OneHot) -> jax.Array | OneHot:
    return labels if isinstance(labels, OneHot) else labels.reshape(-1)


def _require_classes(scores: Shape, instead: str) -> None:
    if math.prod(scores) == 1:
        raise BrainpyError(
            "there is a single output, which always wins, so the result would always be 0",
            hint=f"give each class an output; or, for a yes-or-no label, use {instead}",
        )


@op("CrossEntropyWithSoftmax")
class CrossEntropyWithSoftmax(LabelCriterion):
    """-sum (y .* LogSoftmax (z)). The gradient is Softmax (z) - y, even for labels that do not sum to 1."""

    applies = (Softmax,)
    takes_logits = True
    one_hot_inputs = (0,)
    has_perplexity = True

    def output_shape(self, *shapes: Shape) -> Shape:
        result = super().output_shape(*shapes)
        _require_classes(shapes[1], "CrossEntropyWithSigmoid (label, z)")
        return result

    def lower(self, node: Node, *inputs: Any) -> Any:
        labels, z = inputs
        return _softmax_cross_entropy(_flat(labels), z.reshape(-1)).reshape(1)


@jax.custom_vjp
def _softmax_cross_entropy(labels: Any, z: jax.Array) -> jax.Array:
    return _softmax_cross_entropy_forward(labels, z)[0]


def _softmax_cross_entropy_forward(labels: Any, z: jax.Array) -> tuple[jax.Array, tuple[Any, ...]]:
    """Compute the loss of `[classes]` scores, and keep the exponentials, which are faster to read than to redo."""
    top = z.max()
    weights = jnp.exp(z - top)
    total = weights.sum()
    if isinstance(labels, OneHot):
        surprise = top - jnp.take(z, labels.index, mode="clip") + jnp.log(total)
        return labels.value * surprise, (labels, weights, total, None)
    surprise = top - z + jnp.log(total)
    return (labels * surprise).sum(), (labels, weights, total, surprise)


def _softmax_cross_entropy_backward(saved: tuple[Any, ...], gradient: jax.Array) -> tuple[Any, jax.Array]:
    labels, weights, total, surprise = saved
    scaled = weights * (gradient / total)
    if isinstance(labels, OneHot):
        return None, scaled - gradient * labels.dense().ravel()
    return gradient * surprise, scaled - gradient * labels


_softmax_cross_entropy.defvjp(_softmax_cross_entropy_forward, _softmax_cross_entropy_backward)


@op("SmoothedCrossEntropy")
class SmoothedCrossEntropy(CrossEntropyWithSoftmax):
    """Extension: `CrossEntropyWithSoftmax` with the share `labelSmoothing` of each label spread over all classes."""

    label_smoothing: float

    has_perplexity = False

    def output_shape(self, *shapes: Shape) -> Shape:
        if not 0 <= self.label_smoothing <= 1:
            raise BrainpyError(f"labelSmoothing is a share, from 0 to 1, not {self.label_smoothing:g}")
        return super().output_shape(*shapes)

    def lower(self, node: Node, *inputs: Any) -> Any:
        labels, z = _flat(inputs[0]), inputs[1].reshape(-1)
        z = z - jax.lax.stop_gradient(z.max())
        if isinstance(labels, OneHot):
            # The gradient of a selection fuses with the softmax's, where that of indexing would be a scatter.
            weight, score = labels.value, labels.value * jnp.where(jnp.arange(z.size) == labels.index, z, 0).sum()
        else:
            weight, score = labels.sum(), (labels * z).sum()
        spread = jnp.log(jnp.exp(z).sum()) - self.label_smoothing * z.mean()
        return (weight * spread - (1 - self.label_smoothing) * score).reshape(1)


@op("ClassificationError")
class ClassificationError(Criterion):
    """1 for each sample whose label is not among its highest scores; a third input says how many count.

    With `unseenIsError`, which a reader's vocabulary sets, so is a label of zeros. CNTK takes that for the first class.
    """

    unseen_is_error: bool = False

    arity = (2, 3)
    one_hot_inputs = (0,)

    def output_shape(self, *shapes: Shape) -> Shape:
        result = super().output_shape(*shapes)
        _require_classes(shapes[1], "NotEqual (label, Greater (z, Constant (0)))")
        for top_n in shapes[2:]:
            require_scalar(top_n, "topN")
        return result

    def lower(self, node: Node, *inputs: Any) -> Any:
        labels, z, *top_n = inputs
        z = jax.lax.stop_gradient(z).reshape(-1)
        label = self.label_index(labels)
        ahead = self.beats(z, jnp.arange(z.size), jnp.take(z, label, mode="clip"), label)
        # Bytes, since XLA writes the comparisons out before it reduces them.
        wrong = ahead.astype(z.dtype).sum() >= top_n[0].reshape(()) if top_n else ahead.astype(jnp.uint8).max()
        return self.verdict(labels, wrong).astype(z.dtype).reshape(1)

    @staticmethod
    def label_index(labels: Any) -> jax.Array:
        """Find the label's first maximum. Unless a one-hot label's value is positive, that is its first zero."""
        if isinstance(labels, OneHot):
            return jnp.where(labels.value > 0, labels.index, (labels.value < 0) & (labels.index == 0))
        return labels.argmax()

    @staticmethod
    def beats(scores: jax.Array, places: jax.Array, score: Any, place: jax.Array) -> jax.Array:
        """Tell which scores come before the one at `place`: higher ones, equal ones at earlier places, and NaN."""
        return ~(scores <= score) | ((scores == score) & (places < place))

    def verdict(self, labels: Any, is_beaten: jax.Array) -> jax.Array:
        """Tell whether the sample counts as an error."""
        if not self.unseen_is_error:
            return is_beaten
        return jnp.logical_or(is_beaten, (labels.value if isinstance(labels, OneHot) else labels.max()) <= 0)


@op("CrossEntropy")
class CrossEntropy(LabelCriterion):
    """-sum (y .* Log (p)), for probabilities p."""

    has_perplexity = True

    def expand(self, node: Node) -> Node:
        labels, p = _vectors(node)
        return apply("SumElements", apply("Negate", times(labels, apply("Log", p))))


@op("SquareError")
class SquareError(Criterion):
    """The sum of the squared differences."""

    def expand(self, node: Node) -> Node:
        difference = minus(*_vectors(node))
        return apply("SumElements", times(difference, difference))


@op("CrossEntropyWithSigmoid")
class CrossEntropyWithSigmoid(LabelCriterion):
    """Extension: the cross-entropy of each label with Sigmoid (z), summed; it cannot overflow."""

    applies = (Sigmoid, StableSigmoid)
    takes_logits = True

    def expand(self, node: Node) -> Node:
        labels, z = _vectors(node)
        return apply("SumElements", minus(apply("LogPlus", z, constant(0.0)), times(labels, z)))


@op("Logistic")
class Logistic(LabelCriterion):
    """-Log (p) where the label is 1 and -Log (1 - p) where it is 0. A third input weights the samples."""

    arity = (2, 3)

    def infer(self, node: Node) -> Shape | None:
        for weights in node.inputs[2:]:
            if is_known(weights.shape) and is_known(labels := node.inputs[0].shape) and math.prod(weights.shape) > 1:
                require_same_size(labels, weights.shape)
        return super().infer(node)

    def expand(self, node: Node) -> Node:
        labels, p, *weights = _vectors(node)
        one = constant(1.0)
        right = plus(times(labels, p), times(minus(one, labels), minus(one, p)))
        losses = apply("Negate", apply("Log", right))
        return apply(WeightedTotal(), losses, *weights) if weights else apply("SumElements", losses)


@op("WeightedTotal")
class WeightedTotal(Op):
    """Extension: a sum with weights that are scaled to average 1, though not in the gradient. For `Logistic`."""

    arity = (2, 2)
    reads = Dependence.BATCH
    spans_workers = True
    axis_inputs = ()

    def output_shape(self, losses: Shape, weights: Shape) -> Shape:
        if len(losses) != 1 or weights not in (losses, (1,)):
            raise BrainpyError(f"there must be one weight a sample, or one for each of its {show_shape(losses)} labels")
        return (1,)

    def lower_minibatch(self, node: Node, scope: LoweringContext, losses: NodeValue, weights: NodeValue) -> Any:
        layout = losses.layout or weights.layout
        fixed = jax.lax.stop_gradient(weights.array)
        product = losses.array * fixed
        total = NodeValue(product, layout).total()
        count = layout.count.astype(total.dtype) if layout else 1
        weight = NodeValue(fixed, weights.layout).total() * (1 if weights.layout else count)
        total, count, weight = scope.over_workers((total, count, weight)) if layout else (total, count, weight)
        scaled = total * count / jnp.where(weight == 0, 1, weight)
        return (total + jax.lax.stop_gradient(scaled - total)).reshape(1)
