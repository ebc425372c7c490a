"""The text formats of the UCR and UEA time-series archives."""

from keras_seq.data.ucr._cells import Label
from keras_seq.data.ucr._read import read_ucr

__all__ = ["Label", "read_ucr"]
