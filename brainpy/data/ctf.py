"""The CNTK Text Format: from lines to sequences and chunks."""

import codecs
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from brainpy import log
from brainpy.config import Block, Options, ignored_keys, option, options
from brainpy.data import ctf_faults
from brainpy.data.ctf_lines import CtfStream, Lines, parse_lines
from brainpy.data.source import LARGEST_DIM, ChunkedSource, Index, StreamSpec, check_dim, input_blocks, reading
from brainpy.data.table import Column, Runs, Sparse, Table, offsets_of
from brainpy.data.threads import map_in_threads
from brainpy.errors import BrainpyError, Span

BLOCK_BYTES = 1 << 20
"""Text is parsed in blocks whose temporary arrays stay in the processor's cache."""
DEFAULT_CHUNK_SIZE = 32 << 20
INDEXED_AT_ONCE = 16 << 20
LONGEST_LINE = 256 << 20
MOST_WARNINGS = 10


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


@dataclass(slots=True)
class _Sequences:
    """The sequences that some lines make up, including any that will be dropped for having no length."""

    lines: Lines
    first_lines: np.ndarray
    keys: np.ndarray
    lengths: np.ndarray
    counts: np.ndarray
    """`[streams, sequences]`: usable samples."""

    def offsets(self) -> np.ndarray:
        return self.lines.offsets[self.first_lines]


