"""Decoding on the host: cutting the work into calls of few shapes, and reading the hypotheses from their results."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from brainpy import compiler, log
from brainpy.compiler import few_rows
from brainpy.compiler.targets import CORE, target_for
from brainpy.compiler.xla import current_platform
from brainpy.data import Minibatch
from brainpy.errors import BrainpyError, Span
from brainpy.runtime.cores import CORES, MAX_COPIED_BYTES, on_cores, shared_by_cores
from brainpy.runtime.decoding.context import ContextProgram
from brainpy.runtime.decoding.graph import DecoderGraph
from brainpy.runtime.decoding.options import DEFAULT_LENGTH, TOKENS_PER_SOURCE_STEP, DecodingOptions
from brainpy.runtime.decoding.search import Candidates, Jobs, Starts, TokenSearch, candidate_count
from brainpy.runtime.decoding.step import Stepper
from brainpy.runtime.decoding.weights import TransposedWeights
from brainpy.runtime.device import core_devices
from brainpy.runtime.executor import pipelined

DEFAULT_ROWS = 256
"""The hypotheses that a step computes at once. Products are no more efficient with more."""
TOKENS_PER_CALL = 2**20
"""The size of the table of tokens that one call of the device fills, unless one sequence needs more."""
CORE_STEPS_PER_CALL, MAX_CORE_STEPS_PER_CALL = 512, 2048
"""While all its threads are busy, XLA holds on to memory for every product until the call ends, up to 0.2 MB a step.
A call takes the first number if its sequences are as long as the last call's, and the second if none ends early."""
CONTEXT_VALUES = 2**26
"""About how many numbers the sources and prompts of one call may take, and likewise the lanes' caches."""
MIN_VALUES_PER_STEP = 2048
"""What a step of a source is counted as at least, for the encoder's own values."""
MIN_STEPS = 16
MAX_EXCESS = 16
"""A compiled program serves again unless it has room for this many times the sources that there are."""
MIN_CORE_ROWS = 4
"""The hypotheses that a CPU core takes at least. With fewer, a step only waits for its weights to be read."""


class Hypothesis(NamedTuple):
    """A decoded sequence."""

    tokens: np.ndarray
    """The indices that follow the prompt, with the end token if that was reached."""
    loss: float
    """The sum of -log p over the prompt and the tokens, at temperature 1."""
    score: float
    """What a beam ranks by: log p of the tokens, over their number to the power `lengthPenalty`."""


class _Sizes(NamedTuple):
    """The shapes of a compiled call."""

    lanes: int
    starts: int
    source_steps: int
    prompt_steps: int
    jobs: int
    cores: int = 1
    """The CPU cores among which the lanes and the jobs are divided."""


