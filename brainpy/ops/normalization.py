"""Normalising by statistics: those of the whole training set, and those of each minibatch."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from brainpy.errors import BrainpyError
from brainpy.graph.node import Dependence, Node, Op, Shape, is_known, show_shape
from brainpy.graph.values import Layout, LoweringContext, NodeValue, TrainMode
from brainpy.ops.build import apply, minus, plus, reshaped, times
from brainpy.ops.leaves import LearnableParameter
from brainpy.ops.registry import op
from brainpy.ops.shape_rules import (
    complete,
    complete_each_other,
    require_at_least,
    require_choice,
    require_same_size,
    require_scalar,
)
from brainpy.ops.windows import CHANNELS_LAST, NHWC, is_interleaved, through_planes

SMALLEST_VARIANCE = 1e-10
"""CNTK's floor, which keeps `InvStdDev` finite for a feature that never changes."""
SLICES, MIN_SLICED = 4, 1 << 17
"""Batch normalisation sums an array of so many elements, which is too large for a core's cache, in so many slices."""


@op("Mean")
class Mean(Op):
    """Each element's mean over the training data."""

    precomputed = True
    axis_inputs = ()

    def from_moments(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Compute the value to store from the input's mean and its variance divided by N."""
        return mean


@op("InvStdDev")
class InvStdDev(Mean):
    """1 over each element's standard deviation in the training data."""

    def from_moments(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        return 1 / np.sqrt(np.maximum(variance, SMALLEST_VARIANCE))


@op("PerDimMeanVarNormalization")
class PerDimMeanVarNormalization(Op):
    """(x - mean) .* invStdDev."""

    arity = (3, 3)

    def supply_sizes(self, *inputs: Node) -> None:
        complete_each_other(*inputs)

    def output_shape(self, *shapes: Shape) -> Shape:
        require_same_size(*shapes)
        return shapes[0]

    def expand(self, node: Node) -> Node:
        mean, inverse_deviation = (reshaped(source, *node.dims) for source in node.inputs[1:])
        return self._formula(node.inputs[0], mean, inverse_deviation)

    def _formula(self, x: Node, mean: Node, inverse_deviation: Node) -> Node:
        return times(minus(x, mean), inverse_deviation)


@op("PerDimMeanVarDeNormalization")
class PerDimMeanVarDeNormalization(PerDimMeanVarNormalization):
    """x / invStdDev + mean."""

    def _formula(self, x: Node, mean: Node, inverse_deviation: Node) -> Node:
        return plus(times(x, apply("Reciprocal", inverse_deviation)), mean)


@op("BatchNormalization")
class BatchNormalization(Op):
    """scale .* (x - mean) / deviation + bias: in training by the minibatch's statistics, else by running averages.

    The inputs are x, scale, bias, and the running mean, variance and count of samples. A constant clone keeps the
    earlier time constants in `beforeFreezing`.
    """

    spatial: bool = False
    normalization_time_constant: float = 0.0
    blend_time_constant: float = 0.0
    epsilon: float = 1e-5
    use_cntk_engine: bool = True
    disable_regularization: bool = False
    image_layout: str = "CHW"
    before_freezing: tuple[float, ...] = ()

    arity = (6, 6)
    state_inputs = (3, 4, 5)
    spans_workers = True

    @property
    def is_frozen(self) -> bool:
        """It uses and keeps its stored statistics even in training."""
        return self.normalization_time_constant == self.blend_time_constant == math.inf

    def frozen(self) -> Op:
        before = self.before_freezing or (self.normalization_time_constant, self.blend_time_constant)
        return replace(self, normalization_time_constant=math.inf, blend_time_constant=math.inf, before_freezing=before)

    def thawed(self) -> Op:
        if len(self.before_freezing) != 2:
            return self
        normalization, blend = self.before_freezing
        return replace(self, normalization_time_constant=normalization, blend_time_constant=blend, before_freezing=())

    def dependence(self, node: Node, training: bool) -> Dependence:
        return Dependence.BATCH if training and not self.is_frozen and node.axis else Dependence.SAMPLE

    def may_overflow(self, node: Node) -> bool:
        # A feature that is constant in a minibatch is scaled by 1 / sqrt (epsilon), layer after layer.
        return not self.spatial

    def unregularized_inputs(self, exempt_normalization: bool) -> tuple[int, ...]:
        return (1, 2) if exempt_normalization or self.disable_regularization else ()

    def infer(self, node: Node) -> Shape | None:
        require_at_least(0, blendTimeConstant=self.blend_time_constant, epsilon=self.epsilon)
        if self.spatial:
            require_choice(self.image_layout, CHANNELS_LAST, "imageLayout")
        for state in node.inputs[3:]:
            if not isinstance(state.op, LearnableParameter):
                raise BrainpyError(f"running statistics are kept in parameters, which '{state.name}' is not")
        return super().infer(node)

    def supply_sizes(self, *inputs: Node) -> None:
        x, *per_feature, count = inputs
        complete(count, (1,))
        if is_known(x.shape):
            features = self._features(x.shape)
            for parameter in per_feature:
                complete(parameter, (features,) if parameter.shape == (0,) else (features, 1))

    def output_shape(self, *shapes: Shape) -> Shape:
        x, *per_feature, count = shapes
        require_scalar(count, "runCount")
        features = self._features(x)
        for name, shape in zip(("scale", "bias", "runMean", "runVariance"), per_feature):
            if math.prod(shape) != features:
                raise BrainpyError(
                    f"{name} is {show_shape(shape)}, but {show_shape(x)} has {features} "
                    + ("channels" if self.spatial else "elements"),
                    hint=None if self.spatial else "for statistics by channel, set spatial = true or spatialRank = 2",
                )
        return x

    def expand(self, node: Node) -> Node | None:
        if self.spatial and is_interleaved(self.image_layout):
            return through_planes(replace(self, image_layout="CHW"), *node.inputs)
        return None

    def _features(self, x: Shape) -> int:
        channels = x[:1] if is_interleaved(self.image_layout) else x[-1:]
        return math.prod(channels if self.spatial else x)

    def statistics_shape(self, node: Node) -> Shape:
        """Return the shape in which a value for each feature broadcasts against a sample."""
        if not self.spatial:
            return node.dims
        ones = (1,) * (len(node.dims) - 1)
        channels_first = self.image_layout == NHWC or is_interleaved(self.image_layout)
        return node.dims[:1] + ones if channels_first else ones + node.dims[-1:]

    def lower(self, node: Node, *inputs: Any) -> Any:
        scale, bias, mean, variance = (array.reshape(self.statistics_shape(node)[::-1]) for array in inputs[1:5])
        return (inputs[0] - mean) * (scale * jax.lax.rsqrt(variance + self.epsilon)) + bias

    def lower_minibatch(self, node: Node, scope: LoweringContext, *inputs: NodeValue) -> Any:
        x, layout = inputs[0].array, inputs[0].layout
        if scope.training is None or self.is_frozen or layout is None or node.axis is None:
            return self.lower(node, *(value.array for value in inputs))
        shape = self.statistics_shape(node)[::-1]
        scale, bias = (value.array.reshape(shape) for value in inputs[1:3])
        # A layer that is applied twice goes on from the statistics that its first use left.
        states = list(zip(node.inputs[3:], inputs[3:]))
        stored = jax.lax.stop_gradient([scope.updates.get(state.name, value.array) for state, value in states])
        run_mean, run_variance, seen = stored[0].reshape(shape), stored[1].reshape(shape), stored[2].reshape(())

        counts = scope.worker_counts(node.axis)
        samples = counts.sum()
        mean, variance = _moments(shape, scope.training.workers, x, layout, counts)
        count = samples * (node.size // math.prod(shape))

        time_constant, blend_constant = self._time_constants(scope.training)
        # The barrier keeps XLA from copying this arithmetic into each kernel that reads it.
        share = _share_of_minibatch(time_constant, samples, seen)
        share, correction = jax.lax.optimization_barrier((share, count / jnp.maximum(count - 1, 1)))
        run_mean += share * (jax.lax.stop_gradient(mean) - run_mean)
        run_variance += share * (jax.lax.stop_gradient(variance) * correction - run_variance)
        for (state, value), new in zip(states, (run_mean, run_variance, seen + samples)):
            scope.updates[state.name] = new.reshape(value.array.shape)

        inverse_deviation = jax.lax.rsqrt(variance + self.epsilon)
        if blend_constant:
            blend = jnp.where(seen == 0, 0, 1 / (1 + samples / blend_constant))
            mean += blend * (run_mean - mean)
            inverse_deviation += blend * (jax.lax.rsqrt(run_variance + self.epsilon) - inverse_deviation)
        return _scale_around(x, mean, scale * inverse_deviation) + bias

    def _time_constants(self, training: TrainMode) -> tuple[float, float]:
        normalization, blend = training.normalization_time_constant, training.blend_time_constant
        return (
            self.normalization_time_constant if normalization is None else normalization,
            self.blend_time_constant if blend is None else blend,
        )


def _other_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """List the axes of `[rows, ...]` over which statistics of this shape are taken."""
    return (0, *(axis for axis, size in enumerate(shape, 1) if size == 1))


def _feature_sums(shape: tuple[int, ...], term: Callable[..., jax.Array], *arrays: jax.Array) -> jax.Array:
    """Sum `term(*arrays)` over the rows and pixels, giving `shape`.

    On a CPU XLA stores the terms before it reduces them, so a large array's are first added in a few slices of rows.
    """
    axes, count = _other_axes(shape), len(arrays[0])
    size = count // SLICES if arrays[0].size >= MIN_SLICED else 0

    terms = term(*arrays)
    slices = (terms[at * size : (at + 1) * size] for at in range(SLICES))
    parts = [jax.lax.optimization_barrier(reduce(jnp.add, slices))] if size else []
    parts += [term(*(array[SLICES * size :] for array in arrays))] if SLICES * size < count else []
    return reduce(jnp.add, (part.sum(axes) for part in parts)).reshape(shape)


def _anew(mean: jax.Array, *after: jax.Array) -> jax.Array:
    """Hide the mean from XLA until `after` is known. It would otherwise keep `x - mean` in memory for all its uses."""
    return jax.lax.optimization_barrier((mean, after))[0]


def _moments_forward(shape: tuple[int, ...], workers: str | None, x: jax.Array, layout: Layout, counts: Any) -> Any:
    """Compute each feature's mean and variance over workers with these `counts`, in one exchange (Chan et al.)."""
    repeats, column = x[0].size // math.prod(shape), (-1,) + (1,) * len(shape)
    # XLA writes each quotient out once, where it would copy the arithmetic of a divisor into every layer's kernels.
    own, whole = (1 / jnp.maximum(samples.astype(x.dtype) * repeats, 1) for samples in (layout.count, counts.sum()))
    mean = own * layout.masked(x.sum(_other_axes(shape)[1:], keepdims=True)).sum(0)
    centre, mask = _anew(mean), layout.mask.reshape(column)
    variance = own * _feature_sums(shape, lambda x, mask: jnp.where(mask, jnp.square(x - centre), 0), x, mask)
    if workers:
        shares = (counts / jnp.maximum(counts.sum(), 1)).reshape(column)
        means, variances = jax.lax.all_gather(jnp.stack([mean, variance]), workers).swapaxes(0, 1)
        mean = (shares * means).sum(0)
        variance = (shares * (variances + jnp.square(means - mean))).sum(0)
    return (mean, variance), (x, layout, mean, whole)


def _moments_backward(shape: tuple[int, ...], workers: str | None, saved: Any, gradients: Any) -> Any:
    x, layout, mean, weight = saved
    both = weight * jnp.stack([gradients[0], 2 * gradients[1]])
    offset, slope = jax.lax.psum(both, workers) if workers else both
    return layout.masked(offset + slope * (x - _anew(mean, offset))), None, None


_moments = jax.custom_vjp(lambda *arguments: _moments_forward(*arguments)[0], nondiff_argnums=(0, 1))
_moments.defvjp(_moments_forward, _moments_backward)


@jax.custom_vjp
def _scale_around(x: jax.Array, mean: jax.Array, gain: jax.Array) -> jax.Array:
    return (x - _anew(mean)) * gain


def _scale_around_backward(saved: Any, gradient: jax.Array) -> Any:
    x, mean, gain = saved
    centre = _anew(mean, gradient)
    total = gradient.sum(_other_axes(mean.shape)).reshape(mean.shape)
    product = _feature_sums(mean.shape, lambda gradient, x: gradient * (x - centre), gradient, x)
    return gradient * gain, -gain * total, product


_scale_around.defvjp(lambda *saved: (_scale_around.fun(*saved), saved), _scale_around_backward)


def _share_of_minibatch(time_constant: float, samples: jax.Array, seen: jax.Array) -> jax.Array:
    """Weigh a minibatch in the running statistics. A negative time constant asks for the plain average."""
    if time_constant < 0:
        return samples / jnp.maximum(samples + seen, 1)
    share = jnp.where(seen == 0, 1, -jnp.expm1(-samples / time_constant)) if time_constant else jnp.ones_like(seen)
    return jnp.where(samples > 0, share, 0)
