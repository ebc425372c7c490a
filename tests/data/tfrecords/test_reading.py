"""Reading what other programs wrote, and the order of passes."""

import gzip

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_seq._backend.pipelines import loader_of
from keras_seq.data.tfrecords import _source, _survey, describe_tfrecords, tfrecord_dataset, write_tfrecords


def feature(values):
    if values is None:
        return tf.train.Feature()
    if isinstance(values, tf.train.Feature):
        return values
    kind = {int: "int64_list", float: "float_list", bytes: "bytes_list"}[type(values[0])]
    return tf.train.Feature(**{kind: {"value": values}})


def example(lists=None, **features):
    """A serialized `Example`, or with feature `lists` a `SequenceExample`."""
    context = {"feature": {name: feature(values) for name, values in features.items()}}
    if lists is None:
        return tf.train.Example(features=context).SerializeToString()
    lists = {name: {"feature": [feature(step) for step in steps]} for name, steps in lists.items()}
    return tf.train.SequenceExample(context=context, feature_lists={"feature_list": lists}).SerializeToString()


def write(path, *records):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            writer.write(record)
    return path


def read(paths, *args, **kwargs):
    """All records as one batch."""
    return next(tfrecord_dataset(paths, *args, **{"batch_size": 100_000, **kwargs}).as_numpy_iterator())


def assert_same(found, expected):
    assert set(found) == set(expected)
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], values, strict=isinstance(values, np.ndarray), err_msg=name)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("name", ["mnist.tfrecord", "criteo_sample.tr.tfrecords", "audioset.tfrecord"])
def test_real_files_equal_tensorflows_parsers(real_data, tmp_path, name, compressed):
    path = real_data / "tfrecords" / name
    records = list(tf.data.TFRecordDataset(str(path)).as_numpy_iterator())
    number = tf.io.FixedLenFeature((), tf.int64)
    real = tf.io.FixedLenFeature((), tf.float32)
    if name.startswith("mnist"):
        spec = {"image_floats": tf.io.FixedLenFeature((784,), tf.float32), "image_class": number}
        expected = tf.io.parse_example(records, spec)
    elif name.startswith("criteo"):
        spec = {f"C{i}": number for i in range(1, 27)} | {f"I{i}": real for i in range(1, 14)} | {"label": real}
        expected = tf.io.parse_example(records, spec)
    else:
        context = {"video_id": tf.io.FixedLenFeature((), tf.string), "labels": tf.io.VarLenFeature(tf.int64)}
        context |= {"start_time_seconds": real, "end_time_seconds": real}
        lists = {"audio_embedding": tf.io.FixedLenSequenceFeature((), tf.string)}
        context, lists, _ = tf.io.parse_sequence_example(records, context, lists)
        expected = context | lists | {"labels": tf.sparse.to_dense(context["labels"], -1)}
    if compressed:
        (tmp_path / "no_suffix").write_bytes(gzip.compress(path.read_bytes(), 1))
        path = tmp_path / "no_suffix"
    assert_same(read(path), {name: values.numpy() for name, values in expected.items()})
    if name.startswith("audioset"):
        frames = read(path, features={"audio_embedding": ("uint8", (None, 128))})["audio_embedding"]
        np.testing.assert_array_equal(frames, tf.io.decode_raw(expected["audio_embedding"], tf.uint8), strict=True)


def test_old_one_record_files(tmp_path):
    for i in [12, 1, 2]:
        record = example(feature1=[np.float32([i, -i]).tobytes()], feature2=[i])
        write(tmp_path / f"samples[{i}].tfrecords", record)
    write(tmp_path / "samples1.tfrecords", example(feature1=[bytes(8)], feature2=[0]))
    features = {"feature1": ("float32", (2,))}
    assert read(tmp_path / "samples[12].tfrecords", "feature2", features)[1].tolist() == [12]
    x, y = read(tmp_path, "feature2", features)
    assert (y.tolist(), x.dtype) == ([0, 1, 2, 12], "float32")
    np.testing.assert_array_equal(x, np.stack([y, -y], 1))
    assert describe_tfrecords(tmp_path).loc["feature1", "bytes"] == 8


@pytest.mark.slow
def test_ten_thousand_files(tmp_path):
    for i in range(10_000):
        write(tmp_path / f"samples[{i}].tfrecords", example(feature1=[i]))
    assert read(tmp_path)["feature1"].tolist() == list(range(10_000))


