"""Reads and writes TFRecord files, including those that other programs wrote."""

from keras_seq.data.tfrecords._api import describe_tfrecords, tfrecord_dataset, write_tfrecords

__all__ = ["describe_tfrecords", "tfrecord_dataset", "write_tfrecords"]
