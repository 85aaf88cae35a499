"""The CNTK Text Format: from lines to sequences and chunks."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Literal

import numpy as np

from brainpy.config import Block, Options, ignored_keys, option, options
from brainpy.data.minibatch import Minibatch
from brainpy.data.order import UNLIMITED
from brainpy.data.ragged import Samples, Stream, concatenate_samples, offsets_of
from brainpy.data.readers.ctf.blocks import CtfFile
from brainpy.data.readers.ctf.checks import CtfChecker, CtfSequences
from brainpy.data.readers.ctf.lines import CtfStream, Lines
from brainpy.data.source import (
    DEFAULT_CHUNK_SIZE,
    ChunkedSource,
    SequenceIndex,
    SourceDefaults,
    StreamSpec,
    check_dim,
    input_blocks,
)
from brainpy.errors import BrainpyError

INDEXED_AT_ONCE = 8 << 20
"""Bytes of lines that are grouped into sequences together. It bounds the memory that indexing takes."""


@options("CNTKTextFormatReader")
class CtfOptions(Options):
    file: Path = option(help="The data file.")
    skip_sequence_ids: bool = option(False, help="Take every line as a sequence of its own, whatever its id.")
    max_errors: int = option(0, minimum=0, help="How many errors to get past, with warnings, by dropping samples.")
    chunk_size_in_bytes: int = option(
        DEFAULT_CHUNK_SIZE, minimum=1, help="The unit in which the file is read and shuffled."
    )
    keep_data_in_memory: bool = option(False, help="Parse the file once and keep it, however large it is.")


@options("CNTKTextFormatReader input")
class CtfStreamOptions(Options):
    dim: int = option(minimum=1, inherit=False, help="The number of elements in a sample.")
    format: Literal["dense", "sparse"] = option(inherit=False, help="All values, or index:value pairs.")
    alias: str | None = option(None, inherit=False, help="The stream's name in the file, if not the input's.")
    defines_mb_size: bool = option(
        False, key="definesMBSize", help="Count minibatches and epochs in this stream's samples."
    )


ignored_keys("CNTKTextFormatReader", ["cacheIndex"], "the index is rebuilt in each run")


class CtfSource(ChunkedSource):
    defaults = SourceDefaults(byte_window=True)

    def __init__(self, block: Block, dtype: np.dtype, seed: int) -> None:
        self.options = block.read(CtfOptions)
        super().__init__(self.options.file, self.options.span("file"), self.options.keep_data_in_memory)
        self._streams, self._defining = _read_streams(block)
        self.defining_stream = None if self._defining is None else self._streams[self._defining].name
        self._file = CtfFile(self.path, self.span, self._streams, dtype)
        self._places: dict[str, int] = {}
        """The streams being read, with their places among all the configured ones."""
        self._chunk_origins: list[tuple[int, int]] = []
        """Each chunk's offset, and the data lines before it; then the same for the end of the file."""

    def streams(self) -> dict[str, StreamSpec]:
        return {stream.name: stream.spec for stream in self._streams}

    def scan(self, names: Collection[str], only_these: bool) -> Iterator[SequenceIndex]:
        self.start_scan()
        self._places = {stream.name: place for place, stream in enumerate(self._streams) if stream.name in names}
        given = self.options
        self._checker = CtfChecker(
            self._file, names, only_these, self._defining, given.max_errors, given.skip_sequence_ids
        )
        self._chunk_origins = []
        start, size = self._file.extent()
        # Dropping bad samples changes lengths, so where that is allowed even a paged file's index needs the values.
        parts = self._file.parse(start, size, names if not self.paged or self.options.max_errors else ())
        builder = _ChunkBuilder(self._places, keep=not self.paged)
        cutter = _ChunkCutter(given.chunk_size_in_bytes)
        chunk_bounds, total, lines_before = [], 0, 0
        for lines, end in self._whole_sequences(map(builder.take_samples, parts), size):
            sequences = self._assemble(lines, lines_before)
            self._checker.check(sequences, opening=lines_before == 0)
            builder.add(sequences)
            offsets = sequences.offsets()
            starts = cutter.cut(np.diff(offsets, append=end))
            before = lines_before + offsets_of(lines.holds_data)[sequences.first_lines[starts]]
            self._chunk_origins += zip(offsets[starts].tolist(), before.tolist())
            chunk_bounds.append(starts + total)
            total += len(offsets)
            lines_before += int(np.count_nonzero(lines.holds_data))
            yield self._index(sequences, offsets, starts)
        if total == 0:
            raise BrainpyError(f"'{self.path}' is empty: it has no samples", self.span)
        self._checker.summarize()
        self._chunk_origins.append((size, lines_before))
        self.chunk_bounds = np.concatenate([*chunk_bounds, [total]])
        self.whole = None if self.paged else builder.build()

    def load(self, chunk: int) -> Minibatch:
        (start, lines_before), (end, _) = self._chunk_origins[chunk : chunk + 2]
        builder = _ChunkBuilder(self._places, keep=True)
        parts = [builder.take_samples(part) for part in self._file.parse(start, end, self._places) if len(part.offsets)]
        if not parts:
            raise self.changed()
        sequences = self._assemble(Lines.concatenate(parts), lines_before)
        parts.clear()
        self._checker.check(sequences, again=True)
        builder.add(sequences)
        if len(sequences.keys) != self.chunk_bounds[chunk + 1] - self.chunk_bounds[chunk]:
            raise self.changed()
        return builder.build()

    def _whole_sequences(self, parts: Iterable[Lines], size: int) -> Iterator[tuple[Lines, int]]:
        """Regroup blocks into runs of lines that end where a sequence does, each with the offset of its end."""
        pending: list[Lines] = []
        wanted = INDEXED_AT_ONCE
        for part in (part for part in parts if len(part.offsets)):
            if not pending:
                self.has_ids = bool(part.has_id[0]) and not self.options.skip_sequence_ids
            pending.append(part)
            if (reached := int(part.offsets[-1])) >= wanted:
                lines = Lines.concatenate(pending)
                last = int(self._first_lines(lines)[-1])
                if last:
                    yield lines.between(0, last), int(lines.offsets[last])
                pending = [lines.between(last, len(lines.offsets))]
                wanted = reached + max(INDEXED_AT_ONCE, reached - int(lines.offsets[last]))
        if pending:
            yield Lines.concatenate(pending), size

    def _first_lines(self, lines: Lines) -> np.ndarray:
        if not self.has_ids:
            return np.arange(len(lines.offsets))
        numbered = np.flatnonzero(lines.has_id)
        ids = lines.ids[numbered]
        return np.concatenate([[0], numbered[1:][ids[1:] != ids[:-1]]])

    def _assemble(self, lines: Lines, lines_before: int) -> CtfSequences:
        first_lines = self._first_lines(lines)
        if not lines.holds_data.all():
            first_lines = first_lines[_count_from(lines.holds_data, first_lines) > 0]
        counted = lines.holds_data if self._defining is None else lines.present[self._defining]
        keys = lines.ids[first_lines] if self.has_ids else np.arange(len(first_lines)) + lines_before
        lengths, counts = (_count_from(flags, first_lines) for flags in (counted, lines.usable))
        return CtfSequences(lines, self.has_ids, first_lines, keys.astype(np.uint64, copy=False), lengths, counts)

    def _index(self, sequences: CtfSequences, offsets: np.ndarray, chunk_starts: np.ndarray) -> SequenceIndex:
        lengths = np.maximum(sequences.lengths, 1)  # `write` may do without the definesMBSize stream.
        counts = {name: sequences.counts[place] for name, place in self._places.items()}
        return SequenceIndex(sequences.keys, lengths, counts, chunk_starts, lambda at: self._file.line(offsets[at]))


