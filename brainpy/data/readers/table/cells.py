"""Reading a column's cells as numbers, dates or categories, as people write them. Each distinct cell is read once."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from brainpy.data.readers.numbers import cast_floats
from brainpy.data.readers.table.frames import Frame, as_text
from brainpy.data.vocabulary import composed

MISSING = ("?", "NA", "N/A", "NaN", "null", "#N/A", "<NA>", "NaT", "\\N")
"""What marks a missing value in any column, in any letter case, beside an empty cell."""
NO_NUMBER = (
    *map(str.lower, MISSING),
    *("-", "--", "–", "—", ".", "none", "missing", "unknown", "n.a.", "inf", "+inf", "-inf", "infinity", "-infinity"),
    *("#div/0!", "#value!", "#num!", "#ref!", "#null!", "#name?"),
)
"""These are always missing among numbers and dates, where they cannot be categories."""
MAX_MAGNITUDE = 1e150
"""Larger numbers have no square, and so no deviation."""
SAMPLED_CELLS = 1000
"""How many cells of a column are searched for a decimal sign, where a few will do."""

_SPACERS = r" '’\x{a0}\x{202f}"
_NUMBERS = {
    sign: rf"^[+-]?((\d+|[1-9]\d{{0,2}}{groups})([{sign}]\d*)?|[{sign}]\d+)([eE][+-]?\d+)?$"
    for sign, groups in ((".", rf"(,\d\d)*([,{_SPACERS}]\d\d\d)+"), (",", rf"([.{_SPACERS}]\d\d\d)+"))
}
"""By the decimal sign: a number whose thousands may be grouped."""
_DATE = (
    r"^(?P<first>\d{4}|\d\d?)(?P<sign>[-/.])(?P<second>\d\d?)[-/.](?P<third>\d{4}|\d\d?)"
    r"(?:[ T](?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<seconds>\d\d)(?:\.\d+)?)?"
    r" ?(?P<half>[AaPp][Mm])?(?: ?(?:Z|[A-Z]{3,4}))?(?: ?[+-][\d:]+)?)?$"
)
_YEAR_AND_MONTH = r"^((?:19|20)\d\d)[-/](\d\d)$"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAMED_MONTH = r"(?i)^(?:(\d\d?)[ -]%s[a-z]*\.?|%s[a-z]*\.? (\d\d?)),?[ -](\d{4}|\d\d)\b"
_CENTURY_PIVOT = 70
"""A year of two digits lies between 1970 and 2069."""


class ParsedColumn(NamedTuple):
    values: np.ndarray
    """`[rows]` of doubles, with NaN for a cell that is missing or stray."""
    strays: np.ndarray
    """`[rows]`: whether a cell is neither missing nor of the column's kind."""
    style: str = ""
    """The decimal sign or the order of the dates' parts, if the column has needed one."""


