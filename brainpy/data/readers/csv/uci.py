"""`UCIFastReader`: a table with one sample a row, such as a spreadsheet exports."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from brainpy.config import Block, Options, Value, option, options
from brainpy.data.minibatch import Minibatch
from brainpy.data.ragged import SparseRows, Stream
from brainpy.data.readers.csv.table import ANY_NUMBER, SAMPLED_LINES, CsvOptions, CsvTable, columns_named, looks_numeric
from brainpy.data.readers.numbers import cast_floats, narrowed, number_fault
from brainpy.data.source import DataSource, SequenceIndex, SourceDefaults, StreamSpec, check_dim, input_blocks
from brainpy.data.text_blocks import shortened
from brainpy.data.vocabulary import Vocabulary, composed
from brainpy.errors import BrainpyError, Note, Span, suggest

_MISSING = {"NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "None", "#N/A", "missing"}
"""Words that stand for a missing value, and so are no sign of a header."""
_GROUPED = r"^[+-]?[1-9][0-9]{0,2}[%s][0-9]{3}$"
"""A number that reads as well with a thousands separator as with a decimal one."""


@options("UCIFastReader")
class UciOptions(Options):
    minibatch_mode: Literal["partial", "full"] = option("partial", help="`full` drops a short last minibatch.")


@options("UCIFastReader input")
class UciStreamOptions(Options):
    file: Path = option(help="The data file; usually given once, in the reader.")
    start: Value | None = option(
        None, inherit=False, help="The first column: its position from 0, or its name (an extension)."
    )
    dim: int | None = option(None, minimum=1, inherit=False, help="How many columns, from `start` on; by default 1.")
    columns: tuple[Value, ...] = option(
        (), inherit=False, extension=True, help="Columns by name or position, in place of `start` and `dim`."
    )
    label_type: Literal["category", "regression", "none"] | None = option(
        None, inherit=False, help="`category` makes a column one-hot, and is implied by the next two options."
    )
    label_dim: int | None = option(None, minimum=1, inherit=False, help="The number of categories.")
    label_mapping_file: Path | None = option(
        None, help="The categories, one a line. Without it they are the numbers from 0 (an extension)."
    )


class UciSource(DataSource):
    def __init__(self, block: Block, dtype: np.dtype, seed: int) -> None:
        self.defaults = SourceDefaults(randomize_auto=True, drop_short=block.read(UciOptions).minibatch_mode == "full")
        self._layout = block.read(CsvOptions)
        self._layout.separator()
        blocks = input_blocks(block, [UciStreamOptions], ["start", "dim", "columns"])
        wrapper = next((name for name in blocks if name.lower() == "input"), None)
        if wrapper and not any(blocks[wrapper].get(key, inherit=False) for key in ("start", "dim", "columns")):
            blocks = input_blocks(blocks[wrapper])
        streams = (_InputColumns(name, each) for name, each in blocks.items())
        self._streams = {stream.name: stream for stream in streams if stream.given.label_type != "none"}
        if not self._streams:
            raise BrainpyError("the reader has no input to read", block.span)
        first, *others = (stream.given for stream in self._streams.values())
        if other := next((given for given in others if given.file != first.file), None):
            raise BrainpyError("all inputs of a UCIFastReader must be in one file", other.span("file"))
        self._file_span = first.span("file")
        self.files = (first.file, *(stream.mapping for stream in self._streams.values() if stream.mapping))
        self._dtype = dtype
        self._table = Minibatch({})

    def streams(self) -> dict[str, StreamSpec]:
        return {name: stream.spec() for name, stream in self._streams.items()}

    def scan(self, names: Collection[str], only_these: bool) -> Iterator[SequenceIndex]:
        csv, streams, numeric = self._open(names, _InputColumns.labels)
        decimal = self._layout.custom_decimal_point or _decimal_sign(csv, numeric)
        keys = np.arange(len(csv), dtype=np.uint64)
        read = {stream.name: stream.read(csv, positions, decimal, self._dtype) for stream, positions in streams.items()}
        self._table = Minibatch(read, keys)
        yield SequenceIndex.of_samples(keys, names)

    @property
    def mapping_files(self) -> dict[Path, Span | None]:
        streams = self._streams.values()
        return {stream.mapping: stream.given.span("label_mapping_file") for stream in streams if stream.mapping}

    def find_labels(self, paths: Collection[Path]) -> dict[Path, Vocabulary]:
        """List what these mapping files should hold: their columns' labels, in the order of first appearance."""
        csv, streams, _ = self._open(self._streams, lambda stream: Vocabulary([]))
        found: dict[Path, list[str]] = {path: [] for path in paths}
        for stream, positions in streams.items():
            if stream.mapping in found:
                cells = csv.column(positions[0])
                labels = cells.unique().to_pylist()
                if unfit := [label for label in labels if not label or "\n" in label]:
                    span = csv.cell_span(cells.index(unfit[0]).as_py(), positions[0])
                    raise BrainpyError("this label is empty or has several lines, so no list can hold it", span)
                found[stream.mapping] += map(composed, labels)
        return {path: Vocabulary(dict.fromkeys(labels)) for path, labels in found.items()}

    def _open(
        self, names: Collection[str], labels_of: Callable[[_InputColumns], Vocabulary]
    ) -> tuple[CsvTable, dict[_InputColumns, Sequence[int]], list[int]]:
        """Read the table and find its header. Return it, each stream's columns, and those that hold numbers."""
        csv = CsvTable(self.files[0], self._file_span, self._layout)
        streams = {self._streams[name]: self._streams[name].positions(csv) for name in names}
        numeric = sorted({at for stream, positions in streams.items() if not stream.category for at in positions})
        categories = {positions[0]: labels_of(stream) for stream, positions in streams.items() if stream.category}
        for cells, span in csv.titles:
            if _has_data(cells, numeric, categories):
                raise BrainpyError("this row could be a title as well as data", span, "skipRows skips a title")
        named, header = any(stream.by_name for stream in streams), self._layout.header
        if named and header is False:
            raise BrainpyError("columns can be chosen by name only if there is a header", self._layout.span("header"))
        csv.header = named or (_has_header(csv, numeric, categories) if header is None else header)
        if not len(csv):
            raise BrainpyError(f"'{csv.path}' is empty: it has a header but no rows", csv.first_span())
        if csv.separator == "," and not self._layout.custom_delimiter and {*numeric, *categories} == {0}:
            _check_comma_separates(csv)
        return csv, streams, numeric

    def take(self, sequences: np.ndarray, sweep: int) -> Minibatch:
        return self._table.select(sequences)


