"""Kaldi's archives and script files, for features and for posteriors that give each frame one class.

Kaldi and kaldiio run a command wherever a path ends or starts with a bar, and kaldiio unpickles some entries. So all
files are opened here, and kaldiio is only given an open file at a matrix whose header has been checked.
"""

import os
import re
import struct
from collections.abc import Container, Iterator
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

import numpy as np

from brainpy.config import Block, Options, Value, option, options
from brainpy.data.readers.speech.streams import Features, Labels, Utterance
from brainpy.data.readers.text_file import TextFile, words_of
from brainpy.data.source import reading
from brainpy.data.text_blocks import line_span
from brainpy.errors import BrainpyError, Span
from brainpy.extras import require

BINARY = b"\0B"
MAX_KEY_BYTES = 4096
MAX_HEADER_BYTES = 32
"""Enough for the kind and the sizes of any matrix."""

_SPECIFIER = re.compile(r"((?:[a-z]+\s*,\s*)*(?:ark|scp)(?:\s*,\s*[a-z]+)*):\s*(.*)", re.DOTALL)
_KEY = re.compile(rb"(?:\xef\xbb\xbf)?\s*([^\s\0]+)[ \t]")
_MATRICES = {
    b"FM": ("<xixi", 4),
    b"DM": ("<xixi", 8),
    b"FV": ("<xi", 4),
    b"DV": ("<xi", 8),
    b"CM": ("<8xii", 1),
    b"CM2": ("<8xii", 2),
    b"CM3": ("<8xii", 1),
}
"""For each kind of binary matrix or vector, the layout of its sizes and the bytes of a value."""
_COLUMN_HEADER_BYTES = 8
_POSTERIOR = np.dtype({"names": ["pairs", "class", "weight"], "formats": ["<i4", "<i4", "<f4"], "offsets": [1, 6, 11]})
"""A frame with one pair of a class and its weight. Each number follows a byte that gives its size."""
_ONE_CLASS = "each frame must have one class of weight 1, as ali-to-post writes them"


@options("Kaldi2Reader features")
class KaldiFeatureOptions(Options):
    rx: Value = option(help="A file that holds a specifier such as `scp:feats.scp` or `ark:feats.ark`, but no pipe.")
    feature_transform: Value | None = option(None, help="Only `NO_FEATURE_TRANSFORM`: apply a transform beforehand.")


@options("Kaldi2Reader labels")
class KaldiLabelOptions(Options):
    mlf_file: Value = option(help="A file that holds a specifier of posteriors, such as `ark:labels.post`.")
    targets_delay: int = option(0, key="targets_delay", minimum=0, help="Shift labels later, repeating the first.")


class Specifier(NamedTuple):
    """What Kaldi calls an rspecifier or a wspecifier, such as `ark,t:labels.post`."""

    flags: list[str]
    target: str
    span: Span | None

    @staticmethod
    def parse(text: str, span: Span | None) -> Specifier:
        if not (parts := _SPECIFIER.fullmatch(text.strip())) or not parts[2]:
            raise BrainpyError("expected a Kaldi specifier, such as scp:feats.scp or ark:feats.ark", span)
        flags, target = re.split(r"\s*,\s*", parts[1]), parts[2]
        if target.endswith("|"):
            name = "data.scp" if "scp" in flags else "data.ark"
            hint = f"make the file, and name {parts[1]}:{name} here:\n    {target[:-1].strip()} > {name}"
        elif target.startswith("|"):
            hint = f"name {parts[1]}:output.ark here, and run this afterwards:\n    {target[1:].strip()} < output.ark"
        else:
            return Specifier(flags, target, span)
        raise BrainpyError("this specifier is a command, and brainpy runs none", span, hint)


class _Table:
    """Kaldi's objects by key. `named` is a file that holds their specifier, or else the specifier itself."""

    def __init__(self, named: Value) -> None:
        self._named = named
        self._direct = Specifier.parse(named.text, named.span) if _SPECIFIER.fullmatch(named.text) else None
        self.file = Path(self._direct.target) if self._direct else named.path()

    def objects(self) -> Iterator[tuple[str, Path, BufferedReader, Span | None]]:
        """Yield each key and path, and the file at the start of its object. The caller must read or seek past it."""
        specifier = self._direct
        if specifier is None:
            holder = TextFile(self.file, self._named.span)
            entries = holder.entries()
            specifier = Specifier.parse(entries[0][1], holder.span(entries[0][0]))
            if len(entries) > 1:
                raise holder.error(entries[1][0], "this file must hold one specifier, and nothing else")
        if specifier.target == "-":
            raise BrainpyError("data is read more than once, so it cannot be standard input", specifier.span)
        return _listed(specifier) if "scp" in specifier.flags else _archived(specifier)


