"""Deciding from the training rows what each column is, and fitting its encoding."""

import math
import re
from collections import Counter
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from brainpy import log
from brainpy.data.holdout import HoldoutOptions
from brainpy.data.readers.csv.table import looks_numeric
from brainpy.data.readers.table.cells import CellParser, ParsedColumn, category_key, distinct
from brainpy.data.readers.table.encoding import MISSING_CATEGORY, ColumnEncoding, shown_cell, shown_classes, stray_error
from brainpy.data.readers.table.frames import Frame
from brainpy.data.readers.table.options import ColumnOptions
from brainpy.data.vocabulary import Vocabulary
from brainpy.errors import BrainpyError

MAX_STRAY_SHARE = 0.1
"""A column is numeric if no more of its cells are something else."""
MAX_STRAY_WORDS = 3
"""It is also numeric if it has many distinct numbers, and only so many words such as `refused`."""
FEW_VALUES = 20
"""Up to so many distinct numbers may as well be classes, or categories beside words such as `3+`."""
MIN_COVERED_SHARE = 0.2
"""A column is free text or ids if the categories that it would keep cover less of it."""
MIN_ROWS_TO_DOUBT = 50
"""In fewer rows, cells that all differ are no sign of anything."""
MAX_DEFAULT_BINS = 64
MAX_DEFAULT_BINS_IN_ALL = 2048
"""Keeps a table of very many columns, such as pixels, from becoming a far larger input."""
ROWS_PER_BIN = 400
"""With fewer, the bins of a small table were found to fit more noise than shape."""
MIN_FREQUENT_COUNT = 10
"""A value that is rarer tells too little about the target to be a category."""
TAIL_SHARE = 0.01
"""The mean and deviation take the values in each tail for the tail's inner end."""

_CODE_NAME = re.compile(r"(^| )(zip|zipcode|postcode|postal)( |$)|(^| )(id|code)$|^unnamed:? \d+$|^index level \d+$")


