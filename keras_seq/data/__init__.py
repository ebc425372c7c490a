"""Files and arrays to `tf.data`."""

from keras_seq.data.arrays import array_dataset
from keras_seq.data.field_encoder import FieldEncoder
from keras_seq.data.fixed_length import fixed_length_dataset, write_fixed_length
from keras_seq.data.tfrecords import describe_tfrecords, tfrecord_dataset, write_tfrecords
from keras_seq.data.ucr import read_ucr

__all__ = [
    "FieldEncoder",
    "array_dataset",
    "describe_tfrecords",
    "fixed_length_dataset",
    "read_ucr",
    "tfrecord_dataset",
    "write_fixed_length",
    "write_tfrecords",
]
