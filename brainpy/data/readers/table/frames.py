"""Named columns of cells, from a CSV file, a Parquet file or Python's objects; whole or piece by piece."""

import json
import math
import re
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from io import BufferedIOBase, BytesIO
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from brainpy.data.readers.csv.table import MIN_BLOCK_BYTES, SAMPLED_LINES, CsvOptions, CsvPiece, CsvTable, columns_named
from brainpy.data.source import reading
from brainpy.data.text_blocks import TextBlock, read_blocks
from brainpy.errors import BrainpyError, Note, Span, suggest

PARQUET_MAGIC = b"PAR1"
ROWS_AT_ONCE = 1 << 14
"""Enough to hide the cost of the calls for each column."""
PYTHON_DATA = "the table"


class Frame(ABC):
    """Some consecutive rows of a table."""

    has_header = True

    def __init__(self, origin: str, titles: list[str], separator: str = ",", decimal: str = "") -> None:
        self.origin = origin
        """What messages call the table."""
        self.titles = titles
        self.names = _distinct_names(titles)
        self.separator = separator
        self.decimal = decimal
        """The decimal sign, if the user has given it."""
        self.shown_decimal: str | None = None
        """The one that most numbers in these rows show, once that has been looked for."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def cells(self, position: int) -> pa.Array:
        """Return a column: text without blanks around it, or values of any type."""

    @abstractmethod
    def lines(self) -> tuple[str | None, pa.Array]:
        """Return the header, if there is one, and each row, as CSV without the line's end."""

    @abstractmethod
    def values(self, position: int) -> list[Any]:
        """Return a column as JSON data."""

    @abstractmethod
    def error(self, message: str, row: int, position: int, hint: str | None = None) -> BrainpyError:
        """Make an error about one cell."""

    def header_span(self) -> Span | None:
        return None

    def find(self, name: str) -> int | None:
        """Return the position of a column, unless the name fits none or several."""
        if name in self.names:
            return self.names.index(name)
        alike = columns_named(name, self.names)
        return alike[0] if len(alike) == 1 else None

    def require(self, name: str, span: Span | None = None, others: Collection[str] = ()) -> int:
        """Find a column, which the config names at `span` or else the model needs beside `others`."""
        if (position := self.find(name)) is not None:
            return position
        header = self.header_span()
        hint = suggest(name, (each for each in self.names if each not in others))
        if header and not any(each in others for each in self.names):
            hint = f"{hint}\n" if hint else ""
            hint += "if this row is not the header, skipRows, header, comments and customDelimiter describe the file"
        message = f"{self.origin} has no column named '{name}'{'' if span else ', which the model needs'}"
        raise BrainpyError(
            message, span or header, hint, [Note("these are its names", header)] if span and header else []
        )


class CsvFrame(Frame):
    def __init__(self, table: CsvTable, given: CsvOptions, repeats_first_row: bool = False) -> None:
        self.has_header = given.header is not False
        table.header = self.has_header or repeats_first_row
        titles = table.first_row if self.has_header else list(map(str, range(len(table.first_row))))
        super().__init__(f"'{table.path}'", titles, table.separator, given.custom_decimal_point)
        self._table = table

    def __len__(self) -> int:
        return len(self._table)

    def cells(self, position: int) -> pa.Array:
        return self._table.column(position)

    def lines(self) -> tuple[str | None, pa.Array]:
        lines = self._table.lines()
        return lines[0].as_py() if self.has_header else None, lines[int(self._table.header) :]

    def values(self, position: int) -> list[Any]:
        return self.cells(position).to_pylist()

    def error(self, message: str, row: int, position: int, hint: str | None = None) -> BrainpyError:
        return BrainpyError(message, self._table.cell_span(row, position), hint)

    def header_span(self) -> Span | None:
        return self._table.first_span()


