"""TFRecord files, ours and anybody's."""

from keras_seq.data.tfrecords._api import describe_tfrecords, tfrecord_dataset, write_tfrecords

__all__ = ["describe_tfrecords", "tfrecord_dataset", "write_tfrecords"]
