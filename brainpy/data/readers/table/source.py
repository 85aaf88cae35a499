"""`TableReader`: a table's columns as the stream `features`, and its target as `labels`."""

import json
import zlib
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from brainpy import log
from brainpy.config import Block, Value
from brainpy.data.holdout import uniform_draws
from brainpy.data.minibatch import Minibatch
from brainpy.data.preprocessing import Preprocessing
from brainpy.data.ragged import Stream
from brainpy.data.readers.csv.table import CsvOptions, looks_numeric
from brainpy.data.readers.table.cells import MISSING, CellParser
from brainpy.data.readers.table.encoding import FEATURES, LABELS, CellCounts, TableEncoding, shown_cell, shown_classes
from brainpy.data.readers.table.fitting import ColumnFitter
from brainpy.data.readers.table.frames import CsvFrame, Frame, read_frame
from brainpy.data.readers.table.options import ColumnOptions, TableOptions
from brainpy.data.readers.table.prediction import TablePredictor
from brainpy.data.source import FittedSource, SequenceIndex, StreamSpec
from brainpy.data.vocabulary import UNKNOWN
from brainpy.errors import BrainpyError

MAX_MARKED_TARGETS = 0.1
"""If a word such as `NA` marks a larger share of the targets as missing, it is as likely a class."""


