"""A CTF file as blocks of lines, parsed in parallel."""

import codecs
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from brainpy.data.ragged import SparseRows
from brainpy.data.readers.ctf.lines import CtfStream, Lines, parse_lines
from brainpy.data.source import MAX_DIM, reading
from brainpy.data.text_blocks import line_span
from brainpy.data.threads import map_in_threads
from brainpy.errors import BrainpyError, Span
from brainpy.files import zero_bytes_error

BLOCK_BYTES = 1 << 20
"""Small enough for a block's temporary arrays to stay in the processor's cache."""
MAX_LINE_BYTES = 256 << 20

_OTHER_FORMATS = (
    (codecs.BOM_UTF16_LE, "UTF-16 text", "save it as UTF-8"),
    (codecs.BOM_UTF16_BE, "UTF-16 text", "save it as UTF-8"),
    (b"nib_ktnc", "in the CNTK binary format", 'use readerType = "CNTKBinaryReader"'),
    (b"\x1f\x8b", "compressed with gzip", "unpack it first"),
    (b"PK\x03\x04", "a zip archive or a spreadsheet", "unpack it, or export it as CSV for UCIFastReader"),
)


@dataclass(frozen=True, slots=True)
class CtfFile:
    path: Path
    span: Span | None
    """Where the config names it."""
    streams: Sequence[CtfStream]
    dtype: np.dtype

    def extent(self) -> tuple[int, int]:
        """Return where the text starts and ends. A file whose first bytes show that it is something else is refused."""
        with reading(self.path, self.span) as file:
            opening, size = file.read(64), file.seek(0, 2)
        for signature, what, hint in _OTHER_FORMATS:
            if opening.startswith(signature):
                raise BrainpyError(f"'{self.path}' is {what}, not a UTF-8 CTF file", self.span, hint)
        if b"\0" in opening:
            raise zero_bytes_error(self.path, self.span)
        return len(codecs.BOM_UTF8) if opening.startswith(codecs.BOM_UTF8) else 0, size

    def parse(self, start: int, end: int, parsed: Collection[str]) -> Iterator[Lines]:
        """Parse the lines between two offsets, block by block, with the values of the `parsed` streams."""
        return map_in_threads(
            lambda block: parse_lines(*block, self.streams, parsed, self.dtype), self._blocks(start, end)
        )

    def line(self, offset: int) -> Span:
        """Return the line that starts at an offset. Its number is found by counting, so this is for messages only."""
        with reading(self.path, self.span) as file:
            number = 1
            while (left := offset - file.tell()) > 0 and (text := file.read(min(left, BLOCK_BYTES))):
                number += text.count(b"\n")
            line = file.readline().decode(errors="replace").rstrip("\r\n")
        return line_span(self.path, number, line)

    def largest_index(self, stream: CtfStream) -> int:
        unlimited = replace(self, streams=[replace(stream, spec=replace(stream.spec, dim=MAX_DIM))])
        samples = (part.samples[stream.name] for part in unlimited.parse(*self.extent(), [stream.name]))
        return max(int(part.indices.max(initial=0)) for part in samples if isinstance(part, SparseRows))

    def _blocks(self, start: int, end: int) -> Iterator[tuple[bytes, int]]:
        with reading(self.path, self.span) as file:
            file.seek(start)
            while start < end and (text := file.read(min(BLOCK_BYTES, end - start))):
                if not text.endswith(b"\n"):
                    rest = file.readline(min(MAX_LINE_BYTES, end - start - len(text)))
                    if len(rest) == MAX_LINE_BYTES:
                        raise BrainpyError(
                            f"'{self.path}' has a line of more than {MAX_LINE_BYTES >> 20} MiB", self.span
                        )
                    text += rest
                yield text, start
                start += len(text)
