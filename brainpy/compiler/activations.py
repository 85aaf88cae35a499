"""tanh and the sigmoid for a loop's gates, in about half of the time that XLA's take on a CPU."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp

NUMERATOR = (1.34198259e-08, 2.06612653e-05, 0.00349899624, 0.133839804)
DENOMINATOR = (7.80473098e-07, 0.000329103864, 0.025890207, 0.467173019)
"""The coefficients of x⁸ to x² in a minimax fit of tanh (x) / x up to 9, with the constant terms 1. It errs by 2e-8."""
SATURATED = 11
"""Here the fit lies above 1 by more than any rounding, so that all larger arguments give exactly 1."""


@jax.jit  # It is traced once for each shape.
def tanh(x: jax.Array) -> jax.Array:
    """Compute it to within a few roundings, as XLA's longer formula does."""
    if x.dtype != jnp.float32:
        return jnp.tanh(x)
    x = jnp.clip(x, -SATURATED, SATURATED)
    square = x * x
    above, below = (_polynomial(coefficients, square) for coefficients in (NUMERATOR, DENOMINATOR))
    return jnp.clip((x * square * above + x) / (square * below + 1), -1, 1)


def _polynomial(coefficients: Sequence[Any], x: jax.Array) -> Any:
    """Evaluate it by Horner's rule. `jnp.polyval` would make a loop."""
    return reduce(lambda total, coefficient: total * x + coefficient, coefficients)


def activate(x: jax.Array, scale: Any, short: bool) -> jax.Array:
    """Apply tanh where `scale` is 1, and where it is 1/2 the sigmoid, whose error is then absolute and not relative.

    The `short` formula is for a core of its own. Elsewhere XLA would split its kernel among threads, at a loss.
    """
    return scale * (tanh if short else jnp.tanh)(scale * x) + (1 - scale)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def gate(sigmoid: bool, computed: bool, x: jax.Array) -> jax.Array:
    """Apply the short sigmoid or tanh, unless `x` is `computed` already. The gradient follows from the result."""
    return x if computed else activate(x, 0.5, short=True) if sigmoid else tanh(x)


@gate.defjvp
def _gate_jvp(sigmoid: bool, computed: bool, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    y = gate(sigmoid, computed, *primals)
    return y, tangents[0] * ((y if sigmoid else 1 + y) * (1 - y))
