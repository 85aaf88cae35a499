"""Reading tables for `predict`, and writing their rows back with the answers."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from io import BufferedIOBase
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from brainpy.data.minibatch import Minibatch
from brainpy.data.preprocessing import PROBABILITY_DIGITS, Answers, Predictor, Preprocessing, Records
from brainpy.data.ragged import Stream, bytes_of
from brainpy.data.readers.csv.table import CsvOptions
from brainpy.data.readers.table.cells import CellParser, decimal_sign
from brainpy.data.readers.table.encoding import FEATURES, CellCounts, TableEncoding
from brainpy.data.readers.table.frames import Frame, as_text, joined, python_frames, quoted, stream_frames

FEATURE_BYTES_AT_ONCE = 8 << 20
"""A piece of the input is cut further, since its features can be hundreds of times as large as its text."""


class TablePredictor(Predictor):
    reads_sentences = False

    def __init__(self, preprocessing: Preprocessing, inputs: Collection[str], dtype: np.dtype) -> None:
        super().__init__(preprocessing, inputs, dtype)
        state = preprocessing.state
        self._encoding = TableEncoding(preprocessing, CellParser(state["missing"], state["date_order"]), dtype)

    def read(self, file: BufferedIOBase, name: str) -> Iterator[Records]:
        layout = CsvOptions(**self.preprocessing.state["layout"])
        return self._records(stream_frames(file, name, layout, self._encoding.names))

    def convert(self, data: Any) -> Iterator[Records]:
        return self._records(python_frames(data, self._encoding.names))

    def _records(self, frames: Iterable[Frame]) -> Iterator[Records]:
        encoding, counts, sign = self._encoding, CellCounts(), ""
        step = max(1, FEATURE_BYTES_AT_ONCE // (encoding.size * self.dtype.itemsize))
        for number, frame in enumerate(frames):
            encoding.name_columns(frame)
            encoded = encoding.encode(frame, counts)
            if len(frame) and not sign:
                sign = "." if frame.separator == "," else decimal_sign(frame) or "."
            piece = _Piece(frame, encoding.classes, sign)
            for start in range(0, len(frame) or int(number == 0), step):
                rows = slice(start, start + step)
                features = Stream.of_samples(encoding.features(encoded.select(rows)))
                yield TableRecords(Minibatch({FEATURES: features}), piece, rows, is_first=number == start == 0)
        counts.report(frame.origin)


@dataclass
class _Piece:
    """A frame, with what its records share."""

    frame: Frame
    classes: list[str]
    decimal_sign: str

    @cached_property
    def lines(self) -> tuple[str | None, pa.Array]:
        return self.frame.lines()

    @cached_property
    def columns(self) -> list[list[Any]]:
        return [self.frame.values(position) for position in range(len(self.frame.names))]


@dataclass
class TableRecords(Records):
    minibatch: Minibatch
    piece: _Piece
    rows: slice
    is_first: bool

    def annotated(self, answers: Answers) -> bytes | memoryview:
        (header, lines), separator, added = self.piece.lines, self.piece.frame.separator, self._added(answers)
        cells = [lines[self.rows]]
        for values in added.values():
            text = as_text(values)
            text = text if pa.types.is_string(values.type) else pc.replace_substring(text, ".", self.piece.decimal_sign)
            cells.append(quoted(text, separator))
        body = bytes_of(joined([joined(cells, separator), "\n"], ""))
        if not (self.is_first and header):
            return body
        return separator.join([header, *self._free_names(added)]).encode() + b"\n" + body

    def objects(self, answers: Answers) -> list[dict[str, Any]]:
        added, names = self._added(answers), self.piece.frame.names
        renamed = dict(zip(added, self._free_names(added, "input_{}")))
        keys = [renamed.get(name, name) for name in names] + list(added)
        columns = [column[self.rows] for column in self.piece.columns] + [each.to_pylist() for each in added.values()]
        return [dict(zip(keys, row)) for row in zip(*columns)]

    def _added(self, answers: Answers) -> dict[str, pa.Array]:
        """Return the new columns by name."""
        if classes := self.piece.classes:
            added = {"prediction": pa.array(classes).take(answers.values.astype(np.int64))}
            if answers.probabilities is not None:
                added["probability"] = pa.array(answers.probabilities.astype(np.float64).round(PROBABILITY_DIGITS))
            return added
        # Through text, so that single precision gains no spurious digits.
        outputs = [as_text(pa.array(column)).cast(pa.float64()) for column in np.atleast_2d(answers.values.T)]
        return {f"prediction{number or ''}": each for number, each in enumerate(outputs)}

    def _free_names(self, names: Collection[str], pattern: str = "{}") -> list[str]:
        """Number the names, all alike, if the table has any of them already."""
        taken = {name.lower() for name in self.piece.frame.names}
        suffixes = (f"_{number}" if number > 1 else "" for number in count(1))
        choices = ([pattern.format(name) + suffix for name in names] for suffix in suffixes)
        return next(choice for choice in choices if taken.isdisjoint(choice))
