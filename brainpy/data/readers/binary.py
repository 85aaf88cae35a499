"""The CNTK binary format, which holds the same data as a CTF file, already parsed and cut into chunks."""

import struct
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from brainpy.config import Block, Options, option, options
from brainpy.data.minibatch import Minibatch
from brainpy.data.ragged import SparseRows, Stream, offsets_of, pointers_of, take_ranges
from brainpy.data.readers.numbers import narrowed
from brainpy.data.source import MAX_DIM, ChunkedSource, SequenceIndex, StreamSpec, input_blocks, reading
from brainpy.data.text_blocks import shortened
from brainpy.errors import BrainpyError, suggest

MAGIC = 0x636E746B5F62696E
VERSION = 1
_OPENING = struct.Struct("<QI")
_CHUNK_ENTRY = np.dtype([("offset", "<i8"), ("sequences", "<u4"), ("samples", "<u4")])


@options("CNTKBinaryReader")
class BinaryOptions(Options):
    file: Path = option(help="The data file, as CNTK's ctf2bin.py writes it.")
    keep_data_in_memory: bool = option(False, help="Read the file once and keep it, however large it is.")


@options("CNTKBinaryReader input")
class BinaryStreamOptions(Options):
    alias: str | None = option(None, inherit=False, help="The stream's name in the file, if not the input's.")


@dataclass(frozen=True, slots=True)
class _StoredStream:
    """A stream as the file's header describes it."""

    name: str
    sparse: bool
    dtype: np.dtype
    dim: int


class _Damaged(Exception):
    """The file contradicts itself."""


