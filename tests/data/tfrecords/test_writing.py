import json
import zlib

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from keras_seq._core import files
from keras_seq.data.tfrecords import _writer, describe_tfrecords, tfrecord_dataset, write_tfrecords
from keras_seq.data.tfrecords._manifest import MAX_BYTES, NAME
from tests.helpers import run_python

DTYPES = [f"{kind}{bits}" for kind in ["int", "uint"] for bits in [8, 16, 32, 64]]
DTYPES += ["bool", "float16", "bfloat16", "float32", "float64", "complex64", "complex128", "string"]


def read(paths, **kwargs):
    return next(tfrecord_dataset(paths, **kwargs).as_numpy_iterator())


def arrays(dtype, shape):
    """A Hypothesis strategy for arrays of any dtype that can be written."""
    if dtype == "string":
        return hnp.arrays(object, shape, elements=st.text(max_size=4) | st.binary(max_size=4))
    if dtype == "bfloat16":
        return hnp.arrays("int8", shape).map(lambda array: (array / 8).astype(dtype))
    return hnp.arrays(dtype, shape)


def as_read(array):
    """An array as it is read back, with its strings as bytes."""
    if array.dtype != object:
        return array
    return np.array([v.encode() if isinstance(v, str) else v for v in array.flat], object).reshape(array.shape)


@settings(max_examples=10)
@given(st.data(), st.text(max_size=3), st.sampled_from([None, "gzip"]), st.integers(1, 4))
def test_round_trip(tmp_path_factory, data, suffix, compression, count):
    columns = {}
    for dtype in DTYPES:
        shape = data.draw(hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3))
        varies = shape and all(shape[1:]) and data.draw(st.booleans())
        shapes = [(data.draw(st.integers(0, 3)), *shape[1:]) if varies else shape for _ in range(count)]
        columns[dtype + suffix] = [data.draw(arrays(dtype, shape)) for shape in shapes]
    folder = tmp_path_factory.mktemp("records")
    # Indexing by () makes a NumPy scalar, or a string, of an array with no axes.
    write_tfrecords(folder, ({name: col[i][()] for name, col in columns.items()} for i in range(count)), 3, compression)
    batch = read(folder)
    assert set(batch) == set(columns)
    for name, column in columns.items():
        dtype = column[0].dtype
        fill = {"O": b"", "b": False, "i": -1, "u": -1}.get(dtype.kind, np.nan)
        expected = np.full((count, *max(array.shape for array in column)), np.array(fill).astype(dtype))
        for i, array in enumerate(column):
            expected[(i, *map(slice, array.shape))] = as_read(array) if array.ndim else as_read(array)[()]
        assert (batch[name].dtype, batch[name].shape) == (dtype, expected.shape)
        wide = "float32" if dtype == "bfloat16" else dtype
        np.testing.assert_array_equal(batch[name].astype(wide), expected.astype(wide), name)


