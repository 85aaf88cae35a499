"""Operations that work element by element. Reversed in arrays, CNTK's broadcasting is NumPy's."""

import math
import operator
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from brainpy.errors import BrainpyError
from brainpy.graph.node import Node, Op, Shape, is_known
from brainpy.ops.registry import op
from brainpy.ops.shape_rules import broadcast, complete_each_other

SMALLEST_LOG_ARGUMENT = float(np.float32(1e-37))
LOG_OF_ZERO = float(np.float32(-85.1))
"""CNTK's logarithm of all below the smallest argument. Attention masks rely on its being finite."""


class Elementwise(Op):
    """Applies `function` to operands that broadcast against each other."""

    function: ClassVar[Callable[..., Any]]
    is_steep: ClassVar[bool] = False
    """Moderate inputs can give a value that is huge or undefined."""
    is_bounded: ClassVar[bool] = False
    """Its values lie between -1 and 1."""

    def may_overflow(self, node: Node) -> bool:
        return self.is_steep or (self.keeps_zero and multiplies_data(node))

    def supply_sizes(self, *inputs: Node) -> None:
        complete_each_other(*inputs)

    def output_shape(self, *shapes: Shape) -> Shape:
        return broadcast(*shapes)

    def guess(self, node: Node) -> Shape | None:
        known = [source.shape for source in node.inputs if is_known(source.shape)]
        try:
            return broadcast(*known) if known else None
        except BrainpyError:
            return None

    def lower(self, node: Node, *inputs: Any) -> Any:
        shape = jnp.broadcast_shapes(*map(jnp.shape, inputs))
        if 1 not in shape or all(jnp.size(x) in (1, math.prod(shape)) for x in inputs):
            return type(self).function(*inputs)
        # The gradient of a broadcast is a sum, which XLA does several times slower on a CPU across an axis of size 1.
        ones = [axis - len(shape) for axis, size in enumerate(shape) if size == 1]
        squeezed = (jnp.squeeze(x, [axis for axis in ones if -axis <= jnp.ndim(x)]) for x in inputs)
        return type(self).function(*squeezed).reshape(shape)


def multiplies_data(node: Node) -> bool:
    """Tell whether both factors of a product are unbounded functions of the data. A gate's product is not."""
    return all(x.axis and not (isinstance(x.op, Elementwise) and x.op.is_bounded) for x in node.inputs)


def _define(name: str, function: Callable[..., Any], summary: str, inputs: int = 1, **properties: bool) -> type[Op]:
    members = {"__doc__": summary, "function": function, "arity": (inputs, inputs), **properties}
    return op(name)(type(name, (Elementwise,), members))


def guarded_log(x: jax.Array) -> jax.Array:
    tiny = x < SMALLEST_LOG_ARGUMENT
    return jnp.where(tiny, LOG_OF_ZERO, jnp.log(jnp.where(tiny, 1, x)))


def guarded_sqrt(x: jax.Array) -> jax.Array:
    outside = x <= 0
    return jnp.where(outside, 0, jnp.sqrt(jnp.where(outside, 1, x)))


@jax.custom_jvp
def guarded_reciprocal(x: jax.Array) -> jax.Array:
    return jnp.where(x == 0, 0, 1 / x)


# One factor at a time: the square may overflow, and would turn a zero gradient into NaN.
guarded_reciprocal.defjvps(lambda tangent, y, x: -(tangent * y) * y)


def _with_steep_ends(function: Callable[[jax.Array], jax.Array]) -> Callable[[jax.Array], jax.Array]:
    """Give a function no gradient at -1 and 1, where its slope is infinite."""

    def guarded(x: jax.Array) -> jax.Array:
        at_end = jnp.abs(x) == 1
        return jnp.where(at_end, function(jax.lax.stop_gradient(x)), function(jnp.where(at_end, 0, x)))

    return guarded


def _power(base: jax.Array, exponent: jax.Array) -> jax.Array:
    """Raise to a power, with no gradient at a base of 0, and none for the exponent of a negative base."""
    fixed = jax.lax.stop_gradient
    base = jnp.where(base == 0, fixed(base), base)
    return base ** jnp.where(base > 0, exponent, fixed(exponent))