def _archived(specifier: Specifier) -> Iterator[tuple[str, Path, BufferedReader, Span | None]]:
    path, span = Path(specifier.target), specifier.span
    with reading(path, span) as file:
        while (ahead := _peek(file, MAX_KEY_BYTES)).strip():
            if not (key := _KEY.match(ahead)):
                raise BrainpyError(f"'{path}' is cut off or no Kaldi archive: byte {file.tell()} starts no key", span)
            file.seek(key.end(), os.SEEK_CUR)
            yield key[1].decode(errors="replace"), path, file, span


def _listed(specifier: Specifier) -> Iterator[tuple[str, Path, BufferedReader, Span | None]]:
    script = TextFile(Path(specifier.target), specifier.span)
    for number, line in script.entries():
        span = line_span(script.path, number, line)
        if not (entry := re.fullmatch(r"(\S+)\s+(.+?)(?::([0-9]{1,18}))?", line)):
            raise BrainpyError("expected 'key file.ark:offset'", span)
        if entry[2].endswith(("|", "]")) or entry[2].startswith("|"):
            problem = "a range, which brainpy does not read" if line[-1] == "]" else "a command, and brainpy runs none"
            hint = f"make the files, and name scp:data.scp:\n    copy-feats scp:{script.path} ark,scp:data.ark,data.scp"
            raise BrainpyError(f"this entry is {problem}", span, hint)
        with reading(path := Path(entry[2]), span) as file:
            file.seek(int(entry[3] or 0))
            yield entry[1], path, file, span


def _peek(file: BufferedReader, count: int) -> bytes:
    ahead = file.read(count)
    file.seek(-len(ahead), os.SEEK_CUR)
    return ahead


def _skip_matrix(file: BufferedReader) -> tuple[int, int]:
    """Go past a matrix, and return its rows and columns. Raise `ValueError` if there is no whole one."""
    start, ahead = file.tell(), _peek(file, MAX_HEADER_BYTES)
    if not ahead.startswith(BINARY):
        rows, columns = _text_matrix(file).shape
        return rows, columns
    kind, _, rest = ahead[2:].partition(b" ")
    if kind not in _MATRICES or len(rest) < struct.calcsize(_MATRICES[kind][0]):
        raise ValueError("it is not a matrix of floats")
    layout, value_bytes = _MATRICES[kind]
    rows, columns = (1, *struct.unpack_from(layout, rest))[-2:]
    end = start + len(BINARY + kind) + 1 + struct.calcsize(layout) + rows * columns * value_bytes
    end += _COLUMN_HEADER_BYTES * columns * (kind == b"CM")
    if min(rows, columns) < 0 or end > os.fstat(file.fileno()).st_size:
        raise ValueError("the file is cut off")
    file.seek(end)
    return rows, columns


def _text_matrix(file: BufferedReader) -> np.ndarray:
    if not _peek(file, MAX_HEADER_BYTES).lstrip().startswith(b"["):
        raise ValueError("it is not a matrix of floats" if _peek(file, 1) else "the file is cut off")
    lines = [file.readline().partition(b"[")[2]]
    while not lines[-1].rstrip().endswith(b"]"):
        if not (line := file.readline()):
            raise ValueError("the file is cut off")
        lines.append(line)
    rows = [values for line in lines if (values := line.rstrip().removesuffix(b"]").split())]
    if len({len(row) for row in rows}) > 1:
        raise ValueError("its rows differ in length")
    return np.array(rows, np.float64, ndmin=2)


