"""Going through an axis's rows step by step."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from brainpy.compiler import barriers
from brainpy.compiler.batch import Lanes

Arrays = list[jax.Array]


@dataclass(frozen=True)
class StepRows:
    """The `[lanes]` consecutive rows that one step covers. Those past its last lane in use belong to later steps."""

    number: jax.Array
    first: jax.Array
    count: jax.Array
    """The lanes in use, which come first."""
    lanes: int
    descending: Any
    """A `bool`, or a traced one."""

    @property
    def in_use(self) -> jax.Array:
        return jnp.arange(self.lanes) < self.count

    def read(self, rows: jax.Array) -> jax.Array:
        """Take this step's `[lanes, ...]` from `[rows, ...]`."""
        return lax.dynamic_slice_in_dim(rows, self.first, self.lanes, allow_negative_indices=False)

    def only_used(self, new: jax.Array, otherwise: Any) -> jax.Array:
        return jnp.where(self.in_use.reshape((-1,) + (1,) * (new.ndim - 1)), new, otherwise)

    def replace(self, rows: jax.Array, new: jax.Array) -> jax.Array:
        """Change the rows of the lanes in use, and no others."""
        return self._put(rows, self.only_used(new, self.read(rows)))

    def write(self, rows: jax.Array, new: jax.Array) -> jax.Array:
        """Set this step's rows. Unused lanes are masked only when scanning backwards; else later steps replace them."""
        return self._put(rows, new) if self.descending is False else self.replace(rows, new)

    def _put(self, rows: jax.Array, new: jax.Array) -> jax.Array:
        return lax.dynamic_update_slice_in_dim(rows, new, self.first, 0, allow_negative_indices=False)


def zero_from(first: jax.Array, rows: jax.Array, run: int) -> jax.Array:
    """Zero the rows from `first` on, in place and a `run` at a time, where a mask would pass through all of them."""

    def zero(number: Any, rows: jax.Array) -> jax.Array:
        start = jnp.minimum(first + number * run, len(rows) - run)
        step = StepRows(number, start, first - start, run, descending=False)
        return step.write(rows, step.only_used(step.read(rows), 0))

    return zero(0, rows) if run == len(rows) else lax.fori_loop(0, (len(rows) - first + run - 1) // run, zero, rows)


@dataclass(frozen=True)
class RowBuffers:
    """Arrays of these `[rows, ...]` shapes that a loop fills. If `joined`, one array holds them, for one write."""

    shapes: Sequence[tuple[int, ...]]
    dtype: Any
    joined: bool

    @property
    def _widths(self) -> list[int]:
        return [math.prod(shape[1:]) for shape in self.shapes]

    def zeros(self, after: Any) -> Arrays:
        """Make them, once the arrays `after` are known."""
        if self.joined and self.shapes:
            return [jnp.zeros((self.shapes[0][0], sum(self._widths)), self.dtype)]
        return barriers.zeros(self.shapes, self.dtype, after)

    def write(self, step: StepRows, buffers: Arrays, values: Arrays) -> Arrays:
        """Store a `[lanes, ...]` value for each array."""
        if self.joined and values:
            values = [jnp.concatenate([value.reshape(len(value), -1) for value in values], axis=1)]
        return list(map(step.write, buffers, values))

    def arrays(self, buffers: Arrays) -> Arrays:
        if self.joined and buffers:
            return list(map(jnp.reshape, lax.split(buffers[0], self._widths, axis=1), self.shapes))
        return buffers


class Scan(NamedTuple):
    """`state = body(step, state)` for each step, and then `finish(state)`."""

    body: Callable[[StepRows, Any], Any]
    state: Any
    descending: Any
    finish: Callable[[Any], Any]


def _where(flag: Any, yes: Any, no: Any) -> Any:
    return jnp.where(flag, yes, no) if isinstance(flag, jax.Array) else yes if flag else no


def run_scans(scans: Sequence[Scan], lanes: Lanes, unroll: int) -> list[Any]:
    """Run the scans in one loop, which is a `lax.scan` if its length is fixed, and return what each finishes with.

    With a traced length, each iteration takes `unroll` steps. Idle steps, with no lane in use, come first to fill it.
    """
    count = len(lanes.offsets) - 1 if lanes.fixed else lanes.steps

    def rows_of(index: jax.Array, descending: Any) -> StepRows:
        real = jnp.maximum(index, 0) if unroll > 1 else index
        number = _where(descending, count - 1 - real, real)
        first, end = lax.dynamic_slice_in_dim(lanes.offsets, number, 2, allow_negative_indices=False)
        used = jnp.where(index >= 0, end - first, 0) if unroll > 1 else end - first
        return StepRows(number, first, used, lanes.width, descending)

    def advance(index: jax.Array, states: list[Any]) -> list[Any]:
        return [scan.body(rows_of(index, scan.descending), state) for scan, state in zip(scans, states)]

    unrolled = jax.jit(advance) if unroll > 1 else advance  # It is traced once for all steps of an iteration.

    def iterate(loop: tuple[Any, list[Any]]) -> tuple[Any, list[Any]]:
        index, states = loop
        for offset in range(unroll):
            states = unrolled(index + offset, states)
        return index + unroll, states

    states = [scan.state for scan in scans]
    if lanes.fixed:
        states = lax.scan(lambda states, index: (advance(index, states), None), states, jnp.arange(count))[0]
    else:
        states = lax.while_loop(lambda loop: loop[0] < count, iterate, (-(-count % unroll), states))[1]
    return [scan.finish(state) for scan, state in zip(scans, states)]
