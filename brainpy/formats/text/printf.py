"""C's `%f`, `%u` and `%s` conversions, the first for whole arrays."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from brainpy.errors import BrainpyError, Span
from brainpy.formats.text import texts
from brainpy.formats.text.texts import Texts

_FORM = re.compile(r"([-+ #0]*)([0-9]{0,2})(?:\.([0-9]{0,2}))?l?")
_FOUR_DIGITS = (np.arange(10000)[:, None] // [1000, 100, 10, 1] % 10 + ord("0")).astype(np.uint8).view("V4")[:, 0]
_DEFAULT_DECIMALS = 6
_MAX_UNITS = 2.0**62  # safely within int64
_EXACT_FLOAT32_DECIMALS = 12
"""5 to this power has 28 bits, so its product with a 24-bit significand fits a double."""


@dataclass(frozen=True)
class Conversion:
    """What stands between `%` and the conversion's letter."""

    flags: str = ""
    width: int = 0
    precision: int | None = None

    @classmethod
    def parse(cls, text: str, span: Span | None = None) -> Conversion:
        match = _FORM.fullmatch(text)
        if not match:
            raise BrainpyError(
                f"precisionFormat '{text}' is not what printf takes between '%' and 'f'",
                span,
                'write flags, a width and a precision of at most 99 each, such as ".3" or "+10.4", without % or f',
            )
        flags, width, precision = match.groups()
        return cls(flags, int(width or 0), None if precision is None else int(precision or 0))

    def labels(self, labels: Iterable[str]) -> Texts:
        form = self._form("s", without="+ #0")
        return texts.table(form % label for label in labels)

    def indices(self, count: int) -> Texts:
        """Format the numbers 0 to `count - 1`."""
        form = self._form("d", without="+ #" if self.precision is None else "+ #0")
        return texts.table(form % index for index in range(count))

    def reals(self, values: np.ndarray) -> Texts:
        """Format each of `values` `[n]` as printf does, except that a negative zero prints as zero."""
        decimals = _DEFAULT_DECIMALS if self.precision is None else self.precision
        with np.errstate(invalid="ignore", over="ignore"):
            scaled = np.multiply(np.abs(values), 10.0**decimals, dtype=np.float64)
            rounded = np.rint(scaled)
            sure = scaled < _MAX_UNITS
            if values.dtype != np.float32 or decimals > _EXACT_FLOAT32_DECIMALS:
                # The product was itself rounded, which decides the last digit only near a tie.
                sure &= 0.5 - np.abs(scaled - rounded) > scaled * 2 * np.finfo(np.float64).eps
        unsure = np.flatnonzero(~sure)
        rounded[unsure] = 0
        result = self._fixed_point(rounded.astype(np.int64), values < 0, decimals)
        if len(unsure):
            finite, other = self._form("f"), self._form("f", without="0")
            slow = ((finite if math.isfinite(value) else other) % value for value in values[unsure].tolist())
            result = texts.patched(result, unsure, slow)
        if self.width:
            result = (pc.ascii_rpad if "-" in self.flags else pc.ascii_lpad)(result, self.width)
        return result

    def _fixed_point(self, units: np.ndarray, negative: np.ndarray, decimals: int) -> Texts:
        """Format `units / 10**decimals` `[n]`: write digits right-aligned into `[n, width]`, then trim each row."""
        scale = 10**decimals
        whole = units // scale if scale < 2**63 else np.zeros_like(units)
        tail = decimals + (decimals > 0 or "#" in self.flags)
        plus = "+" if "+" in self.flags else " " if " " in self.flags else ""
        signed = np.ones(len(units), np.int8) if plus else negative.view(np.int8)

        digits = np.ones(len(units), np.int8)
        for power in range(1, len(str(whole.max(initial=0)))):
            digits += whole >= 10**power
        if "0" in self.flags and "-" not in self.flags:
            digits = np.maximum(digits, self.width - tail - signed)
        sign_column = int(signed.any())
        point = sign_column + int(digits.max(initial=1))

        cells = np.empty((len(units), point + tail), np.uint8)
        _write_digits(cells[:, sign_column:point], whole)
        if tail:
            cells[:, point] = ord(".")
            _write_digits(cells[:, point + 1 :], units - whole * scale if scale < 2**63 else units)
        if sign_column:
            # Every number gets a sign, which is quicker than choosing; those without one start after it.
            signs = np.arange(point - 1, cells.size, point + tail) - digits
            cells.ravel()[signs] = np.where(negative, ord("-"), ord(plus)) if plus else ord("-")
        return texts.row_ends(cells, point - digits - signed)

    def _form(self, letter: str, without: str = "") -> str:
        flags = "".join(flag for flag in self.flags if flag not in without)
        return f"%{flags}{self.width or ''}{'' if self.precision is None else f'.{self.precision}'}{letter}"


def _write_digits(cells: np.ndarray, numbers: np.ndarray) -> None:
    """Fill each row with the digits of its number, which fits, and zeros before them."""
    end = cells.shape[1]
    while end > 4:
        higher = numbers // 10000
        cells[:, end - 4 : end].view("V4")[:, 0] = _FOUR_DIGITS.take(numbers - higher * 10000)
        numbers, end = higher, end - 4
    leading = _FOUR_DIGITS.take(numbers).view(np.uint8).reshape(-1, 4)
    for column in range(end):
        cells[:, column] = leading[:, 4 - end + column]
