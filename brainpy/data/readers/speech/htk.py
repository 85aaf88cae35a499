"""HTK's feature files, and the `scp` lists that name them."""

import os
import re
import struct
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path

import numpy as np

from brainpy.config import Block, Options, option, options
from brainpy.data.readers.speech.streams import Features, Utterance
from brainpy.data.readers.text_file import listed_path
from brainpy.data.source import reading
from brainpy.errors import BrainpyError
from brainpy.files import user_path

HEADER_BYTES = 12
CHECKSUM_BYTES = 2
KINDS = {6: "MFCC", 7: "FBANK", 9: "USER", 11: "PLP"}
USER_KIND = 9
KIND_BITS = 0x3F
"""The other bits of a header's kind are its qualifiers."""
COMPRESSED, QUANTIZED = 0x400, 0x4000
CHECKSUM = 0x1000
SCALE_FRAMES = 4
"""A compressed file starts with two vectors of floats, which its header counts as four frames of 16-bit numbers."""
MILLISECOND = 10_000
"""In HTK's units of time."""
FRAME_PERIOD = 10 * MILLISECOND
MAX_FRAME_BYTES = 2**16 - 1

_ENTRY = re.compile(r"(?:([^=]+?)\s*=\s*)?([^=]+?)(?:\s*\[\s*([0-9]{1,18})\s*,\s*([0-9]{1,18})\s*\])?")
_CUT_RANGE = re.compile(r"\[[-0-9, ]*\]?$")
_EXTENSION = re.compile(r"\.[^./]*$")


@options("HTK features")
class ScpOptions(Options):
    prefix: str = option("", key="prefixPathInSCP", help="A folder that is put before each path in the `scpFile`.")


def key_of(name: str) -> str:
    """Return what joins an utterance's features and labels: its name with its folders, less the extension."""
    return _EXTENSION.sub("", name.replace("\\", "/"))


@dataclass(frozen=True, slots=True)
class Header:
    frames: int
    dim: int
    period: int
    kind: int
    byte_order: str

    @staticmethod
    def read(file: BufferedReader, path: Path) -> Header:
        """Read a file's header, and check it against the file's size."""
        start, size = file.read(HEADER_BYTES), os.fstat(file.fileno()).st_size
        if len(start) < HEADER_BYTES:
            raise BrainpyError(f"'{path}' is cut off: its {size} bytes are less than an HTK header")
        order = min("><", key=lambda order: struct.unpack_from(order + "I", start, 4))
        frames, period, frame_bytes, kind = struct.unpack(order + "iIHH", start)
        value_bytes, leading = (2, SCALE_FRAMES) if kind & COMPRESSED else (4, 0)
        if (
            kind & KIND_BITS not in KINDS
            or kind & QUANTIZED
            or not frame_bytes
            or frame_bytes % value_bytes
            or frames < 0
        ):
            hint = f"these kinds can be read: {', '.join(KINDS.values())}; HTK's HCopy makes them from audio"
            raise BrainpyError(f"'{path}' is not an HTK feature file", hint=hint)
        held = (size - HEADER_BYTES) // frame_bytes
        if held < frames or size - HEADER_BYTES - CHECKSUM_BYTES > (frames + 1) * frame_bytes:
            state = "is cut off" if held < frames else "is damaged"
            message = f"'{path}' {state}: its header says {frames - leading} frames, but it holds {held - leading}"
            raise BrainpyError(message)
        return Header(frames - leading, frame_bytes // value_bytes, period, kind, order)

    def describe(self) -> str:
        """Name what the files of one stream must agree in."""
        qualifiers = self.kind & ~(KIND_BITS | COMPRESSED | CHECKSUM)
        kind = KINDS[self.kind & KIND_BITS] + (f" (qualifiers {qualifiers:#x})" if qualifiers else "")
        return f"{self.dim} {kind} features every {self.period / MILLISECOND:g} ms"


class HtkFeatures(Features):
    """With `any_kind`, as in `write`, the files need only agree in the size of a frame."""

    def __init__(self, block: Block, any_kind: bool) -> None:
        super().__init__(block)
        self._prefix = block.read(ScpOptions).prefix
        self._any_kind = any_kind
        self._headers: dict[Path, Header] = {}

    def locate(self) -> tuple[list[Utterance], int]:
        self._headers, utterances, paths = {}, [], dict[str, Path]()
        for number, line in self.scp.entries():
            entry = _ENTRY.fullmatch(line)
            if not entry or _CUT_RANGE.search(entry[2]):
                raise self.scp.error(number, "expected 'file', 'name=file' or 'name=file[first,last]'")
            name, written, first, last = entry.groups()
            try:
                path = paths.get(written) or paths.setdefault(written, self._open(written))
            except BrainpyError as error:
                raise error.at(self.scp.span(number)) from None
            key, held = key_of(name or written), self._headers[path].frames
            start, end = (int(first), int(last) + 1) if first else (0, held)
            if end <= start:
                raise self.scp.error(number, f"'{key}' has no frames")
            if end > held:
                message = f"'{key}' ends at frame {end - 1}, but '{path}' has only frames 0 to {held - 1}"
                raise self.scp.error(number, message)
            utterances.append(Utterance(key, end - start, path, start, number))
        return utterances, self._headers[utterances[0].path].dim

    def decode(self, file: BufferedReader, utterance: Utterance) -> np.ndarray:
        header = self._headers[utterance.path]
        dim, order = header.dim, header.byte_order

        def read(first: int, frames: int, kind: str) -> np.ndarray:
            size = dim * np.dtype(kind).itemsize
            file.seek(HEADER_BYTES + first * size)
            return np.frombuffer(file.read(frames * size), order + kind).reshape(frames, dim)

        if not header.kind & COMPRESSED:
            return read(utterance.start, utterance.frames, "f4")
        scale, shift = read(0, 2, "f4")
        with np.errstate(all="ignore"):  # The caller refuses what is not finite.
            return (read(SCALE_FRAMES + utterance.start, utterance.frames, "i2") + shift) / scale

    def _open(self, written: str) -> Path:
        """Find a file of the list, and keep its header."""
        path = user_path(f"{self._prefix}/{written}" if self._prefix else listed_path(written, self.scp.path))
        with reading(path, None) as file:
            header = self._headers[path] = Header.read(file, path)
        first_path, first = next(iter(self._headers.items()))
        if header.dim != first.dim or not (self._any_kind or header.describe() == first.describe()):
            raise BrainpyError(f"'{path}' has {header.describe()}, but '{first_path}' has {first.describe()}")
        return path


def encode(frames: np.ndarray) -> bytes:
    """Return the contents of a big-endian HTK file with these `[frames, dim]`."""
    header = struct.pack(">iIHH", len(frames), FRAME_PERIOD, 4 * frames.shape[1], USER_KIND)
    return header + frames.astype(">f4").tobytes()
