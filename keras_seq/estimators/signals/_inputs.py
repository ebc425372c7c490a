"""Reads signals in the forms that users have, and matches them to a schema."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd

from keras_seq._core.dataframes import as_pandas, groups_in, is_saved_index
from keras_seq._core.resampling import TimeStep, step_ratio, stretched
from keras_seq._core.sequences import as_sequences
from keras_seq._core.signals import as_signals, lengths_of
from keras_seq._core.types import ArrayLike
from keras_seq.data.long_tables._log import step_of
from keras_seq.data.long_tables.windows import Origin
from keras_seq.estimators._base import columns
from keras_seq.estimators.schema import Column, Schema


@dataclasses.dataclass(frozen=True)
class GivenSignals:
    """The signals that came as `X`, with what else their form told.

    Attributes:
        values: `(examples, time, channels)` raw values, with NaN for gaps and padding.
        names: The channels' names, if they have any.
        step: The time step, if it is known.
        origin: Where they were cut from, if they are windows.
        keys: The key of each signal, if they came as a `groupby`.
    """

    values: np.ndarray
    names: Sequence[Hashable] | None = None
    step: TimeStep | None = None
    origin: Origin | None = None
    keys: list[Hashable] | None = None


def read_signals(argument: str, X: ArrayLike, channels_first: bool, schema: Schema | None) -> GivenSignals:
    """Reads signals in any form. With a `schema`, named channels are put in its order, and other rates resampled."""
    origin = getattr(X, "origin", None)
    if isinstance(origin, Origin) and not channels_first:
        return _from_windows(argument, np.asarray(X), origin, schema)
    groups = groups_in(X)
    keys = None
    if groups is None:
        tables = _tables_in(X)
    else:
        keys = list(groups)
        tables = _tables_in(list(groups.values()))
    if tables is None or channels_first:
        signals = X if tables is None else tables
        return GivenSignals(as_signals(argument, signals, channels_first, keep_float64=True))

    names = None
    if isinstance(tables[0], pd.DataFrame):
        names = list(tables[0].columns)
    if names is None or schema is None or schema.names is None:
        arrays = _numbers(argument, tables)
    else:
        arrays = [columns.table_values(argument, table, schema.columns) for table in tables]
    steps = [step_of(table) for table in tables]
    step = steps[0] if schema is None else schema.step
    arrays = [stretched(array, step_ratio(own, step)) for array, own in zip(arrays, steps, strict=True)]
    return GivenSignals(as_signals(argument, arrays, keep_float64=True), names, step, keys=keys)


def _from_windows(argument: str, values: np.ndarray, origin: Origin, schema: Schema | None) -> GivenSignals:
    """Reads the windows that `windows_from_table` has cut."""
    values = as_signals(argument, values, keep_float64=True)
    if schema is None:
        return GivenSignals(values, origin.columns, origin.step, origin)
    # A channel that happens to rise steadily in this table was taken for a clock.
    lost = [name for name in schema.names or () if name in origin.left_out and name not in schema.left_out]
    if lost:
        raise ValueError(
            f"`{argument}` lacks the column {lost[0]!r}, which `windows_from_table` took for "
            f"{origin.left_out[lost[0]]}. Pass it columns={schema.names}."
        )
    places = columns.positions_of(argument, schema.columns, origin.columns)
    if places is not None and places != list(range(values.shape[2])):
        present = [place for place in places if place is not None]
        values = columns.with_absent_columns(values[..., present], places)
    ratio = step_ratio(origin.step, schema.step)
    if ratio != 1:
        values = np.stack([stretched(signal, ratio) for signal in values])
    return GivenSignals(values, schema.names, schema.step, origin)


def _tables_in(X: ArrayLike) -> list[pd.DataFrame | pd.Series] | None:
    """Returns a table for each signal, from a list of tables or a DataFrame whose cells hold series, or else None."""
    if isinstance(X, pd.DataFrame):
        if not X.size or not np.ndim(X.iloc[0, 0]):
            return None
        return [pd.DataFrame({name: pd.Series(cell) for name, cell in row.items()}) for _, row in X.iterrows()]
    if not isinstance(X, list | tuple) or not X:
        return None
    tables = [as_pandas(each) for each in X]
    if all(isinstance(each, pd.DataFrame | pd.Series) for each in tables):
        return tables
    return None


def _numbers(argument: str, tables: list[pd.DataFrame | pd.Series]) -> list[np.ndarray]:
    """Converts the tables to arrays. An error speaks of signals, and not of sequences."""
    try:
        return as_sequences(argument, tables)
    except ValueError as error:
        raise ValueError(str(error).replace("Sequence", "Signal").replace("sequence", "signal")) from None


def is_wide_table(X: ArrayLike) -> bool:
    """Whether `X` has a row for each signal and a named column for each step."""
    is_flat_table = isinstance(X, pd.DataFrame) and X.size and not np.ndim(X.iloc[0, 0])
    return bool(is_flat_table) and all(isinstance(name, str) for name in X.columns)


def without_saved_index(table: pd.DataFrame) -> tuple[pd.DataFrame, tuple[Column, ...]]:
    """Returns a wide table without any saved index, and the columns that were dropped."""
    found = []
    for name, column in table.select_dtypes("number").items():
        if is_saved_index(name, column.to_numpy("float64", na_value=np.nan)):
            found.append(name)
    return table.drop(columns=found), tuple(Column(name, left_out="a saved index") for name in found)


def by_key(argument: str, value: ArrayLike, keys: list[Hashable] | None) -> ArrayLike:
    """Puts labels or the like in the order of a `groupby`'s `keys`, if they are indexed or grouped by these."""
    if keys is None:
        return value
    groups = groups_in(value)
    if groups is not None:
        value = _one_row_for_each(argument, groups, keys)
    has_unique_index = isinstance(value, pd.Series | pd.DataFrame) and value.index.is_unique
    if has_unique_index and set(value.index) == set(keys):
        return value.loc[keys]
    return value


def _one_row_for_each(argument: str, groups: Mapping[Hashable, ArrayLike], keys: list[Hashable]) -> ArrayLike:
    """Reduces each group, whose rows must all be equal, to one row that is indexed by its key."""
    varying = [key for key, group in groups.items() if len(group.drop_duplicates()) > 1]
    if varying:
        raise ValueError(f"`{argument}` must have one value for each signal, but {varying[0]!r} has several.")
    first_rows = pd.concat([group[:1] for group in groups.values()])
    if set(groups) != set(keys):
        raise ValueError(f"`{argument}` must be grouped by the keys of the signals, {keys[:5]} and so on.")
    return first_rows.set_axis(pd.Index(list(groups)))


def real_steps(values: np.ndarray) -> np.ndarray:
    """Returns an `(examples, time)` mask of the steps that are not padding."""
    return np.arange(values.shape[1]) < lengths_of(values)[:, None]
