"""The loop on the device that decodes many sequences, by sampling or by beam search.

Each lane works on one job, and takes the next that is waiting when that ends, so no lane waits for the longest.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from brainpy.runtime.decoding.context import Context
from brainpy.runtime.decoding.options import DecodingOptions
from brainpy.runtime.decoding.sampling import draw, largest
from brainpy.runtime.decoding.step import DecoderState, Moment, Stepper


class Starts(NamedTuple):
    """Where decoding starts, for each source or prompt."""

    context: Context
    token: Any
    """The last that is given."""
    position: Any
    limit: Any
    """The most tokens to decode."""


class Jobs(NamedTuple):
    """The sequences to decode, of which the first `count` are real."""

    start: Any
    number: Any
    """With the seed, it decides the job's random draws."""
    count: Any


class Finished(NamedTuple):
    """The best hypotheses that have ended, `[lanes or jobs, n best]`. An empty place has the length 0."""

    score: Array
    loss: Array
    length: Array
    candidate: Array


class Candidates(NamedTuple):
    """Each step of a job has a few candidates, and each of those goes on from one of the step before."""

    tokens: Array
    """`[jobs, steps, candidates]`, and likewise the next."""
    parents: Array
    finished: Finished


class _Lanes(NamedTuple):
    """Arrays lead with the lanes, and then, for the last four, with their hypotheses."""

    job: Array
    number: Array
    context: Context
    position: Array
    limit: Array
    decoded: Array
    finished: Finished
    queues: list[Array]
    token: Array
    loss: Array
    candidate: Array


class _Loop(NamedTuple):
    lanes: _Lanes
    idle: Array
    next_job: Array
    clock: Array
    caches: Any
    results: Candidates


class _Continuations(NamedTuple):
    """`[lanes, candidates]`, the likeliest first."""

    token: Array
    parent: Array
    loss: Array


def candidate_count(beams: int) -> int:
    """A beam needs enough to go on at full width, even if each of its hypotheses ends."""
    return 2 * beams if beams > 1 else 1


def _entry(array: Array, index: Array) -> Array:
    """Give `array[index]`, in a fraction of the time that tracing that takes."""
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


