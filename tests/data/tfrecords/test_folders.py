"""Folders as other programs leave them."""

import pytest
import tensorflow as tf

import keras_seq as ks


def shard(path, payload=None):
    example = tf.train.Example()
    example.features.feature["n"].int64_list.value.append(1)
    with tf.io.TFRecordWriter(str(path)) as writer:
        writer.write(payload or example.SerializeToString())


def test_descriptions_are_passed_over_unless_named(tmp_path):
    shard(tmp_path / "a.tfrecord")
    shard(tmp_path / "misnamed.json")
    for name in ("dataset_info.json", "label.labels.txt", "README.md", "_SUCCESS", "a.tfrecord.index"):
        (tmp_path / name).write_text('{"name": "toy"}')
    for paths in (tmp_path, tmp_path / "*"):
        assert ks.data.describe_tfrecords(paths).loc["n", "records"] == 2
    with pytest.raises(ValueError, match="may not be a plain or gzip TFRecord"):
        ks.data.describe_tfrecords(tmp_path / "dataset_info.json")
    with pytest.raises(FileNotFoundError, match="only descriptions"):
        ks.data.describe_tfrecords(tmp_path / "*.md")


@pytest.mark.parametrize(("present", "missing"), [([0, 2], 1), ([1, 3], 2), ([0, 1], 2)])
def test_a_missing_shard_is_named(present, missing, tmp_path):
    for number in present:
        shard(tmp_path / f"train-{number:05}-of-00003.tfrecord")
    shard(tmp_path / "test-00000-of-00001.tfrecord")
    words = f"2 of the 3 shards.*train-0000{missing}-of-00003.tfrecord"
    for chosen in (tmp_path, tmp_path / "train-*"):
        with pytest.raises(ValueError, match=words):
            ks.data.tfrecord_dataset(chosen)
    with pytest.warns(UserWarning, match=words):
        assert len(ks.data.tfrecord_dataset(tmp_path, on_corrupt="skip", batch_size=1)) == 3
    for chosen in (tmp_path / "test-*", list(tmp_path.iterdir())):
        assert len(ks.data.tfrecord_dataset(chosen)) == 1
    shard(tmp_path / f"train-{missing:05}-of-00003.tfrecord")
    assert len(ks.data.tfrecord_dataset(tmp_path / "train-00001*")) == 1


@pytest.mark.parametrize("on_corrupt", ["error", "skip"])
def test_another_message_type_is_not_called_damage(on_corrupt, tmp_path):
    shard(tmp_path / "tensors", tf.io.serialize_tensor(tf.ones(4)).numpy())
    with pytest.raises(ValueError, match="tensors is intact, but its records are not Example"):
        ks.data.describe_tfrecords(tmp_path, on_corrupt=on_corrupt)
