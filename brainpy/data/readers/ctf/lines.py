"""Parsing a block of whole lines of the CNTK Text Format, with array operations only.

This finds which lines are bad but not why: `faults` works that out for the few that are reported.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from brainpy.data.ragged import Samples, SparseRows, pointers_of, take_ranges
from brainpy.data.readers.numbers import MAX_DIGITS, leading_integers, parse_floats, uint64_view
from brainpy.data.source import StreamSpec

NEWLINE, SPACE, HASH, ZERO, COLON, BAR = b"\n #0:|"


@dataclass(frozen=True, slots=True)
class CtfStream:
    name: str
    alias: str
    """Its name in the file."""
    spec: StreamSpec


@dataclass(slots=True)
class Lines:
    """The lines that matter: those with an id or with more than comments."""

    offsets: np.ndarray
    """Where each starts in the file."""
    ids: np.ndarray
    has_id: np.ndarray
    holds_data: np.ndarray
    """False for an id followed by comments alone."""
    present: np.ndarray
    """`[streams, lines]`: whether the line has a field for the stream."""
    usable: np.ndarray
    """The same, without the samples that were parsed and found malformed."""
    faults: np.ndarray
    """For each error, the offset of its line."""
    samples: dict[str, Samples]

    @staticmethod
    def concatenate(parts: Sequence[Lines]) -> Lines:
        """Join the lines, without their samples."""
        arrays = ("offsets", "ids", "has_id", "holds_data", "present", "usable", "faults")
        joined = {field: np.concatenate([getattr(part, field) for part in parts], axis=-1) for field in arrays}
        return Lines(**joined, samples={})

    def between(self, first: int, last: int) -> Lines:
        """Return one or more of the lines, without their samples."""
        offsets = self.offsets[first:last]
        faults = self.faults[(offsets[0] <= self.faults) & (self.faults <= offsets[-1])]
        by_line = (self.ids, self.has_id, self.holds_data, self.present, self.usable)
        ids, has_id, holds_data, present, usable = (array[..., first:last] for array in by_line)
        return Lines(offsets, ids, has_id, holds_data, present, usable, faults, {})


def parse_lines(
    text: bytes, offset: int, streams: Sequence[CtfStream], parsed: Collection[str], dtype: np.dtype
) -> Lines:
    """Parse `text`, which starts at `offset` in its file. Only the `parsed` streams' values are looked at."""
    block = _Block(text)
    count = len(block.line_starts)

    first = block.skip_blanks(block.line_starts)
    ids, digits = leading_integers(block.words, first)
    has_id = digits > 0
    remark = block.text[first] == HASH
    junk = (block.skip_blanks(first + digits) != block.head_ends) & ~remark
    # An id past 64 bits has wrapped round, and so no longer starts with its first digit.
    long = np.flatnonzero(digits >= MAX_DIGITS)
    junk[long] |= (digits[long] > MAX_DIGITS) | (ids[long] // 10 ** (MAX_DIGITS - 1) != block.text[first[long]] - ZERO)

    openings = block.words[block.bars + 1]
    live = (openings.astype(np.uint8) != HASH) & ~remark[block.field_lines]
    holds_data = junk | (has_id & (block.text[block.head_ends] == NEWLINE))
    holds_data[block.field_lines[live]] = True

    present = np.zeros((len(streams), count), bool)
    usable = np.zeros_like(present)
    faults = [np.flatnonzero(junk)]
    samples: dict[str, Samples] = {}
    for place, stream in enumerate(streams):
        fields = block.fields_named(stream.alias.encode(), openings, live)
        lines = block.field_lines[fields]
        repeated = np.flatnonzero(lines[1:] == lines[:-1]) + 1
        if len(repeated):
            faults.append(lines[repeated])
            fields, lines = np.delete(fields, repeated), np.delete(lines, repeated)
        present[place, lines] = True
        if stream.name in parsed:
            parse = _parse_sparse if stream.spec.sparse else _parse_dense
            samples[stream.name], good = parse(block, fields, stream.spec.dim, dtype)
            faults.append(lines[~good])
            lines = lines[good]
        usable[place, lines] = True
    faults.append(np.flatnonzero(holds_data & ~usable.any(axis=0)))

    offsets = block.line_starts + (offset - 1)
    matters = holds_data | has_id
    kept = slice(None) if matters.all() else matters
    return Lines(
        offsets[kept],
        ids[kept],
        has_id[kept],
        holds_data[kept],
        present[:, kept],
        usable[:, kept],
        offsets[np.sort(np.concatenate(faults))],
        samples,
    )


class _Block:
    """Text cut into lines and fields. Bytes up to the space count as blanks, the CR of a CRLF among them."""

    def __init__(self, text: bytes) -> None:
        # A line end at both ends spares special cases, and the padding lets any position be read as a word.
        padded = b"".join((b"\n", text, b"" if text.endswith(b"\n") else b"\n", bytes(8)))
        self.text = np.frombuffer(padded, np.uint8)
        self.words = uint64_view(self.text)
        self._is_bar = self.text == BAR
        marks = np.flatnonzero(self._is_bar | (self.text == NEWLINE))
        bar_marks = self._is_bar[marks]
        before_lines, before_fields = np.flatnonzero(~bar_marks)[:-1], np.flatnonzero(bar_marks)
        self.line_starts = marks[before_lines] + 1
        self.head_ends = marks[before_lines + 1]
        """Each line's first bar, or else its end."""
        self.bars = marks[before_fields]
        self.field_ends = marks[before_fields + 1]
        self.field_lines = before_fields - np.arange(1, len(before_fields) + 1)

    def skip_blanks(self, positions: np.ndarray) -> np.ndarray:
        positions = positions + _is_blank(self.text[positions])
        further = np.flatnonzero(_is_blank(self.text[positions]))
        if len(further):
            stops = np.flatnonzero(~_is_blank(self.text))
            positions[further] = stops[np.searchsorted(stops, positions[further])]
        return positions

    def fields_named(self, name: bytes, openings: np.ndarray, live: np.ndarray) -> np.ndarray:
        """Return those of the `live` fields that have this name. `openings` are the words after the bars."""
        fields = np.flatnonzero(_start_with(openings, name[:8]) & live)
        for skipped in range(8, len(name), 8):
            fields = fields[_start_with(self.words[self.bars[fields] + 1 + skipped], name[skipped : skipped + 8])]
        following = self.text[self.bars[fields] + 1 + len(name)]
        return fields[(following <= SPACE) | (following == BAR)]

    def value_ranges(self, fields: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the number of each field's first token after its name, and how many values it has."""
        limits = np.stack([self.bars[fields], self.field_ends[fields]], axis=1, dtype=np.int32)
        before_name, after_values = (np.searchsorted(self._token_edges, limits, "right") >> 1).T
        return before_name + 1, after_values - before_name - 1

    def token_bounds(self, first: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Return `[tokens, 2]`: the start and end of each token in the ranges."""
        return take_ranges(self._token_edges.view(np.int64), first, counts).view(np.int32).reshape(-1, 2)

    @cached_property
    def _token_edges(self) -> np.ndarray:
        solid = (self.text > SPACE) ^ self._is_bar
        edges = np.flatnonzero(solid[1:] != solid[:-1]).astype(np.int32)
        edges += 1
        return edges


def _is_blank(text: np.ndarray) -> np.ndarray:
    return (text <= SPACE) & (text != NEWLINE)


def _start_with(words: np.ndarray, prefix: bytes) -> np.ndarray:
    return words & np.uint64(256 ** len(prefix) - 1) == int.from_bytes(prefix, "little")


def _parse_dense(block: _Block, fields: np.ndarray, dim: int, dtype: np.dtype) -> tuple[Samples, np.ndarray]:
    """Return the well-formed samples among the fields, and `[fields]` flags that say which those are."""
    first, counts = block.value_ranges(fields)
    good = counts == dim
    values = parse_floats(block.text, block.token_bounds(first[good], counts[good]), dtype).reshape(-1, dim)
    if np.isnan(values).any():
        readable = ~np.isnan(values).any(axis=1)
        values = values[readable]
        good[good] = readable
    return values, good


def _parse_sparse(block: _Block, fields: np.ndarray, dim: int, dtype: np.dtype) -> tuple[Samples, np.ndarray]:
    """Return the well-formed samples among the fields, and `[fields]` flags that say which those are."""
    first, counts = block.value_ranges(fields)
    bounds = block.token_bounds(first, counts)
    starts = bounds[:, 0].astype(np.intp)
    indices, digits = leading_integers(block.words, starts)
    colons = starts + digits
    fine = (block.text[colons] == COLON) & (digits > 0) & (digits < MAX_DIGITS) & (indices < dim)
    bounds[:, 0] = colons + fine
    values = parse_floats(block.text, bounds, dtype)
    fine &= ~np.isnan(values)

    samples = SparseRows(pointers_of(counts), indices.astype(np.int32), values, dim)
    good = np.ones(len(fields), bool)
    good[samples.rows_with_repeats()] = False
    good[samples.rows_of(np.flatnonzero(~fine))] = False
    return (samples if good.all() else samples.take(np.flatnonzero(good))), good
