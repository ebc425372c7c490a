"""Raw tables of any size to HDF5 files of ids."""

from keras_seq.data.tables._encode import encode_table

__all__ = ["encode_table"]
