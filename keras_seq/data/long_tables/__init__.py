"""Cuts long tables, which have a row for each time step as a logger writes them, into windows or recordings."""

from keras_seq.data.long_tables._api import recordings_from_table, windows_from_table
from keras_seq.data.long_tables.windows import Windows

__all__ = ["Windows", "recordings_from_table", "windows_from_table"]
