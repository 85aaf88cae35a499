"""Arrays of texts, put together by Arrow's kernels so that no Python runs per value."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from brainpy.data.ragged import offsets_of

TEXT = pa.large_string()

type Texts = pa.LargeStringArray
type Part = str | Texts
"""One text for every place, or a text for each."""


def table(texts: Iterable[str]) -> Texts:
    return _from_bytes([text.encode("utf-8", "replace") for text in texts])


def whole_numbers(numbers: np.ndarray) -> Texts:
    return pc.cast(_integers(numbers), TEXT)


def pick(part: Part, places: np.ndarray) -> Part:
    return part if isinstance(part, str) else part.take(_integers(places))


def only_where(part: Part, wanted: np.ndarray) -> Texts:
    """Give `part` where `wanted` `[n]` is true, and the empty text elsewhere."""
    if isinstance(part, str):
        return pick(table(["", part]), wanted)
    return pick(pa.concat_arrays([table([""]), part]), np.where(wanted, np.arange(1, len(part) + 1), 0))


def patched(texts: Texts, places: np.ndarray, replacements: Iterable[str]) -> Texts:
    order = np.arange(len(texts))
    order[places] = len(texts) + np.arange(len(places))
    return pick(pa.concat_arrays([texts, table(replacements)]), order)


def concatenate(*parts: Part) -> Part:
    """Concatenate the parts element by element."""
    if all(isinstance(part, str) for part in parts):
        return "".join(parts)
    present = [_operand(part) for part in parts if not isinstance(part, str) or part]
    return present[0] if len(present) == 1 else pc.binary_join_element_wise(*present, _operand(""))


def join(texts: Texts, counts: np.ndarray, separator: Part) -> Texts:
    """Join each run of `counts[i]` texts into one, with that run's separator between them."""
    if (counts == 1).all():
        return texts
    return pc.binary_join(pa.LargeListArray.from_arrays(_integers(offsets_of(counts)), texts), _operand(separator))


def row_ends(cells: np.ndarray, starts: np.ndarray) -> Texts:
    """Make a text of each row of the ASCII codes `cells` `[n, width]`, from column `starts` `[n]` to the end."""
    count, width = cells.shape
    bounds = np.arange(0, cells.size + 1, width, dtype=np.int64)
    if not starts.any():
        return _from_buffers(bounds, cells)
    # Every row is two texts, of which the second is wanted.
    halves = np.empty(2 * count + 1, np.int64)
    halves[::2], halves[1::2] = bounds, bounds[:-1] + starts
    return pick(_from_buffers(halves, cells), np.arange(1, 2 * count, 2))


# Arrays are made from buffers because `pa.array` and `pa.scalar` import pandas wherever it is installed.


def _integers(numbers: np.ndarray) -> pa.Array:
    kind, dtype = (pa.uint64(), np.uint64) if numbers.dtype == np.uint64 else (pa.int64(), np.int64)
    return pa.Array.from_buffers(kind, len(numbers), [None, pa.py_buffer(np.ascontiguousarray(numbers, dtype))])


def _from_buffers(bounds: np.ndarray, data: np.ndarray | bytes) -> Texts:
    return pa.Array.from_buffers(TEXT, len(bounds) - 1, [None, pa.py_buffer(bounds), pa.py_buffer(data)])


def _from_bytes(texts: list[bytes]) -> Texts:
    return _from_buffers(offsets_of(np.fromiter(map(len, texts), np.int64, len(texts))), b"".join(texts))


def _operand(part: Part) -> Texts | pa.Scalar:
    return table([part])[0] if isinstance(part, str) else part
