"""The format's basic types, each able to read and to write itself. All are little-endian and unpadded."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from brainpy.errors import BrainpyError
from brainpy.formats.assemble import DamagedError

ELEMENT_TYPES: dict[str, np.dtype] = {"half": np.dtype("<f2"), "float": np.dtype("<f4"), "double": np.dtype("<f8")}


class ByteReader:
    """A position in a file's bytes. Sizes that the file claims are checked against it before anything is allocated."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        self.position = 0
        self.element = ELEMENT_TYPES["float"]
        """The precision of the node being read."""

    def damaged(self, problem: str) -> DamagedError:
        return DamagedError(f"{problem} at byte {self.position}")

    def cut_short(self) -> DamagedError:
        return DamagedError(f"it is cut short: the item at byte {self.position} does not end within the file")

    def require(self, size: int) -> None:
        if not 0 <= size <= len(self.content) - self.position:
            raise self.cut_short()

    def take(self, size: int) -> memoryview:
        self.require(size)
        self.position += size
        return memoryview(self.content)[self.position - size : self.position]

    def accept(self, marker: str) -> bool:
        """Step over `marker` if it comes next."""
        encoded = TEXT.encode(marker)
        found = self.content.startswith(encoded, self.position)
        self.position += len(encoded) * found
        return found

    def expect(self, marker: str) -> None:
        if not self.accept(marker):
            self.require(len(TEXT.encode(marker)))
            raise self.damaged(f"the marker '{marker}' is missing")


class ByteWriter:
    """Collects the pieces of a file being written."""

    def __init__(self, element: np.dtype) -> None:
        self.pieces: list[bytes] = []
        self.element = element

    def mark(self, *markers: str) -> None:
        self.pieces += map(TEXT.encode, markers)


class Codec(Protocol):
    def read(self, source: ByteReader) -> Any: ...

    def write(self, sink: ByteWriter, value: Any) -> None: ...


class Number:
    def __init__(self, code: str) -> None:
        self.layout = struct.Struct("<" + code)

    def read(self, source: ByteReader) -> Any:
        return self.layout.unpack(source.take(self.layout.size))[0]

    def write(self, sink: ByteWriter, value: Any) -> None:
        try:
            sink.pieces.append(self.layout.pack(value))
        except struct.error, OverflowError:
            raise BrainpyError(f"the number {value} does not fit its field in CNTK's format") from None


BOOL, I32, U32, I64, U64, F32, F64 = map(Number, "?iIqQfd")


class Element:
    """A number in the precision of its node."""

    def read(self, source: ByteReader) -> float:
        return float(np.frombuffer(source.take(source.element.itemsize), source.element)[0])

    def write(self, sink: ByteWriter, value: float) -> None:
        sink.pieces.append(np.array(value, sink.element).tobytes())


@dataclass(frozen=True)
class ZeroTerminated:
    """A string that ends with a zero unit."""

    encoding: str
    ending: bytes

    def encode(self, value: str) -> bytes:
        return value.encode(self.encoding, "replace") + self.ending

    def read(self, source: ByteReader) -> str:
        end = source.content.find(self.ending, source.position)
        while end >= 0 and (end - source.position) % len(self.ending):
            end = source.content.find(self.ending, end + 1)
        if end < 0:
            raise source.cut_short()
        try:
            text = source.content[source.position : end].decode(self.encoding)
        except UnicodeDecodeError:
            raise source.damaged("there is no text") from None
        source.position = end + len(self.ending)
        return text

    def write(self, sink: ByteWriter, value: str) -> None:
        sink.pieces.append(self.encode(value))


@dataclass(frozen=True)
class Counted:
    """A count, then that many items."""

    count: Number
    item: Codec

    def read(self, source: ByteReader) -> tuple[Any, ...]:
        count = self.count.read(source)
        source.require(count)
        return tuple(self.item.read(source) for _ in range(count))

    def write(self, sink: ByteWriter, value: Sequence[Any]) -> None:
        self.count.write(sink, len(value))
        for item in value:
            self.item.write(sink, item)


class Struct:
    """A fixed number of items."""

    def __init__(self, *items: Codec) -> None:
        self.items = items

    def read(self, source: ByteReader) -> tuple[Any, ...]:
        return tuple(item.read(source) for item in self.items)

    def write(self, sink: ByteWriter, value: Sequence[Any]) -> None:
        for codec, item in zip(self.items, value, strict=True):
            codec.write(sink, item)


@dataclass(frozen=True)
class Choice:
    """A name stored as its number."""

    code: Number
    names: tuple[str, ...]

    def read(self, source: ByteReader) -> str:
        number = self.code.read(source)
        if not 0 <= number < len(self.names):
            raise source.damaged(f"{number} stands for none of {', '.join(self.names)}")
        return self.names[number]

    def write(self, sink: ByteWriter, value: str) -> None:
        self.code.write(sink, self.names.index(value))


ELEMENT = Element()
TEXT = ZeroTerminated("utf-16-le", b"\0\0")
NARROW_TEXT = ZeroTerminated("latin-1", b"\0")
NAMES = Counted(U64, TEXT)
FLAGS = Counted(U64, BOOL)
SHAPE = Counted(U32, U32)


class ImageOrShape:
    """A shape; or, in early files, an image's width, height and channels, where a zero follows the rank."""

    def read(self, source: ByteReader) -> tuple[int, ...]:
        start = source.position
        is_image = U32.read(source) > 0 and U32.read(source) == 0
        source.position = start
        if not is_image:
            return SHAPE.read(source)
        # The width's two halves were just read as the rank and the zero.
        width, height, channels = Struct(U64, U64, U64).read(source)
        return channels, width, height

    def write(self, sink: ByteWriter, value: Sequence[int]) -> None:
        SHAPE.write(sink, value)


class EvaluationMode(Number):
    """The noise-contrastive criterion's mode, from 0 to 2. Early files lack it, whatever their version."""

    def __init__(self) -> None:
        super().__init__("I")

    def read(self, source: ByteReader) -> int:
        mode = super().read(source)
        source.position -= self.layout.size * (mode > 2)
        return mode


class DenseMatrix:
    """A dense column-major matrix, as an array of `[columns, rows]`."""

    def read(self, source: ByteReader) -> np.ndarray:
        if source.take(1) == b"s":
            raise BrainpyError("it holds a sparse matrix, which brainpy does not read")
        source.expect("BMAT")
        size, _, _, rows, columns = _MATRIX_HEADER.read(source)
        element = next((kind for kind in ELEMENT_TYPES.values() if kind.itemsize == size), None)
        if element is None:
            raise source.damaged(f"a matrix has elements of {size} bytes")
        values = np.frombuffer(source.take(rows * columns * size), element)
        source.expect("EMAT")
        return values.reshape(columns, rows) if values.size else values

    def write(self, sink: ByteWriter, value: np.ndarray) -> None:
        sink.pieces.append(b"d")
        sink.mark("BMAT")
        _MATRIX_HEADER.write(sink, (sink.element.itemsize, "unnamed", 0, value.shape[1], value.shape[0]))
        sink.pieces.append(value.astype(sink.element).tobytes())
        sink.mark("EMAT")


_MATRIX_HEADER = Struct(U64, TEXT, I32, U64, U64)
IMAGE_OR_SHAPE = ImageOrShape()
MATRIX = DenseMatrix()
