"""Reads signals in the forms that users have, and matches them to a schema."""

import dataclasses
from collections.abc import Hashable, Sequence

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
class Signals:
    """What came as `X`.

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


def read_signals(argument: str, X: ArrayLike, channels_first: bool, schema: Schema | None) -> Signals:
    """With a `schema`, named channels are put in its order, and signals at another rate are resampled."""
    origin = getattr(X, "origin", None)
    if isinstance(origin, Origin) and not channels_first:
        return _from_windows(argument, np.asarray(X), origin, schema)
    groups = groups_in(X)
    tables = _tables_in(X if groups is None else list(groups.values()))
    if tables is None or channels_first:
        return Signals(as_signals(argument, X if tables is None else tables, channels_first, keep_float64=True))

    names = list(tables[0].columns) if isinstance(tables[0], pd.DataFrame) else None
    if names is None or schema is None or schema.names is None:
        arrays = _numbers(argument, tables)
    else:
        arrays = [columns.table_values(argument, table, schema.columns) for table in tables]
    steps = [step_of(table) for table in tables]
    step = steps[0] if schema is None else schema.step
    arrays = [stretched(array, step_ratio(own, step)) for array, own in zip(arrays, steps, strict=True)]
    keys = None if groups is None else list(groups)
    return Signals(as_signals(argument, arrays, keep_float64=True), names, step, keys=keys)


def _from_windows(argument: str, values: np.ndarray, origin: Origin, schema: Schema | None) -> Signals:
    values = as_signals(argument, values, keep_float64=True)
    if schema is None:
        return Signals(values, origin.columns, origin.step, origin)
    # A channel that happens to rise steadily in this table was taken for a clock.
    if lost := [name for name in schema.names or () if name in origin.left_out and name not in schema.left_out]:
        raise ValueError(
            f"`{argument}` lacks the column {lost[0]!r}, which `windows_from_table` took for "
            f"{origin.left_out[lost[0]]}. Pass it columns={schema.names}."
        )
    places = columns.positions_of(argument, schema.columns, origin.columns)
    if places is not None and places != list(range(values.shape[2])):
        values = columns.with_absent_columns(values[..., [place for place in places if place is not None]], places)
    ratio = step_ratio(origin.step, schema.step)
    if ratio != 1:
        values = np.stack([stretched(signal, ratio) for signal in values])
    return Signals(values, schema.names, schema.step, origin)


def _tables_in(X: ArrayLike) -> list[pd.DataFrame | pd.Series] | None:
    """The signals, if each is a table: in a list, or as a row of a DataFrame whose cells hold whole series."""
    if isinstance(X, pd.DataFrame):
        if not X.size or not np.ndim(X.iloc[0, 0]):
            return None
        return [pd.DataFrame({name: pd.Series(cell) for name, cell in row.items()}) for _, row in X.iterrows()]
    if not isinstance(X, list | tuple) or not X:
        return None
    tables = [as_pandas(each) for each in X]
    return tables if all(isinstance(each, pd.DataFrame | pd.Series) for each in tables) else None


def _numbers(argument: str, tables: list[pd.DataFrame | pd.Series]) -> list[np.ndarray]:
    try:
        return as_sequences(argument, tables)
    except ValueError as error:
        raise ValueError(str(error).replace("Sequence", "Signal").replace("sequence", "signal")) from None


def is_wide_table(X: ArrayLike) -> bool:
    """Whether `X` has a row for each signal and a named column for each step."""
    is_flat_table = isinstance(X, pd.DataFrame) and X.size and not np.ndim(X.iloc[0, 0])
    return bool(is_flat_table) and all(isinstance(name, str) for name in X.columns)


def without_saved_index(table: pd.DataFrame) -> tuple[pd.DataFrame, tuple[Column, ...]]:
    """A wide table's steps, and apart from them any saved index."""
    numbers = table.select_dtypes("number")
    found = [
        name for name, column in numbers.items() if is_saved_index(name, column.to_numpy("float64", na_value=np.nan))
    ]
    return table.drop(columns=found), tuple(Column(name, left_out="a saved index") for name in found)


def by_key(argument: str, value: ArrayLike, keys: list[Hashable] | None) -> ArrayLike:
    """What each signal of a `groupby` has, in the signals' order, from a table with those keys or a like `groupby`."""
    if keys is None:
        return value
    groups = groups_in(value)
    if groups is not None:
        if varying := [key for key, group in groups.items() if len(group.drop_duplicates()) > 1]:
            raise ValueError(f"`{argument}` must have one value for each signal, but {varying[0]!r} has several.")
        value = pd.concat([group[:1] for group in groups.values()]).set_axis(pd.Index(list(groups)))
        if set(groups) != set(keys):
            raise ValueError(f"`{argument}` must be grouped by the keys of the signals, {keys[:5]} and so on.")
    has_the_keys = (
        isinstance(value, pd.Series | pd.DataFrame) and value.index.is_unique and set(value.index) == set(keys)
    )
    return value.loc[keys] if has_the_keys else value


def real_steps(values: np.ndarray) -> np.ndarray:
    """`(examples, time)`: the steps that are no padding."""
    return np.arange(values.shape[1]) < lengths_of(values)[:, None]
