"""The linear-chain conditional random field (CRF): its criterion, its best path, and each tag's probability.

A path scores `start[first tag] + sum (scores[tag]) + sum (transitions[tag, previous tag]) + end[last tag]`.
Each operation expands into loops through delays, so it is packed, differentiated and exported as any recurrence is.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

from brainpy.errors import BrainpyError
from brainpy.graph.node import Node, Op, Shape, is_known, show_shape
from brainpy.ops.build import along, apply, minus, plus, reduced, reshaped, times
from brainpy.ops.criteria import LabelCriterion
from brainpy.ops.leaves import constant
from brainpy.ops.reductions import Softmax
from brainpy.ops.registry import op
from brainpy.ops.shape_rules import complete, complete_each_other, require_same_size

FORBIDDEN = -1e4
"""Lower scores are raised to this, since minus infinity times the zeros of a one-hot tag is NaN."""
SMALLEST_SHARE = 1e-30
"""It is added to each step's sums, so that their logarithms and the slopes of those are finite in single precision."""


@dataclass(frozen=True)
class Chain:
    """A CRF's operands as `[tags]` and `[tags, previous tags]`, and the direction in which to read the steps."""

    scores: Node
    transitions: Node
    start: Node
    end: Node
    size: int
    delay: str = "PastValue"

    @staticmethod
    def of(*operands: Node, differentiable: bool = True) -> Chain:
        size = operands[0].size

        def bounded(x: Node, *shape: int) -> Node:
            x = reshaped(x if differentiable else apply("StopGradient", x), *shape)
            return apply("If", apply("Less", x, constant(FORBIDDEN)), constant(FORBIDDEN), x)

        scores, transitions, start, end = operands
        return Chain(
            bounded(scores, size), bounded(transitions, size, size), bounded(start, size), bounded(end, size), size
        )

    def backward(self) -> Chain:
        transitions = apply("TransposeDimensions", self.transitions)
        return replace(self, transitions=transitions, start=self.end, end=self.start, delay="FutureValue")

    def at_start(self, first: Node, later: Node) -> Node:
        """Choose `first` at the step where reading starts, and `later` at the others."""
        return apply("If", apply(self.delay, along(0.0, self.scores), default_hidden_activation=1.0), first, later)

    def previous(self, *x: Node) -> Node:
        """Delay a `[tags]` value, starting from zeros. Without `x`, the caller closes the loop."""
        return apply(self.delay, *x, shape=(self.size,), default_hidden_activation=0.0)

    def entering(self, tag: Node) -> Node:
        """Score the move to each tag from `previous` of a one-hot tag."""
        return plus(apply("Times", self.transitions, tag), self.at_start(self.start, constant(0.0)))

    def summed_paths(self) -> Node:
        """Run the forward algorithm: the log-sum over the paths that enter each tag, before this step's scores.

        Each step is one product of exponentials. Its result lacks the `_peak` of each earlier step's result and scores.
        """
        peaks = _peak(self.transitions, axis=2)
        weights, previous = apply("Exp", minus(self.transitions, peaks)), self.previous()
        offset = self.at_start(self.start, reshaped(peaks, self.size))
        floor = self.at_start(constant([1.0] * self.size), constant(SMALLEST_SHARE))
        sums = apply("Log", plus(apply("Times", weights, previous), floor))
        paths = plus(sums, plus(offset, self.scores))
        previous.inputs.append(apply("Exp", minus(paths, _peak(paths))))
        return plus(sums, offset)

    def best_paths(self) -> Node:
        """Score the best path that ends in each tag, less a number that is the same for all tags of a step."""
        previous = self.previous()
        moves = _peak(plus(self.transitions, reshaped(previous, 1, self.size)), axis=2)
        paths = plus(self.at_start(self.start, reshaped(moves, self.size)), self.scores)
        previous.inputs.append(minus(paths, _peak(paths)))
        return paths


def _peak(x: Node, axis: int = 0) -> Node:
    """Take the maximum as a shift that cancels out, and so needs no gradient."""
    return apply("ReduceElements", apply("StopGradient", x), reduction_op="Max", axis=(axis,))


class ChainOp(Op):
    """Its last four inputs are the tags' scores at each step, the transitions, and the start and end scores."""

    arity: ClassVar[tuple[int, int | None]] = (4, 4)
    sequence_inputs: ClassVar[tuple[int, ...]] = (0,)

    def supply_sizes(self, *inputs: Node) -> None:
        *sequences, transitions, start, end = inputs
        complete_each_other(*sequences)
        if is_known(shape := sequences[-1].shape):
            size = math.prod(shape)
            for parameter, wanted in ((transitions, (size, size)), (start, (size,)), (end, (size,))):
                complete(parameter, wanted)

    def output_shape(self, *shapes: Shape) -> Shape:
        *sequences, transitions, start, end = shapes
        require_same_size(*sequences, hint="the last layer needs as many outputs as the labels have dimensions")
        size = math.prod(sequences[0])
        if size == 1:
            raise BrainpyError("there is a single score, which always wins", hint="give each tag an output")
        if transitions != (size, size):
            raise BrainpyError(f"the transitions are {show_shape(transitions)}, but there are {size} tags")
        require_same_size(sequences[0], start, end, hint="the start and end scores need one number for each tag")
        return sequences[0]


@op("CRFLoss")
class CRFLoss(ChainOp, LabelCriterion):
    """Extension: a CRF's negative log-likelihood of the labels, summed over the sequences."""

    arity = (5, 5)
    sequence_inputs = (0, 1)
    applies = (Softmax,)
    takes_logits = True

    def output_shape(self, *shapes: Shape) -> Shape:
        super().output_shape(*shapes)
        return (1,)

    def expand(self, node: Node) -> Node:
        chain = Chain.of(*node.inputs[1:])
        labels, backward = reshaped(node.inputs[0], chain.size), chain.backward()
        ending = backward.at_start(chain.end, constant(0.0))
        paths = plus(chain.summed_paths(), chain.scores)
        all_paths = backward.at_start(reduced(plus(paths, ending), "LogSum"), _peak(paths))
        labelled = plus(plus(chain.entering(chain.previous(labels)), chain.scores), ending)
        return apply("SumElements", minus(all_paths, reduced(times(labels, labelled))))


@op("CRFDecode")
class CRFDecode(ChainOp):
    """Extension: the one-hot tags of a CRF's best path, by Viterbi's algorithm."""

    is_one_hot = True

    def expand(self, node: Node) -> Node:
        chain = Chain.of(*node.inputs, differentiable=False)
        backward = chain.backward()
        following = backward.previous()
        following.inputs.append(tag := apply("Hardmax", plus(chain.best_paths(), backward.entering(following))))
        return reshaped(tag, *node.dims)


@op("CRFMarginals")
class CRFMarginals(ChainOp):
    """Extension: each tag's probability at each step, over all of a CRF's paths."""

    def expand(self, node: Node) -> Node:
        chain = Chain.of(*node.inputs)
        through = plus(plus(chain.summed_paths(), chain.backward().summed_paths()), chain.scores)
        return reshaped(apply("Softmax", through), *node.dims)
