"""A damaged binary file is read as its bytes say, or is named in an error. TFRecords have tests of their own."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_seq as ks
from tests.helpers import damaged

VALUES = np.arange(12, dtype="float32").reshape(6, 2)


def read_damaged(folder, data, write, read):
    """The damaged bytes and what was read from them, or None after a clear error."""
    path = folder / "victim"
    write(path)
    content = data.draw(damaged(path.read_bytes()))
    path.write_bytes(content)
    try:
        return content, read(path)
    except ValueError as error:
        message = str(error)
    assert "victim" in message
    return content, None


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@settings(max_examples=200)
@given(data=st.data())
def test_opencv(folder, data):
    content, matrix = read_damaged(
        folder, data, lambda path: ks.data.write_opencv_matrix(path, VALUES), ks.data.read_opencv_matrix
    )
    assert matrix is None or matrix.tobytes() == content[9:]


@given(data=st.data())
def test_fixed_length(folder, data):
    content, batch = read_damaged(
        folder,
        data,
        lambda path: ks.data.write_fixed_length(path, VALUES[..., None], range(6)),
        lambda path: next(ks.data.fixed_length_dataset(path, (2, 1)).as_numpy_iterator()),
    )
    assert batch is None or np.c_[batch[1], batch[0][..., 0]].astype("uint8").tobytes() == content


@settings(max_examples=200)
@given(data=st.data())
def test_sequences(folder, data):
    content, loaded = read_damaged(
        folder,
        data,
        lambda path: ks.data.save_sequences(path, x=[VALUES[:2], VALUES[2:]]),
        lambda path: [array.tobytes() for arrays in ks.data.load_sequences(path).values() for array in arrays],
    )
    assert loaded is None or b"".join(loaded) in content


@settings(max_examples=100)
@given(data=st.data())
def test_table(folder, data):
    (folder / "log.csv").write_text("site,y\n" + "a,0\nb,1\n" * 5)
    _, batch = read_damaged(
        folder,
        data,
        lambda path: ks.data.encode_table(folder / "log.csv", path, "y", verbose=False),
        lambda path: next(ks.data.hdf5.EncodedTable(path).read(None, 0, 100)),
    )
    assert batch is None or batch[0].ravel().tolist() == [2, 3] * 5
