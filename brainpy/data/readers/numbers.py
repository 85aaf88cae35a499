"""Turning many short pieces of text into numbers at once."""

import re
from typing import TYPE_CHECKING

import numpy as np

from brainpy.data.text_blocks import shortened

if TYPE_CHECKING:
    import pyarrow

NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"
MAX_DIGITS = 20
"""Those of the largest 64-bit number."""

_EVERY_BYTE = 0x0101010101010101
_SAMPLING_STRIDE = 61
"""A prime, so that the sampled tokens do not all lie in one column."""


def number_fault(text: str, dtype: np.dtype) -> str | None:
    """Say why `text` cannot be a value of `dtype`, or return None if it can."""
    shown = shortened(text)
    if re.fullmatch(r"[+-]?(nan(\(.*\))?|inf|infinity|1\.#(inf|ind|qnan)0*)", text, re.IGNORECASE):
        return f"'{shown}' is not a finite number"
    if not re.fullmatch(NUMBER, text):
        return f"'{shown}' is not a number"
    if not np.isfinite(float(text)):
        return f"{shown} is too large"
    fits = np.isfinite(narrowed(np.array([float(text)]), dtype)[0])
    return None if fits else f'{shown} is too large for single precision; precision = "double" holds it'


def narrowed(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Convert the values to `dtype`. Those that are not finite in it become NaN."""
    with np.errstate(over="ignore", invalid="ignore"):
        result = values.astype(dtype)
    result[np.isinf(result)] = np.nan
    return result


def uint64_view(text: np.ndarray) -> np.ndarray:
    """Return a view of the eight bytes from each position on, as little-endian integers."""
    return np.ndarray((len(text) - 7,), "<u8", text.data, strides=(1,))


def leading_integers(words: np.ndarray, starts: np.ndarray, limit: int = 24) -> tuple[np.ndarray, np.ndarray]:
    """Return the value of the digits at each start, and how many they are (up to `limit`), taking eight at a time."""
    digits = words[starts] ^ (0x30 * _EVERY_BYTE)
    others = ((digits + 0x76 * _EVERY_BYTE) | digits) & (0x80 * _EVERY_BYTE)  # The top bit of each byte above 9.
    counts = np.bitwise_count((others - 1) & ~others) >> 3
    digits <<= (8 - counts) << 3
    # Join neighbouring digits, then pairs, then fours.
    digits = (digits * (10 << 8 | 1)) >> 8 & 0x00FF00FF00FF00FF
    digits = (digits * (100 << 16 | 1)) >> 16 & 0x0000FFFF0000FFFF
    values = (digits * (10000 << 32 | 1)) >> 32
    longer = np.flatnonzero(counts == 8)
    if len(longer) and limit > 8:
        rest, rest_counts = leading_integers(words, starts[longer] + 8, limit - 8)
        values[longer] = values[longer] * np.uint64(10) ** rest_counts.astype(np.uint64) + rest
        counts[longer] += rest_counts
    return values, counts


def parse_floats(text: np.ndarray, bounds: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Parse the tokens at `bounds` (`[tokens, 2]` of int32 starts and ends, ascending). A non-number gives NaN."""
    # Pixels and one-hot values need no parser. A look at some tokens shows whether it pays to seek them out.
    sampled = np.diff(bounds[::_SAMPLING_STRIDE])
    if 6 * len(bounds) > len(text) and 2 * np.count_nonzero(sampled <= 3) > len(sampled):
        integers = _short_integers(text).take(bounds[:, 1].astype(np.intp))
        others = np.flatnonzero(integers < 0)
    elif 4 * np.count_nonzero(sampled == 1) >= len(sampled):
        integers = text.take(bounds[:, 0]) - np.uint8(ord("0"))
        others = np.flatnonzero((integers > 9) | (bounds[:, 1] - bounds[:, 0] != 1))
    else:
        return _cast_tokens(text, bounds, dtype)
    values = integers.astype(dtype)
    if len(others):
        values[others] = _cast_tokens(text, bounds.take(others, axis=0), dtype)
    return values


def _short_integers(text: np.ndarray) -> np.ndarray:
    """Return for each position the number of up to three digits that follows a blank and ends there, or else -1."""
    digits = text - np.uint8(ord("0"))
    is_digit, blank = digits < 10, text <= ord(" ")
    digits *= is_digit.view(np.uint8)
    units, tens, hundreds, before = slice(3, None), slice(2, -1), slice(1, -2), slice(-3)
    whole = is_digit[units] & (blank[tens] | is_digit[tens] & (blank[hundreds] | is_digit[hundreds] & blank[before]))
    values = np.full(len(text) + 1, -1, np.int16)
    np.multiply(digits[hundreds] * is_digit[tens].view(np.uint8), 100, out=values[4:], dtype=np.int16)
    values[4:] += digits[tens] * 10 + digits[units]
    values[4:] |= whole.view(np.int8) - 1
    return values


def cast_floats(strings: pyarrow.Array) -> np.ndarray:
    """Convert Arrow strings to float64, with NaN for those that are not numbers. What nulls give is undefined."""
    import pyarrow as pa
    import pyarrow.compute as pc

    try:
        numbers = strings.cast(pa.float64())
    except pa.ArrowInvalid:
        good = pc.if_else(pc.match_substring_regex(strings, f"^{NUMBER}$"), strings, "nan")
        numbers = pc.replace_substring_regex(good, r"^\+", "").cast(pa.float64())  # Older Arrows refuse a plus.
    return np.frombuffer(numbers.buffers()[1] or b"", np.float64, len(numbers), 8 * numbers.offset)


def _cast_tokens(text: np.ndarray, bounds: np.ndarray, dtype: np.dtype) -> np.ndarray:
    import pyarrow as pa

    # Without copying: the text is an array of strings in which every second one, a gap between numbers, is null.
    validity = np.full(len(bounds) // 4 + 1, 0b01010101, np.uint8)
    buffers = [pa.py_buffer(array) for array in (validity, bounds.ravel(), text)]
    numbers = cast_floats(pa.Array.from_buffers(pa.binary(), 2 * len(bounds) - 1, buffers))
    return narrowed(numbers[::2], dtype)
