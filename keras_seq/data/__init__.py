"""Files and arrays to `tf.data`."""

from keras_seq.data.arrays import array_dataset
from keras_seq.data.fixed_length import fixed_length_dataset, write_fixed_length

__all__ = [
    "array_dataset",
    "fixed_length_dataset",
    "write_fixed_length",
]
