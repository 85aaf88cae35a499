"""Splitting a block of whole sentences into rows of fields."""

import unicodedata
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from brainpy.data.ragged import offsets_of, ranges
from brainpy.data.readers.text.options import TextLayout
from brainpy.data.text_blocks import TextBlock, line_span
from brainpy.errors import Span

DOCUMENT_START = "-DOCSTART-"


@dataclass
class ParsedBlock:
    """A block's lines, and the fields of those that hold data, which are its rows."""

    block: TextBlock
    lines: pa.StringArray
    """All of them, with their line feeds."""
    rows: np.ndarray
    """`[rows]`: the number of each among the lines."""
    fields: pa.StringArray
    starts: np.ndarray
    """`[rows]`: where each one's fields begin."""
    widths: np.ndarray
    """`[rows]`: how many fields each has, up to the last that is not empty."""
    lengths: np.ndarray | None
    """`[sentences]`: the rows of each, if a row is a token."""
    titles: list[str] = field(default_factory=list)
    """The names of the columns, if the first line with any text has them."""

    @staticmethod
    def parse(block: TextBlock, layout: TextLayout, width: int = 0) -> ParsedBlock:
        """Split a block. `width` is the number of CoNLL columns, if it is known."""
        plain, lines = _composed(block), _lines(block.text)
        source = lines if plain is block.text else _lines(plain)
        trimmed = pc.ascii_trim_whitespace(source) if layout == "conll" else pc.utf8_trim_whitespace(source)
        used = lengths_of(trimmed) > 0
        if layout == "conll" and DOCUMENT_START.encode() in block.text:
            used &= ~pc.starts_with(trimmed, DOCUMENT_START).to_numpy(zero_copy_only=False)
        rows = np.flatnonzero(used)
        if layout == "lines":
            return ParsedBlock(block, lines, rows, trimmed, rows, np.ones(len(rows), int), None)
        if layout == "tsv":
            fields, starts, widths = _split_at_tabs(pc.utf8_rtrim_whitespace(source))
            if b'"' in block.text:
                fields = _unquoted(fields, starts, widths)
            return ParsedBlock(block, lines, rows, fields, starts[rows], widths[rows], None)
        split = pc.ascii_split_whitespace(trimmed)
        bounds = split.offsets.to_numpy()
        fields, starts, widths = split.values, bounds[rows], np.diff(bounds)[rows]
        # Where tabs separate the columns, a token may have a blank inside.
        if b"\t" in block.text and len(wide := np.flatnonzero(widths > (width := width or commonest(widths)))):
            others, other_starts, other_widths = _split_at_tabs(trimmed.take(rows[wide]))
            fit = other_widths == width
            starts[wide[fit]], widths[wide[fit]] = len(fields) + other_starts[fit], width
            fields = pa.concat_arrays([fields, others])
        return ParsedBlock(block, lines, rows, fields, starts, widths, _run_lengths(rows))

    def column(self, places: int | np.ndarray) -> pa.StringArray:
        """Return each row's field at a place from 0, which may differ by row. Beyond a row's end it is empty."""
        present = places < self.widths
        if present.all():
            return self.fields.take(self.starts + places)
        return self.fields.take(pa.array(self.starts + places, mask=~present)).fill_null("")

    def row_fields(self, rows: int) -> list[list[str]]:
        """Return the fields of the first rows."""
        widths = self.widths[:rows]
        fields, bounds = self.fields.take(ranges(self.starts[:rows], widths)).to_pylist(), offsets_of(widths)
        return [fields[start:end] for start, end in pairwise(bounds)]

    def with_titles(self) -> ParsedBlock:
        """Take the first row for the names of the columns."""
        rows, starts, widths = self.rows[1:], self.starts[1:], self.widths[1:]
        lengths = None if self.lengths is None else _run_lengths(rows)
        return replace(self, rows=rows, starts=starts, widths=widths, lengths=lengths, titles=self.row_fields(1)[0])

    def span(self, row: int) -> Span:
        text = self.lines[self.rows[row]].as_py().rstrip("\n")
        return line_span(self.block.path, self.block.first_line + int(self.rows[row]), text)

    def sentence_span(self, sentence: int) -> Span:
        """Point at the row with which a sentence begins."""
        return self.span(sentence if self.lengths is None else int(self.lengths[:sentence].sum()))


def lengths_of(texts: pa.StringArray) -> np.ndarray:
    """Return the number of bytes in each text."""
    return pc.binary_length(texts).to_numpy()


def commonest(widths: np.ndarray) -> int:
    """Return the number that occurs most often, and of several such the one that occurs first."""
    return int(widths[np.bincount(widths)[widths].argmax()]) if len(widths) else 0


def _composed(block: TextBlock) -> bytes:
    """Refuse what is not UTF-8, and return the text with each accented letter as one character."""
    text = block.text
    if text.isascii() and b"\0" not in text:
        return text
    decoded = block.decoded()
    # Files that were joined keep their byte order marks.
    composed = unicodedata.normalize("NFC", decoded).replace("\n\ufeff", "\n")
    return text if composed == decoded else composed.encode()


def _lines(text: bytes) -> pa.StringArray:
    ends = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1
    bounds = np.concatenate([[0], ends]).astype(np.int32)
    return pa.StringArray.from_buffers(len(ends), pa.py_buffer(bounds), pa.py_buffer(text))


def _split_at_tabs(lines: pa.StringArray) -> tuple[pa.StringArray, np.ndarray, np.ndarray]:
    """Return all fields without the blanks around them, and where each line's begin and how many they are."""
    split = pc.split_pattern(lines, "\t")
    bounds = split.offsets.to_numpy()
    return pc.utf8_trim_whitespace(split.values), bounds[:-1], np.diff(bounds)


def _unquoted(fields: pa.StringArray, starts: np.ndarray, widths: np.ndarray) -> pa.StringArray:
    """Undo a spreadsheet's quoting: round a field whose own quotes are doubled, or round all the fields of a row."""
    quoted = pc.match_substring_regex(fields, '^"([^"]|"")*"$').to_numpy(zero_copy_only=False)
    if not quoted.any():
        return fields
    inner = pc.utf8_slice_codeunits(fields, 1, -1)
    whole_rows = np.repeat(np.logical_and.reduceat(quoted, starts) & (widths > 1), widths)
    chosen = quoted & (whole_rows | pc.match_substring(inner, '""').to_numpy(zero_copy_only=False))
    return pc.if_else(chosen, pc.utf8_trim_whitespace(pc.replace_substring(inner, '""', '"')), fields)


def _run_lengths(rows: np.ndarray) -> np.ndarray:
    return np.diff(np.flatnonzero(np.diff(rows, prepend=-2) > 1), append=len(rows))