def test_python_values(tmp_path):
    first = {"f": 0.1, "i": -(2**63), "b": True, "s": "żółw 🐢", "z": b"a\0", "rows": [], "e": [], "u": np.array(["é"])}
    second = first | {"rows": [[1, 2]], "f": None, "u": ["a\0"], "big": np.array([1.5], ">f8")}
    write_tfrecords(tmp_path, [first, second])
    batch = {name: values.tolist() for name, values in read(tmp_path, pad_value=0).items()}
    assert batch == {
        **{"f": [0.1, 0], "i": [-(2**63)] * 2, "b": [True] * 2, "s": ["żółw 🐢".encode()] * 2, "z": [b"a\0"] * 2},
        **{"rows": [[[0, 0]], [[1, 2]]], "e": [[], []], "u": [["é".encode()], [b"a\0"]], "big": [[0], [1.5]]},
    }


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_plain_tensorflow_reads_our_shards(tmp_path, compression):
    examples = [{"x": np.full((2, 3), i, "float32"), "n": np.uint8(i), "s": "é", "wide": i / 3} for i in range(5)]
    shards = write_tfrecords(tmp_path / "new" / "set", examples, shard_size=2, compression=compression)
    assert len(shards) == 3
    records = tf.data.TFRecordDataset(list(map(str, shards)), "GZIP" if compression else "")
    spec = {"x": ((2, 3), tf.float32), "n": ((), tf.int64), "s": ((), tf.string), "wide": ((), tf.string)}
    for record, expected in zip(records, examples, strict=True):
        found = tf.io.parse_single_example(record, {name: tf.io.FixedLenFeature(*v) for name, v in spec.items()})
        np.testing.assert_array_equal(found["x"], expected["x"])
        assert (found["n"].numpy(), found["s"].numpy().decode()) == (expected["n"], "é")
        assert tf.io.decode_raw(found["wide"], tf.float64).numpy().tolist() == [expected["wide"]]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"a": np.zeros((1, 2), "int32")}, r"'a' .* float64 \(1, 2\) from example 0, and int32 \(1, 2\) in example 1"),
        ({"a": np.zeros((1, 3))}, r"'a' must keep its type and shape.* \(1, 3\) in example 1"),
        ({"a": 0.0}, "'a' must keep its type and shape"),
        ({"b": [[1], [1, 2]]}, "'b' of example 1 cannot be written"),
        ({"b": [1, "a"]}, "'b' of example 1 .* only strings"),
        ({"b": 2**70}, "'b' of example 1 .* fit 64 bits"),
        ({"b": [2**53 + 1, 0.5]}, "'b' of example 1 .* would be rounded"),
        ({"b": "\ud800"}, "'b' of example 1 cannot be written"),
        ({"b": np.datetime64("2020")}, "'b' of example 1 .* dtype must be one of"),
        ({"b": np.ma.masked_equal([1, 2], 1)}, "'b' of example 1 .* no masked ones"),
        ({"b": np.zeros((1,) * 17)}, "up to 16 axes"),
        ({"b": bytes(2000)}, "up to 1000 bytes. Example 1"),
        ({1: 1}, "names as keys"),
        ((1, 2), "a tuple in example 1"),
    ],
)
def test_a_bad_example_leaves_nothing(tmp_path, monkeypatch, second, message):
    monkeypatch.setattr(_writer, "MAX_RECORD_BYTES", 1000)
    with pytest.raises(ValueError, match=message):
        write_tfrecords(tmp_path / "set", [{"a": np.zeros((1, 2))}, second], shard_size=1)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"examples": []}, "at least one example"),
        ({"examples": {"a": [1]}}, "iterable of dicts"),
        ({"shard_size": 0}, "`shard_size` must be"),
        ({"compression": "zip"}, "`compression` must be"),
    ],
)
def test_wrong_arguments(tmp_path, arguments, message):
    with pytest.raises(ValueError, match=message):
        write_tfrecords(tmp_path, **{"examples": [{"a": 1}], **arguments})


def test_a_data_set_is_never_replaced(tmp_path):
    def overtaken():
        yield {"a": 1}
        write_tfrecords(tmp_path, [{"a": 2}])

    for examples in [overtaken(), [{"a": 3}]]:
        with pytest.raises(FileExistsError, match="must be new or empty"):
            write_tfrecords(tmp_path, examples)
        assert read(tmp_path)["a"].tolist() == [2]


def test_no_moment_of_publishing_looks_whole(tmp_path, monkeypatch):
    commit = files.commit
    moved = []

    def watched(partial, path):
        for paths in [tmp_path, tmp_path / "*.tfrecord"]:
            with pytest.raises((ValueError, FileNotFoundError), match=r"is missing|unfinished|No file matches"):
                tfrecord_dataset(paths)
        if len(moved) == 3:
            raise KeyboardInterrupt
        moved.append(commit(partial, path))

    monkeypatch.setattr(files, "commit", watched)
    with pytest.raises(KeyboardInterrupt):
        write_tfrecords(tmp_path, [{"a": 1}] * 3, shard_size=1)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_killed_writer_leaves_no_data_set(tmp_path):
    code = (
        "import os, sys; from keras_seq.data.tfrecords import write_tfrecords;"
        "write_tfrecords(sys.argv[1], ({'a': i} if i < 5 else os._exit(9) for i in range(9)), 2)"
    )
    run_python("-c", code, tmp_path, returncode=9)
    with pytest.raises(FileNotFoundError, match="holds no files"):
        tfrecord_dataset(tmp_path)
    with pytest.raises(ValueError, match="interrupted write"):
        tfrecord_dataset(next(tmp_path.iterdir()))
    write_tfrecords(tmp_path, [{"a": 7}])
    assert read(tmp_path)["a"].tolist() == [7]