class ColumnFitter:
    """Fits on the rows that have a target and that are not held out."""

    def __init__(self, frame: Frame, given: ColumnOptions, parser: CellParser, holdout: HoldoutOptions) -> None:
        self._frame, self._given, self._parser = frame, given, parser
        self._target = frame.require(given.target.text, given.target.span) if given.target else None
        self._declared: dict[int, str] = {} if self._target is None else {self._target: "target"}
        for kind in ("numeric", "categorical", "ignore"):
            for name in filter(lambda name: name.text, getattr(given, kind)):
                if (other := self._declared.setdefault(frame.require(name.text, name.span), kind)) != kind:
                    raise BrainpyError(f"the column '{name.text}' is named under both {other} and {kind}", name.span)
        self._rows = np.arange(len(frame))
        self._numeric_target: ParsedColumn | None = None
        if self._target is not None:
            texts, indices = distinct(frame.cells(self._target))
            self._rows = np.flatnonzero(~parser.is_missing(texts)[indices])
            if given.task != "classification":
                self._choose_task(self._target)
        if self._target is None or self._numeric_target:
            self._rows = self._rows[~holdout.holds_out(np.arange(len(self._rows)))]
        else:
            keys = [category_key(text, is_class=True) for text in texts.to_pylist()]
            classes = Vocabulary(dict.fromkeys(keys)).indices(keys)[indices[self._rows]]
            self._rows = self._rows[~holdout.holds_out_by_class(classes)]
        if not len(self._rows):
            raise BrainpyError(f"{frame.origin} has no rows to train on", given.span("target"), "check the target")
        self._default_bins = min(
            MAX_DEFAULT_BINS, len(self._rows) // ROWS_PER_BIN, MAX_DEFAULT_BINS_IN_ALL // len(frame.names)
        )

    def fit(self) -> tuple[dict[str, Any], list[str], int]:
        """Log what becomes of each column. Return the state for the model, the classes, and the number of features."""
        frame, columns, notes = self._frame, [], []
        classes = [] if self._target is None or self._numeric_target else self._classes(self._target)
        for position, name in enumerate(frame.names):
            fitted = self._declared.get(position)
            if fitted == "target":
                listed = f"{len(classes)} classes: {shown_classes(classes)}"
                notes.append(f"the target, {listed if classes else 'a number'}")
            elif isinstance(column := "as listed" if fitted == "ignore" else self._column(position, name), str):
                notes.append(f"left out: {column}")
            else:
                columns.append(column)
                notes.append(_describe(column))
        size, width = sum(column.size for column in columns), max(map(len, frame.names))
        log.info(f"Fitted on {len(self._rows)} rows of {frame.origin}, the columns make {size} features:")
        for name, note in zip(frame.names, notes):
            log.info(f"  {name:<{width}}  {note}")
        if not columns:
            hint = "numeric = ... and categorical = ... in the reader keep columns that would be left out"
            raise BrainpyError(f"{frame.origin} has no column to learn from", self._given.block_span, hint)
        state = {
            "columns": list(map(asdict, columns)),
            "target": "" if self._target is None else frame.names[self._target],
            "target_style": self._numeric_target.style if self._numeric_target else "",
            "separator": frame.separator,
            "names": frame.names,
        }
        return state, classes, size

    def _choose_task(self, target: int) -> None:
        """Take the target for a number if that is asked, or if it has fractions or many distinct numbers."""
        parsed = self._parser.numbers(self._frame, target)
        values = np.unique(parsed.values[~np.isnan(parsed.values)])
        numeric = len(values) > FEW_VALUES or (len(values) > 2 and (values % 1).any())
        if self._given.task or (numeric and parsed.strays.mean() <= MAX_STRAY_SHARE):
            if parsed.strays.any():
                raise stray_error(self._frame, target, parsed, "numbers")
            self._numeric_target, self._rows = parsed, np.flatnonzero(~np.isnan(parsed.values))

    def _classes(self, target: int) -> list[str]:
        """List them in ascending order, so that of two the second is `1`, `true` or `yes`."""
        counts, span = self._counts(target, is_class=True), self._given.span("target")
        about = f"the target '{self._frame.names[target]}' has"
        if len(counts) < 2:
            raise BrainpyError(f"{about} only the class '{next(iter(counts))}' in the training rows", span)
        if len(counts) > max(MIN_ROWS_TO_DOUBT, len(self._rows) // 2):
            message = f"{about} {len(counts)} classes in {len(self._rows)} rows, which is too many to learn"
            raise BrainpyError(message, span, 'check its name; a number to predict needs task = "regression"')
        if all(map(looks_numeric, counts)):
            return sorted(counts, key=lambda name: float(name.replace(",", ".")))
        return sorted(counts, key=lambda name: (name.casefold(), name))

    def _counts(self, position: int, is_class: bool = False) -> Counter[str]:
        """Count the categories, each under its commonest spelling."""
        texts, indices = distinct(self._frame.cells(position).take(self._rows))
        spellings = Counter(dict(zip(texts.to_pylist(), np.bincount(indices).tolist())))
        markers = set(texts.filter(self._parser.is_missing(texts)).to_pylist())
        names: dict[str, str] = {}
        counts = Counter[str]()
        for text, count in spellings.most_common():
            text = MISSING_CATEGORY if text in markers else text
            counts[names.setdefault(category_key(text, is_class), text)] += count
        return counts

    def _column(self, position: int, name: str) -> ColumnEncoding | str:
        """Fit one column, or say why it is left out."""
        declared = self._declared.get(position)
        if declared == "categorical":
            return self._categories(position, name, declared=True)
        numbers = self._parser.numbers(self._frame, position)
        if declared and numbers.strays.any():
            raise stray_error(self._frame, position, numbers, "numbers")
        if declared or self._is_mostly(numbers, position):
            if not declared and (ids := self._codes(numbers, position, name)):
                return ids
            return self._numbers(numbers, name, "numbers") or self._categories(position, name)
        if self._is_mostly(dates := self._parser.dates(self._frame, position), position):
            return self._numbers(dates, name, "dates") or self._categories(position, name)
        return self._categories(position, name)

    def _is_mostly(self, parsed: ParsedColumn, position: int) -> bool:
        values, strays = parsed.values[self._rows], self._rows[parsed.strays[self._rows]]
        values = values[~np.isnan(values)]
        if not len(strays) or len(np.unique(values)) <= FEW_VALUES:
            return len(values) > 0 and not len(strays)
        words = pc.count_distinct(self._frame.cells(position).take(strays)).as_py()
        return words <= MAX_STRAY_WORDS or len(strays) <= MAX_STRAY_SHARE * (len(values) + len(strays))

    def _codes(self, parsed: ParsedColumn, position: int, name: str) -> ColumnEncoding | str | None:
        """Fit whole numbers that name things and measure nothing; return None for others."""
        values = parsed.values[self._rows]
        if (values[~np.isnan(values)] % 1).any():
            return None
        # Drawn from so narrow a range, measurements would all differ with a chance below e^-20.
        narrow = len(values) >= MIN_ROWS_TO_DOUBT and np.ptp(values) < len(values) ** 2 / 40
        if narrow and len(np.unique(values)) == len(values):
            return "row numbers or ids"
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\s_.-]+", " ", name).strip().lower()
        texts = distinct(self._frame.cells(position).take(self._rows))[0]
        padded = pc.match_substring_regex(texts, r"^0\d{3,}$").true_count
        return self._categories(position, name) if padded or _CODE_NAME.search(words) else None

    def _categories(self, position: int, name: str, declared: bool = False) -> ColumnEncoding | str:
        counts, given = self._counts(position), self._given
        if list(counts) == [MISSING_CATEGORY]:
            return "all missing"
        if len(counts) == 1:
            return f"always '{shown_cell(self._frame, int(self._rows[0]), position)}'"
        few = len(self._rows) < MIN_ROWS_TO_DOUBT and not given.given("min_count")
        kept = [text for text, count in counts.most_common(given.max_categories) if few or count >= given.min_count]
        filled = counts.total() - counts[MISSING_CATEGORY]
        covered = sum(counts[text] for text in kept if text != MISSING_CATEGORY) / filled
        if not declared and covered < MIN_COVERED_SHARE and len(counts) > FEW_VALUES:
            return f"free text or ids, with {len(counts)} distinct cells"
        return ColumnEncoding(name, "categories", kept) if kept else f"no category occurs {given.min_count} times"

    def _numbers(self, parsed: ParsedColumn, name: str, kind: Any) -> ColumnEncoding | None:
        """Fit numbers or dates, unless the column has at most one value."""
        values = parsed.values[self._rows]
        missing = np.isnan(values)
        points, counts = np.unique(values := values[~missing], return_counts=True)
        if len(points) < 2:
            return None
        low, median, high = np.quantile(values, [TAIL_SHARE, 0.5, 1 - TAIL_SHARE], method="nearest")
        central = np.clip(values, low, high) if low < high else values
        column = ColumnEncoding(
            name,
            kind,
            median=float(median),
            mean=float(central.mean()),
            deviation=float(central.std()) or 1.0,
            flags_missing=bool(missing.any()),
            allows_strays=bool(parsed.strays[self._rows].any()),
            style=parsed.style,
        )
        if len(points) == 2:
            return column
        bins, frequent = (
            self._default_bins if n is None else n for n in (self._given.bins, self._given.frequent_values)
        )
        commonest = np.argsort(-counts, kind="stable")[: frequent if kind == "numbers" else 0]
        listed = np.sort(points[commonest[counts[commonest] >= MIN_FREQUENT_COUNT]])
        return replace(column, edges=_edges(points, counts, bins), frequent=listed.tolist())


def _edges(points: np.ndarray, counts: np.ndarray, bins: int) -> list[float]:
    """Cut distinct values into bins of about equal counts. A very common value, such as 0, takes up only one."""
    if bins < 2:
        return []
    if len(points) <= bins + 1:
        return points.tolist()
    heaviest = np.sort(counts)[::-1][:bins]
    shares = (counts.sum() - np.cumsum(heaviest) + heaviest) / (bins - np.arange(bins))
    ends = np.cumsum(np.minimum(counts, math.ceil(shares.min())))
    return np.unique(points[np.searchsorted(ends, np.linspace(0, ends[-1], bins + 1))]).tolist()


def _describe(column: ColumnEncoding) -> str:
    if column.kind == "categories":
        missing = MISSING_CATEGORY in column.categories
        count = len(column.categories) - missing
        return f"{count} {'category' if count == 1 else 'categories'}{', missing' * missing} and unknown"
    parts = [f"{column.kind}, standardised"]
    if column.bins:
        parts.append(f"{column.bins} bins")
    if count := len(column.frequent):
        parts.append(f"{count} frequent value{'s' * (count > 1)}")
    if column.flags_missing:
        parts.append(f"missing is flagged and read as {column.median:g}")
    return ", ".join(parts)
