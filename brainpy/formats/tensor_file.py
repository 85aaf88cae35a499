"""Files of named arrays with string metadata (safetensors): the container of models and checkpoints."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from brainpy.errors import BrainpyError, Span
from brainpy.files import replacing

_NUMPY_TYPES = {"BOOL", "U8", "I8", "U16", "I16", "U32", "I32", "U64", "I64", "F16", "F32", "F64"}
MAX_HEADER_BYTES = 100_000_000
"""safetensors reads no longer one."""


def is_tensor_file(start: bytes) -> bool:
    """Recognise the file by its first bytes: the header's length in 8 bytes, the last three zero, and then JSON."""
    return start[5:9] == b"\0\0\0{"


def write_tensors(path: Path, arrays: Mapping[str, Any], metadata: Mapping[str, str]) -> None:
    """Write the file whole or not at all, from the arrays where they lie.

    The library's `save` would hold two more copies of them all. Its `save_file` makes a file that only its owner reads.
    """
    plain = {name: np.asarray(array, array.dtype.newbyteorder("<"), order="C") for name, array in arrays.items()}
    names = sorted(plain, key=lambda name: (-plain[name].itemsize, name))  # The widest go first, so all are aligned.
    entries: dict[str, Any] = {"__metadata__": dict(metadata)}
    end = 0
    for name in names:
        array = plain[name]
        offsets = [end, end := end + array.nbytes]
        entries[name] = {"dtype": _element_type(array.dtype), "shape": array.shape, "data_offsets": offsets}
    header = json.dumps(entries, ensure_ascii=False, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    if len(header) > MAX_HEADER_BYTES:
        raise BrainpyError(f"cannot write '{path}': its description takes more than {MAX_HEADER_BYTES:,} bytes")
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.writelines([len(header).to_bytes(8, "little"), header, *(plain[name].data for name in names)])


def _element_type(dtype: np.dtype) -> str:
    return "BOOL" if dtype.kind == "b" else f"{dtype.kind.upper()}{8 * dtype.itemsize}"


def read_tensors(path: Path, span: Span | None = None) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Read the arrays by name, and the metadata."""
    with _opened(path, span) as file:
        arrays = {}
        for name in file.keys():  # noqa: SIM118 (not a mapping)
            if (element := file.get_slice(name).get_dtype()) not in _NUMPY_TYPES:
                raise BrainpyError(f"cannot read '{path}': its array '{name}' has elements of type {element}", span)
            arrays[name] = file.get_tensor(name)
        return arrays, file.metadata() or {}


def read_metadata(path: Path) -> dict[str, str]:
    """Read the metadata without the arrays."""
    with _opened(path, None) as file:
        return file.metadata() or {}


@contextmanager
def _opened(path: Path, span: Span | None) -> Iterator[Any]:
    try:
        path.open("rb").close()  # Python names the cause better than safetensors does.
        with safetensors.safe_open(path, framework="numpy") as file:
            yield file
    except OSError as error:
        raise BrainpyError(f"cannot read '{path}': {error.strerror or error}", span) from None
    except (safetensors.SafetensorError, ValueError) as error:
        raise BrainpyError(f"'{path}' is damaged or was not written by brainpy: {error}", span) from None