class CtfSource(ChunkedSource):
    def __init__(self, block: Block, dtype: np.dtype) -> None:
        self.options = block.read(CtfOptions)
        super().__init__(self.options.file, self.options.span("file"), self.options.keep_data_in_memory)
        self._dtype = dtype
        self._streams, self._defining = _read_streams(block)
        self.defines_length = self._defining is not None
        self._names: Collection[str] = ()
        self._required: list[int] = []
        self._has_ids = False
        self._errors = 0
        self._chunk_places: list[tuple[int, int]] = []
        """Each chunk's offset, and the data lines before it; then the same for the end of the file."""

    def streams(self) -> dict[str, StreamSpec]:
        return {stream.name: stream.spec for stream in self._streams}

    def scan(self, names: Collection[str], only_these: bool) -> Iterator[Index]:
        self.start_scan()
        self._names, self._errors, self._chunk_places = names, 0, []
        self._required = [row for row, stream in enumerate(self._streams) if not only_these or stream.name in names]
        cutter, chunk_bounds, total, lines_before = _ChunkCutter(self.options.chunk_size_in_bytes), [], 0, 0
        for lines, end in self._whole_sequences():
            sequences = self._assemble(lines, lines_before)
            self._check(sequences, counted=True, opening=lines_before == 0)
            kept = np.flatnonzero(sequences.lengths)
            offsets = sequences.offsets()
            starts = cutter.cut(np.diff(offsets, append=end)[kept])
            before = lines_before + offsets_of(lines.holds_data)[sequences.first_lines[kept[starts]]]
            self._chunk_places += zip(offsets[kept[starts]].tolist(), before.tolist())
            chunk_bounds.append(starts + total)
            total += len(kept)
            lines_before += int(np.count_nonzero(lines.holds_data))
            if not self.paged:
                self.whole = self._table(sequences)
            yield self._index(sequences, kept, starts)
        if total == 0:
            raise BrainpyError(f"'{self.path}' is empty: it has no samples", self.span)
        self._chunk_places.append((end, lines_before))
        self.chunk_bounds = np.concatenate([*chunk_bounds, [total]])
        if self._errors:
            log.warn(f"got past {self._errors} errors in '{self.path}', as maxErrors allows")

    def load(self, chunk: int) -> Table:
        (start, lines_before), (end, _) = self._chunk_places[chunk : chunk + 2]
        parts = list(self._parse(start, end, self._streams, self._names))
        if not parts or not len((lines := Lines.concatenate(parts)).offsets):
            raise self.changed()
        parts.clear()
        sequences = self._assemble(lines, lines_before)
        # Errors that maxErrors allows were counted by `scan`.
        self._check(sequences, counted=self.options.max_errors == 0, opening=False)
        table = self._table(sequences)
        if len(table.keys) != self.chunk_bounds[chunk + 1] - self.chunk_bounds[chunk]:
            raise self.changed()
        return table

    def _whole_sequences(self) -> Iterator[tuple[Lines, int]]:
        """The file in stretches that end where a sequence does, each with its end. A kept file is one stretch."""
        start, size = self._data_start(), self.size()
        # Dropping bad samples changes lengths, so where that is allowed the index needs the values too.
        parsed = self._names if not self.paged or self.options.max_errors else ()
        pending: list[Lines] = []
        wanted = start + INDEXED_AT_ONCE
        for part in self._parse(start, size, self._streams, parsed):
            if not len(part.offsets):
                continue
            if not pending:
                self._has_ids = bool(part.has_id[0]) and not self.options.skip_sequence_ids
            pending.append(replace(part, samples={}) if self.paged else part)
            reached = int(part.offsets[-1])
            if self.paged and reached >= wanted:
                lines = Lines.concatenate(pending)
                last = int(self._first_lines(lines)[-1])
                if last:
                    yield lines.between(0, last), int(lines.offsets[last])
                pending = [lines.between(last, len(lines.offsets))]
                wanted = reached + max(INDEXED_AT_ONCE, reached - int(lines.offsets[last]))
        if pending:
            lines = Lines.concatenate(pending)
            pending.clear()
            yield lines, size

    def _data_start(self) -> int:
        with reading(self.path, self.span) as file:
            opening = file.read(64)
        ctf_faults.check_format(opening, self.path, self.span)
        return len(codecs.BOM_UTF8) if opening.startswith(codecs.BOM_UTF8) else 0

    def _parse(self, start: int, end: int, streams: Sequence[CtfStream], parsed: Collection[str]) -> Iterator[Lines]:
        return map_in_threads(lambda block: parse_lines(*block, streams, parsed, self._dtype), self._blocks(start, end))

    def _blocks(self, start: int, end: int) -> Iterator[tuple[bytes, int]]:
        # Freeing one large array makes glibc keep the blocks' scratch memory, not fault it in anew for each block.
        np.empty(30 << 20, np.uint8)
        with reading(self.path, self.span) as file:
            file.seek(start)
            while start < end and (text := file.read(min(BLOCK_BYTES, end - start))):
                if not text.endswith(b"\n"):
                    rest = file.readline(min(LONGEST_LINE, end - start - len(text)))
                    if len(rest) == LONGEST_LINE:
                        raise BrainpyError(f"'{self.path}' has a line of more than {LONGEST_LINE >> 20} MiB", self.span)
                    text += rest
                yield text, start
                start += len(text)

    def _first_lines(self, lines: Lines) -> np.ndarray:
        if not self._has_ids:
            return np.arange(len(lines.offsets))
        numbered = np.flatnonzero(lines.has_id)
        ids = lines.ids[numbered]
        return np.concatenate([[0], numbered[1:][ids[1:] != ids[:-1]]])

    def _assemble(self, lines: Lines, lines_before: int) -> _Sequences:
        first_lines = self._first_lines(lines)
        counted = lines.holds_data if self._defining is None else lines.present[self._defining]
        keys = lines.ids[first_lines] if self._has_ids else offsets_of(lines.holds_data)[:-1] + lines_before
        lengths, counts = (_count_from(flags, first_lines) for flags in (counted, lines.usable))
        return _Sequences(lines, first_lines, keys.astype(np.uint64, copy=False), lengths, counts)

    def _index(self, sequences: _Sequences, kept: np.ndarray, chunk_starts: np.ndarray) -> Index:
        rows = {stream.name: row for row, stream in enumerate(self._streams) if stream.name in self._names}
        counts = {name: sequences.counts[row, kept] for name, row in rows.items()}
        offsets = sequences.offsets()[kept]
        return Index(
            sequences.keys[kept], sequences.lengths[kept], counts, chunk_starts, lambda i: self._line(offsets[i])
        )

    def _table(self, sequences: _Sequences) -> Table:
        samples = sequences.lines.samples
        columns = {
            stream.name: Column(Runs.of(counts), samples[stream.name])
            for stream, counts in zip(self._streams, sequences.counts)
            if stream.name in samples
        }
        table = Table(sequences.keys, columns)
        return table if sequences.lengths.all() else table.select(np.flatnonzero(sequences.lengths))

    def _check(self, sequences: _Sequences, *, counted: bool, opening: bool) -> None:
        lines, alive = sequences.lines, sequences.lengths > 0
        if opening and lines.holds_data.any():
            self._check_streams_exist(lines)
        longest = sequences.counts.max(axis=0) if self._defining is None else sequences.counts[self._defining]
        if counted:
            self._count_errors(sequences, np.flatnonzero(longest < sequences.lengths))
        for row in self._required:
            lacking = np.flatnonzero(alive & (sequences.counts[row] == 0))
            if len(lacking):
                raise self._lacking_stream(sequences, int(lacking[0]), row)

    def _check_streams_exist(self, lines: Lines) -> None:
        for row, stream in enumerate(self._streams):
            if (row in self._required or row == self._defining) and not lines.present[row].any():
                first_line = self._line(lines.offsets[lines.holds_data.argmax()])
                if error := ctf_faults.absent_stream(self.path, stream, self._streams, first_line):
                    raise error

    def _count_errors(self, sequences: _Sequences, short: np.ndarray) -> None:
        """Warn of bad lines and short sequences, or fail at the one that goes past `maxErrors`."""
        faults, allowed = sequences.lines.faults, self.options.max_errors - self._errors
        if len(faults) + len(short) == 0:
            return
        # A sequence is found to be short at its last line, after any fault of that line.
        last_lines = np.append(sequences.first_lines[1:], len(sequences.lines.offsets))[short] - 1
        places = np.concatenate([faults, sequences.lines.offsets[last_lines]])
        events = np.argsort(places, kind="stable")

        def describe(event: int) -> BrainpyError:
            if event < len(faults):
                return self._explain(faults[event])
            return self._short_sequence(sequences, short[event - len(faults)])

        if len(events) > allowed:
            raise self._fatal(describe(events[allowed]))
        for event in events[: max(0, MOST_WARNINGS - self._errors)]:
            if event == 0 or event >= len(faults) or faults[event] != faults[event - 1]:
                error = describe(event)
                log.warn(f"{error.message} (allowed by maxErrors: bad samples are dropped)", error.span)
        self._errors += len(events)

    def _fatal(self, error: BrainpyError) -> BrainpyError:
        if isinstance(error, ctf_faults.IndexPastDim):
            largest = max(error.index, self._largest_index(error.stream))
            error.hint = f"indices count from 0, and the file's largest is {largest}: dim = {largest + 1} would fit"
        if self.options.max_errors:
            error.message += f" (one error more than maxErrors = {self.options.max_errors} allows)"
        return error

    def _largest_index(self, stream: CtfStream) -> int:
        unlimited = replace(stream, spec=replace(stream.spec, dim=LARGEST_DIM))
        parts = self._parse(self._data_start(), self.size(), [unlimited], [stream.name])
        samples = (part.samples[stream.name] for part in parts)
        return max(int(rows.indices.max(initial=0)) for rows in samples if isinstance(rows, Sparse))

    def _short_sequence(self, sequences: _Sequences, sequence: int) -> BrainpyError:
        counts = ", ".join(f"|{s.alias} {n}" for s, n in zip(self._streams, sequences.counts[:, sequence]))
        return BrainpyError(
            f"sequence {sequences.keys[sequence]} has {sequences.lengths[sequence]} lines, "
            f"but no stream has a sample on all of them ({counts})",
            self._line(sequences.offsets()[sequence]),
            "put the streams side by side from the sequence's first line on",
        )

    def _lacking_stream(self, sequences: _Sequences, sequence: int, row: int) -> BrainpyError:
        stream, lines, first = self._streams[row], sequences.lines, sequences.first_lines[sequence]
        last = sequences.first_lines[sequence + 1] if sequence + 1 < len(sequences.keys) else len(lines.offsets)
        if len(bad := np.flatnonzero(lines.present[row, first:last])):
            error = self._explain(lines.offsets[first + bad[0]])
            error.message += f" (maxErrors cannot allow it: the sequence has no other sample of |{stream.alias})"
            return error
        what = f"sequence {sequences.keys[sequence]}" if self._has_ids else "this line"
        hint = "every stream in the reader's input block must occur in every sequence"
        if not self._has_ids:
            hint += "; without sequence ids from the first line on, each line is a sequence"
        message = f"{what} has no sample of |{stream.alias} for the input '{stream.name}'"
        return BrainpyError(message, self._line(lines.offsets[first]), hint)

    def _explain(self, offset: int) -> BrainpyError:
        return ctf_faults.explain(self._line(offset), self._streams, self._names, self._dtype)

    def _line(self, offset: int) -> Span:
        return ctf_faults.line_at(self.path, int(offset))