class _InputColumns:
    """One input's columns."""

    def __init__(self, name: str, block: Block) -> None:
        self.name = name
        self.span = block.span
        self.given = given = block.read(UciStreamOptions)
        implied = given.label_dim or block.get("labelMappingFile", inherit=False)
        self.category = given.label_type == "category" or bool(given.label_type is None and implied)
        self.mapping = given.label_mapping_file if self.category else None
        self.width = len(given.columns) or given.dim or 1
        if given.columns and (given.start or given.dim not in (None, self.width)):
            raise BrainpyError("give either columns, or start and dim", given.span("columns"))
        if not (given.columns or given.start or given.dim or given.label_type == "none"):
            raise BrainpyError(f"say which columns '{name}' has, with start and dim or with columns", self.span)
        if self.category and self.width > 1:
            hint = 'several columns of numbers need labelType = "regression"'
            raise BrainpyError(f"a category is one column, but '{name}' has {self.width}", given.span("dim"), hint)
        if self.category and not (self.mapping or given.label_dim):
            raise block.missing("labelMappingFile", "a file that lists the categories, one a line")
        check_dim(max(self.width, given.label_dim or 0), self.span)
        self._wanted = given.columns or ((given.start,) if given.start else ())
        self.by_name = any(_position(value) is None for value in self._wanted)

    def labels(self) -> Vocabulary:
        return Vocabulary.read(self.mapping, self.given.span("label_mapping_file")) if self.mapping else Vocabulary([])

    def spec(self) -> StreamSpec:
        dim = max(self.given.label_dim or 0, len(self.labels())) if self.category else self.width
        first = ", ".join(value.text for value in self._wanted) or "0"
        origin = f"columns {first}" if self.given.columns else f"{self.width} columns from {first}"
        return StreamSpec(dim, self.category, origin, self.span)

    def positions(self, csv: CsvTable) -> Sequence[int]:
        found = [self._find(value, csv) for value in self._wanted] or [0]
        positions = found if self.given.columns else range(found[0], found[0] + self.width)
        if (last := max(*found, positions[-1])) >= len(csv.first_row):
            raise BrainpyError(
                f"'{self.name}' needs column {last}, but '{csv.path}' has only columns 0 to {len(csv.first_row) - 1}",
                self.span,
                f"columns count from 0, and are taken to be separated by {csv.separator_name}",
                [Note("this is its first row", csv.first_span())],
            )
        return positions

    def read(self, csv: CsvTable, positions: Sequence[int], decimal: str, dtype: np.dtype) -> Stream:
        if not self.category:
            return Stream.of_samples(np.array([_numbers(csv, at, decimal, dtype) for at in positions]).T.copy())
        import pyarrow.compute as pc

        cells, labels, dim = csv.column(positions[0]), self.labels(), self.spec().dim
        if self.mapping:
            distinct = cells.dictionary_encode()
            indices = labels.indices(distinct.dictionary.to_pylist())[distinct.indices.to_numpy()]
        else:
            values = cast_floats(pc.replace_substring(cells, decimal, "."))
            indices = np.where((values == np.floor(values)) & (values < dim), values, -1)
        if (indices >= 0).all():
            return Stream.of_samples(SparseRows.one_hot(indices, dim, dtype))
        row = int((indices < 0).argmax())
        cell, span = cells[row].as_py(), csv.cell_span(row, positions[0])
        label = f"the label '{shortened(cell)}' in {_column_name(csv, positions[0])}"
        if self.mapping:
            raise BrainpyError(f"{label} is not in '{self.mapping}'", span, suggest(shortened(cell), labels.words))
        hint = "list the labels in a labelMappingFile, one a line"
        raise BrainpyError(f"{label} is not a number from 0 to {dim - 1}", span, hint)

    @staticmethod
    def _find(wanted: Value, csv: CsvTable) -> int:
        if (position := _position(wanted)) is not None:
            return position
        matches = columns_named(wanted.text, csv.first_row)
        if len(matches) == 1:
            return matches[0]
        message = f"'{csv.path}' has {'several columns' if matches else 'no column'} named '{wanted.text}'"
        hint = "give its position, from 0" if matches else suggest(wanted.text, csv.first_row)
        raise BrainpyError(message, wanted.span, hint, [Note("this is its first row", csv.first_span())])