@dataclass(frozen=True)
class CellParser:
    missing: Collection[str] = MISSING
    date_order: str | None = None
    """As the user has given it."""

    def is_missing(self, texts: pa.Array, also: Collection[str] = ()) -> np.ndarray:
        markers = pa.array(["", *(marker.lower() for marker in self.missing), *also], texts.type)
        return _mask(pc.is_in(pc.utf8_lower(texts), markers))

    def numbers(self, frame: Frame, position: int, usual_sign: str = "") -> ParsedColumn:
        """Read numbers. `usual_sign` settles the decimal sign where the table does not show it."""
        cells = frame.cells(position)
        if (values := self._plain_numbers(cells, frame.decimal)) is not None:
            return ParsedColumn(values, np.zeros(len(values), bool), "." if (values % 1 > 0).any() else "")
        texts, indices = distinct(cells)
        bare = _undecorated(texts)
        sign = frame.decimal or _shown_sign(bare) or self._doubtful_sign(frame, position, bare, indices, usual_sign)
        digits = pc.replace_substring_regex(bare, f"[{'.' if sign == ',' else ','}{_SPACERS}]", "")
        valid = pc.match_substring_regex(bare, _NUMBERS[sign or "."])
        values = cast_floats(pc.if_else(valid, pc.replace_substring(digits, ",", "."), "nan"))
        values = values / np.where(_mask(pc.ends_with(texts, "%")), 100, 1)
        return self._parsed(np.where(np.abs(values) < MAX_MAGNITUDE, values, np.nan), texts, indices, sign)

    def dates(self, frame: Frame, position: int, usual_order: str = "") -> ParsedColumn:
        """Read dates, perhaps with times, as days since 1970. Time zones are not read."""
        texts, indices = distinct(frame.cells(position))
        with_days = pc.replace_substring_regex(texts, _YEAR_AND_MONTH, r"\1-\2-1")
        found = pc.extract_regex(_with_numbered_months(with_days), _DATE)
        parts = dict(zip((field.name for field in found.type), (part.fill_null("") for part in found.flatten())))
        first, second, third, hour, minute, seconds = (
            pc.utf8_lpad(parts[name], 1, "0").cast(pa.int64()).to_numpy()
            for name in ("first", "second", "third", "hour", "minute", "seconds")
        )
        year_first = pc.utf8_length(parts["first"]).to_numpy() == 4
        year_last = ~year_first & (pc.utf8_length(parts["third"]).to_numpy() > 1)
        day_first, month_first = (year_last & (first > 12)).sum(), (year_last & (second > 12)).sum()
        shown = "dmy" if day_first > month_first else "mdy" if month_first > day_first else ""
        dotted = "dmy" if pc.equal(parts["sign"], ".").true_count else ""
        order = (self.date_order or shown or usual_order or dotted) if year_last.any() else ""
        if not order and 2 * year_last.sum() > len(texts):
            at, hint = int(year_last.argmax()), 'say which, with dateOrder = "dmy" or "mdy" in the reader'
            message = f"{texts[at]} could have the day or the month first"
            raise frame.error(message, int((indices == at).argmax()), position, hint)
        year = np.where(
            year_first, first, np.where(third < 100, third + np.where(third < _CENTURY_PIVOT, 2000, 1900), third)
        )
        month = np.where(year_first | (order == "dmy"), second, first)
        day = np.where(year_first, third, first if order == "dmy" else second)
        start, end = (((year - 1970) * 12 + month + at).astype("M8[M]").astype("M8[D]").astype(int) for at in (-1, 0))
        half = pc.utf8_lower(parts["half"])
        hour = np.where(_mask(pc.equal(half, "")), hour, hour % 12 + 12 * _mask(pc.equal(half, "pm")))
        valid = (
            (year_first | (year_last & bool(order))) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start)
        )
        days = start + day - 1 + (hour + (minute + seconds / 60) / 60) / 24
        return self._parsed(np.where(valid, days, np.nan), texts, indices, order)

    def _parsed(self, values: np.ndarray, texts: pa.Array, indices: np.ndarray, style: str) -> ParsedColumn:
        missing = self.is_missing(texts, NO_NUMBER)
        return ParsedColumn(np.where(missing, np.nan, values)[indices], (np.isnan(values) & ~missing)[indices], style)

    def _plain_numbers(self, cells: pa.Array, given_sign: str) -> np.ndarray | None:
        """Convert a column at once if all its cells are numbers as programs write them."""
        if any(re.match(r"[+-]?[.,]?\d", marker) for marker in self.missing):
            return None
        if pa.types.is_large_string(cells.type):
            sample = cells[:SAMPLED_CELLS]
            if pc.match_substring(cells, ".").true_count and (given_sign or _shown_sign(sample)) != ".":
                return None
            try:
                sample.cast(pa.float64())  # A cast that fails is slow, and most fail early.
                cells = cells.cast(pa.float64())
            except pa.ArrowInvalid:
                return None
        values = cells.to_numpy(zero_copy_only=False).astype(np.float64)
        return np.where(np.abs(values) < MAX_MAGNITUDE, values, np.nan)

    @staticmethod
    def _doubtful_sign(frame: Frame, position: int, bare: pa.Array, indices: np.ndarray, usual: str) -> str:
        """Find the decimal sign of a column whose points and commas, if any, could all mark thousands."""
        doubtful = _mask(pc.match_substring_regex(bare, r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"))
        if not doubtful.any() or 2 * pc.match_substring_regex(bare, _NUMBERS["."]).true_count < len(bare) - 1:
            return ""
        if sign := decimal_sign(frame) or usual:
            return sign
        example = bare[int(doubtful.argmax())].as_py()
        if frame.separator == "," or (frame.separator != ";" and "." in example):
            return "."
        message = f"the '{example[-4]}' in {example} could mark decimals or thousands"
        hint = 'say which sign marks decimals, with customDecimalPoint = "." or "," in the reader'
        raise frame.error(message, int((indices == doubtful.argmax()).argmax()), position, hint)


def decimal_sign(frame: Frame) -> str:
    """Return the sign that is given, or that most of the table's columns show, if any does."""
    if not frame.decimal and frame.shown_decimal is None:
        columns = (as_text(frame.cells(position)[:SAMPLED_CELLS]) for position in range(len(frame.names)))
        signs = [_shown_sign(_undecorated(texts)) for texts in columns]
        frame.shown_decimal = max(".,", key=signs.count) if any(signs) else ""
    return frame.decimal or frame.shown_decimal or ""


def distinct(cells: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Return a column's distinct cells as text, and `[rows]` of indices into them."""
    encoded = cells.dictionary_encode(null_encoding="encode")
    return as_text(encoded.dictionary), encoded.indices.to_numpy()


def category_key(text: str, is_class: bool = False) -> str:
    """Return what the spellings of one category share: `Yes` and `yes`, `1` and `1.0`, and for a feature `01` too."""
    if whole := re.fullmatch(r"(-?\d+)(?:[.,]0)?", text):
        return whole[1] if is_class else whole[1].lstrip("0") or "0"
    text = composed(" ".join(text.split()))
    return text if len(text) == 1 else text.casefold()  # As codes, single letters often differ by case alone.


def _undecorated(texts: pa.Array) -> pa.Array:
    """Remove currency and per cent signs, and spell flags and negative numbers as programs do."""
    for pattern, replacement in (
        (r"[\s\x{a0}]*(\p{Sc}|%$)[\s\x{a0}]*", ""),
        (r"^\((.*)\)$|^−(.*)", r"-\1\2"),
        ("(?i)^true$", "1"),
        ("(?i)^false$", "0"),
    ):
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts


def _with_numbered_months(texts: pa.Array) -> pa.Array:
    """Rewrite `5 Jan 2024`, `5-Jan-24` and `January 5, 2024` with the year first."""
    if 2 * pc.match_substring_regex(texts, _NAMED_MONTH % ("[a-z]", "[a-z]")).true_count < len(texts) - 1:
        return texts
    for number, month in enumerate(_MONTHS, 1):
        texts = pc.replace_substring_regex(texts, _NAMED_MONTH % (month, month), rf"@\3-{number}-\1\2")
    for year, century in ((r"\d{4}", ""), (rf"[{_CENTURY_PIVOT // 10}-9]\d", "19"), (r"\d\d", "20")):
        texts = pc.replace_substring_regex(texts, f"^@({year}-)", rf"{century}\1")
    return texts


def _shown_sign(texts: pa.Array) -> str:
    """Return the decimal sign with which more of these texts are numbers, if there is one."""
    points, commas = (pc.match_substring_regex(texts, _NUMBERS[sign]).true_count for sign in ".,")
    return "" if points == commas or 2 * max(points, commas) < len(texts) - 1 else "." if points > commas else ","


def _mask(flags: pa.Array) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)