class ArrowFrame(Frame):
    def __init__(self, table: pa.Table | pa.RecordBatch, origin: str, rows_before: int = 0) -> None:
        super().__init__(origin, table.column_names)
        self._table, self._rows_before = table, rows_before

    def __len__(self) -> int:
        return self._table.num_rows

    def cells(self, position: int) -> pa.Array:
        cells = self._column(position)
        numeric = pa.types.is_integer(cells.type) or pa.types.is_float64(cells.type)
        return cells if numeric else pc.utf8_trim_whitespace(as_text(cells))

    def lines(self) -> tuple[str | None, pa.Array]:
        cells = [quoted(as_text(self._column(position)), ",") for position in range(len(self.names))]
        return ",".join(quoted(pa.array(self.titles), ",").to_pylist()), joined(cells, ",")

    def values(self, position: int) -> list[Any]:
        cells = self._column(position)
        if pa.types.is_floating(cells.type):
            return [value if value is not None and math.isfinite(value) else None for value in cells.to_pylist()]
        if pa.types.is_integer(cells.type) or pa.types.is_boolean(cells.type):
            return cells.to_pylist()
        return pc.if_else(cells.is_null(), None, as_text(cells)).to_pylist()

    def error(self, message: str, row: int, position: int, hint: str | None = None) -> BrainpyError:
        return BrainpyError(f"row {self._rows_before + row + 1} of {self.origin}: {message}", hint=hint)

    def _column(self, position: int) -> pa.Array:
        cells = self._table.column(position)
        cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
        return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells


def as_text(cells: pa.Array) -> pa.Array:
    """Spell out cells of any type. A null is an empty cell."""
    try:
        return cells.cast(pa.large_string()).fill_null("")
    except pa.ArrowException:  # Lists, records and bytes.
        texts = (
            "" if cell is None else json.dumps(cell, default=str, ensure_ascii=False) for cell in cells.to_pylist()
        )
        return pa.array(texts, pa.large_string())


def joined(columns: Iterable[pa.Array | str], separator: str) -> pa.Array:
    """Join texts row by row."""
    text = pa.large_string()
    parts = [pa.scalar(each, text) if isinstance(each, str) else each.cast(text) for each in (*columns, separator)]
    return pc.binary_join_element_wise(*parts)


def quoted(texts: pa.Array, separator: str) -> pa.Array:
    """Put quotes around the texts that need them in a CSV file."""
    special = pc.match_substring_regex(texts, f'["\r\n\\x{ord(separator):02x}]')
    if not special.true_count:
        return texts
    return pc.if_else(special, joined(['"', pc.replace_substring(texts, '"', '""'), '"'], ""), texts)


def read_frame(path: Path, span: Span | None, given: CsvOptions, names: Collection[str]) -> Frame:
    """Read a whole file. Some of the `names` are expected in its header."""
    with reading(path, span) as file:
        if file.read(len(PARQUET_MAGIC)) == PARQUET_MAGIC:
            with _parquet(file, f"'{path}'") as parquet:
                return ArrowFrame(parquet.read(), f"'{path}'")
    return CsvFrame(CsvTable(path, span, given, names), given)


def stream_frames(file: BufferedIOBase, name: str, given: CsvOptions, names: Collection[str]) -> Iterator[Frame]:
    """Read a file or pipe once. The first frame may have no rows."""
    start = BytesIO(file.read(len(PARQUET_MAGIC)))
    if start.getvalue() != PARQUET_MAGIC:
        blocks = read_blocks(lambda size: start.read() or file.read1(size), name)
        yield from _csv_frames(blocks, name, given, names)
        return
    with ExitStack() as cleanup:
        if not file.seekable():  # Parquet's index is at its end.
            pipe, file = file, cleanup.enter_context(tempfile.TemporaryFile())
            file.write(PARQUET_MAGIC)
            shutil.copyfileobj(pipe, file)
        parquet = cleanup.enter_context(_parquet(file, f"'{name}'"))
        yield from _arrow_frames(parquet.schema_arrow, parquet.iter_batches(ROWS_AT_ONCE), f"'{name}'")