def _position(column: Value) -> int | None:
    return int(column.text) if re.fullmatch(r"[0-9]{1,18}", column.text) else None


def _column_name(csv: CsvTable, position: int) -> str:
    return f"column '{csv.first_row[position]}'" if csv.header else f"column {position}"


def _decimal_sign(csv: CsvTable, positions: Collection[int]) -> str:
    """Return the sign that these numeric columns use, and fail if it could mark thousands as well."""
    import pyarrow.compute as pc

    doubtful = None
    for sign in ",." if csv.separator == ";" else ",":
        for position in positions if csv.holds(sign) else ():
            cells = csv.column(position)
            marked = cells.filter(pc.match_substring(cells, sign))
            grouped = pc.match_substring_regex(marked, _GROUPED % sign)
            if pc.any(pc.and_not(pc.match_substring_regex(marked, f"^{ANY_NUMBER}$"), grouped)).as_py():
                return sign
            if not doubtful and len(examples := marked.filter(grouped)):
                span = csv.cell_span(cells.index(examples[0]).as_py(), position)
                doubtful = BrainpyError(
                    f"the '{sign}' in {examples[0]} could mark decimals or thousands",
                    span,
                    f'if it marks decimals, add customDecimalPoint = "{sign}"; '
                    "otherwise export numbers without grouping",
                )
    if doubtful:
        raise doubtful
    return "."


