"""Reads CSV, TSV and Parquet tables of any size, and encodes them into HDF5 files of ids."""

from keras_seq.data.tables._encode import encode_table

__all__ = ["encode_table"]
