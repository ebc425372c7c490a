"""Learns a schema's columns from training data, and finds them again in new data."""

import dataclasses
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from keras_seq._core.dataframes import is_saved_index
from keras_seq._core.sequences import as_sequences
from keras_seq.data.field_encoder._cells import find_columns
from keras_seq.estimators.schema import Column, names_of, offsets_of

# A recording is measured in pieces of this many frames.
_PIECE_FRAMES = 100


def measured(
    names: Sequence[Hashable] | None, pieces: np.ndarray, is_real: np.ndarray | None, keeps_one: bool = True
) -> tuple[Column, ...]:
    """Measures a schema's inputs from `(pieces, steps, columns)` values. `is_real` marks steps that are not padding.

    With `keeps_one`, columns are not left out if all would be, since a model needs something to take.
    """
    columns = []
    for i, name in enumerate(names or [None] * pieces.shape[2]):
        column = Column.measure(name, pieces[..., i], is_real)
        if is_saved_index(name, pieces[..., i].ravel()):
            column = dataclasses.replace(column, left_out="a saved index")
        columns.append(column)
    if keeps_one and all(column.left_out for column in columns):
        return tuple(dataclasses.replace(column, left_out=None) for column in columns)
    return tuple(columns)


def measured_frames(names: Sequence[Hashable] | None, frames: np.ndarray) -> tuple[Column, ...]:
    """Measures a schema's inputs from `(frames, columns)` values."""
    spare = -len(frames) % _PIECE_FRAMES
    # The last piece is filled up with earlier frames, so that it is no quieter than the others.
    filler = np.resize(frames[-_PIECE_FRAMES:], (spare, frames.shape[1]))
    filled = np.concatenate([frames, filler])
    return measured(names, filled.reshape(-1, _PIECE_FRAMES, frames.shape[1]), None)


def measured_targets(names: Sequence[Hashable] | None, values: np.ndarray) -> tuple[Column, ...]:
    """Measures a schema's targets from `(rows, outputs)` values. A target is never left out."""
    columns = []
    for i, name in enumerate(names or [None] * values.shape[1]):
        column = Column.measure(name, values[:, [i]])
        columns.append(dataclasses.replace(column, left_out=None))
    return tuple(columns)


def positions_of(argument: str, columns: Sequence[Column], present: Sequence[Hashable]) -> list[int | None] | None:
    """Finds each column among the `present` names. Returns None if the columns have no names, and go by position.

    A column that has no effect may be absent, and its position is then None. Letter case does not matter.
    """
    names = names_of(columns)
    if names is None:
        return None
    if list(present) == names:
        return list(range(len(names)))
    titles = [str(name) for name in present]
    needed = [column.name for column in columns if not column.left_out]
    try:
        places = dict(zip(needed, find_columns(needed, titles, f"`{argument}`"), strict=True))
    except ValueError as error:
        raise ValueError(f"{error} It must have the columns that `fit` saw, {needed[:60]}.") from None
    return [places.get(name) for name in names]


def table_values(argument: str, table: pd.DataFrame, columns: Sequence[Column] | None) -> np.ndarray:
    """Returns a table's numbers: in the order of `columns` if these have names, and else as they stand."""
    places = None
    if columns is not None:
        places = positions_of(argument, columns, table.columns)
    if places is None:
        return as_sequences(argument, table)[0]
    present = [place for place in places if place is not None]
    found = as_sequences(argument, table.iloc[:, present])[0]
    return with_absent_columns(found, places)


def with_absent_columns(found: np.ndarray, places: Sequence[int | None]) -> np.ndarray:
    """Inserts a column of NaN into `found` for each place that is None."""
    is_present = np.array([place is not None for place in places])
    if is_present.all():
        return found
    values = np.full((*found.shape[:-1], len(places)), np.nan, np.result_type(found, "float32"))
    values[..., is_present] = found
    return values


def centred(values: np.ndarray, columns: Sequence[Column]) -> np.ndarray:
    """Subtracts the columns' offsets, and returns float32. float32 values with no offsets are not copied."""
    offsets = offsets_of(columns)
    if offsets.any():
        values = values - offsets
    return values.astype("float32", copy=False)