def _clip(low: jax.Array, high: jax.Array, x: jax.Array) -> jax.Array:
    low, high = jax.lax.stop_gradient((low, high))
    return jnp.where(x < low, low, jnp.where(x > high, high, x))


def _choose(condition: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.where(condition != 0, a, b)


def _gelu(x: jax.Array) -> jax.Array:
    """Compute it by `erf`, which XLA computes several times faster than the `erfc` in `jax.nn.gelu`."""
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


def _comparison(holds: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: holds(a, b).astype(a.dtype)


Plus = _define("Plus", operator.add, "The sum.", inputs=2, is_arithmetic=True)
_define("Minus", operator.sub, "The difference.", inputs=2, is_arithmetic=True)
_define("ElementTimes", operator.mul, "The product, element by element.", inputs=2, is_arithmetic=True, keeps_zero=True)
_define("Pow", _power, "The first input to the power of the second.", inputs=2, is_steep=True)
_define("LogPlus", jnp.logaddexp, "log (exp (a) + exp (b)), without overflow.", inputs=2)
_define("Clip", _clip, "The third input limited to the range from the first to the second.", inputs=3)
If = _define("If", _choose, "The second input where the first is not 0, else the third.", 3)

_define("Equal", _comparison(operator.eq), "1 where a = b, else 0.", inputs=2)
_define("NotEqual", _comparison(operator.ne), "1 where a differs from b, else 0.", inputs=2)
_define("Less", _comparison(operator.lt), "1 where a < b, else 0.", inputs=2)
_define("LessEqual", _comparison(operator.le), "1 where a <= b, else 0.", inputs=2)
Greater = _define("Greater", _comparison(operator.gt), "1 where a > b, else 0.", inputs=2)
_define("GreaterEqual", _comparison(operator.ge), "1 where a >= b, else 0.", inputs=2)

Pass = _define("Pass", lambda x: x, "The input itself, under another name.", is_arithmetic=True)
_define("StopGradient", jax.lax.stop_gradient, "The input itself; no gradient flows back through it.")
_define("Negate", operator.neg, "The input with the opposite sign.", is_arithmetic=True)
_define("Abs", lambda x: x * jnp.sign(x), "The absolute value; its gradient at 0 is 0.")
_define("Floor", jnp.floor, "The input rounded down.")
_define("Reciprocal", guarded_reciprocal, "1 / x, and 0 at 0.", is_steep=True)
_define("Sqrt", guarded_sqrt, "The square root, and 0 for negative numbers.")
Exp = _define("Exp", jnp.exp, "The exponential.", is_steep=True)
_define("Log", guarded_log, "The natural logarithm, and -85.1 below 1e-37.")

Sigmoid = _define("Sigmoid", jax.lax.logistic, "1 / (1 + exp (-x)).", is_bounded=True)
StableSigmoid = _define("StableSigmoid", jax.lax.logistic, "`Sigmoid` as CNTK's Python API saves it.", is_bounded=True)
Tanh = _define("Tanh", jax.lax.tanh, "The hyperbolic tangent.", is_bounded=True)
RectifiedLinear = _define("RectifiedLinear", jax.nn.relu, "max (x, 0); its gradient at 0 is 0.")
_define("ExponentialLinearUnit", jax.nn.elu, "x where it is positive, else exp (x) - 1.")
_define("GELU", _gelu, "Extension: x times the probability that a standard normal number is below x.")
_define("GELUTanh", jax.nn.gelu, "Extension: the approximation of `GELU` by tanh.")

_define("Sin", jnp.sin, "The sine.")
_define("Cosine", jnp.cos, "The cosine.")
_define("Tan", jnp.tan, "The tangent.", is_steep=True)
_define("Asin", _with_steep_ends(jnp.arcsin), "The inverse sine.", is_steep=True)
_define("Acos", _with_steep_ends(jnp.arccos), "The inverse cosine.", is_steep=True)
_define("Atan", jnp.arctan, "The inverse tangent.")
_define("Sinh", jnp.sinh, "The hyperbolic sine.", is_steep=True)
_define("Cosh", jnp.cosh, "The hyperbolic cosine.", is_steep=True)
_define("Asinh", jnp.arcsinh, "The inverse hyperbolic sine.")
_define("Atanh", jnp.arctanh, "The inverse hyperbolic tangent.", is_steep=True)
