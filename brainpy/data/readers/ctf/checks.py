"""Judging a CTF file's sequences: which errors there are, which of them `maxErrors` allows, and which is fatal."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from brainpy import log
from brainpy.data.readers.ctf import faults
from brainpy.data.readers.ctf.blocks import CtfFile
from brainpy.data.readers.ctf.lines import Lines
from brainpy.errors import BrainpyError

MAX_WARNINGS = 10


@dataclass(slots=True)
class CtfSequences:
    """The sequences that some lines make up. An id with comments alone is none."""

    lines: Lines
    has_ids: bool
    first_lines: np.ndarray
    keys: np.ndarray
    lengths: np.ndarray
    counts: np.ndarray
    """`[streams, sequences]`: usable samples."""

    def offsets(self) -> np.ndarray:
        return self.lines.offsets[self.first_lines]


class CtfChecker:
    """Counts errors over a whole file. `names` are the streams being read, and `defining` has `definesMBSize`."""

    def __init__(
        self,
        file: CtfFile,
        names: Collection[str],
        only_these: bool,
        defining: int | None,
        max_errors: int,
        skip_ids: bool,
    ) -> None:
        self._file = file
        self._streams = file.streams
        self._names = names
        self._required = [place for place, stream in enumerate(file.streams) if not only_these or stream.name in names]
        self._defining = defining
        self._max_errors = max_errors
        self._skip_ids = skip_ids
        self._errors = 0

    def check(self, sequences: CtfSequences, *, opening: bool = False, again: bool = False) -> None:
        """Warn or fail. `opening` is for the file's first sequences, and `again` for those that were indexed before."""
        lines = sequences.lines
        if opening and lines.holds_data.any():
            self._check_streams_exist(lines)
        longest = sequences.counts.max(axis=0) if self._defining is None else sequences.counts[self._defining]
        if not (again and self._max_errors):  # With maxErrors, values are parsed and counted for the index.
            self._count_errors(sequences, np.flatnonzero(longest < sequences.lengths))
        if not (sequences.has_ids or self._skip_ids) and lines.has_id.any():
            raise BrainpyError(
                "this line has a sequence id, but the file's first line has none",
                self._file.line(lines.offsets[lines.has_id.argmax()]),
                "give the first line an id, or set skipSequenceIds = true to make each line a sequence",
            )
        for place in self._required:
            if len(lacking := np.flatnonzero(sequences.counts[place] == 0)):
                raise self._lacking_stream(sequences, int(lacking[0]), place)

    def summarize(self) -> None:
        if self._errors:
            log.warn(f"got past {self._errors} errors in '{self._file.path}', as maxErrors allows")

    def _check_streams_exist(self, lines: Lines) -> None:
        for place, stream in enumerate(self._streams):
            if place in self._required and not lines.present[place].any():
                first_line = self._file.line(lines.offsets[lines.holds_data.argmax()])
                if error := faults.absent_stream(self._file.path, stream, self._streams, first_line):
                    raise error

    def _count_errors(self, sequences: CtfSequences, short: np.ndarray) -> None:
        """Warn of bad lines and short sequences, or fail at the one that goes past `maxErrors`."""
        bad_lines, allowed = sequences.lines.faults, self._max_errors - self._errors
        if len(bad_lines) + len(short) == 0:
            return
        # A sequence is found to be short at its last line, after any fault of that line.
        last_lines = np.append(sequences.first_lines[1:], len(sequences.lines.offsets))[short] - 1
        places = np.concatenate([bad_lines, sequences.lines.offsets[last_lines]])
        events = np.argsort(places, kind="stable")

        def describe(event: int) -> BrainpyError:
            if event < len(bad_lines):
                return self._explain(bad_lines[event])
            return self._short_sequence(sequences, short[event - len(bad_lines)])

        if len(events) > allowed:
            raise self._fatal(describe(events[allowed]))
        for event in events[: max(0, MAX_WARNINGS - self._errors)]:
            if event == 0 or event >= len(bad_lines) or bad_lines[event] != bad_lines[event - 1]:
                error = describe(event)
                log.warn(f"{error.message} (allowed by maxErrors: bad samples are dropped)", error.span)
        self._errors += len(events)

    def _fatal(self, error: BrainpyError) -> BrainpyError:
        if isinstance(error, faults.IndexPastDim):
            largest = max(error.index, self._file.largest_index(error.stream))
            error.hint = f"indices count from 0, and the file's largest is {largest}: dim = {largest + 1} would fit"
        if self._max_errors:
            error.message += f" (one error more than maxErrors = {self._max_errors} allows)"
        return error

    def _short_sequence(self, sequences: CtfSequences, sequence: int) -> BrainpyError:
        counts = ", ".join(f"|{s.alias} {n}" for s, n in zip(self._streams, sequences.counts[:, sequence]))
        return BrainpyError(
            f"sequence {sequences.keys[sequence]} has {sequences.lengths[sequence]} lines, "
            f"but no stream has a sample on all of them ({counts})",
            self._file.line(sequences.offsets()[sequence]),
            "put the streams side by side from the sequence's first line on",
        )

    def _lacking_stream(self, sequences: CtfSequences, sequence: int, place: int) -> BrainpyError:
        stream, lines, first = self._streams[place], sequences.lines, sequences.first_lines[sequence]
        last = sequences.first_lines[sequence + 1] if sequence + 1 < len(sequences.keys) else len(lines.offsets)
        if len(bad := np.flatnonzero(lines.present[place, first:last])):
            error = self._explain(lines.offsets[first + bad[0]])
            error.message += f" (maxErrors cannot allow it: the sequence has no other sample of |{stream.alias})"
            return error
        what = f"sequence {sequences.keys[sequence]}" if sequences.has_ids else "this line"
        hint = "every stream in the reader's input block must occur in every sequence"
        if not sequences.has_ids:
            hint += "; without sequence ids from the first line on, each line is a sequence"
        message = f"{what} has no sample of |{stream.alias} for the input '{stream.name}'"
        return BrainpyError(message, self._file.line(lines.offsets[first]), hint)

    def _explain(self, offset: int) -> BrainpyError:
        return faults.explain(self._file.line(offset), self._streams, self._names, self._file.dtype)