def _numbers(csv: CsvTable, position: int, decimal: str, dtype: np.dtype) -> np.ndarray:
    """Return a column as `[rows]` of numbers, or fail at the first cell that is not one."""
    import pyarrow.compute as pc

    cells = spelt = csv.column(position)
    if decimal == ",":
        spelt = pc.replace_substring(pc.replace_substring(cells, ".", "!"), ",", ".")
    values = narrowed(cast_floats(spelt), dtype)
    if not (bad := np.isnan(values)).any():
        return values
    row = int(bad.argmax())
    cell, hint = cells[row].as_py(), None
    fault = number_fault(cell.replace(",", ".") if looks_numeric(cell) else cell, dtype)
    if not cell:
        fault, hint = "the cell is empty", "fill in missing values, or remove their rows"
    elif fault is None:
        fault = f"{cell} does not have the decimal sign '{decimal}' of the other numbers"
        hint = "export numbers with one decimal sign, and without grouping of thousands"
    elif re.fullmatch(r"[+-]?[0-9][0-9.,'\s]+", cell):
        hint = 'export numbers without grouping; if blanks separate columns, add customDelimiter = "space"'
    elif not any(looks_numeric(each) for each in cells[:SAMPLED_LINES].to_pylist()):
        hint = "a column of categories needs an input of its own, with a labelMappingFile"
    elif row == 0 and not (csv.header or looks_numeric(cell)):
        hint = "header = true skips a header, and skipRows other lines above the table"
    raise BrainpyError(f"in {_column_name(csv, position)}, {fault}", csv.cell_span(row, position), hint)


def _has_data(row: list[str], numeric: Sequence[int], categories: dict[int, Vocabulary]) -> bool:
    """Tell whether some column that is read has a number or a known label in this row."""
    cells = dict(enumerate(row))
    return any(re.match(r"[+-]?[.,]?[0-9]+([.,eE]|$)|(?i:nan|inf)$", cells.get(at, "")) for at in numeric) or any(
        cells.get(at, "") in labels if labels else looks_numeric(cells.get(at, "")) for at, labels in categories.items()
    )


def _has_header(csv: CsvTable, numeric: Sequence[int], categories: dict[int, Vocabulary]) -> bool:
    """Take the first row for a header if no column that is read has data in it. Fail if the row looks like both."""
    row = csv.first_row
    names = [bool(re.match(r"\W*[^\W0-9]", cell)) and cell not in _MISSING for cell in row]
    above_numbers = [at for at, below in enumerate(csv.row(1)) if looks_numeric(below)]
    titled = any(names[at] for at in above_numbers)
    if has_data := _has_data(row, numeric, categories):
        numbers = [cell for cell in row if looks_numeric(cell)]
        counting = len(numbers) > 2 and numbers == [str(number) for number in range(len(numbers))]
        doubtful = (counting or titled) and all(looks_numeric(row[at]) for at in numeric)
    else:
        like_label = any(not names[at] or row[at].lower() in map(str.lower, categories[at].words) for at in categories)
        doubtful = (
            any(looks_numeric(row[at]) for at in above_numbers)
            or (bool(numeric) and not any(names[at] for at in numeric))
            or (like_label and not titled)
        )
    if doubtful:
        hint = "say which, with header = true or header = false in the reader"
        raise BrainpyError("this row could be a header as well as data", csv.first_span(), hint)
    return not has_data


def _check_comma_separates(csv: CsvTable) -> None:
    """Refuse two columns of whole numbers, of which only the first is read: they may be one with decimal commas."""
    import pyarrow.compute as pc

    whole = (pc.all(pc.match_substring_regex(csv.column(at), r"^[+-]?[0-9]+$")).as_py() for at in (0, 1))
    if len(csv.first_row) == 2 and not csv.header and all(whole):
        hint = 'say which, with customDelimiter = "," or customDecimalPoint = ","'
        raise BrainpyError("the comma could separate columns as well as mark decimals", csv.cell_span(0, 0), hint)
