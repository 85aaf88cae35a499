"""Update rules as optax transformations of one tensor.

Each takes the extra argument `step`, a `StepContext`. In the formulas `g` is the gradient summed over the minibatch,
`w` the parameter, `r` the rate, `n` the number of samples and `m` the momentum over them. All state starts at zero.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

type Rule = optax.GradientTransformationExtraArgs
RuleState = dict[str, jax.Array]

FS_ADAGRAD_LARGEST_GAIN = 10
RMSPROP_FIRST_STEP = 0.02


class StepContext(NamedTuple):
    """What changes from one minibatch to the next. These are traced, so no schedule causes a compilation."""

    rate: jax.Array
    log_momentum: jax.Array
    samples: jax.Array
    key: jax.Array
    present: jax.Array | None = None
    """Where only some rows or a part of a tensor are updated: which of the given elements are real."""
    workers: str | None = None
    """Where each worker updates a part of a tensor: the name of their mapped axis."""

    @property
    def momentum(self) -> jax.Array:
        return jnp.exp(self.samples * self.log_momentum)

    def mean(self, g: jax.Array) -> jax.Array:
        """Give `g/n`. XLA would write a quotient out, where it fuses a product into each pass that reads it."""
        return g * (1 / self.samples)

    def total(self, x: jax.Array) -> jax.Array:
        """Sum over the whole tensor."""
        return jax.lax.psum(x.sum(), self.workers) if self.workers else x.sum()


def _rule(update: Callable[..., tuple[jax.Array, RuleState]], *tensors: str, scalars: tuple[str, ...] = ()) -> Rule:
    """Wrap `update (g, w, step, **state)` as a transformation whose state has these names, also in checkpoints."""

    def init(w: Any) -> RuleState:
        return {name: jnp.zeros(w.shape if name in tensors else (), w.dtype) for name in tensors + scalars}

    return optax.GradientTransformationExtraArgs(
        init, lambda g, state, params=None, *, step: update(g, params, step, **state)
    )


def _once(state: jax.Array) -> jax.Array:
    """Have XLA store new state and read it back, rather than compute it again in each pass that needs it."""
    return jax.lax.optimization_barrier(state)


def clip(threshold: float, elementwise: bool) -> Rule:
    """Cut each element to ±c, where `c = n·threshold`; or else scale the tensor down to the norm c."""

    def update(g: jax.Array, w: jax.Array, step: StepContext) -> Any:
        limit = step.samples * threshold
        if elementwise:
            return jnp.clip(g, -limit, limit), {}
        norm = jnp.sqrt(step.total(g * g))
        return g * jnp.where(norm > limit, limit / norm, 1), {}

    return _rule(update)


def add_l2(weight: float) -> Rule:
    """Add the L2 penalty: `g += n·weight·w`."""
    return _rule(lambda g, w, step: (g + step.samples * weight * w, {}))


def momentum(nesterov: bool) -> Rule:
    """Apply momentum: `v = m·v + (1−m)·r·g`, then `w −= v`; with Nesterov's, `w −= m·v + (1−m)·r·g`."""

    def update(g: jax.Array, w: jax.Array, step: StepContext, velocity: jax.Array) -> Any:
        push = (1 - step.momentum) * step.rate * g
        velocity = _once(step.momentum * velocity + push)
        return -(step.momentum * velocity + push if nesterov else velocity), {"velocity": velocity}

    return _rule(update, "velocity")


def sparse_momentum() -> Rule:
    """Apply momentum as CNTK does to sparse gradients, with the rate outside: `v = m·v + (1−m)·g`; `w −= r·v`."""

    def update(g: jax.Array, w: jax.Array, step: StepContext, velocity: jax.Array) -> Any:
        velocity = step.momentum * velocity + (1 - step.momentum) * g
        return -step.rate * velocity, {"velocity": velocity}

    return _rule(update, "velocity")


def descent() -> Rule:
    """Do what both of those do without momentum, `w −= r·g`, and spare the pass through `v`."""
    return _rule(lambda g, w, step, velocity: (-step.rate * g, {"velocity": velocity}), "velocity")


def _scaled_descent(g: jax.Array, gain: jax.Array, step: StepContext, normalize: bool) -> jax.Array:
    """Return `−r·k·g / A`, where `A` is the mean of the gain `k` over the elements that take part, or 1."""
    if not normalize:
        return -step.rate * gain * g
    present = jnp.broadcast_to(True if step.present is None else step.present, gain.shape)
    mean = step.total(jnp.where(present, gain, 0)) / step.total(present)
    return -(step.rate / mean) * gain * g


