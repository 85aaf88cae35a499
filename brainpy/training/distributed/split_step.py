"""Dividing a training step between two cores, each of which holds a part of the state.

The step is traced whole, and its equations are sorted into turns by what they read and what reads them:

1. The front core computes what follows from its state alone, which is its layers' forward pass.
2. The back core computes what the front core waits for: the rest of that pass, and the backward pass down to there.
3. Each computes its weights' gradients and updates them.

The front core goes straight on to the next minibatch, so all its work can overlap with the back core's third turn.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Var, jaxpr_as_fun

BACK, FRONT = 0, 1
"""The cores' numbers."""

Values = dict[Var, Any]


def split_step(step: Callable[..., Any], cores: str, front: Any, back: Any, *shared: Any) -> Any:
    """Compute `front, back, results = step(front, back, *shared)` on the mapped axis of this name. It must be pure.

    Each core reads and changes only its own state, and keeps the other as it is. The results are the back core's.
    """
    traced, shapes = jax.make_jaxpr(step, return_shape=True)(front, back, *shared)
    jaxpr, core = traced.jaxpr, lax.axis_index(cores)
    given = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, *jax.tree.leaves((front, back, shared))]))
    first, second = len(jax.tree.leaves(front)), len(jax.tree.leaves((front, back)))
    front_in, back_in = jaxpr.invars[:first], jaxpr.invars[first:second]
    front_out, back_out, results = jaxpr.outvars[:first], jaxpr.outvars[first:second], jaxpr.outvars[second:]

    from_back = _following(jaxpr, back_in)
    on_back, upward = _part(jaxpr, _following(jaxpr, front_in) - from_back, [*back_out, *results])
    _, downward = _part(jaxpr, from_back & (_made(on_back) | set(back_in)), front_out)

    def send(values: Values, sent: list[Var], source: int) -> Values:
        return dict(zip(sent, lax.ppermute([values[var] for var in sent], cores, [(source, 1 - source)])))

    at_front = _early_turn(jaxpr, core == FRONT, given, upward, front_out)
    at_back = _early_turn(jaxpr, core == BACK, given | send(at_front, upward, FRONT), [*downward, *results], back_out)
    received = send(at_back, downward, BACK)
    core, _ = lax.optimization_barrier((core, list(received.values())))  # The back core sends before it goes on.
    leaves = [
        *_last_turn(jaxpr, core == FRONT, at_front | received, front_in, front_out),
        *_last_turn(jaxpr, core == BACK, at_back, back_in, back_out),
        *_compute(jaxpr, at_back, results),
    ]
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)


def _early_turn(jaxpr: Jaxpr, is_own: jax.Array, known: Values, wanted: Sequence[Any], later: Sequence[Any]) -> Values:
    """Add the `wanted` values, and those on the way to them that the `later` ones need. The other core gets zeros."""
    _, kept = _part(jaxpr, _made(_part(jaxpr, known, wanted)[0]) | set(known), [*wanted, *later])
    kept = [var for var in kept if var not in known]

    def zeros() -> list[jax.Array]:
        return [jnp.zeros(var.aval.shape, var.aval.dtype) for var in kept]  # type: ignore[attr-defined]

    return known | dict(zip(kept, lax.cond(is_own, lambda: _compute(jaxpr, known, kept), zeros)))


def _last_turn(jaxpr: Jaxpr, is_own: jax.Array, known: Values, old: Sequence[Var], new: Sequence[Any]) -> list[Any]:
    """Update one core's state, by a loop that runs once or never. XLA would copy the state around a conditional."""
    others = [var for var in _part(jaxpr, known, new)[1] if var not in set(old)]

    def update(index: jax.Array, state: list[Any]) -> list[Any]:
        # Without the barrier, XLA would move the gradients out of the loop, where both cores compute them.
        _, values = lax.optimization_barrier((index, [known[var] for var in others]))
        return _compute(jaxpr, dict(zip([*old, *others], [*state, *values])), new)

    return lax.fori_loop(0, is_own.astype(int), update, [known[var] for var in old])


def _compute(jaxpr: Jaxpr, known: Values, wanted: Sequence[Any]) -> list[Any]:
    equations, read = _part(jaxpr, known, wanted)
    part = jaxpr.replace(constvars=[], invars=read, outvars=wanted, eqns=equations)
    return jaxpr_as_fun(ClosedJaxpr(part, []))(*(known[var] for var in read))


def _part(jaxpr: Jaxpr, known: Collection[Var], wanted: Sequence[Any]) -> tuple[list[JaxprEqn], list[Var]]:
    """Return the equations that lead from the known values to the wanted ones, and the known values that they read."""
    equations, read = [], dict.fromkeys(_variables(wanted))
    for equation in reversed(jaxpr.eqns):
        if any(var in read and var not in known for var in equation.outvars):
            equations.append(equation)
            read.update(dict.fromkeys(_variables(equation.invars)))
    made = _made(equations)
    return equations[::-1], [var for var in read if var in known and var not in made]


def _following(jaxpr: Jaxpr, sources: Iterable[Var]) -> set[Var]:
    """Return the sources, and all that depends on them."""
    found = set(sources)
    for equation in jaxpr.eqns:
        if not found.isdisjoint(_variables(equation.invars)):
            found.update(equation.outvars)
    return found


def _made(equations: Iterable[JaxprEqn]) -> set[Var]:
    return {var for equation in equations for var in equation.outvars}


def _variables(atoms: Iterable[Any]) -> list[Var]:
    """Leave out the literals."""
    return [atom for atom in atoms if isinstance(atom, Var)]
