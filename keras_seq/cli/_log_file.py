"""Reads a table that has a row for each time step, as the flags of `fit` describe it."""

import contextlib
import re
from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd

from keras_seq._core.files import shown_name
from keras_seq._core.resampling import TimeStep, step_ratio
from keras_seq.cli._table_settings import FitSettings
from keras_seq.data.long_tables import _columns
from keras_seq.data.long_tables._cutting import Cuts
from keras_seq.data.long_tables._log import Log, read_log
from keras_seq.data.tables._frame import read_frame
from keras_seq.data.tables._table import Table

# Fewer rows than this do not show their rate.
_MIN_ROWS_FOR_A_RATE = 3


@contextlib.contextmanager
def errors_located_in(table: Table) -> Iterator[None]:
    """Adds the table's file, and the line if it is known, to any `ValueError` that the block raises."""
    try:
        yield
    except _columns.BadRow as error:
        raise ValueError(f"{table.place(error.row - 1)}: {error.fault}{table.advice()}") from None
    except ValueError as error:
        raise ValueError(f"{table.path}: {error}") from None


def feature_names(table: Table, flags: FitSettings) -> list[str]:
    """The columns to which no flag gives another role."""
    table.check_header()
    taken = table.find(flags.non_feature_columns)
    return [title for position, title in enumerate(table.titles) if position not in taken]


def label_of_file(table: Table, pattern: str) -> str:
    """The class that `--label_from_name` finds in a file's name: the last group of `pattern`, or its whole match."""
    uncompressed_name = table.path.name.removesuffix(".gz").removesuffix(".GZ")
    stem = uncompressed_name.rsplit(".", 1)[0]
    match = re.search(pattern, stem)
    label = match[match.lastindex or 0] if match else None
    if not label:
        raise ValueError(f"--label_from_name {pattern!r} finds no class in the name of {table.path}.")
    return label


class LogFile:
    """One file, on an even grid of time.

    Args:
        table: The file.
        flags: Those that the run is trained with.
        columns: The columns to read, besides `--time` and `--by`.
        step: The time step of the other files, to which this one is resampled. By default it keeps its own.
        time_format: The format of the other files' dates.
    """

    def __init__(
        self, table: Table, flags: FitSettings, columns: list[str], step: TimeStep | None, time_format: str | None
    ) -> None:
        self.table = table
        self._flags = flags
        frame = read_frame(table, [*columns, *flags.time_columns, *flags.by_columns])
        with errors_located_in(table):
            frame = _columns.with_columns(frame, by=flags.by_columns, time=flags.time_columns)
            self.log = self._read_log(frame, time_format, flags.step)
            shows_its_rate = len(frame) >= _MIN_ROWS_FOR_A_RATE
            if shows_its_rate and step_ratio(self.log.step, step) != 1:
                self.log = self._read_log(frame, time_format, step)

    def _read_log(self, frame: pd.DataFrame, time_format: str | None, step: TimeStep | str | None) -> Log:
        flags = self._flags
        return read_log(frame, [*flags.by_columns], [*flags.time_columns], flags.time_format or time_format, step, None)

    def channels(self, names: list[str]) -> dict[Hashable, pd.Series]:
        """The named columns, as numbers."""
        with errors_located_in(self.table):
            return {name: _columns.as_channel(self.log.frame[name], self._flags.na_values) for name in names}

    def classes(self) -> pd.Series:
        """Each row's class: whole numbers if all are, and else words."""
        if self._flags.label_from_name:
            label = label_of_file(self.table, self._flags.label_from_name)
            return pd.Series(label, self.log.frame.index)
        column = self.log.frame[self._flags.labels[0]]
        if column.dtype.kind == "f":
            has_fractions = (column.dropna() % 1).any()
            if has_fractions:
                return column.astype(str).where(column.notna())
            return column.astype("Int64")
        with errors_located_in(self.table):
            return _columns.one_spelling(column, "label")

    def subjects(self) -> list[str]:
        """The value of `--by` for each unbroken stretch. Empty without that flag."""
        groups = self.log.groups()
        if groups is None:
            return []
        return [str(group) for group in groups]

    def recordings(self, names: list[str]) -> list[pd.DataFrame]:
        """The named columns of each unbroken stretch, as numbers."""
        return self.log.recordings(self.channels(names))

    def cuts(self, num_channels: int) -> Cuts:
        """Where the windows of `--window` and `--stride` lie."""
        length = self._flags.window
        assert length
        return Cuts(self.log, length, self._flags.stride or length, num_channels)

    def with_row_identifiers(self, outputs: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
        """Puts before each output its `file` and `row`, and its `--by` and `--time` as the file has them.

        Args:
            outputs: The predictions.
            rows: For each of them, the position of its row in the log.
        """
        identifiers = self.log.frame[[*self._flags.by_columns, *self._flags.time_columns]].iloc[rows]
        identifiers.insert(0, "row", identifiers.index, allow_duplicates=True)
        identifiers.insert(0, "file", shown_name(self.table.path), allow_duplicates=True)
        return pd.concat([identifiers.reset_index(drop=True), outputs.reset_index(drop=True)], axis=1)
