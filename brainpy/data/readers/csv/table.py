"""A delimited text file as columns of cells. This finds its separator and its rows, and Arrow parses them."""

import io
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from brainpy.config import Options, option, options
from brainpy.data.readers.numbers import NUMBER
from brainpy.data.text_blocks import read_whole
from brainpy.data.vocabulary import composed
from brainpy.errors import BrainpyError, Span

if TYPE_CHECKING:
    import pyarrow

BLANKS = " "
"""The separator that stands for any run of spaces and tabs."""
SAMPLED_LINES = 50
"""How many lines decide the separator and the title."""
MIN_BLOCK_BYTES = 4 << 20
"""Arrow parses blocks in parallel. A row must fit in one."""
ANY_NUMBER = NUMBER.replace(r"\.", "[.,]")
"""A number with either decimal sign."""

_COMMENT = r"[ \t]*#[ \t#]"
"""A `#` followed by anything else is data, such as the header `#id` or a spreadsheet's `#N/A`."""
_SPELT_OUT = {"\\t": "\t", "tab": "\t", "space": BLANKS}
_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", BLANKS: "blanks"}


@options("Tables")
class CsvOptions(Options):
    custom_delimiter: str | None = option(
        None, help='What separates columns: a character, "tab" or "space". Otherwise the file shows it.'
    )
    custom_decimal_point: Literal[".", ",", ""] = option("", help="The decimal sign. Otherwise the file shows it.")
    header: bool | None = option(
        None, extension=True, help="Whether the first row names the columns. Otherwise it does if it has no data."
    )
    skip_rows: int = option(0, minimum=0, extension=True, help="Lines to skip at the top of the file.")
    comments: bool | None = option(
        None, extension=True, help="Whether `# ` starts a comment. Otherwise it does, unless the line could be a row."
    )

    def separator(self) -> str | None:
        given = self.custom_delimiter or ""
        separator = _SPELT_OUT.get(given.lower(), given)
        if not re.fullmatch(r"[\t !#-*,/:-@\[-`{-~]?", separator):
            raise self.origins["custom_delimiter"].mistake('a character such as ";", or "tab" or "space"')
        return separator or None


def looks_numeric(cell: str) -> bool:
    return re.fullmatch(ANY_NUMBER, cell) is not None


def folded_name(name: str) -> str:
    """Return what the spellings of a column's name share."""
    return composed(" ".join(name.split())).casefold()


def columns_named(name: str, names: Sequence[str]) -> list[int]:
    """Return the positions of a name. Letter case and blanks count only where they tell two columns apart."""
    for spelling in (composed, folded_name):
        if found := [position for position, each in enumerate(names) if spelling(each) == spelling(name)]:
            return found
    return []


class CsvPiece(NamedTuple):
    """Whole lines of a table that is read bit by bit."""

    text: str
    first_line: int
    more: bool
    """Whether further lines may close a quote that these leave open."""
    repeats_first_row: bool
    """Whether they begin with a copy of the table's first row, as all pieces do but the first."""