class TableSource(FittedSource):
    reader_type = "TableReader"
    predictor = TablePredictor

    def __init__(self, block: Block, dtype: np.dtype, seed: int) -> None:
        self._options, self._columns = block.read(TableOptions), block.read(ColumnOptions)
        self._layout = block.read(CsvOptions)
        self._layout.separator()
        self.files = (self._options.file,)
        self._block, self._dtype, self._seed = block, dtype, seed
        self._fitted_frame: Frame | None = None
        """The file as `fit` has read it, kept for the scan that follows."""

    def fit(self, loaded: Preprocessing | None) -> Preprocessing:
        if loaded:
            return loaded
        if not self.is_training:
            message = "the network knows nothing of the table's columns, and only training fits them"
            raise BrainpyError(message, self._block.span, "load a model that was trained with TableReader")
        given, layout, target = self._options, self._layout, self._columns.target
        frame = self._read([target.text] if target else [])
        self._check_header(frame)
        parser = CellParser(MISSING if given.missing is None else given.missing, given.date_order)
        state, classes, size = ColumnFitter(frame, self._columns, parser, self.holdout).fit()
        state |= {"missing": list(parser.missing), "date_order": given.date_order, "settings": self._settings()}
        # A header shows the usual separators, so other files are free to have another.
        delimiter = None if layout.header is not False and frame.separator in ",;\t|" else frame.separator
        state["layout"] = {"header": layout.header, "comments": layout.comments, "custom_delimiter": delimiter}
        self._fitted_frame = frame
        shapes = {FEATURES: [size]} | ({LABELS: [len(classes) or 1]} if target else {})
        return Preprocessing(
            self.reader_type, shapes, {LABELS: classes} if classes else {}, LABELS * bool(target), state
        )

    def use(self, preprocessing: Preprocessing) -> None:
        state, given = preprocessing.state, self._options
        for name, value in self._settings().items():
            origin = self._columns.origins[name]
            # A test's reader may well inherit the default of a setting that the command line changed for training.
            if value != state["settings"].get(name, value) and (
                self.is_training or self._block.get(origin.key, inherit=False)
            ):
                message = f"the model's columns were fitted with {origin.key} = {json.dumps(state['settings'][name])}"
                raise BrainpyError(message, origin.span, "remove the key, or train a new model")
        missing = state["missing"] if given.missing is None else given.missing
        self._encoding = TableEncoding(
            preprocessing, CellParser(missing, given.date_order or state["date_order"]), self._dtype
        )
        self._preprocessing = preprocessing
        unset = {name: value for name, value in state["layout"].items() if not self._layout.given(name)}
        self._layout = replace(self._layout, **unset)

    def streams(self) -> dict[str, StreamSpec]:
        fitted, streams = self._preprocessing, {}
        facts = {FEATURES: fitted.state["columns"], LABELS: [fitted.state["target"], self._encoding.classes]}
        for name, (size,) in fitted.shapes.items():
            origin = f"columns encoded as {zlib.crc32(json.dumps(facts[name], sort_keys=True).encode()):08x}"
            streams[name] = StreamSpec(size, name in fitted.vocabularies, origin, self._block.span)
        return streams

    def scan(self, names: Collection[str], only_these: bool) -> Iterator[SequenceIndex]:
        encoding, counts = self._encoding, CellCounts()
        frame = self._fitted_frame or self._read([*encoding.names, encoding.target])
        # The held-out rows of the fitted file may have its only stray cells.
        fitted_here, self._fitted_frame, self._names = self._fitted_frame is not None, None, names
        self._rows = np.arange(len(frame))
        encoding.name_columns(frame)
        # The validation share is taken from the rows that have a target, whether or not the command reads that.
        divided = self.holdout.validation_share > 0
        labelled = LABELS in names or (divided and bool(encoding.target))
        if labelled:
            position = frame.require(encoding.target, others=encoding.names)
            self._targets = encoding.targets(frame, position)
            self._rows = self._labelled_rows(frame, position, only_these and not divided)
        if labelled and encoding.classes:
            self._held = self.holdout.holds_out_by_class(self._targets[self._rows])
        else:
            self._held = self.holdout.holds_out(np.arange(len(self._rows)))
        if LABELS in names:
            self._check_classes(frame, position)
        self._encoded = encoding.encode(frame, counts, allow_strays=fitted_here or self.is_training is not None)
        counts.report(frame.origin)
        yield SequenceIndex.of_samples(self._rows.astype(np.uint64), names)

    def take(self, sequences: np.ndarray, sweep: int) -> Minibatch:
        encoding, rows, streams = self._encoding, self._rows[sequences], {}
        if FEATURES in self._names:
            encoded = self._encoded.select(rows)
            if self.is_training and self._options.unknown_rate and encoding.is_category.any():
                parts = len(encoding.is_category)
                draws = uniform_draws(rows[:, None] * parts + np.arange(parts), self._seed, sweep)
                hidden = (draws < self._options.unknown_rate) & encoding.is_category
                encoded.slots[hidden & ~self._held[sequences, None]] = 0
            streams[FEATURES] = Stream.of_samples(encoding.features(encoded))
        if LABELS in self._names:
            streams[LABELS] = Stream.of_samples(encoding.labels(self._targets[rows]))
        return Minibatch(streams, rows.astype(np.uint64))

    def held_out(self, count: int) -> np.ndarray:
        return self._held

    def size(self) -> int:
        return len(self._rows) * self._encoding.size * self._dtype.itemsize

    def _settings(self) -> dict[str, Any]:
        """Return the given settings that decide what is fitted, as JSON data."""

        def plain(value: Any) -> Any:
            if isinstance(value, tuple):
                return list(map(plain, value))
            return value.text if isinstance(value, Value) else value

        return {name: plain(getattr(self._columns, name)) for name in self._columns.origins}

    def _read(self, names: list[str]) -> Frame:
        frame = read_frame(self.files[0], self._options.span("file"), self._layout, names)
        if not len(frame):
            raise BrainpyError(
                f"{frame.origin} is empty: it has no rows", frame.header_span() or self._options.span("file")
            )
        return frame

    def _check_header(self, frame: Frame) -> None:
        """Refuse to take a first row for names if it is mostly numbers, as the target's own cell is."""
        numbers, target = list(filter(looks_numeric, frame.titles)), self._columns.target
        counting = numbers == list(map(str, range(len(numbers)))) and len(numbers) > 1
        named = target and not looks_numeric(target.text) and frame.find(target.text) is not None
        if isinstance(frame, CsvFrame) and self._layout.header is None and numbers and not (counting or named):
            hint = (
                "say which, with header = true or header = false; without a header, columns are named 0, 1, 2 and so on"
            )
            raise BrainpyError("this row could be a header as well as data", frame.header_span(), hint)

    def _labelled_rows(self, frame: Frame, position: int, need_all: bool) -> np.ndarray:
        """Return the rows that have a target, and say how many others are left out."""
        missing = np.isnan(self._targets)
        if not missing.any():
            return self._rows
        row, name = int(missing.argmax()), frame.names[position]
        about = f"{missing.sum()} of the {len(frame)} rows have no '{name}'"
        if need_all or missing.all():
            raise frame.error(f"{about}, which this command needs", row, position, "`brainpy predict` does without it")
        cell = shown_cell(frame, row, position)
        is_doubtful = self._options.missing is None and self._encoding.classes and cell.isalpha()
        if self.is_training and is_doubtful and missing.mean() > MAX_MARKED_TARGETS:
            hint = f'in the reader, missing = "{cell}" leaves these rows out, and missing = "" makes it a class'
            raise frame.error(f"'{cell}' could be a class as well as a missing target", row, position, hint)
        warning = frame.error(f"{about}, and are left out", row, position)
        log.warn(warning.message, warning.span)
        return np.flatnonzero(~missing)

    def _check_classes(self, frame: Frame, position: int) -> None:
        if not self._encoding.classes or not (unseen := self._rows[self._targets[self._rows] == UNKNOWN]).size:
            return
        row, classes = int(unseen[0]), self._encoding.classes
        message = f"training had no class '{shown_cell(frame, row, position)}'"
        hint = f"its classes are: {shown_classes(classes)}"
        trained = self.is_training and not self._held[np.searchsorted(self._rows, unseen)].all()
        if trained or len(unseen) == len(self._rows):
            raise frame.error(message, row, position, hint)
        warning = frame.error(f"{message}; {len(unseen)} such row(s) count as errors and add no loss", row, position)
        log.warn(warning.message, warning.span, hint)
