"""Reads the columns of a long table, and names the row of a cell that cannot be used."""

from collections.abc import Hashable, Sequence
from typing import NoReturn, TypeAlias

import numpy as np
import pandas as pd
from pandas.api import types

from keras_seq._core import checks

#: The name of a column, a list of names, or None.
Names: TypeAlias = Hashable | Sequence[Hashable]


def as_list(names: Names) -> list[Hashable]:
    return [] if names is None else list(names) if isinstance(names, list | pd.Index | np.ndarray) else [names]


def with_columns(frame: pd.DataFrame, **arguments: Names) -> pd.DataFrame:
    """`frame`, with any level of its index that the arguments name as a column too. Raises at an unknown name."""
    if not isinstance(frame, pd.DataFrame) or frame.empty:
        found = f"shape {frame.shape}" if isinstance(frame, pd.DataFrame) else type(frame).__name__
        raise ValueError(f"`frame` must be a DataFrame with a row for each time step. Received: {found}")
    if frame.columns.has_duplicates:
        raise ValueError(f"`frame` has two columns named {frame.columns[frame.columns.duplicated()][0]!r}.")
    frame = frame.copy(deep=False)
    for argument, names in arguments.items():
        for name in (name for name in as_list(names) if name not in frame.columns):
            if name not in frame.index.names:
                raise ValueError(
                    f"`{argument}` names {name!r}, which is not among the columns {frame.columns[:20].tolist()}."
                    f"{checks.suggestion(name, frame.columns)}"
                )
            frame[name] = frame.index.get_level_values(name)
    return frame


def refuse(column: pd.Series, bad: pd.Series | np.ndarray, expected: str) -> NoReturn:
    place = int(np.argmax(np.asarray(bad)))
    found = column.iloc[place : place + 1].tolist()[0]
    raise ValueError(f"Column {column.name!r}, row {column.index[place]}: expected {expected}, found {found!r}.")


def as_times(column: pd.Series) -> pd.Series:
    """Numbers, dates or durations. Dates in text must be in ISO order, as 01/02 may be either month."""
    times = column
    if column.dtype.kind not in "iufmM":
        times = pd.to_numeric(column.astype(str), errors="coerce")
        if times.isna().mean() > 0.5:
            times = pd.to_datetime(column.astype(str), errors="coerce", format="ISO8601", utc=True).dt.tz_localize(None)
    if (bad := times.isna() | times.isin([np.inf, -np.inf] if times.dtype.kind == "f" else [])).any():
        refuse(column, bad, "a number, or a time like 2020-05-01 08:00:00 (`pd.to_datetime` reads other forms)")
    return times


def as_channel(column: pd.Series, keep_text: bool) -> pd.Series:
    """The column as numbers. With `keep_text`, one that mostly holds something else stays as it is."""
    numbers = column
    if not types.is_numeric_dtype(column):
        text = column.astype(str).str.strip().where(column.notna(), "")
        given = ~text.str.lower().isin(["", "nan"])
        numbers = pd.to_numeric(text.where(given).replace({"True": "1", "False": "0"}), errors="coerce")
        bad = given & numbers.isna()
        if keep_text and (isinstance(column.dtype, pd.CategoricalDtype) or bad.sum() > given.sum() / 2):
            return column
        if bad.any():
            refuse(column, bad, "a number (if this is no channel, list those in `columns`)")
    if (large := np.abs(numbers.to_numpy("float64", na_value=np.nan)) > np.finfo("float32").max).any():
        refuse(column, large, "a finite number that fits float32")
    return numbers