def python_frames(data: Any, names: Collection[str]) -> Iterator[Frame]:
    """Read rows as dicts, a dict of columns, or a table of Arrow, pandas or another library that converts to Arrow."""
    if isinstance(data, Mapping) and all(
        isinstance(cell, str) or not hasattr(cell, "__len__") for cell in data.values()
    ):
        data = [data]
    if hasattr(data, "items") and not hasattr(data, "dtype"):  # A dict or a DataFrame, whose columns may mix types.
        columns = [(str(name), cells) for name, cells in data.items()]
        if single := [name for name, cells in columns if isinstance(cells, str) or not hasattr(cells, "__len__")]:
            raise BrainpyError(f"the column '{single[0]}' is a single value, and others are lists")
        if uneven := [(name, len(cells)) for name, cells in columns if len(cells) != len(columns[0][1])]:
            first, cells = columns[0]
            raise BrainpyError(f"the column '{uneven[0][0]}' has {uneven[0][1]} rows, but '{first}' has {len(cells)}")
        data = pa.table([_arrow_column(cells) for _, cells in columns], [name for name, _ in columns])
    elif hasattr(data, "__arrow_c_stream__") and not hasattr(data, "dtype"):
        data = pa.table(data)
    else:
        rows = list(data) if isinstance(data, Iterable) else [data]
        if wrong := [type(row).__name__ for row in islice((row for row in rows if not isinstance(row, Mapping)), 1)]:
            hint = "give a path, a list of dicts, a dict of columns, or an Arrow or pandas table"
            raise BrainpyError(
                f"a row must be a dict from column names to cells, not of the type {wrong[0]}", hint=hint
            )
        keys = dict.fromkeys(key for row in rows for key in row) if rows else names
        data = pa.table([_arrow_column([row.get(key) for row in rows]) for key in keys], list(map(str, keys)))
    return _arrow_frames(data.schema, data.to_batches(ROWS_AT_ONCE), PYTHON_DATA)


def _arrow_column(cells: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells
    try:
        return pa.array(cells, from_pandas=True)
    except pa.ArrowException, OverflowError:  # Mixed types, such as numbers and "?".
        return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())


def _arrow_frames(schema: pa.Schema, batches: Iterable[pa.RecordBatch], origin: str) -> Iterator[Frame]:
    rows = 0
    for batch in batches:
        yield ArrowFrame(batch, origin, rows)
        rows += batch.num_rows
    if not rows:
        yield ArrowFrame(schema.empty_table(), origin)


@contextmanager
def _parquet(file: BufferedIOBase, origin: str) -> Iterator[Any]:
    from pyarrow import parquet

    try:
        yield parquet.ParquetFile(file, buffer_size=MIN_BLOCK_BYTES, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise BrainpyError(f"cannot read {origin} as Parquet: {error}") from None


def _csv_frames(blocks: Iterable[TextBlock], name: str, given: CsvOptions, names: Collection[str]) -> Iterator[Frame]:
    """Parse blocks of lines. The first piece shows the layout, and its first row is put before each later one."""
    text, line, first_row = "", 1, ""

    def parse(more: bool) -> tuple[CsvTable, CsvFrame]:
        piece = CsvPiece(first_row + text, line - first_row.count("\n"), more, bool(first_row))
        table = CsvTable(Path(name), None, given, names, piece)
        return table, CsvFrame(table, given, piece.repeats_first_row)

    for block in blocks:
        text += block.decoded()
        may_be_title = not first_row and text.count("\n") < SAMPLED_LINES  # A slow pipe may have given no more so far.
        try:
            table, frame = parse(more=len(text) < MIN_BLOCK_BYTES)
        except BrainpyError:
            if may_be_title:
                continue
            raise
        if may_be_title and frame.has_header and None in map(frame.find, names):
            continue
        yield frame
        if not first_row:
            given = replace(given, skip_rows=0, custom_delimiter=table.separator)
            first_row = table.lines()[0].as_py() + "\n"
        text, line = table.rest, line + text.count("\n") - table.rest.count("\n")
    if not first_row or text.strip():
        yield parse(more=False)[1]


def _distinct_names(titles: list[str]) -> list[str]:
    """Name a column without a title by its position, and number the repeats of a title."""
    names, seen = [], Counter[str]()
    for position, title in enumerate(titles):
        seen[name := re.sub(r"\s+", " ", title).strip() or f"unnamed {position}"] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names
