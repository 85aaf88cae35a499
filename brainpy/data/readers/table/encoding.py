"""How each column becomes inputs of the network. Rows are kept as a few codes a column, and expanded on demand."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from brainpy import log
from brainpy.data.preprocessing import Preprocessing
from brainpy.data.ragged import SparseRows, offsets_of, positions
from brainpy.data.readers.table.cells import CellParser, ParsedColumn, category_key, distinct
from brainpy.data.readers.table.frames import Frame, as_text
from brainpy.data.text_blocks import shortened
from brainpy.data.vocabulary import UNKNOWN, Vocabulary
from brainpy.errors import BrainpyError

FEATURES, LABELS = "features", "labels"
MAX_DEVIATIONS = 5.0
"""A standardised value is cut off here, so that no outlier swamps the other inputs."""
MISSING_CATEGORY = ""
MAX_CLASSES_SHOWN = 10


@dataclass(frozen=True)
class ColumnEncoding:
    """What was fitted on one column. Model files store these fields by name."""

    name: str
    kind: Literal["numbers", "dates", "categories"]
    categories: list[str] = field(default_factory=list)
    median: float = 0.0
    mean: float = 0.0
    deviation: float = 1.0
    edges: list[float] = field(default_factory=list)
    """The ends of the bins, ascending."""
    frequent: list[float] = field(default_factory=list)
    """The values that are categories as well, ascending."""
    flags_missing: bool = False
    allows_strays: bool = False
    """Whether training had cells of another kind, which count as missing."""
    style: str = ""
    """The training file's decimal sign, or the order in its dates."""

    @property
    def bins(self) -> int:
        return max(0, len(self.edges) - 1)

    @property
    def slots(self) -> int:
        """The size of its one-hot part, whose first slot stands for all that has no other."""
        named = len(self.categories) + len(self.frequent) + self.flags_missing
        return named + 1 if named else 0

    @property
    def size(self) -> int:
        return (self.kind != "categories") + self.bins + self.slots


class EncodedRows(NamedTuple):
    standardised: np.ndarray
    """`[rows, numeric columns]`."""
    places: np.ndarray
    """`[rows, numeric columns]`: how many bins lie below each value, with a fraction for the one that it is in."""
    slots: np.ndarray
    """`[rows, one-hot parts]`: the slot that is 1 in each."""

    def select(self, rows: np.ndarray | slice) -> EncodedRows:
        return EncodedRows(*(array[rows] for array in self))


class CellCounts:
    """Counts, by column, the cells that could not be read as they stood."""

    def __init__(self) -> None:
        self.missing, self.unknown = Counter[str](), Counter[str]()
        self.strays: dict[str, BrainpyError] = {}

    def report(self, origin: str) -> None:
        for counts, one, many in (
            (+self.missing, "missing cell, imputed", "missing cells, imputed"),
            (+self.unknown, "rare or unseen category", "rare or unseen categories"),
        ):
            if counts:
                listed = ", ".join(f"{name} {count}" for name, count in counts.items())
                log.info(f"{origin} has {counts.total()} {one if counts.total() == 1 else many}: {listed}.")
        for stray in self.strays.values():
            log.warn(stray.message, stray.span, stray.hint)