def test_absent_and_empty_features(tmp_path):
    no_floats = tf.train.Feature(float_list={})
    records = [example(f=[1.0, 2.0], i=[3], s=[b"a"], v=[1]), example(f=no_floats, v=[2, 3]), b""]
    path = write(tmp_path / "a", *records, example(i=None, never=None))
    nan = np.nan
    expected = {"f": [[1, 2], *[[nan, nan]] * 3], "i": [3, -1, -1, -1], "s": [b"a", b"", b"", b""]}
    assert_same(read(path), expected | {"v": [[1, -1], [2, 3], [-1, -1], [-1, -1]], "never": np.zeros((4, 0), "f")})
    assert_same(read(path, None, ["i", "s"], 0), {"i": [3, 0, 0, 0], "s": expected["s"]})
    assert_same(read(path, None, ["i", "s"], {"s": "?"}), {"i": expected["i"], "s": [b"a", b"?", b"?", b"?"]})
    assert read(path, features={"v": ("int8", (3,))})["v"].tolist()[:2] == [[1, -1, -1], [2, 3, -1]]
    assert [batch["v"].shape for batch in tfrecord_dataset(path, batch_size=2)] == [(2, 2), (2, 0)]
    assert describe_tfrecords(path).drop(columns="bytes").T.to_dict("list") == {
        "f": ["float32", (2,), 1, 3],
        "i": ["int64", (), 1, 3],
        "never": ["float32", (0,), 0, 4],
        "s": ["string", (), 1, 3],
        "v": ["int64", (None,), 2, 2],
    }


def test_feature_that_first_appears_late(tmp_path):
    path = write(tmp_path / "a", *[example(a=[1], b=None)] * 5000, example(a=[1], b=[7], c=[0.5]))
    batch = read(path)
    assert batch["b"][-2:].tolist() == [-1, 7]
    np.testing.assert_array_equal(batch["c"][-2:], [np.nan, 0.5])


def test_sequence_examples(tmp_path):
    raw = [np.int16([1, 2]).tobytes()]
    first = example({"pairs": [[1, 2], None, [3, 4]], "ragged": [[1.0], [2.0, 3.0]], "raw": [raw, raw]}, n=[0])
    path = write(tmp_path / "a", first, example({"pairs": [[5, 6]], "raw": [raw]}, n=[1]), example(n=[2]))
    none = [-1, -1]
    batch = read(path, pad_value={"ragged": 0})
    assert batch["pairs"].tolist() == [[[1, 2], none, [3, 4]], [[5, 6], none, none], [none] * 3]
    assert batch["ragged"].tolist() == [[[1, 0], [2, 3]], [[0, 0]] * 2, [[0, 0]] * 2]
    x, y = read(path, "n", {"raw": ("int16", (None, 2))})
    assert (x.tolist(), y.tolist()) == ([[[1, 2], [1, 2]], [[1, 2], none], [none, none]], [0, 1, 2])
    assert [batch["pairs"].shape for batch in tfrecord_dataset(path, batch_size=2)] == [(2, 3, 2), (1, 0, 2)]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "uint16", "uint32", "uint64", "int16", "float16", "complex64"])
def test_raw_bytes(tmp_path, dtype):
    rows = np.arange(-2, 4).astype(dtype).reshape(3, 2)
    path = write(tmp_path / "a", *(example(a=[rows.tobytes()], b=[rows[:n].tobytes()]) for n in [3, 1, 0]))
    padded = np.stack([rows] * 3)
    padded[1, 1:] = padded[2] = 1
    batch = read(path, features={"a": (np.dtype(dtype), (3, 2)), "b": (dtype, (None, 2))}, pad_value=1)
    assert_same(batch, {"a": np.stack([rows] * 3), "b": padded})


@pytest.mark.parametrize(
    ("later", "message"),
    [
        (example(a=[0.5], b=[2]), r"'a' changes type: it is int64 in \S+one at offset 0, and float32 in \S+two at"),
        (example({"a": [[1]]}, b=[2]), "'a' is both a feature and a feature list"),
    ],
    ids=["another type", "a feature list"],
)
def test_a_changing_type_is_named_and_can_be_left_out(tmp_path, later, message):
    paths = [write(tmp_path / "one", *[example(a=[1], b=[1])] * 3), write(tmp_path / "two", later)]
    with pytest.raises(ValueError, match=message):
        tfrecord_dataset(paths, on_corrupt="skip")
    assert read(paths, features=["b"])["b"].tolist() == [1, 1, 1, 2]


def test_a_type_that_changes_between_steps(tmp_path):
    with pytest.raises(ValueError, match="steps of feature 'a' must have one type"):
        tfrecord_dataset(write(tmp_path / "a", example({"a": [[1], [0.5]]}), example({"a": [[1]]})))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"features": {"raw": ("float32", (2,))}}, r"'raw' .* expected 8 bytes, found 12 in \S+ at offset [1-9]"),
        ({"features": {"raw": ("float32", (3,))}}, "'raw' .* expected 12 bytes, found 8"),
        ({"features": {"raw": ("float64", (None,))}}, "'raw' .* a multiple of 8 bytes, found 12"),
        ({"features": {"floats": ("float32", (2,))}}, "'floats' .* expected 2 values, found 3"),
        ({"features": {"floats": ("float32", (4,))}}, "'floats' .* length 3 .* give `pad_value`"),
        ({"features": {"floats": ("float32", (1, None))}}, "None only as its first axis"),
        ({"features": {"floats": ("int32", (3,))}}, "'floats' is float32 in .* cannot be read as int32"),
        ({"features": {"number": ("uint8", ())}}, "'number' has the value 300 in .* does not fit uint8"),
        ({"features": {"number": ("string", ())}}, "cannot be read as string"),
        ({"features": {"number": (">i4", ())}}, "The dtype in .* must be one of"),
        ({"features": {"number": "int64"}}, r"must be \(dtype, shape\)"),
        ({"features": "number"}, "`features` must be a list of names"),
        ({"features": ["numbr"]}, "`features` names 'numbr'.* Did you mean 'number'"),
        ({"label": "numbr"}, "`label` names 'numbr'.* Did you mean 'number'"),
        ({"label": "number", "features": ["number"]}, "must leave a feature"),
        ({"pad_value": {"number": 0.5}}, "`pad_value` must fit 'number'"),
        ({"pad_value": {"flots": 0}}, "`pad_value` names 'flots'"),
        ({"pad_value": [0]}, "`pad_value` must be a number"),
        ({"on_corrupt": "ignore"}, "`on_corrupt` must be one of"),
    ],
)
def test_wrong_arguments(tmp_path, arguments, message):
    records = [example(raw=[bytes(size)], floats=[1.0] * 3, number=[25 * size]) for size in [8, 12]]
    with pytest.raises(ValueError, match=message):
        tfrecord_dataset(write(tmp_path / "a", *records), **arguments)