class Decoder:
    """Decodes with one choice of options. What it compiles serves any parameters of the same shapes.

    A sequence opens with `start`, if there is one, and its prompt. Its result depends on the seed and on its own
    number, not on the other sequences or on `rows`, which bounds the hypotheses that are worked on at once.
    """

    def __init__(
        self,
        graph: DecoderGraph,
        options: DecodingOptions,
        start: int | None,
        end: int | None,
        rows: int = DEFAULT_ROWS,
        span: Span | None = None,
    ) -> None:
        self.graph, self.options, self.start, self.end, self._span = graph, options, start, end, span
        self._max_lanes = max(1, rows // options.width)
        size = sum(array.nbytes for array in graph.parameters().values())
        self._most_copies = MAX_COPIED_BYTES // max(1, size)
        self._programs: dict[bool, ContextProgram] = {}
        self._known: list[_Sizes] = []
        self._recent_steps: int | None = None
        self._resident: dict[str, jax.Array] = {}
        self._transposed_weights = TransposedWeights(graph)
        self._prepare = compiler.jit(self._contexts, static_argnums=0)
        self._search = cache(self._compile_search)

    def check(self, prompt: Sequence[int]) -> None:
        """Refuse a prompt that cannot be decoded."""
        self._positions([self._opening(prompt)])

    def decode(
        self,
        sources: Minibatch | None = None,
        prompts: Sequence[Sequence[int]] | None = None,
        samples: int = 1,
        first: int = 0,
        parameters: Mapping[str, Any] | None = None,
        seed: int | None = None,
    ) -> Iterator[list[Hypothesis]]:
        """Yield the best hypotheses, `samples` times over for each source or prompt. Numbers count from `first`.

        `parameters` gives stored arrays by name; those left out have the network's values. A `seed` replaces that
        of the options, at no cost in compilation.
        """
        streams = [sources.streams[node.name] for node in self.graph.sources] if sources else []
        count = len(streams[0].lengths) if streams else len(prompts or [()])
        source_lengths = np.max([np.zeros(count, int), *(stream.lengths for stream in streams)], axis=0)
        openings = list(map(self._opening, prompts)) if prompts else [self._opening(())] * count
        positions = self._positions(openings)
        program = self._program(bool(positions.any()))
        stored = self._stored(program, parameters or {})

        def calls() -> Iterator[tuple[Any, Any]]:
            for begin, end in self._windows(program, source_lengths, positions):
                lengths, position, opening = source_lengths[begin:end], positions[begin:end], openings[begin:end]
                sizes = self._sizes(lengths, position, samples, reads_prompts=bool(positions.any()))
                batch = program.pack(sources and next(sources.split([begin, end])), opening, stored)
                starts, losses = self._starts(sizes, stored, batch, opening, position, lengths)
                shared = shared_by_cores(((stored, self._transposed(sizes, stored)), starts), sizes.cores)
                for numbers in self._jobs_by_call(sizes, (end - begin) * samples):
                    # The longest sources go first, so that the lanes fall idle together.
                    order = np.argsort(-lengths[numbers // samples], kind="stable")
                    jobs = Jobs(
                        _padded(numbers[order] // samples, sizes.jobs),
                        _padded((first + begin * samples + numbers[order]) % 2**32, sizes.jobs, np.uint32),
                        len(numbers),
                    )
                    results = self._search(sizes)(*shared, jobs, np.uint32(self.options.seed if seed is None else seed))
                    yield (order, numbers // samples, position, sizes), (results, losses)

        for (order, start, position, sizes), (results, losses) in pipelined(calls()):
            by_job = np.arange(sizes.jobs).reshape(sizes.cores, -1).T.ravel()[: len(order)]
            results = jax.tree.map(partial(np.take, indices=by_job, axis=0), results)
            self._recent_steps = math.ceil(results.finished.length.max(axis=1).mean())
            hypotheses = self._hypotheses(results, len(order), self._prompt_losses(losses, position)[start[order]])
            yield from (hypotheses[index] for index in np.argsort(order))

    def without_end(self, tokens: np.ndarray) -> np.ndarray:
        return tokens[:-1] if len(tokens) and tokens[-1] == self.end else tokens

    def _opening(self, prompt: Sequence[int]) -> list[int]:
        opening = [*([] if self.start is None else [self.start]), *prompt]
        if self.graph.previous and not opening:
            message = f"'{self.graph.previous.name}' needs a first token, and there is none"
            raise BrainpyError(message, self._span, "give a startToken or a prompt")
        return opening

    def _positions(self, openings: Sequence[Sequence[int]]) -> np.ndarray:
        """Return the step at which each sequence's decoding starts, if the table of positions has room from there."""
        positions = np.array(list(map(len, openings)), np.int32) - bool(self.graph.previous)
        bound, wanted = self.graph.bound, self.options.max_length
        if (
            bound
            and bound.op.max_steps
            and (room := bound.op.max_steps - int(positions.max(initial=0))) < (wanted or 1)
        ):
            given = f"{bound.op.max_steps - room} go to the prompt" if positions.any() else ""
            asked = f"maxLength is {wanted}" if wanted and room > 0 else ""
            raise BrainpyError(
                f"the model has positions for {bound.op.max_steps} steps, but "
                + " and ".join(filter(None, [given, asked])),
                self.options.span("max_length") or self._span,
                f"set maxLength to at most {room}" if room > 0 else "shorten the prompt",
            )
        return positions

    def _limits(self, source_lengths: Any, positions: Any) -> Any:
        """Return the most tokens to decode."""
        wanted = self.options.max_length or DEFAULT_LENGTH + TOKENS_PER_SOURCE_STEP * source_lengths
        bound = self.graph.bound and self.graph.bound.op.max_steps
        return np.minimum(wanted, bound - positions) if bound else wanted + 0 * positions

    def _program(self, reads_prompts: bool) -> ContextProgram:
        if reads_prompts not in self._programs:
            self._programs[reads_prompts] = ContextProgram(self.graph, reads_prompts)
        return self._programs[reads_prompts]

    def _stored(self, program: ContextProgram, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arrays that the programs read, on the device."""
        arrays = program.parameters() | self.graph.parameters()
        for name in arrays.keys() - given.keys() - self._resident.keys():
            self._resident[name] = jax.device_put(arrays[name])
        return {name: given[name] if name in given else self._resident[name] for name in arrays}

    def _transposed(self, sizes: _Sizes, stored: Mapping[str, Any]) -> dict[int, jax.Array]:
        rows = sizes.lanes // sizes.cores * self.options.width
        platform = "core" if sizes.cores > 1 else current_platform()
        if not few_rows.repays_transposing(rows, target_for(platform), decoding=True):
            return {}
        return self._transposed_weights.of(stored)

    def _windows(
        self, program: ContextProgram, lengths: np.ndarray, positions: np.ndarray
    ) -> Iterator[tuple[int, int]]:
        """Cut the sequences into runs whose contexts fit in memory, each padded to the run's longest."""
        values = max(MIN_VALUES_PER_STEP, sum(math.prod(node.dims) for node in program.outputs))
        begin = longest = 0
        for index, steps in enumerate((lengths + positions).tolist()):
            longest = max(longest, steps)
            if index > begin and _rounded(index + 1 - begin) * _rounded(longest, MIN_STEPS) * values > CONTEXT_VALUES:
                yield begin, index
                begin, longest = index, steps
        if len(lengths):
            yield begin, len(lengths)

    def _sizes(self, lengths: np.ndarray, positions: np.ndarray, samples: int, reads_prompts: bool) -> _Sizes:
        source_steps, beams = _rounded(int(lengths.max()), MIN_STEPS) * bool(lengths.any()), self.options.width
        steps, jobs = int(self._limits(source_steps, 0)), len(lengths) * samples
        per_call = max(1, TOKENS_PER_CALL // (steps * min(2, beams)) // beams)
        cached = (
            2 * steps * beams * sum(node.dims[0] for node in self.graph.attentions if node.inputs[1].axis == node.axis)
        )
        most = min(self._max_lanes, per_call, max(1, 4 * CONTEXT_VALUES // max(1, cached)))
        lanes = min(most, _rounded(jobs) if self._known else jobs)
        prompt_steps = _rounded(int(positions.max()), MIN_STEPS) * reads_prompts
        room = per_call if lanes == most else lanes
        cores = max(1, min(len(core_devices()), lanes, lanes * beams // MIN_CORE_ROWS, self._most_copies))
        if cores > 1:
            expected = max(jobs, room)  # Larger calls will reuse a program that has all the lanes allowed.
            lanes = min(lanes, cores * few_rows.fastest_lanes(-(-lanes // cores), beams, -(-expected // cores), CORE))
        need = _Sizes(min(lanes, jobs), _rounded(len(lengths)), source_steps, prompt_steps, 1)
        for known in self._known:
            fits = all(map(int.__le__, need, known)) and bool(known.prompt_steps) == reads_prompts
            if fits and known.lanes <= 2 * need.lanes and math.prod(known[1:3]) <= MAX_EXCESS * math.prod(need[1:3]):
                return known
        if cores > 1:
            room = min(room, lanes * max(1, MAX_CORE_STEPS_PER_CALL // steps))
        self._known.append(need._replace(lanes=lanes + -lanes % cores, jobs=room + -room % cores, cores=cores))
        return self._known[-1]

    def _jobs_by_call(self, sizes: _Sizes, count: int) -> Iterator[np.ndarray]:
        """Number the jobs of each call. Lanes fall idle at its end, so it takes as many as its memory allows."""
        done = 0
        while done < count:
            steps = self._recent_steps or int(self._limits(sizes.source_steps, 0))
            most = sizes.lanes * max(1, CORE_STEPS_PER_CALL // steps) if sizes.cores > 1 else sizes.jobs
            numbers = np.arange(done, min(done + most, done + sizes.jobs, count))
            done += len(numbers)
            yield numbers

    def _starts(
        self,
        sizes: _Sizes,
        stored: Any,
        batch: Any,
        openings: Sequence[Sequence[int]],
        positions: np.ndarray,
        lengths: np.ndarray,
    ) -> tuple[Starts, Any]:
        """Read the sources and prompts. Returns the losses of the prompts' tokens too."""
        prompts = np.zeros((sizes.starts, sizes.prompt_steps), np.int32)
        for row in np.flatnonzero(positions).tolist():
            prompts[row, : positions[row]] = openings[row][-positions[row] :]
        tokens = [opening[-1] if opening else 0 for opening in openings]
        token, position, limit = (
            _padded(each, sizes.starts) for each in (tokens, positions, self._limits(lengths, positions))
        )
        context, losses = (self._prepare if batch else self._contexts)(sizes, stored, batch, prompts, position)
        return Starts(context, token, position, limit), losses

    def _contexts(self, sizes: _Sizes, stored: Any, batch: Any, prompts: Any, positions: Any) -> Any:
        return self._program(bool(sizes.prompt_steps)).run(stored, batch, prompts, positions, sizes.source_steps)

    def _compile_search(self, sizes: _Sizes) -> Callable[..., Candidates]:
        cores, steps = sizes.cores, int(self._limits(sizes.source_steps, 0))
        platform = current_platform()

        def search(weights: Any, starts: Starts, jobs: Jobs, seed: Any) -> Candidates:
            stepper = Stepper(self.graph, weights[0], weights[1], sizes.lanes // cores, self.options.width, platform)
            return TokenSearch(stepper, self.options, self.end, steps).run(starts, jobs, seed)

        def search_part(weights: Any, starts: Starts, jobs: Jobs, seed: Any) -> Candidates:
            """Take every so many jobs, so that each core has long and short ones."""
            core = jax.lax.axis_index(CORES)
            start, number = (array.reshape(-1, cores)[:, core] for array in jobs[:2])
            return search(weights, starts, Jobs(start, number, (jobs.count - core + cores - 1) // cores), seed)

        return compiler.jit(search) if cores == 1 else on_cores(search_part, cores, divided=[False] * 4)

    def _prompt_losses(self, losses: np.ndarray | None, positions: np.ndarray) -> np.ndarray:
        if losses is None:
            return np.zeros(len(positions))
        step = np.arange(losses.shape[1])
        unscored = self.start is not None and not self.graph.previous  # The first label is then the start token.
        return np.where((step >= unscored) & (step < positions[:, None]), losses[: len(positions)], 0).sum(axis=1)

    def _hypotheses(self, results: Candidates, count: int, prompt_losses: np.ndarray) -> list[list[Hypothesis]]:
        scores, losses, lengths, candidate = (np.asarray(array)[:count] for array in results.finished)
        losses = losses + prompt_losses[:, None]
        if np.isnan(losses).any():
            raise BrainpyError(f"the scores in '{self.graph.name}' became NaN or infinite", self._span)
        if results.tokens.shape[2] == candidate_count(1):
            tokens = np.asarray(results.tokens).swapaxes(1, 2)
        else:
            job, tokens = np.arange(count)[:, None], np.zeros((*lengths.shape, lengths.max()), np.int32)
            for step in reversed(range(lengths.max())):
                tokens[:, :, step] = results.tokens[job, step, candidate]
                candidate = np.where(step < lengths, results.parents[job, step, candidate], candidate)
        return [
            [Hypothesis(row[:length].copy(), loss, score) for row, length, loss, score in zip(*best) if length]
            for best in zip(tokens, lengths.tolist(), losses.tolist(), scores.tolist())
        ]


class CutShort:
    """Counts the outputs of sources that reach the default limit before their end token, to warn of them."""

    def __init__(self, decoder: Decoder) -> None:
        watched = decoder.graph.sources and not decoder.options.max_length
        self._end, self._count = decoder.end if watched else None, 0

    def add(self, hypothesis: Hypothesis) -> None:
        self._count += bool(self._end is not None and hypothesis.tokens[-1] != self._end)

    def warn(self, span: Span | None = None) -> None:
        if self._count:
            message = f"{self._count} of the outputs had no end token within the greatest length, and stop there"
            log.warn(message, span, "the model may be repeating itself; if not, raise maxLength")
        self._count = 0


def _rounded(size: int, least: int = 1) -> int:
    """Round up to a power of two."""
    return max(least, 1 << (size - 1).bit_length())


def _padded(values: Any, size: int, dtype: Any = np.int32) -> np.ndarray:
    return np.pad(np.asarray(values, dtype), (0, size - len(values)))
