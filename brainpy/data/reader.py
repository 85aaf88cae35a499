"""A source bound to a network's inputs, giving epochs of minibatches."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from brainpy.data.batching import FetchPlan
from brainpy.data.holdout import HoldoutOptions
from brainpy.data.minibatch import Minibatch, StepLimit, check_equal_lengths
from brainpy.data.order import Shuffling
from brainpy.data.packing import EpochRequest, Packing
from brainpy.data.preprocessing import Preprocessing
from brainpy.data.source import ClassCounts, DataSource, FittedSource, SequenceIndex, StreamSpec, reading
from brainpy.data.timeline import EpochSlice, Timeline
from brainpy.errors import BrainpyError, Note, Span, nearest
from brainpy.files import note_input

BYTES_FETCHED_AT_ONCE = 2 << 20
"""Small minibatches are fetched together, up to what stays in the processor's cache."""


@dataclass(frozen=True, slots=True)
class InputSpec:
    """An input of the network, as far as the reader must know it."""

    name: str
    dim: int
    sparse: bool = False
    axis: str = ""
    """Inputs with the same dynamic axis must have equal lengths in every sequence."""
    span: Span | None = None
    limit: StepLimit | None = None
    class_counts: ClassCounts | None = None
    """Those of the class-based softmax whose labels it gives."""