class _ChunkBuilder:
    """Collects samples block by block, and their division into sequences as that becomes known."""

    def __init__(self, places: dict[str, int], keep: bool) -> None:
        self._places = places
        self._keep = keep
        self._samples: dict[str, list[Samples]] = {name: [] for name in places}
        self._lengths: dict[str, list[np.ndarray]] = {name: [] for name in places}
        self._keys: list[np.ndarray] = []

    def take_samples(self, lines: Lines) -> Lines:
        for name, samples in lines.samples.items() if self._keep else ():
            self._samples[name].append(samples)
        lines.samples = {}
        return lines

    def add(self, sequences: CtfSequences) -> None:
        if self._keep:
            self._keys.append(sequences.keys)
            for name, place in self._places.items():
                counts = sequences.counts[place]
                self._lengths[name].append(counts.astype(np.min_scalar_type(counts.max(initial=0))))

    def build(self) -> Minibatch:
        streams = {
            name: Stream(np.concatenate(lengths), concatenate_samples(self._samples.pop(name)))
            for name, lengths in self._lengths.items()
        }
        return Minibatch(streams, np.concatenate(self._keys))


class _ChunkCutter:
    """A sequence opens a new chunk if its bytes would take the current one past the chunk size."""

    def __init__(self, chunk_size: int) -> None:
        self._chunk_size = min(chunk_size, UNLIMITED)
        self._bytes_left = 0

    def cut(self, sizes: np.ndarray) -> np.ndarray:
        """Return those of the next sequences, given their sizes in bytes, that open a chunk."""
        bounds, starts, limit = offsets_of(sizes), [], self._bytes_left
        start = max(0, int(bounds.searchsorted(limit, "right")) - 1)
        while start < len(sizes):
            starts.append(start)
            limit = int(bounds[start]) + self._chunk_size
            start = max(start + 1, int(bounds.searchsorted(limit, "right")) - 1)
        self._bytes_left = limit - int(bounds[-1])
        return np.array(starts, np.int64)


def _count_from(flags: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Count the flags that are set from each start to the next, along the last axis."""
    if len(starts) == flags.shape[-1]:
        return flags.astype(np.int32)
    return np.add.reduceat(flags, starts, axis=-1, dtype=np.int32)


def _read_streams(block: Block) -> tuple[list[CtfStream], int | None]:
    """Return the configured streams, and which of them defines the minibatch size."""
    streams: list[CtfStream] = []
    defining = None
    for name, stream_block in input_blocks(block.block("input")).items():
        given = stream_block.read(CtfStreamOptions)
        alias = name if given.alias is None else given.alias
        if not alias or alias[0] == "#" or any(character <= " " or character == "|" for character in alias):
            message = f"'{alias}' cannot name a stream: a name has no bar or blank, and does not start with #"
            raise BrainpyError(message, given.span("alias"))
        if twin := next((stream.name for stream in streams if stream.alias == alias), None):
            raise BrainpyError(f"'{twin}' and '{name}' both read the stream |{alias}", given.span("alias"))
        if given.defines_mb_size and defining is not None:
            message = f"only one stream can have definesMBSize, and '{streams[defining].name}' has it already"
            raise BrainpyError(message, given.span("defines_mb_size"))
        if given.defines_mb_size:
            defining = len(streams)
        check_dim(given.dim, given.span("dim"))
        spec = StreamSpec(given.dim, given.format == "sparse", f"|{alias}", stream_block.span, given.span("dim"))
        streams.append(CtfStream(name, alias, spec))
    return streams, defining