class CsvTable:
    """The cells of a file, without its title, empty rows and comments. Row 0 is a header if the caller says so.

    `names` are columns that the header is expected to have. A `piece` is read in place of the file. Since its rows
    are to be written back, those with only empty cells count too.
    """

    def __init__(
        self,
        path: Path,
        span: Span | None,
        given: CsvOptions,
        names: Collection[str] = (),
        piece: CsvPiece | None = None,
    ) -> None:
        self.path = path
        self.header = False
        self._given = given
        if path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods", ".numbers"):
            raise BrainpyError(f"'{path}' is a spreadsheet's own file", span, "export it as CSV in UTF-8")
        text = piece.text if piece else read_whole(path, span).decoded()
        self._text = text = f"\n{text}\n"  # Every line lies between two line ends.
        self._first_line = piece.first_line if piece else 1
        self._start = sum(len(line[0]) for line in islice(re.finditer(r".*\n", text), 1 + given.skip_rows))
        separator = given.separator()
        if declared := re.compile(r"\s*sep=(.)\n").match(text, self._start):  # Excel's way to name the separator.
            separator, self._start = separator or declared[1], declared.end()
        sample = list(islice(re.compile(rf"(?m)^(?!{_COMMENT}).*\S.*").finditer(text, self._start), SAMPLED_LINES))
        if sample and re.match(r"\s*[0-9]*\s*\|[^|\s]+\s", sample[0][0]) and separator != "|":
            hint = 'use readerType = "CNTKTextFormatReader"'
            raise BrainpyError(f"'{path}' looks like CTF, not like a table", self._span(*sample[0].span()), hint)
        lines = [line[0] for line in sample]
        wanted = set() if given.header is False else set(map(folded_name, filter(None, names)))
        self.separator = (
            separator or _header_separator(lines, wanted) or _guess_separator(lines, given.custom_decimal_point)
        )
        self.separator_name = _NAMES.get(self.separator, f"'{self.separator}'")
        self._compile_patterns(keep_empty=piece is not None)
        self.rest = self._cut_open_row() if piece and piece.more and '"' in text else ""
        """The end of a piece, if a row begins there that goes on in the next."""
        self.titles = [] if (piece and piece.repeats_first_row) or self._find_header(wanted) else self._skip_titles()
        """The cells and the place of each title line."""
        self.first_row = self.row(0)
        if not self.first_row:
            raise BrainpyError(f"'{path}' is empty: it has no rows", span)
        self._columns = self._read_columns()

    def __len__(self) -> int:
        return len(self._columns[0]) - self.header

    def row(self, number: int) -> list[str]:
        """Return the cells of one of the first rows, counting the header, or none past the end."""
        return next((self._texts(row) for row in islice(self._rows(), number, None)), [])

    def first_span(self) -> Span:
        """Return where the first row lies in the file, whether or not it is a header."""
        return self._span_of(next(self._rows()))

    def cell_span(self, row: int, position: int) -> Span:
        """Return where a cell lies in the file. Rows count from 0, below any header."""
        found = next(islice(self._rows(), row + self.header, None))
        return self._span_of(list(self._cell.finditer(self._text, *found.span()))[position])

    def column(self, position: int) -> pyarrow.Array:
        """Return its cells below the header, without blanks around them."""
        import pyarrow as pa
        import pyarrow.compute as pc

        cells = pc.utf8_trim_whitespace(self._columns[position]).cast(pa.large_string())
        return pa.concat_arrays(cells.chunks)[int(self.header) :]

    def lines(self) -> pyarrow.Array:
        """Return each row as the file has it, the header included."""
        import pyarrow as pa

        lines = _split_lines(self._body(self._gaps))
        if len(lines) == len(self._columns[0]):
            return lines
        return pa.array([row[0][:-1] for row in self._rows()], pa.large_string())

    def holds(self, sign: str) -> bool:
        """Tell whether a cell could have this character. Only a quoted one can have the separator."""
        return ('"' if sign == self.separator else sign) in self._text

    def _compile_patterns(self, keep_empty: bool) -> None:
        """Describe rows as Arrow reads them, except that a quote over several lines must end with its cell."""
        between = re.escape(self.separator)
        rest, pad = rf"[^{between}\n]*+", " *+" if self.separator == "\t" else r"[ \t]*+"
        cell = rf'(?:"(?:[^"\n]++|"")*+"{rest}|"(?:[^"]++|"")*+"{pad}(?=[{between}\n]|\Z)|(?!"){rest})'
        row = rf'(?:[^"\n]*+|{cell}(?:{between}{cell})*+)\n'
        empty = rf'[^\S\n]*+\n|(?:(?:"")?{pad}{between})++(?:"")?{pad}\n'
        empty = rf"[^\S\n{between}]*+\n" if keep_empty else empty
        self._cell = re.compile(rf"(?<=[\n{between}]){cell}")
        if self.separator == BLANKS:
            self._cell, row, empty = re.compile(r"\S+"), r".*\n", r"[^\S\n]*+\n"
        skipped = empty if self._given.comments is False else rf"{empty}|{_COMMENT}.*\n"
        self._row = re.compile(rf"(?!{skipped}){row}")
        self._any_row, self._skipped = re.compile(row), re.compile(skipped)
        self._next_skipped = re.compile(rf'\n(?=[\s#"{between}])(?=({skipped}))')

    def _cut_open_row(self) -> str:
        """Remove and return the text from the first row whose quote is not closed."""
        whole = re.compile(rf"(?:{self._skipped.pattern}|{self._any_row.pattern})*+").match(self._text, self._start)
        assert whole
        self._text, rest = self._text[: whole.end()], self._text[whole.end() : -1]
        return rest

    def _matches(self, rows: re.Pattern[str]) -> Iterator[re.Match[str]]:
        """Step through the text with a pattern for rows, and yield its matches and those of the lines in between."""
        at = self._start
        while at < len(self._text):
            if not (found := rows.match(self._text, at) or self._skipped.match(self._text, at)):
                hint = 'close the quote; a cell with a quote of its own is written as in "5"" disk"'
                raise BrainpyError("a quote in this row is not closed where its cell ends", self._span(at), hint)
            yield found
            at = found.end()

    def _rows(self) -> Iterator[re.Match[str]]:
        """Yield the rows one by one, which is slow: for the first ones, and for messages."""
        return (found for found in self._matches(self._row) if found.re is self._row)

    def _read_columns(self) -> list[pyarrow.ChunkedArray]:
        """Parse the rows. Mostly each is one line, and only otherwise do the quotes need the slow scan."""
        gaps = [found.span(1) for found in self._next_skipped.finditer(self._text, self._start - 1)]
        columns = self._parse(gaps)
        ends_well = self._any_row.match(self._text, self._text.rstrip().rfind("\n") + 1)
        if not (ends_well and columns) or len(columns[0]) != self._text.count("\n", self._start) - len(gaps):
            runs = re.compile(rf"(?:{self._row.pattern})++")
            unquoted = [found.span() for found in self._matches(runs) if found.re is self._skipped]
            gaps, columns = unquoted, columns if unquoted == gaps else self._parse(unquoted)
        for start, end in gaps if self._given.comments is None else ():
            if "#" in self._text[start:end] and self._could_be_row(start):
                hint = "say which, with comments = true or comments = false in the reader"
                raise BrainpyError("this line could be a comment as well as a row", self._span(start), hint)
        if not columns:
            raise self._ragged()
        self._gaps = gaps
        return columns

    def _could_be_row(self, at: int) -> bool:
        """Tell whether a comment has the table's width, and either a number or separators below the first row."""
        cells = self._texts(row) if (row := self._any_row.match(self._text, at)) else []
        separated = self.separator != BLANKS and len(cells) > 1 and at > next(self._rows()).start()
        return len(cells) == len(self.first_row) and (separated or any(map(looks_numeric, cells)))

    def _texts(self, row: re.Match[str]) -> list[str]:
        cells = (cell[0] for cell in self._cell.finditer(self._text, row.start(), row.end() - 1))
        quoted = self.separator != BLANKS
        return [(re.sub(r'"(")?', r"\1", cell[1:]) if quoted and cell[:1] == '"' else cell).strip() for cell in cells]

    def _span_of(self, found: re.Match[str]) -> Span:
        return self._span(found.end() - len(found[0].lstrip(" \t")), found.end())

    def _span(self, start: int, end: int | None = None) -> Span:
        first, last = self._text.rfind("\n", 0, start) + 1, self._text.index("\n", start)
        number = self._text.count("\n", 0, start) + self._first_line - 1
        return Span(str(self.path), number, start - first + 1, self._text[first:last], min(last, end or last) - start)

    def _find_header(self, wanted: set[str]) -> bool:
        """Skip to the first row with a wanted name, unless a row above it is too full for a title."""
        fullest = 0
        for row in islice(self._rows(), SAMPLED_LINES if wanted else 0):
            cells = self._texts(row)
            filled = len(cells) - cells.count("")
            if wanted.intersection(map(folded_name, cells)) and (filled > 1 or not cells[0]):
                self._start = row.start() if 2 * fullest <= filled else self._start
                return 2 * fullest <= filled
            fullest = max(fullest, filled)
        return False

    def _skip_titles(self) -> list[tuple[list[str], Span]]:
        """Skip the lines with a single cell of text that stand above a table of several columns."""
        titles: list[tuple[list[str], Span]] = []
        for row in islice(self._rows(), SAMPLED_LINES):
            cells = self._texts(row)
            if len(filled := [cell for cell in cells if cell]) > 1:
                self._start = row.start() if titles else self._start
                return titles
            if any(map(looks_numeric, filled)):
                break
            titles.append((cells, self._span(row.start())))
        return []

    def _body(self, gaps: list[tuple[int, int]]) -> str:
        bounds = [self._start, *chain.from_iterable(gaps), len(self._text)]
        return "".join(self._text[start:end] for start, end in zip(bounds[::2], bounds[1::2]))

    def _parse(self, gaps: list[tuple[int, int]]) -> list[pyarrow.ChunkedArray]:
        """Return the columns of the text outside the gaps, or none if its rows differ in length."""
        import pyarrow as pa
        import pyarrow.compute as pc
        from pyarrow import csv

        body, width = self._body(gaps), len(self.first_row)
        if self.separator == BLANKS:  # Arrow's CSV reader cannot take a run of blanks as one separator.
            rows = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(_split_lines(body)))
            if not pc.all(pc.equal(pc.list_value_length(rows), width)).as_py():
                return []
            cells = rows.flatten()
            return [pa.chunked_array([cells.take(np.arange(first, len(cells), width))]) for first in range(width)]
        names = [str(number) for number in range(width)]
        try:
            table = csv.read_csv(
                io.BytesIO(body.encode()),
                csv.ReadOptions(column_names=names, block_size=min(max(MIN_BLOCK_BYTES, width << 10), 1 << 30)),
                csv.ParseOptions(delimiter=self.separator, newlines_in_values='"' in body),
                csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            return []
        return list(table.columns)

    def _ragged(self) -> BrainpyError:
        hint = (
            f"columns are taken to be separated by {self.separator_name} (customDelimiter says otherwise), "
            "and skipRows skips lines above the table"
        )
        for row in self._rows():
            if (count := len(self._texts(row))) != len(self.first_row):
                message = f"this row has {count} columns, but the first has {len(self.first_row)}"
                return BrainpyError(message, self._span(row.start()), hint)
        return BrainpyError(
            f"cannot read '{self.path}' as a table; is a row longer than 4 MiB?", self.first_span(), hint
        )


def _split_lines(text: str) -> pyarrow.Array:
    import pyarrow as pa
    import pyarrow.compute as pc

    return pc.split_pattern(pa.array([text[:-1]], pa.large_string()), "\n").flatten()


def _header_separator(lines: list[str], wanted: set[str]) -> str | None:
    """Return the separator that cuts a wanted name out of some line, and that line into the most cells."""
    if not (wanted and lines):
        return None
    cuts = ((sign, [folded_name(cell.strip(' "')) for cell in line.split(sign)]) for line in lines for sign in ",;\t|")
    if found := [(len(cells), sign) for sign, cells in cuts if len(cells) > 1 and wanted.intersection(cells)]:
        return max(found)[1]
    # A single column has no separator, and its cells may have blanks.
    is_single = not re.search("[,;\t]", re.sub(r'"[^"]*"', "", "".join(lines)))
    return "," if is_single and folded_name(lines[0].strip(' "')) in wanted else None


def _guess_separator(lines: list[str], decimal: str) -> str:
    """Return the likeliest of the separators that at least half of the lines have outside quotes."""
    bare = re.sub(r'(?<![^,;\s])"(?:[^"]|"")*"', "text", "\n".join(lines)).split("\n")

    def common(pattern: str) -> bool:
        return 2 * sum(re.search(pattern, line) is not None for line in bare) >= len(bare)

    if common(";"):
        return ";"
    if common(r"[^,\s] *\t"):  # After a comma, a tab is padding.
        # Tabs that are mixed with spaces, or that vary in number to line up columns, are blanks like any other.
        lined_up = len({line.count("\t") for line in bare}) > 1 and len({len(line.split()) for line in bare}) == 1
        mixed = any(re.search(rf"(^|\t) *{ANY_NUMBER} +{ANY_NUMBER}( |\t|$)", line) for line in bare)
        return BLANKS if lined_up or mixed else "\t"
    return "," if decimal != "," and common(",") else BLANKS