def test_the_manifest_applies_to_chosen_shards_and_across_folders(tmp_path):
    shards = write_tfrecords(tmp_path / "a", [{"x": np.full((1, 2), i, "int8")} for i in range(3)], 1)
    write_tfrecords(tmp_path / "b", [{"x": np.zeros((2, 2), "int8")}])
    write_tfrecords(tmp_path / "c", [{"x": np.zeros((1, 2), "float64")}])
    np.testing.assert_array_equal(read(shards[1])["x"], np.int8([[[1, 1]]]), strict=True)
    assert describe_tfrecords([tmp_path / "a", tmp_path / "b"]).loc["x", "shape"] == (None, 2)
    with pytest.raises(ValueError, match=r"'x' changes type or shape: it is int8 .*a, and float64 .*c"):
        tfrecord_dataset([tmp_path / "a", tmp_path / "c"])
    with pytest.raises(ValueError, match="written as float64, and cannot be read as float32"):
        tfrecord_dataset(tmp_path / "c", features={"x": ("float32", (4,))})


def test_the_manifest_notices_lost_and_swapped_shards(tmp_path):
    shards = write_tfrecords(tmp_path, [{"n": n} for n in range(6)], 2)
    whole = shards[1].read_bytes()
    shards[1].write_bytes(whole * 2)
    with pytest.raises(ValueError, match=r"00001.tfrecord is not the shard .* Expected 2 records"):
        tfrecord_dataset(tmp_path, on_corrupt="skip")
    shards[1].write_bytes(whole[: len(whole) // 2])
    with pytest.raises(ValueError, match=f"00001.tfrecord is cut short at offset {len(whole) // 2}: 1 of the 2"):
        tfrecord_dataset(tmp_path)
    shards[2].unlink()
    with pytest.raises(ValueError, match=r"00002\.tfrecord is missing"):
        tfrecord_dataset(tmp_path)
    with pytest.warns(UserWarning, match="is missing|is cut short") as caught:
        assert read(tmp_path, on_corrupt="skip")["n"].tolist() == [0, 1, 2]
    assert len(caught) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "format version 2.* Upgrade"),
        ({"features": {"n": {"dtype": "int64", "shape": [2**30]}}}, "more than these files hold"),
        ({"features": {"n": {"dtype": "float32", "shape": []}}}, "'n' is int64 .* cannot be read as float32"),
        ({"features": {"n": {"dtype": "int64", "shape": [-1]}}}, "no valid dtype and shape"),
        ({"shards": {"../other": {"records": 1, "bytes": 1}}}, "no valid file name"),
    ],
)
def test_a_wrong_manifest_with_a_right_checksum(tmp_path, change, message):
    write_tfrecords(tmp_path, [{"n": 1}])
    content = json.loads((tmp_path / NAME).read_text()) | change
    del content["checksum"]
    content["checksum"] = zlib.crc32(json.dumps(content, sort_keys=True, separators=(",", ":")).encode())
    (tmp_path / NAME).write_text(json.dumps(content))
    with pytest.raises(ValueError, match=message):
        tfrecord_dataset(tmp_path)


@pytest.mark.parametrize(("size", "message"), [(100_000, "not JSON"), (MAX_BYTES + 1, "the limit is")])
def test_a_deep_or_huge_manifest(tmp_path, size, message):
    write_tfrecords(tmp_path, [{"n": 1}])
    (tmp_path / NAME).write_text("[" * size)
    with pytest.raises(ValueError, match=message):
        tfrecord_dataset(tmp_path)
