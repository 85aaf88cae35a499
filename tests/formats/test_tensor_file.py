"""What brainpy writes is what the safetensors library would."""

import numpy as np
import pytest
import safetensors.numpy

from brainpy.errors import BrainpyError
from brainpy.formats import tensor_file
from brainpy.formats.tensor_file import read_tensors, write_tensors

ARRAYS = {
    "flags": np.array([True, False, True]),
    "strided": np.arange(24, dtype=np.float32).reshape(4, 6).T[::2],
    "scalar": np.float32(2.5),
    "empty": np.zeros((0, 3), np.float32),
    'wide "é"': np.arange(3, dtype=">f8"),
    "counts": np.arange(5, dtype=np.uint16),
}


def test_the_library_reads_any_arrays_and_metadata_back(tmp_path):
    write_tensors(tmp_path / "file", ARRAYS, {"note": "naïve\n"})
    arrays, metadata = read_tensors(tmp_path / "file")
    assert metadata == {"note": "naïve\n"} and arrays.keys() == ARRAYS.keys()
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(arrays[name], np.asarray(array, array.dtype.newbyteorder("=")), strict=True)


def test_the_bytes_are_the_librarys(tmp_path):
    arrays = {"b": np.ones((2, 3), np.float32), "a": np.float32([1]), "c": np.zeros(2)}
    write_tensors(tmp_path / "file", arrays, {"key": "value"})
    assert (tmp_path / "file").read_bytes() == safetensors.numpy.save(arrays, {"key": "value"})


def test_a_header_that_could_not_be_read_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(tensor_file, "MAX_HEADER_BYTES", 100)
    with pytest.raises(BrainpyError, match="more than 100 bytes"):
        write_tensors(tmp_path / "file", {}, {"graph": 100 * "x"})
    assert not list(tmp_path.iterdir())