class Reader:
    """A source with its order and packing. `bind` must come before any reading."""

    def __init__(
        self,
        source: DataSource,
        shuffling: Shuffling | None,
        packing: Packing,
        span: Span | None,
        holdout: HoldoutOptions | None = None,
    ) -> None:
        self.packing = packing
        self.files: tuple[Path, ...] = source.files
        self.span = span
        self.source = source
        self._shuffling = shuffling
        self._binding: object = None
        self._streams: dict[str, StreamSpec] = {}
        self._fetched_size = 0
        self._timeline: Timeline | None = None
        self._fitted: tuple[object, Preprocessing] | None = None
        self._used: Preprocessing | None = None
        self._holdout = holdout
        self._numbers: np.ndarray | None = None
        """`[sequences]`: the source's number for each of the timeline's, if that has only a part of them."""
        self.held_out: Reader | None = None
        """Reads the validation share of a training reader."""
        if holdout and not holdout.validation_only:
            self.held_out = _HeldOutReader(source, None, replace(packing, drop_short=False), span)

    def fit(self, loaded: Preprocessing | None = None) -> Preprocessing | None:
        """Return what a new network keeps, given that of any model it builds on. Unchanged files are fitted once."""
        if not isinstance(source := self.source, FittedSource):
            return loaded
        for path in self.files:
            note_input(path, self.span)
        basis = (loaded if loaded and loaded.reader_type == source.reader_type else None, list(map(_stamp, self.files)))
        if self._fitted is None or self._fitted[0] != basis:
            self._fitted = basis, source.fit(basis[0])
        return self._fitted[1]

    def shapes(self, loaded: Preprocessing | None = None) -> dict[str, list[int]]:
        """Return the shape of each stream's samples for a new network, as `fit` would have them."""
        if isinstance(self.source, FittedSource) and (fitted := self.fit(loaded)):
            return fitted.shapes
        return {name: [dim] for name, dim in self.dims().items()}

    def use(self, preprocessing: Preprocessing | None) -> None:
        """Read as a network's training data was read. This precedes `bind`."""
        if not isinstance(source := self.source, FittedSource):
            return
        if preprocessing is None or preprocessing.reader_type != source.reader_type:
            other = f"with {preprocessing.reader_type}" if preprocessing else "on data that was already numbers"
            message = f"{source.reader_type} needs a model that was trained with it, and this one was trained {other}"
            raise BrainpyError(message, self.span, "use the kind of reader that it was trained with")
        if preprocessing != self._used:
            self._binding = self._used = None
            source.use(preprocessing)
            self._used = preprocessing

    def bind(self, inputs: Sequence[InputSpec], *, only_these: bool = False) -> None:
        """Open the data and check it against the inputs. With `only_these`, other streams may be missing from it.

        Binding again to the same inputs costs nothing unless a file has changed.
        """
        wanted = {(i.name, i.dim, i.sparse, i.axis, i.limit, i.class_counts) for i in inputs}
        binding = (wanted, only_these, list(map(_stamp, self.files)))
        if binding == self._binding:
            return
        self._binding = self._timeline = None
        streams = self.source.streams()
        for spec in inputs:
            self._check_stream(spec, streams, inputs)
        self._streams = {spec.name: streams[spec.name] for spec in inputs}
        lengths, starts, total = [], [], 0
        for index in self.source.scan(self._streams, only_these):
            self._check_lengths(index, inputs)
            lengths.append(index.lengths.astype(np.min_scalar_type(index.lengths.max(initial=0))))
            starts.append(index.chunk_starts + total)
            total += len(index.lengths)
        bounds = np.concatenate([*starts, [total]])
        if self._shuffling:
            samples = sum(int(each.sum(dtype=np.int64)) for each in lengths)
            self._shuffling = self._shuffling.for_data(samples, self.source.size())
        if self._holdout:
            self._divide(np.concatenate(lengths), bounds, self._holdout)
        else:
            self._timeline = Timeline(np.concatenate(lengths), bounds, self._shuffling, self.source.paged)
            self._fetched_size = self.source.fetched_size()
        self._binding = binding

    def dims(self) -> dict[str, int]:
        """Return the number of elements in a sample of each stream."""
        return {name: stream.dim for name, stream in self.source.streams().items()}

    @property
    def sweep_samples(self) -> int:
        return self._bound().sweep_samples

    def minibatches(self, epoch: int, epoch_size: int, minibatch_size: int) -> Iterator[Minibatch]:
        """Yield an epoch's minibatches, whatever was read before. Their arrays are shared: do not change them."""
        plans = self._plan(epoch, epoch_size, minibatch_size, "reading")
        return chain.from_iterable(plan.fetch(self.source) for plan in plans)

    def minibatch_count(self, epoch: int, epoch_size: int, minibatch_size: int) -> int:
        """Count an epoch's minibatches without fetching them."""
        return sum(len(plan.cuts) - 1 for plan in self._plan(epoch, epoch_size, minibatch_size, "counting"))

    def samples_in(self, minibatch: Minibatch) -> int:
        """Count a minibatch's samples as `minibatchSize` does: in the `definesMBSize` stream, or the longest."""
        defining = minibatch.streams.get(self.source.defining_stream or "")
        return int((defining.lengths if defining else minibatch.longest_lengths()).sum())

    def validate(self) -> None:
        """Check all the data, including what `bind` leaves until it is needed: a large file's values, and images."""
        self._bound()
        self.source.validate()

    def fingerprint(self) -> dict[str, str]:
        """Describe what the bound inputs are fed, by content and not by path, to tell later if that has changed."""
        facts = {f"stream of '{name}'": stream.origin for name, stream in self._streams.items()}
        for number, path in enumerate(self.files, 1):
            with reading(path, self.span) as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
                name = "data file" if len(self.files) == 1 else f"data file {number}"
                facts[name] = f"{file.tell()} bytes, SHA-256 {digest[:16]}"
        if holdout := self._holdout:
            facts["validation share"] = f"{holdout.validation_share:g}, with the seed {holdout.validation_seed}"
        return facts | self.source.fingerprint()

    def _bound(self) -> Timeline:
        assert self._timeline is not None, "the reader is used before it is bound"
        return self._timeline

    def _divide(self, lengths: np.ndarray, bounds: np.ndarray, holdout: HoldoutOptions) -> None:
        """Put this reader and `held_out` each on its part of the sequences."""
        held = self.source.held_out(len(lengths))
        if held.all() or not held.any():
            message = (
                f"a validationShare of {holdout.validation_share:g} leaves nothing for "
                f"{'training' if held.all() else 'validation'}: '{self.files[0]}' has {len(held)} sequence(s)"
            )
            raise BrainpyError(message, holdout.span("validation_share"), "change the share, or give more data")
        for reader, chosen in [(self, ~held), (self.held_out, held)] if self.held_out else [(self, held)]:
            numbers = np.flatnonzero(chosen)
            chunks = np.unique(np.searchsorted(numbers, bounds))
            reader._numbers = numbers.astype(np.uint32) if len(held) <= 2**32 else numbers
            reader._timeline = Timeline(lengths[chosen], chunks, reader._shuffling, self.source.paged)
            reader._fetched_size = self.source.fetched_size() * len(numbers) // len(held)

    def _announce(self, part: EpochSlice) -> EpochSlice:
        if (numbers := self._numbers) is not None:
            block = part.block._replace(sequences=numbers[part.block.sequences], upcoming=numbers[part.block.upcoming])
            part = replace(part, block=block)
        self.source.expect(part.block.upcoming, part.block.held_chunks)
        return part

    def _plan(self, epoch: int, epoch_size: int, minibatch_size: int, purpose: str) -> Iterator[FetchPlan]:
        at_once = BYTES_FETCHED_AT_ONCE * self.sweep_samples // max(1, self._fetched_size)
        announce = self._announce if purpose == "reading" else lambda part: part
        request = EpochRequest(epoch, epoch_size, minibatch_size, at_once, self._bound(), purpose, announce)
        try:
            return self.packing.plan(request)
        except BrainpyError as error:
            raise error.at(self.span) from None

    def _check_stream(self, spec: InputSpec, streams: dict[str, StreamSpec], inputs: Sequence[InputSpec]) -> None:
        stream = streams.get(spec.name)
        if stream is None:
            unused = [name for name in streams if all(name != other.name for other in inputs)]
            hint = f"add a block named {spec.name} beside the reader's others"
            if other := nearest(spec.name, unused) or (unused[0] if len(unused) == 1 else None):
                hint = f"a stream is named as the input that it feeds: should '{other}' be '{spec.name}'?"
            renaming = spec.span and re.search(rf"\b{re.escape(spec.name)}\s*=\s*(\w+)", spec.span.text)
            if renaming and renaming[1] in unused:
                hint = f"a second name renames the input '{renaming[1]}': remove it, or name the stream '{spec.name}'"
            raise BrainpyError(
                f"the reader has no stream for the input '{spec.name}'; it has {', '.join(streams)}",
                spec.span or self.span,
                hint,
                [Note("the reader is here", self.span)] if spec.span else [],
            )
        declared = [Note(f"the input '{spec.name}' is declared here", spec.span)] if spec.span else []
        if stream.dim != spec.dim:
            message = f"the reader gives '{spec.name}' {stream.dim} elements a sample, but the input has {spec.dim}"
            raise BrainpyError(message, stream.dim_span or stream.span, "make the two dimensions equal", declared)
        if spec.sparse and not stream.sparse:
            message = f"'{spec.name}' is a sparse input, which a dense stream cannot feed"
            raise BrainpyError(message, stream.span, "declare the input without sparse = true", declared)
        scored, listed = spec.class_counts, stream.class_counts
        if scored and listed and (scored.words < listed.words or scored.classes < listed.classes):
            raise BrainpyError(
                f"this scores {scored.words} words in {scored.classes} classes, "
                f"but the reader's wordclass has {listed.words} in {listed.classes}",
                scored.span or spec.span,
                f"give the matrix of words {listed.words} columns, and the classes' scores {listed.classes} elements",
                [Note("the reader names that file here", listed.span)],
            )

    def _check_lengths(self, index: SequenceIndex, inputs: Sequence[InputSpec]) -> None:
        for spec in inputs:
            counts = index.counts[spec.name]
            if spec.limit and not self.packing.truncated:
                spec.limit.check(counts, index.keys, index.locate)
            if self.packing.frame_mode and len(long := np.flatnonzero(counts > 1)):
                raise BrainpyError(
                    f"sequence {index.keys[long[0]]} has {counts[long[0]]} samples of '{spec.name}', "
                    "but frameMode = true allows only one",
                    index.locate(int(long[0])) or self.span,
                    "set frameMode = false, or skipSequenceIds = true to take each line by itself",
                )
        truncated = self.packing.truncated
        check_equal_lengths(inputs, index.counts, index.keys, lambda at: index.locate(at) or self.span, truncated)
        if truncated and inputs:
            index.lengths = index.counts[inputs[0].name]  # Slots are filled with the samples that are read.


class _HeldOutReader(Reader):
    """The validation share. It has the training reader's source, which is read once and bound by that reader."""

    def use(self, preprocessing: Preprocessing | None) -> None:
        pass

    def bind(self, inputs: Sequence[InputSpec], *, only_these: bool = False) -> None:
        pass

    def validate(self) -> None:
        pass

    def fingerprint(self) -> dict[str, str]:
        return {}


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError, ValueError:
        return None
    return status.st_size, status.st_mtime_ns