class TableEncoding:
    """Turns a table's rows into `features`: all standardised values, then all bins, then all one-hot parts."""

    def __init__(self, preprocessing: Preprocessing, parser: CellParser, dtype: np.dtype) -> None:
        state = preprocessing.state
        self.columns = [ColumnEncoding(**column) for column in state["columns"]]
        self.names = [column.name for column in self.columns]
        self.target: str = state["target"]
        self.classes = preprocessing.vocabularies.get(LABELS, [])
        self.size = preprocessing.shapes[FEATURES][0]
        self._parser, self._dtype, self._separator = parser, dtype, state["separator"]
        self._all_names: list[str] = state["names"]
        self._target_style: str = state["target_style"]
        self._bins = np.array([column.bins for column in self.columns if column.kind != "categories"], int)
        self._bin_numbers = positions(self._bins)[1].astype(dtype)
        one_hot = [column for column in self.columns if column.slots]
        self._slot_starts = len(self._bins) + self._bins.sum() + offsets_of(np.array([c.slots for c in one_hot], int))
        self.is_category = np.array([column.kind == "categories" for column in one_hot], bool)
        """`[one-hot parts]`."""
        self._vocabularies = {column.name: Vocabulary(map(category_key, column.categories)) for column in one_hot}

    def name_columns(self, frame: Frame) -> None:
        """Give a file without a header the training file's columns, or those beside the target."""
        if frame.has_header:
            return
        names = [name for name in self._all_names if name != self.target or len(frame.names) >= len(self._all_names)]
        if len(names) != len(frame.names):
            message = f"this row has {len(frame.names)} columns, but the training file had {len(self._all_names)}"
            raise BrainpyError(message, frame.header_span(), "without a header, only the target may be left out")
        frame.names = names

    def encode(self, frame: Frame, counts: CellCounts, allow_strays: bool = False) -> EncodedRows:
        numbers: list[np.ndarray] = []
        places: list[np.ndarray] = []
        slots: list[np.ndarray] = []
        for column in self.columns:
            position = frame.require(column.name, others=[*self.names, self.target])
            if column.kind == "categories":
                slots.append(self._categories(frame.cells(position), column, counts))
                continue
            values = self._numbers(frame, position, column, counts, allow_strays)
            missing = np.isnan(values)
            counts.missing[column.name] += int(missing.sum())
            values = np.where(missing, column.median, values)
            with np.errstate(over="ignore"):
                numbers.append(np.clip((values - column.mean) / column.deviation, -MAX_DEVIATIONS, MAX_DEVIATIONS))
            places.append(np.interp(values, column.edges or [0], np.arange(column.bins + 1)))
            if column.slots:
                slots.append(
                    np.where(missing, column.flags_missing * (column.slots - 1), _matches(values, column.frequent))
                )
        arrays = ((numbers, self._dtype), (places, self._dtype), (slots, np.dtype(np.int32)))
        return EncodedRows(
            *(np.array(parts, dtype).reshape(len(parts), len(frame)).T.copy() for parts, dtype in arrays)
        )

    def features(self, rows: EncodedRows) -> np.ndarray:
        """Return `[rows, size]`. A bin is 1 below the value, 0 above it, and rises linearly where it holds it."""
        result = np.zeros((len(rows.slots), self.size), self._dtype)
        result[:, : len(self._bins)] = rows.standardised
        bins = np.repeat(rows.places, self._bins, axis=1)
        bins -= self._bin_numbers
        np.clip(bins, 0, 1, out=result[:, len(self._bins) : self._slot_starts[0]])
        np.put_along_axis(result, rows.slots + self._slot_starts[:-1], 1, axis=1)
        return result

    def targets(self, frame: Frame, position: int) -> np.ndarray:
        """Return `[rows]` of numbers, or of class indices with -1 for an unseen class. A missing target is NaN."""
        if not self.classes:
            parsed = self._parser.numbers(frame, position, self._usual(frame, self._target_style))
            too_large = np.abs(parsed.values) > np.finfo(self._dtype).max
            if (parsed.strays | too_large).any():
                raise stray_error(frame, position, parsed._replace(strays=parsed.strays | too_large), "numbers")
            return parsed.values
        texts, indices = distinct(frame.cells(position))
        classes = Vocabulary(category_key(name, is_class=True) for name in self.classes)
        found = classes.indices(category_key(text, is_class=True) for text in texts.to_pylist())
        return np.where(self._parser.is_missing(texts), np.nan, found)[indices]

    def labels(self, targets: np.ndarray) -> np.ndarray | SparseRows:
        """Return `[rows, 1]` of numbers, or one-hot classes. An unseen class is all zeros."""
        if not self.classes:
            return targets[:, None].astype(self._dtype)
        return SparseRows.one_hot(targets, len(self.classes), self._dtype, known=targets != UNKNOWN)

    def _usual(self, frame: Frame, decimal_sign: str) -> str:
        """Return the training file's decimal sign, if this table is written like that one."""
        return decimal_sign if frame.separator == self._separator else ""

    def _categories(self, cells: pa.Array, column: ColumnEncoding, counts: CellCounts) -> np.ndarray:
        texts, indices = distinct(cells)
        missing = self._parser.is_missing(texts)
        keys = (MISSING_CATEGORY if gone else category_key(text) for text, gone in zip(texts.to_pylist(), missing))
        found = self._vocabularies[column.name].indices(keys)
        counts.missing[column.name] += int(missing[indices].sum())
        counts.unknown[column.name] += int(((found == UNKNOWN) & ~missing)[indices].sum())
        return (found + 1)[indices]

    def _numbers(
        self, frame: Frame, position: int, column: ColumnEncoding, counts: CellCounts, allow_strays: bool
    ) -> np.ndarray:
        if column.kind == "dates":
            parsed = self._parser.dates(frame, position, column.style)
        else:
            parsed = self._parser.numbers(frame, position, self._usual(frame, column.style))
        if parsed.strays.any() and column.name not in counts.strays:
            error = stray_error(frame, position, parsed, column.kind)
            if not (column.allows_strays or allow_strays):
                raise error
            hint = (
                "correct such cells, or list the column under categorical; `missing` lists what marks a missing value"
            )
            counts.strays[column.name] = BrainpyError(f"{error.message}; such cells count as missing", error.span, hint)
        return parsed.values


def stray_error(frame: Frame, position: int, parsed: ParsedColumn, kind: str) -> BrainpyError:
    row = int(parsed.strays.argmax())
    message = f"in column '{frame.names[position]}', '{shown_cell(frame, row, position)}' is not a {kind[:-1]}"
    return frame.error(message, row, position, "correct the cell, or leave it empty if its value is missing")


def shown_cell(frame: Frame, row: int, position: int) -> str:
    return shortened(as_text(frame.cells(position)[row : row + 1])[0].as_py())


def shown_classes(classes: list[str]) -> str:
    return ", ".join(classes[:MAX_CLASSES_SHOWN]) + (", ..." if len(classes) > MAX_CLASSES_SHOWN else "")


def _matches(values: np.ndarray, frequent: list[float]) -> np.ndarray:
    """Return each value's place in `frequent` from 1, or 0. Single precision hides how a file has rounded them."""
    with np.errstate(over="ignore"):
        values, listed = values.astype(np.float32), np.array([*frequent, np.nan], np.float32)
    places = np.searchsorted(listed, values)
    return np.where(listed[places] == values, places + 1, 0)
