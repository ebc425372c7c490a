"""Turns files and arrays into the datasets that `fit` takes."""

from keras_seq.data.arrays import array_dataset
from keras_seq.data.field_encoder import FieldEncoder
from keras_seq.data.fixed_length import fixed_length_dataset, write_fixed_length
from keras_seq.data.forecasts import forecast_dataset
from keras_seq.data.hdf5 import hdf5_dataset
from keras_seq.data.long_tables import Windows, recordings_from_table, windows_from_table
from keras_seq.data.opencv import read_opencv_matrix, write_opencv_matrix
from keras_seq.data.sequences import describe_sequences, load_sequences, save_sequences
from keras_seq.data.tables import encode_table
from keras_seq.data.tfrecords import describe_tfrecords, tfrecord_dataset, write_tfrecords
from keras_seq.data.ucr import read_ucr
from keras_seq.data.windows import window_dataset

__all__ = [
    "FieldEncoder",
    "Windows",
    "array_dataset",
    "describe_sequences",
    "describe_tfrecords",
    "encode_table",
    "fixed_length_dataset",
    "forecast_dataset",
    "hdf5_dataset",
    "load_sequences",
    "read_opencv_matrix",
    "read_ucr",
    "recordings_from_table",
    "save_sequences",
    "tfrecord_dataset",
    "window_dataset",
    "windows_from_table",
    "write_fixed_length",
    "write_opencv_matrix",
    "write_tfrecords",
]