def adagrad(normalize: bool) -> Rule:
    """Apply AdaGrad: `a += g²`; `k = 1/√(a + 1e-16)`; `w −= r·k·g / A`."""

    def update(g: jax.Array, w: jax.Array, step: StepContext, squares: jax.Array) -> Any:
        squares = squares + g * g
        return _scaled_descent(g, 1 / jnp.sqrt(squares + 1e-16), step, normalize), {"squares": squares}

    return _rule(update, "squares")


def rmsprop(gamma: float, increase: float, decrease: float, largest: float, smallest: float, normalize: bool) -> Rule:
    """Apply RmsProp: `a = γ·a + (1−γ)·g²`; `k = s/√(a + 1e-6)`; `w −= r·k·g / A`. At first `a = g²` and `s = 0.02`.

    `s` grows by `increase` where `g` keeps its sign, and shrinks by `decrease` elsewhere, within its bounds.
    """

    def update(
        g: jax.Array, w: jax.Array, step: StepContext, squares: Any, sign: Any, stride: Any, started: Any
    ) -> Any:
        squares = gamma * jnp.where(started, squares, g * g) + (1 - gamma) * g * g
        stride = jnp.where(started, stride, RMSPROP_FIRST_STEP)
        grown, shrunk = jnp.minimum(stride * increase, largest), jnp.maximum(stride * decrease, smallest)
        stride = jnp.where(sign * jnp.sign(g) > 0, grown, shrunk)
        state = {"squares": squares, "sign": jnp.sign(g), "stride": stride, "started": jnp.ones_like(started)}
        return _scaled_descent(g, stride / jnp.sqrt(squares + 1e-6), step, normalize), state

    return _rule(update, "squares", "sign", "stride", scalars=("started",))


def fs_adagrad(time_constant: float, target: float, steady: bool) -> Rule:
    """Apply FSAdaGrad: `β = exp(−n/T)`; `N = β·N + (1−β)·n`; `a = β·a + (1−β)·g²`; `u = g·min(10, target·√(N/a))`.

    Then `v = m·v + (1−m)·u` and `w −= r·v`. Without momentum `v` stands still and `w −= r·u`; `steady` says that
    this cannot matter, as momentum is on in every epoch or in none.
    """

    def update(g: jax.Array, w: jax.Array, step: StepContext, squares: Any, velocity: Any, samples: Any) -> Any:
        fresh = -jnp.expm1(-step.samples / time_constant)
        samples = samples + fresh * (step.samples - samples)
        # For `a`, CNTK rounds β before it takes 1 − β, which shows in the results. XLA must not simplify that away.
        beta = jax.lax.optimization_barrier(1 - fresh)
        squares = _once(beta * squares + (1 - beta) * g * g)
        scaled = g / jnp.maximum(jnp.sqrt(squares) * (1 / (target * jnp.sqrt(samples))), 1 / FS_ADAGRAD_LARGEST_GAIN)
        smooth = step.momentum * velocity + (1 - step.momentum) * jnp.where(squares > 0, scaled, g)
        if steady:
            velocity = smooth = _once(smooth)
        else:
            velocity = jnp.where(step.momentum > 0, smooth, velocity)
        return -step.rate * smooth, {"squares": squares, "velocity": velocity, "samples": samples}

    return _rule(update, "squares", "velocity", scalars=("samples",))


def adam(beta2: float, epsilon: float, weight_decay: float = 0.0) -> Rule:
    """Apply optax's Adam to `g/n`: `w −= r·(v̂/(√â + ε) + weight_decay·w)`. β₁ is the momentum for a minibatch."""

    def update(g: jax.Array, w: jax.Array, step: StepContext, velocity: Any, squares: Any, steps: Any) -> Any:
        scale = optax.scale_by_adam(jnp.exp(step.log_momentum), beta2, epsilon)
        direction, state = scale.update(step.mean(g), optax.ScaleByAdamState(steps, velocity, squares))
        count, velocity, squares = state
        direction = direction + weight_decay * w if weight_decay else direction
        return -step.rate * direction, {"velocity": velocity, "squares": squares, "steps": count}

    return _rule(update, "velocity", "squares", scalars=("steps",))


def adadelta(rho: float, epsilon: float) -> Rule:
    """Apply optax's AdaDelta to `g/n`.

    `a = ρ·a + (1−ρ)·g²`; `u = g·√(d + ε)/√(a + ε)`; `d = ρ·d + (1−ρ)·u²`; `w −= r·u`.
    """

    def update(g: jax.Array, w: jax.Array, step: StepContext, squares: Any, moves: Any) -> Any:
        scale = optax.scale_by_adadelta(rho, epsilon)
        direction, (squares, moves) = scale.update(step.mean(g), optax.ScaleByAdaDeltaState(squares, moves))
        return -step.rate * direction, {"squares": squares, "moves": moves}

    return _rule(update, "squares", "moves")