class _ChunkCutter:
    """A sequence opens a new chunk if its bytes would take the current one past the chunk size."""

    def __init__(self, chunk_size: int) -> None:
        self._chunk_size = min(chunk_size, 1 << 62)
        self._room = 0

    def cut(self, sizes: np.ndarray) -> np.ndarray:
        """Which of the next sequences, given their sizes, open a chunk."""
        bounds, starts, limit = offsets_of(sizes), [], self._room
        start = max(0, int(bounds.searchsorted(limit, "right")) - 1)
        while start < len(sizes):
            starts.append(start)
            limit = int(bounds[start]) + self._chunk_size
            start = max(start + 1, int(bounds.searchsorted(limit, "right")) - 1)
        self._room = limit - int(bounds[-1])
        return np.array(starts, np.int64)


def _count_from(flags: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """How many flags are set from each start to the next, along the last axis."""
    if len(starts) == flags.shape[-1]:
        return flags.astype(np.int32)
    return np.add.reduceat(flags, starts, axis=-1, dtype=np.int32)


def _read_streams(block: Block) -> tuple[list[CtfStream], int | None]:
    """The configured streams, and which of them defines the minibatch size."""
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
        spec = StreamSpec(given.dim, given.format == "sparse", f"|{alias}", stream_block.span)
        streams.append(CtfStream(name, alias, spec))
    return streams, defining
