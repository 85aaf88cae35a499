"""Learning to rank. A query is a run of samples with one id in a minibatch, and a gain says how good a sample is."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from brainpy.graph.node import Dependence, Node, Op, Shape
from brainpy.graph.values import Layout, LoweringContext, NodeValue
from brainpy.ops.registry import op
from brainpy.ops.shape_rules import require_scalar


class Queries(NamedTuple):
    """A minibatch's samples in reading order, each field `[rows]`. Spare rows come last and have no gain."""

    gain: jax.Array
    score: jax.Array
    first: jax.Array
    """The place of the first sample of its query."""
    is_sample: jax.Array

    @classmethod
    def of(cls, layout: Layout, *inputs: NodeValue) -> Queries:
        gain, score, query = (jax.lax.stop_gradient(value.array).reshape(-1)[layout.rows] for value in inputs)
        places = jnp.arange(len(query))
        is_sample = places < layout.count
        first = jax.lax.cummax(jnp.where((query != jnp.roll(query, 1)) | ~is_sample, places, 0))
        return cls(jnp.where(is_sample, gain, 0), score, first, is_sample)

    @property
    def positions(self) -> jax.Array:
        return jnp.arange(len(self.first)) - self.first

    @property
    def ranks(self) -> jax.Array:
        """Each sample's rank in its query by falling score, from 0. Ties put the lower gain first."""
        return self._ranks(self.gain, -self.score)

    @property
    def ideal_ranks(self) -> jax.Array:
        return self._ranks(-self.gain)

    def discounts(self, ranks: jax.Array) -> jax.Array:
        return 1 / jnp.log(2 + ranks.astype(self.gain.dtype))

    def shares(self, values: jax.Array, ideal: jax.Array) -> jax.Array:
        """Divide each value by its query's sum of `ideal`; 0 where that is 0."""
        total = jax.ops.segment_sum(ideal, self.first, len(ideal), indices_are_sorted=True)[self.first]
        return jnp.where(total == 0, 0, values / jnp.where(total == 0, 1, total))

    def percentage(self, shares: jax.Array) -> jax.Array:
        """Average the queries' sums of shares, in per cent, times the number of samples that the log divides by."""
        queries = (self.is_sample & (self.positions == 0)).sum()
        return 100 * self.is_sample.sum() * shares.sum() / jnp.maximum(queries, 1)

    def _ranks(self, *keys: jax.Array) -> jax.Array:
        return jnp.zeros_like(self.first).at[jnp.lexsort((*keys, self.first))].set(self.positions)


class Ranking(Op):
    """Its inputs are the gains, the scores and the queries' ids, one number a sample each."""

    arity = (3, 3)
    reads = Dependence.BATCH
    sequence_inputs = (0, 1, 2)
    axis_inputs = ()

    def output_shape(self, *shapes: Shape) -> Shape:
        for shape, what in zip(shapes, ("the gain", "the score", "the query's id")):
            require_scalar(shape, what)
        return (1,)


@op("NDCG1Eval")
class NDCG1Eval(Ranking):
    """The gain of each query's top-scored sample over its highest gain, in per cent."""

    def lower_minibatch(self, node: Node, scope: LoweringContext, *inputs: NodeValue) -> Any:
        assert inputs[0].layout
        queries = Queries.of(inputs[0].layout, *inputs)
        found, best = (jnp.where(ranks == 0, queries.gain, 0) for ranks in (queries.ranks, queries.ideal_ranks))
        return scope.over_workers(queries.percentage(queries.shares(found, best))).reshape(1)


@op("LambdaRank")
class LambdaRank(Ranking):
    """1 - NDCG, in per cent. The gradient is that of a logistic loss on pairs, weighted by what a swap would change."""

    def lower_minibatch(self, node: Node, scope: LoweringContext, *inputs: NodeValue) -> Any:
        assert inputs[0].layout
        layout, scores = inputs[0].layout, inputs[1].array.reshape(-1)
        queries = Queries.of(layout, *inputs)
        discount = queries.discounts(queries.ranks)
        ideal = queries.gain * queries.discounts(queries.ideal_ranks)
        loss = 100 * layout.count - queries.percentage(queries.shares(queries.gain * discount, ideal))
        if scope.training:
            lambdas = queries.shares(_pair_gradients(queries, discount), ideal)
            loss += jnp.where(queries.is_sample, lambdas * (scores[layout.rows] - queries.score), 0).sum()
        return scope.over_workers(loss).reshape(1)


def _pair_gradients(queries: Queries, discount: jax.Array) -> jax.Array:
    """Sum each sample's pairs, one distance at a time, so that the work grows with the longest query only."""
    positions = queries.positions

    def add_pairs(distance: jax.Array, total: jax.Array) -> jax.Array:
        gain, score, weight = (jnp.roll(x, distance) - x for x in (queries.gain, queries.score, discount))
        pull = jnp.where(positions >= distance, gain * jnp.abs(weight) * jax.nn.sigmoid(-jnp.sign(gain) * score), 0)
        return total + pull - jnp.roll(pull, -distance)

    return jax.lax.fori_loop(1, positions.max() + 1, add_pairs, jnp.zeros_like(queries.score))