@dataclass
class TokenSearch:
    stepper: Stepper
    options: DecodingOptions
    end: int | None
    steps: int
    """The most that any job decodes."""

    def run(self, starts: Starts, jobs: Jobs, seed: Array) -> Candidates:
        stepper, room = self.stepper, len(jobs.start)
        queues = stepper.initial_queues(starts.context, starts.position)

        def fresh(job: Array) -> _Lanes:
            """Make one lane, without the axis of lanes."""
            start, queue = jax.tree.map(partial(_entry, index=_entry(jobs.start, job)), (starts, queues))
            beam, zeros = jnp.arange(stepper.beams, dtype=jnp.int32), jnp.zeros(self.options.n_best, jnp.int32)
            nothing = jnp.full(zeros.shape, jnp.inf, stepper.graph.network.dtype)
            return _Lanes(
                *(job, _entry(jobs.number, job), start.context, start.position, start.limit, 0 * job),
                Finished(-nothing, nothing, zeros, zeros),
                [jnp.broadcast_to(each, (stepper.beams, *each.shape)) for each in queue],
                *(start.token + 0 * beam, jnp.where(beam == 0, 0, nothing[0]), beam),
            )

        def take_job(loop: tuple[_Lanes, Array, Array]) -> tuple[_Lanes, Array, Array]:
            lanes, idle, job = loop
            lane = idle.argmax()
            put = partial(lax.dynamic_update_index_in_dim, index=lane, axis=0, allow_negative_indices=False)
            return jax.tree.map(put, lanes, fresh(job)), put(idle, False), job + 1

        def iterate(loop: _Loop) -> _Loop:
            filled = lax.while_loop(lambda each: each[1].any() & (each[2] < jobs.count), take_job, loop[:3])
            return self._step(_Loop(*filled, *loop[3:]), seed)

        def zeros(count: int, shapes: Any) -> Any:
            return jax.tree.map(lambda each: jnp.zeros((count, *each.shape), each.dtype), shapes)

        zero = jnp.int32(0)
        shapes = jax.eval_shape(fresh, zero)
        table = jnp.zeros((room, self.steps, candidate_count(stepper.beams)), jnp.int32)
        first = _Loop(
            *(zeros(stepper.lanes, shapes), jnp.ones(stepper.lanes, bool), zero, zero),
            stepper.empty_caches(self.steps),
            Candidates(table, table, zeros(room, shapes.finished)),
        )
        return lax.while_loop(lambda loop: ~loop.idle.all() | (loop.next_job < jobs.count), iterate, first).results

    def _step(self, loop: _Loop, seed: Array) -> _Loop:
        stepper, lanes, beams = self.stepper, loop.lanes, self.stepper.beams
        lane = jnp.arange(stepper.lanes)[:, None]
        moment = Moment(lanes.context, lanes.position + lanes.decoded, lanes.decoded, loop.clock)
        state = DecoderState([queue.reshape(-1, *queue.shape[2:]) for queue in lanes.queues], loop.caches)
        logits, values, state = stepper.predict(moment, state, lanes.token.ravel())
        if beams == 1:
            candidates, totals = self._drawn(logits, lanes, moment.position, seed)
        else:
            candidates, totals = self._likeliest(logits, lanes)

        length, at_limit = lanes.decoded + 1, lanes.decoded + 1 >= lanes.limit
        ends = at_limit[:, None] | (candidates.token == (-1 if self.end is None else self.end))
        finished = self._finish(lanes.finished, candidates.loss[:, :beams], ends[:, :beams], length)
        kept = ends.argsort(axis=1, stable=True)[:, :beams].astype(jnp.int32) if beams > 1 else lanes.candidate
        token, parent, loss = (array[lane, kept] for array in candidates) if beams > 1 else candidates
        if beams > 1:
            loss = jnp.where(ends[lane, kept], jnp.inf, loss)
            # A loss only grows, so no hypothesis can score more than its present one would at the greatest length.
            done = self._score(loss[:, 0], lanes.limit) <= finished.score[:, -1]
        else:
            done = ends[:, 0]
        broken = ~jnp.isfinite(totals).reshape(-1, beams).all(axis=1)
        finished = finished._replace(loss=jnp.where(broken[:, None], jnp.nan, finished.loss))
        state = stepper.advance(moment, state, values, token.ravel(), parent if beams > 1 else None)

        jobs = jnp.where(loop.idle, len(loop.results.tokens), lanes.job)

        def record(table: Array, place: Any, new: Array) -> Array:
            return table.at[(jobs, *place)].set(new, mode="drop", wrap_negative_indices=False)

        results = Candidates(
            record(loop.results.tokens, [lanes.decoded], candidates.token),
            record(loop.results.parents, [lanes.decoded], lanes.candidate[lane, candidates.parent])
            if beams > 1
            else loop.results.parents,
            jax.tree.map(lambda table, new: record(table, [], new), loop.results.finished, finished),
        )
        idle = loop.idle | done | at_limit | broken
        lanes = lanes._replace(
            decoded=jnp.where(idle, 0, length),
            finished=finished,
            queues=[new.reshape(old.shape) for new, old in zip(state.queues, lanes.queues)],
            token=token,
            loss=loss,
            candidate=kept,
        )
        return _Loop(lanes, idle, loop.next_job, loop.clock + 1, state.caches, results)

    def _drawn(self, logits: Array, lanes: _Lanes, position: Array, seed: Array) -> tuple[_Continuations, Array]:
        """Draw each lane's token. The draw depends on the seed, the job's number and the position alone."""
        options, seeds = self.options, jnp.broadcast_arrays(seed, lanes.number, position)
        temperature = options.sampling_temperature(has_source=bool(self.stepper.graph.sources))
        drawn, totals = draw(seeds, logits, temperature, options.top_k, options.top_p)
        token = drawn.astype(jnp.int32)[:, None]
        loss = lanes.loss + (totals[:, None] - jnp.take_along_axis(logits, token, axis=1))
        return _Continuations(token, 0 * token, loss), totals

    def _likeliest(self, logits: Array, lanes: _Lanes) -> tuple[_Continuations, Array]:
        """Find the likeliest continuations of each lane's hypotheses."""
        logits = jnp.pad(logits, ((0, 0), (0, logits.shape[1] == 1)), constant_values=-jnp.inf)
        totals = jax.nn.logsumexp(logits, axis=1)
        scores = (logits - totals[:, None] - lanes.loss.reshape(-1, 1)).reshape(self.stepper.lanes, -1)
        best, index = largest(scores, candidate_count(self.stepper.beams))
        return _Continuations(index % logits.shape[1], index // logits.shape[1], -best), totals

    def _finish(self, finished: Finished, loss: Array, ends: Array, length: Array) -> Finished:
        """Add those of the first candidates that end, and keep the best."""
        score = jnp.where(ends, self._score(loss, length[:, None]), -jnp.inf)
        candidate = jnp.broadcast_to(jnp.arange(ends.shape[1], dtype=jnp.int32), ends.shape)
        new = Finished(score, loss, length[:, None] * (score > -jnp.inf), candidate)
        if self.stepper.beams == 1:
            return new
        both = jax.tree.map(lambda *arrays: jnp.concatenate(arrays, axis=1), finished, new)
        best = lax.top_k(both.score, self.options.n_best)[1]
        return jax.tree.map(lambda array: jnp.take_along_axis(array, best, axis=1), both)

    def _score(self, loss: Array, length: Array) -> Array:
        return -loss / length.astype(loss.dtype) ** self.options.length_penalty
