"""The files of `fit` and `predict` that have a row for each time step."""

import contextlib
import functools
import re
from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd

from keras_seq._core.files import shown_name
from keras_seq._core.resampling import TimeStep, step_ratio
from keras_seq.cli._table_settings import Fit
from keras_seq.data.long_tables import _columns
from keras_seq.data.long_tables._cutting import Cuts
from keras_seq.data.long_tables._log import read_log
from keras_seq.data.tables._frame import read_frame
from keras_seq.data.tables._table import Table

# Fewer rows than this do not show their rate.
_ROWS_FOR_A_RATE = 3


@contextlib.contextmanager
def located(table: Table) -> Iterator[None]:
    """Adds the file, and the line if it is known, to a fault in a table that was read from it."""
    try:
        yield
    except _columns.BadRow as error:
        raise ValueError(f"{table.place(error.row - 1)}: {error.fault}{table.advice()}") from None
    except ValueError as error:
        raise ValueError(f"{table.path}: {error}") from None


def feature_names(table: Table, flags: Fit) -> list[str]:
    """The columns to which no flag gives another role."""
    table.check_header()
    taken = table.find([*flags.labels, *flags.drop, *flags.times, *flags.bys])
    return [title for place, title in enumerate(table.titles) if place not in taken]


def label_of_file(table: Table, pattern: str) -> str:
    """The class that `--label_from_name` finds."""
    found = re.search(pattern, table.path.name.removesuffix(".gz").removesuffix(".GZ").rsplit(".", 1)[0])
    if found is None or not found[found.lastindex or 0]:
        raise ValueError(f"--label_from_name {pattern!r} finds no class in the name of {table.path}.")
    return found[found.lastindex or 0]


class LogFile:
    """One file, on an even grid of time.

    Args:
        columns: Those to read, besides `--time` and `--by`.
        step: That of the other files, to which this one is resampled. By default its own.
        time_format: That of the other files.
    """

    def __init__(
        self, table: Table, flags: Fit, columns: list[str], step: TimeStep | None, time_format: str | None
    ) -> None:
        self.table = table
        self._flags = flags
        frame = read_frame(table, [*columns, *flags.times, *flags.bys])
        with located(table):
            frame = _columns.with_columns(frame, by=flags.bys, time=flags.times)
            read = functools.partial(read_log, frame, [*flags.bys], [*flags.times], flags.time_format or time_format)
            self.log = read(flags.step, None)
            if len(frame) >= _ROWS_FOR_A_RATE and step_ratio(self.log.step, step) != 1:
                self.log = read(step, None)

    def channels(self, names: list[str]) -> dict[Hashable, pd.Series]:
        with located(self.table):
            return {name: _columns.as_channel(self.log.frame[name], self._flags.na_values) for name in names}

    def classes(self) -> pd.Series:
        """Each row's class: whole numbers if all are, and else words."""
        if self._flags.label_from_name:
            return pd.Series(label_of_file(self.table, self._flags.label_from_name), self.log.frame.index)
        column = self.log.frame[self._flags.labels[0]]
        if column.dtype.kind == "f":
            has_fractions = (column.dropna() % 1).any()
            if has_fractions:
                return column.astype(str).where(column.notna())
            return column.astype("Int64")
        with located(self.table):
            return _columns.one_spelling(column, "label")

    def recordings(self, names: list[str]) -> list[pd.DataFrame]:
        """The named columns of each stretch, as numbers."""
        return self.log.recordings(self.channels(names))

    def cuts(self, channels: int) -> Cuts:
        assert self._flags.window
        return Cuts(self.log, self._flags.window, self._flags.stride or self._flags.window, channels)

    def places(self, rows: np.ndarray) -> pd.DataFrame:
        """The columns that tie a prediction to its row, as the file has them."""
        table = self.log.frame[[*self._flags.bys, *self._flags.times]].iloc[rows]
        table.insert(0, "row", table.index, allow_duplicates=True)
        table.insert(0, "file", shown_name(self.table.path), allow_duplicates=True)
        return table.reset_index(drop=True)
