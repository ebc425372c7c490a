import struct

import numpy as np
import pytest

from keras_seq.data import read_opencv_matrix, write_opencv_matrix

MATRIX = b"\x05" + struct.pack("<ii6f", 2, 3, *range(6))


def test_layout(tmp_path):
    write_opencv_matrix(tmp_path / "m", np.asfortranarray(np.arange(6).reshape(2, 3)))
    assert (tmp_path / "m").read_bytes() == MATRIX
    assert read_opencv_matrix(tmp_path / "m").tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "cut short"),
        (MATRIX[:-1], "cut short"),
        (b"\x06" + MATRIX[1:], "type byte 5, found 6"),
        (b"\x05" + struct.pack("<ii", 2**31 - 1, 2**31 - 1), "2147483647 rows"),
        (b"\x05" + struct.pack("<ii", -2, -3) + MATRIX[9:], "-2 rows"),
    ],
)
def test_bad_files(tmp_path, data, message):
    (tmp_path / "mouth.mat").write_bytes(data)
    with pytest.raises(ValueError, match=r"mouth\.mat.*" + message):
        read_opencv_matrix(tmp_path / "mouth.mat")


@pytest.mark.parametrize(("array", "message"), [(np.zeros(3), "2-D"), ([[1e300]], "fit float32")])
def test_bad_arrays(tmp_path, array, message):
    with pytest.raises(ValueError, match=message):
        write_opencv_matrix(tmp_path / "m", array)