def test_too_many_features(tmp_path):
    record = example(**{f"f{i}": [1] for i in range(_survey.MAX_FEATURES + 1)})
    with pytest.raises(ValueError, match="up to 4096 features"):
        tfrecord_dataset(write(tmp_path / "a", record))


def test_labels_are_checked_without_reading(tmp_path):
    path = write(tmp_path / "a", example(x=[1.0], y=[0]), example(x=[1.0], y=[2]))
    description = loader_of(tfrecord_dataset(path, "y")).description
    description.check_labels(3)
    with pytest.raises(ValueError, match=r"The label is 2 in \S+ at offset [1-9]"):
        description.check_labels(2)


def test_a_record_gets_no_label_that_it_lacks(tmp_path):
    path = write(tmp_path / "a", example(x=[1.0], y=[0]), example(x=[1.0]))
    for pad_value in None, 0:
        with pytest.raises(ValueError, match="the label 'y', and 1 of 2 lack it"):
            tfrecord_dataset(path, "y", pad_value=pad_value)
    named = tfrecord_dataset(path, "y", pad_value={"y": -1})
    assert next(named.as_numpy_iterator())[1].tolist() == [0, -1]
    with pytest.raises(ValueError, match="is -1 in the 1 records that have no 'y'"):
        loader_of(named).description.check_labels(2)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_passes_resume_exactly(tmp_path, monkeypatch, compression, shuffle):
    monkeypatch.setattr(_source, "_BUFFER_RECORDS", 50)
    monkeypatch.setattr(_source, "_INTERLEAVED_FILES", 2)
    # Records this long make a pass several blocks, and a shuffled block sparse in its files.
    write_tfrecords(tmp_path, ({"n": n, "text": bytes(30_000)} for n in range(300)), 90, compression)

    def make():
        return tfrecord_dataset(tmp_path, features=["n"], batch_size=16, shuffle=shuffle, seed=3)

    def batches(dataset):
        return [batch["n"].tolist() for batch in dataset.as_numpy_iterator()]

    dataset = make()
    resumed = make()
    passes = [batches(dataset) for _ in range(3)]
    assert len(dataset) == 19
    assert all(np.sort(np.concatenate(one)).tolist() == list(range(300)) for one in passes)
    passes_differ = passes[0] != passes[1]
    starts_out_of_order = passes[0][0] != list(range(16))
    assert passes_differ == shuffle
    assert starts_out_of_order == shuffle
    for batch in [0, 7, 18]:
        loader_of(resumed).position.seek(1, batch)
        assert batches(resumed) == passes[1][batch:]
        assert batches(resumed) == passes[2]


def test_plain_and_gzip_files_together(tmp_path):
    write(tmp_path / "a", example(n=[0]), example(n=[1]))
    write(tmp_path / "b")
    (tmp_path / "c").write_bytes(gzip.compress((tmp_path / "a").read_bytes()) * 2)
    assert read(tmp_path)["n"].tolist() == [0, 1] * 3
    assert sorted(read(tmp_path, shuffle=True)["n"]) == [0, 0, 0, 1, 1, 1]


def test_a_file_that_changes_after_the_scan(tmp_path):
    dataset = tfrecord_dataset(write(tmp_path / "a", example(n=[1])))
    write(tmp_path / "a", example(n=[1000]))
    with pytest.raises(tf.errors.OpError, match="has changed since it was indexed"):
        list(dataset)


def test_fit(tmp_path):
    x = np.random.default_rng(0).normal(size=(64, 2)).astype("float32")
    write_tfrecords(tmp_path, ({"x": row, "y": row[:1] - row[1:]} for row in x))
    dataset = tfrecord_dataset(tmp_path, "y", batch_size=8, shuffle=True, drop_remainder=True)
    assert [spec.shape for spec in dataset.element_spec] == [(8, 2), (8, 1)]
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.2), "mse")
    model.fit(dataset, epochs=4, shuffle=False, verbose=0)
    np.testing.assert_allclose(model.get_weights()[0], [[1], [-1]], atol=0.01)
