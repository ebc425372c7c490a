"""Facts that are known of a whole signal: from the user's table to numbers, and from those to features."""

import dataclasses
from collections.abc import Hashable, Sequence

import keras
import numpy as np
import pandas as pd

from keras_seq._core.dataframes import as_pandas
from keras_seq._core.sequences import check_finite
from keras_seq._core.types import ArrayLike
from keras_seq.data.long_tables._columns import as_floats, is_text, parse_numbers, refuse
from keras_seq.estimators._base import columns
from keras_seq.estimators.schema import Column, offsets_of, warn_of_surprises
from keras_seq.layers._signal.standardize import Standardize

_MAX_CATEGORIES = 256
# Each number gives a soft step at so many quantiles, with this slope for each deviation, and a nearly straight line.
_KNOTS = 8
_STEP_SLOPE = 2.0
_LINE_SLOPE = 0.2


def measure_static(static: ArrayLike) -> tuple[Column, ...]:
    """Measures the static facts, and returns the `static` part of a schema."""
    table, names = _as_table("static", static)
    found = []
    for name, (_, column) in zip(names or [None] * table.shape[1], table.items(), strict=True):
        if column.dtype.kind in "mM":
            raise ValueError(f"`static` must hold numbers or text, but its column {name!r} holds dates or durations.")
        if is_text(column):
            found.append(_measured_category(name, column))
        else:
            found.append(_measured_number(name, column))
    return tuple(found)


def _measured_number(name: Hashable, column: pd.Series) -> Column:
    (measured,) = columns.measured([name], _numbers(column)[:, None, None], None, keeps_one=False)
    # A fact has one value for a signal, and so no deviation within it.
    return dataclasses.replace(measured, quietest=np.nan)


def _measured_category(name: Hashable, column: pd.Series) -> Column:
    categories = tuple(sorted(_words(column).dropna().unique()))
    if len(categories) > _MAX_CATEGORIES:
        raise ValueError(
            f"A column of text in `static` may have up to {_MAX_CATEGORIES} values, but {name!r} has "
            f"{len(categories)}. If it names subjects, pass it as `groups`."
        )
    return Column(name, "category", gaps=float(column.isna().mean()), categories=categories)


def static_values(argument: str, static: ArrayLike, schema: Sequence[Column], rows: int) -> np.ndarray:
    """Returns the facts as float32 `(rows, width)`: each number without its offset, and each category one-hot."""
    table, names = _as_table(argument, static)
    places = None
    if names is not None:
        places = columns.positions_of(argument, schema, names)
    has_other_width = places is None and table.shape[1] != len(schema)
    if len(table) != rows or has_other_width:
        raise ValueError(
            f"`{argument}` must have a row for each of the {rows} signals, and the {len(schema)} columns that `fit` "
            f"saw. Received: shape {table.shape}"
        )
    numbers = np.full((rows, len(schema)), np.nan)
    parts = []
    for i, (column, place) in enumerate(zip(schema, places or range(len(schema)), strict=True)):
        if column.kind == "category":
            codes = pd.Index(column.categories).get_indexer(_words(table.iloc[:, place]))
            parts.append(codes[:, None] == np.arange(len(column.categories)))
            continue
        if not column.left_out:
            numbers[:, i] = _numbers(table.iloc[:, place])
        parts.append(numbers[:, [i]] - offsets_of([column]))
    check_finite(argument, [numbers], allow_nan=True)
    checked = [dataclasses.replace(each, left_out="text") if each.categories else each for each in schema]
    warn_of_surprises(argument, checked, numbers)
    return np.concatenate(parts, axis=1, dtype="float32")


def static_widths(schema: Sequence[Column]) -> list[int]:
    """Returns how many columns of `static_values` each fact takes."""
    return [len(column.categories) or 1 for column in schema]


def static_offsets(schema: Sequence[Column]) -> np.ndarray:
    """Returns the offset of each column of `static_values`."""
    return np.repeat(offsets_of(schema), static_widths(schema))


def static_features(values: np.ndarray) -> keras.Model:
    """Returns a fixed model from `static_values` to features, of which a linear head can make any curve of a fact.

    A missing fact counts as the mean. One that never varied gets no weight.
    """
    width = values.shape[1]
    scaling = Standardize(width, name="standardize")
    scaling.adapt("static", [np.where(np.isnan(values).all(axis=0), 0, values)])
    mean, deviation = scaling.get_weights()
    kernel, bias = _curve_weights((values - mean) / deviation)
    curves = keras.layers.Dense(len(bias), "tanh", kernel_initializer="zeros", trainable=False, dtype=scaling.dtype)
    model = keras.Sequential([keras.Input((width,)), scaling, curves], name="static_features")
    curves.set_weights([kernel, bias])
    return model


def _curve_weights(standardised: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the kernel and the bias of a tanh layer that gives a line and some soft steps for each column."""
    # There is always one feature, also if no fact varies.
    sources = [0]
    slopes = [0.0]
    knots = [0.0]
    for i, column in enumerate(standardised.T):
        levels = np.unique(column[~np.isnan(column)])
        if len(levels) < 2:
            continue
        steps = (levels[1:] + levels[:-1]) / 2
        if len(steps) > _KNOTS:
            steps = np.unique(np.nanquantile(column, (np.arange(_KNOTS) + 0.5) / _KNOTS))
        sources += [i] * (1 + len(steps))
        slopes += [_LINE_SLOPE] + [_STEP_SLOPE] * len(steps)
        knots += [0.0, *steps]
    kernel = np.zeros((standardised.shape[1], len(sources)))
    kernel[sources, np.arange(len(sources))] = slopes
    return kernel, -np.multiply(slopes, knots)


def _as_table(argument: str, static: ArrayLike) -> tuple[pd.DataFrame, list[Hashable] | None]:
    """Returns the facts as a DataFrame, and the names of its columns if the user gave any."""
    static = as_pandas(static)
    has_names = isinstance(static, pd.DataFrame | dict)
    if not has_names and np.ndim(static) not in (1, 2):
        raise ValueError(f"`{argument}` must be a table with a row for each signal. Received: {type(static).__name__}")
    table = pd.DataFrame(static)
    names = list(table.columns) if has_names else None
    return table, names


def _numbers(column: pd.Series) -> np.ndarray:
    numbers, is_other = parse_numbers(column)
    if is_other.any():
        refuse(column, is_other, "a number")
    return as_floats(numbers)


def _words(column: pd.Series) -> pd.Series:
    """Returns the column's text in one spelling: normalised, stripped and in lower case."""
    words = column.astype(object).map(str).str.normalize("NFC").str.strip().str.casefold()
    return words.where(column.notna())
