import numpy as np
import pytest

from keras_seq.data import fixed_length_dataset, write_fixed_length


@pytest.mark.parametrize(
    ("data_format", "expected"),
    [("channels_last", [[1, 2], [3, 4], [5, 6]]), ("channels_first", [[1, 4], [2, 5], [3, 6]])],
)
def test_layout(tmp_path, data_format, expected):
    (tmp_path / "a").write_bytes(bytes([9, 1, 2, 3, 4, 5, 6]))
    x, y = next(fixed_length_dataset(tmp_path / "a", (3, 2), data_format=data_format).as_numpy_iterator())
    assert (x.tolist(), y.tolist(), x.dtype, y.dtype) == ([expected], [9], "uint8", "int32")
    write_fixed_length(tmp_path / "b", x, y, data_format=data_format)
    assert (tmp_path / "b").read_bytes() == (tmp_path / "a").read_bytes()


@pytest.mark.parametrize("dtype", ["uint8", ">i2", "float32"])
def test_shuffled_files_keep_signals_with_their_labels(tmp_path, dtype):
    y = np.arange(30)
    x = np.broadcast_to(y[:, None, None], (30, 4, 2))
    for name, rows in {"part[2]": slice(0, 7), "part[10]": slice(7, 30)}.items():
        write_fixed_length(tmp_path / name, x[rows], y[rows], dtype=dtype)
    signals, labels = next(fixed_length_dataset(tmp_path, (4, 2), dtype, shuffle=True).as_numpy_iterator())
    assert sorted(labels) == list(y) != list(labels)
    np.testing.assert_array_equal(signals, x[labels])
    for paths in [tmp_path / "part*", [tmp_path / "part[2]", str(tmp_path / "part[10]")]]:
        assert next(fixed_length_dataset(paths, (4, 2), dtype).as_numpy_iterator())[1].tolist() == list(y)


@pytest.mark.parametrize(("size", "message"), [(0, "a.bin is empty"), (17, "a.bin .* 3 bytes are left at offset 14")])
def test_torn_and_empty_files(tmp_path, size, message):
    (tmp_path / "a.bin").write_bytes(bytes(size))
    with pytest.raises(ValueError, match=message):
        fixed_length_dataset(tmp_path / "a.bin", (3, 2))


def test_missing_paths(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"No file matches .*nope"):
        fixed_length_dataset(tmp_path / "nope")
    with pytest.raises(FileNotFoundError, match="holds no files"):
        fixed_length_dataset(tmp_path)


@pytest.mark.parametrize(("value", "label"), [(256, 0), (-1, 0), (0.5, 0), (np.nan, 0), (0, 256), (0, -1)])
def test_writing_refuses_what_does_not_fit_and_keeps_the_old_file(tmp_path, value, label):
    (tmp_path / "a").write_bytes(b"old")
    with pytest.raises(ValueError, match=r"must fit uint8. Received: [xy]\[0"):
        write_fixed_length(tmp_path / "a", [[[value]]], [label])
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