class BinarySource(ChunkedSource):
    def __init__(self, block: Block, dtype: np.dtype, seed: int) -> None:
        given = block.read(BinaryOptions)
        super().__init__(given.file, given.span("file"), given.keep_data_in_memory)
        self._dtype = dtype
        inputs = block.optional_block("input")
        blocks = input_blocks(inputs) if inputs and inputs.local_keys() else {}
        self._renamed = {name: each.read(BinaryStreamOptions) for name, each in blocks.items()}
        self._stored: list[_StoredStream] = []
        self._inputs: dict[str, _StoredStream] = {}
        self._chunk_offsets: list[int] = []
        self._names: Collection[str] = ()

    def streams(self) -> dict[str, StreamSpec]:
        with reading(self.path, self.span) as file:
            try:
                self._read_header(file)
            except _Damaged as error:
                raise self._damaged(error) from None
        in_file = [stored.name for stored in self._stored]
        for name, given in self._renamed.items():
            if given.alias is not None and given.alias not in in_file:
                message = f"'{self.path}' has no stream '{given.alias}' for the input '{name}'"
                raise BrainpyError(message, given.span("alias"), suggest(given.alias, in_file))
        aliases = {name: given.alias for name, given in self._renamed.items() if given.alias is not None}
        names = {name: name for name in in_file if name not in aliases.values()} | aliases
        self._inputs = {name: self._stored[in_file.index(alias)] for name, alias in names.items()}
        return {name: StreamSpec(each.dim, each.sparse, each.name, self.span) for name, each in self._inputs.items()}

    def scan(self, names: Collection[str], only_these: bool) -> Iterator[SequenceIndex]:
        self.start_scan()
        self._names = names
        kept = []
        for chunk in range(len(self.chunk_bounds) - 1):
            table, lengths = self._read_chunk(chunk)
            counts = {name: stream.lengths for name, stream in table.streams.items()}
            yield SequenceIndex(np.arange(*self.chunk_bounds[chunk : chunk + 2], dtype=np.uint64), lengths, counts)
            if not self.paged:
                kept.append(table)
        self.whole = Minibatch.concatenate(kept) if kept else None

    def load(self, chunk: int) -> Minibatch:
        return self._read_chunk(chunk)[0]

    def _damaged(self, error: _Damaged) -> BrainpyError:
        return BrainpyError(f"'{self.path}' is damaged or cut off: {error}", self.span)

    def _read_header(self, file: BinaryIO) -> None:
        opening = file.read(_OPENING.size)
        if len(opening) < _OPENING.size or _OPENING.unpack(opening)[0] != MAGIC:
            hint = 'for a text file, use readerType = "CNTKTextFormatReader"' if opening else "it is empty"
            raise BrainpyError(f"'{self.path}' is not in the CNTK binary format", self.span, hint)
        if (version := _OPENING.unpack(opening)[1]) != VERSION:
            raise BrainpyError(f"'{self.path}' has version {version} of the format; only {VERSION} is known", self.span)
        end = file.seek(-8, 2)

        def take(size: int) -> bytes:
            if not 0 <= size <= end - file.tell():
                raise _Damaged("its header is incomplete")
            return file.read(size)

        start = int.from_bytes(file.read(8), "little")
        if not _OPENING.size <= start < end:
            raise _Damaged("its header is missing")
        file.seek(start)
        magic, chunks, streams = struct.unpack("<QII", take(16))
        if magic != MAGIC:
            raise _Damaged("its header is missing")
        self._stored = []
        for _ in range(streams):
            sparse, name_length = struct.unpack("<BI", take(5))
            name = take(name_length).decode(errors="replace")
            double, dim = struct.unpack("<BI", take(5))
            if sparse > 1 or double > 1 or not 0 < dim <= MAX_DIM or any(name == s.name for s in self._stored):
                raise _Damaged(f"the stream {shortened(name)!r} is not described properly")
            self._stored.append(_StoredStream(name, bool(sparse), np.dtype("<f8" if double else "<f4"), dim))
        entries = np.frombuffer(take(chunks * _CHUNK_ENTRY.itemsize), _CHUNK_ENTRY)
        entries = entries[entries["sequences"] > 0]
        if not len(entries) or not streams:
            raise BrainpyError(f"'{self.path}' is empty: it has no samples", self.span)
        self._chunk_offsets = [*entries["offset"].tolist(), start]
        if self._chunk_offsets[0] < _OPENING.size or self._chunk_offsets != sorted(self._chunk_offsets):
            raise _Damaged("its chunks are out of order")
        self.chunk_bounds = offsets_of(entries["sequences"])

    def _read_chunk(self, chunk: int) -> tuple[Minibatch, np.ndarray]:
        """Read a chunk's sequences and their lengths. All its fields are made of 32-bit words."""
        start, end = self._chunk_offsets[chunk : chunk + 2]
        first, last = self.chunk_bounds[chunk : chunk + 2].tolist()
        with reading(self.path, self.span) as file:
            file.seek(start)
            words = np.fromfile(file, "<u4", (end - start) // 4).astype(np.uint32, copy=False)
        streams, position = {}, last - first
        try:
            for stored in self._stored:
                heads, position = _record_starts(words, position, last - first, stored)
                for name in (name for name in self._names if self._inputs[name] == stored):
                    streams[name] = self._stream(words, heads, stored, first)
            if not words[: last - first].all():
                raise _Damaged("a sequence has no length")
        except _Damaged as error:
            raise self._damaged(error) from None
        return Minibatch(streams, np.arange(first, last, dtype=np.uint64)), words[: last - first].astype(np.int64)

    def _stream(self, words: np.ndarray, heads: np.ndarray, stored: _StoredStream, first_key: int) -> Stream:
        lengths, width = words[heads].astype(np.int64), stored.dtype.itemsize // 4
        sizes = words[heads + 1].astype(np.int64) if stored.sparse else lengths * stored.dim
        value_starts = heads + 1 + stored.sparse
        values = narrowed(take_ranges(words, value_starts, sizes * width).view(stored.dtype), self._dtype)

        def refuse(sequence: int | np.integer, what: str) -> BrainpyError:
            message = f"sequence {first_key + sequence} of '{self.path}' has {what} in the stream '{stored.name}'"
            return BrainpyError(message, self.span)

        def sequence_of(entry: int | np.integer) -> np.integer:
            return np.searchsorted(np.cumsum(sizes), entry, "right")

        if not lengths.all():
            raise refuse(lengths.argmin(), "no sample")
        if np.isnan(values).any():
            raise refuse(
                sequence_of(np.isnan(values).argmax()), "a value that is NaN, infinite or too large for the precision"
            )
        if not stored.sparse:
            return Stream(lengths, values.reshape(-1, stored.dim))
        indices = take_ranges(words, value_starts + sizes * width, sizes)
        entries = take_ranges(words, value_starts + sizes * (width + 1), lengths).astype(np.int64)
        if not np.array_equal(offsets_of(entries)[offsets_of(lengths)], offsets_of(sizes)):
            raise _Damaged(f"the counts of non-zeros in the stream '{stored.name}' do not add up")
        if (past := indices >= stored.dim).any():
            raise refuse(sequence_of(past.argmax()), f"the index {indices[past.argmax()]}, past dim = {stored.dim},")
        samples = SparseRows(pointers_of(entries), indices.view(np.int32), values, stored.dim)
        if len(repeating := samples.rows_with_repeats()):
            raise refuse(sequence_of(offsets_of(entries)[repeating[0]]), "an index twice in one sample")
        return Stream(lengths, samples)


def _record_starts(words: np.ndarray, position: int, count: int, stored: _StoredStream) -> tuple[np.ndarray, int]:
    """Find where each sequence's record of a stream starts, and where the last ends. Each record gives its size."""
    word_at, width, starts = words.data, stored.dtype.itemsize // 4, []
    for _ in range(count):
        if position + stored.sparse >= len(words):
            break
        starts.append(position)
        if stored.sparse:
            position += 2 + word_at[position + 1] * (width + 1) + word_at[position]
        else:
            position += 1 + word_at[position] * stored.dim * width
    if len(starts) < count or position > len(words):
        raise _Damaged(f"the stream '{stored.name}' runs past the end of its chunk")
    return np.array(starts, np.int64), position