class KaldiFeatures(Features):
    def __init__(self, block: Block) -> None:
        super().__init__(block)
        given = block.read(KaldiFeatureOptions)
        if (transform := given.feature_transform) and transform.text not in ("", "NO_FEATURE_TRANSFORM"):
            hint = (
                "apply it beforehand, and set featureTransform = NO_FEATURE_TRANSFORM:\n"
                f"    nnet-forward {transform.text} scp:feats.scp ark,scp:data.ark,data.scp"
            )
            raise BrainpyError("brainpy does not apply Kaldi's feature transforms", transform.span, hint)
        self._table = _Table(given.rx)
        self.files.append(self._table.file)

    def locate(self) -> tuple[list[Utterance], int]:
        self._matio = require("kaldiio.matio", extra="kaldi", span=self.span)
        found: dict[str, tuple[Path, int, int, int]] = {}
        for key, path, file, span in self._table.objects():
            if key in found:
                raise BrainpyError(f"'{key}' has features twice", span)
            try:
                found[key] = path, file.tell(), *_skip_matrix(file)
            except ValueError as error:
                raise BrainpyError(f"cannot read '{key}' in '{path}': {error}", span) from None
        utterances: list[Utterance] = []
        for number, line in self.scp.entries():
            key, *count = words_of(line)
            if len(count) != 1 or not re.fullmatch(r"[0-9]{1,18}", count[0]):
                raise self.scp.error(number, "expected a key and its number of frames", "feat-to-len writes this file")
            if key not in found:
                raise self.scp.error(number, f"'{key}' is not among the features that '{self._table.file}' names")
            path, start, frames, dim = found[key]
            if frames != int(count[0]) or not frames * dim:
                raise self.scp.error(number, f"'{key}' has {frames if dim else 0} frames in '{path}'")
            utterances.append(Utterance(key, frames, path, start, number))
            if dim != (first_dim := found[utterances[0].key][3]):
                message = f"the frames of '{key}' have {dim} elements, but those of '{utterances[0].key}' {first_dim}"
                raise self.scp.error(number, message)
        return utterances, first_dim

    def decode(self, file: BufferedReader, utterance: Utterance) -> np.ndarray:
        file.seek(utterance.start)
        if _peek(file, len(BINARY)) != BINARY:
            return _text_matrix(file)
        try:
            return self._matio.read_matrix_or_vector(file)
        except AssertionError, struct.error:
            raise ValueError from None


class KaldiLabels(Labels):
    def __init__(self, block: Block) -> None:
        super().__init__(block)
        given = block.read(KaldiLabelOptions)
        if self.given.phone_boundaries:
            raise BrainpyError("Kaldi's posteriors have no segments to mark", self.given.span("phone_boundaries"))
        self._table, self._delay = _Table(given.mlf_file), given.targets_delay
        self.files.insert(0, self._table.file)

    def entries(self, keys: Container[str]) -> Iterator[tuple[str, np.ndarray]]:
        seen = set()
        for key, path, file, span in self._table.objects():
            where = f"the labels of '{key}' in '{path}'"
            try:
                ids, places = np.unique(_posterior_ids(file), return_inverse=True)
                if key in seen:
                    raise ValueError("they are there twice")
                if key in keys:
                    seen.add(key)
                    classes = np.array([self.class_of(str(each)) for each in ids.tolist()], self.class_type)
                    yield key, classes[places[np.maximum(0, np.arange(len(places)) - self._delay)]]
            except ValueError as error:
                raise BrainpyError(f"cannot read {where}: {error}", span) from None
            except BrainpyError as error:
                raise BrainpyError(f"in {where}, {error.message}", span, error.hint, error.notes) from None


def _posterior_ids(file: BufferedReader) -> np.ndarray:
    """Read `[ id 1 ] [ id 1 ] ...`, as text or binary, and return `[frames]`. Raise `ValueError` for anything else."""
    if _peek(file, len(BINARY)) == BINARY:
        start = file.read(len(BINARY) + 5)
        count = int.from_bytes(start[-4:], "little")
        if len(start) < len(BINARY) + 5 or file.tell() + count * _POSTERIOR.itemsize > os.fstat(file.fileno()).st_size:
            raise ValueError("the file is cut off")
        frames = np.frombuffer(file.read(count * _POSTERIOR.itemsize), _POSTERIOR)
        if not ((frames["pairs"] == 1) & (frames["weight"] == 1)).all():
            raise ValueError(_ONE_CLASS)
        return frames["class"]
    fields = (line := file.readline()).split()
    if len(fields) % 4 or {*fields[::4]} - {b"["} or {*fields[3::4]} - {b"]"} or {*map(float, {*fields[2::4]})} - {1}:
        raise ValueError(_ONE_CLASS if line.endswith(b"\n") else "the file is cut off")
    if not all(re.fullmatch(rb"[0-9]{1,9}", each) for each in {*fields[1::4]}):
        raise ValueError("a class is not a whole number")
    return np.array(fields[1::4], np.int64)
