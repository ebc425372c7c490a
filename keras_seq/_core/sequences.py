"""Reads "one recording or several" as a list."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd

from keras_seq._core.arrays import as_array
from keras_seq._core.dataframes import as_pandas, groups_in
from keras_seq._core.types import ArrayLike


def as_sequences(name: str, value: ArrayLike) -> list[np.ndarray]:
    """`(time, features)` views of one such array or DataFrame, a 1-D signal, a 3-D batch, a list or a `groupby`."""
    value = tables_in(value) or value
    if isinstance(value, list | tuple) and value and hasattr(value[0], "shape"):
        value = [as_pandas(each) for each in value]
    if isinstance(value, list | tuple) and any(isinstance(each, pd.DataFrame | pd.Series) for each in value):
        columns = getattr(value[0], "columns", None)
        value = [_numbers(f"Sequence {i} of `{name}`", each, columns) for i, each in enumerate(value)]
    several = (
        isinstance(value, list | tuple)
        and (not value or hasattr(value[0], "shape"))
        and not (value and np.ndim(value[0]) == 0)
    )
    if not several and np.ndim(value) != 3:
        value = [value]
    arrays = [as_array(each) for each in value]
    if not arrays:
        raise ValueError(f"`{name}` must hold at least one sequence. Received none.")
    sequences = [array[:, None] if array.ndim == 1 else array for array in arrays]
    for i, array in enumerate(sequences):
        if array.ndim != 2 or array.dtype.kind not in "biuf":
            raise ValueError(
                f"Sequence {i} of `{name}` must be numbers of shape (time, features). Received: shape "
                f"{arrays[i].shape}, dtype {array.dtype}"
            )
        if array.shape[1] != sequences[0].shape[1]:
            raise ValueError(
                f"Sequence {i} of `{name}` has {array.shape[1]} features, but sequence 0 has {sequences[0].shape[1]}."
            )
    return sequences


def tables_in(value: object) -> list[pd.DataFrame | pd.Series]:
    """One table or column, or the groups of a `groupby` without the columns that they are grouped by. Or none."""
    value = as_pandas(value)
    if isinstance(value, pd.DataFrame | pd.Series):
        return [value]
    return list((groups_in(value) or {}).values())


def in_order_of(name: str, groups: Mapping[Hashable, ArrayLike], keys: list[Hashable] | None) -> list[ArrayLike]:
    """The groups of one `groupby` in the order of the `keys` of another, if there is another."""
    if keys is None:
        return list(groups.values())
    if set(groups) != set(keys):
        raise ValueError(
            f"`{name}` must be grouped by the keys of the inputs, such as {keys[:5]}. Received: {list(groups)[:5]}"
        )
    return [groups[key] for key in keys]


def paired(name: str, value: ArrayLike, inputs: ArrayLike) -> ArrayLike:
    """`value`, but in the order of `inputs` if both are a `groupby`."""
    groups = groups_in(value)
    others = None if groups is None else groups_in(inputs)
    if groups is None or others is None:
        return value
    return in_order_of(name, groups, list(others))


def _numbers(owner: str, table: ArrayLike, columns: pd.Index | None) -> np.ndarray:
    """A table's values, with its columns in the order of `columns`."""
    if not isinstance(table, pd.DataFrame | pd.Series):
        return as_array(table)
    if isinstance(table, pd.DataFrame) and columns is not None and not table.columns.equals(columns):
        if set(table.columns) != set(columns) or table.columns.has_duplicates:
            raise ValueError(f"{owner} must have the columns {list(columns)}. Received: {list(table.columns)}")
        table = table[columns]
    frame = pd.DataFrame(table).infer_objects()
    for column, dtype in frame.dtypes.items():
        if not pd.api.types.is_numeric_dtype(dtype) or pd.api.types.is_complex_dtype(dtype):
            kind = "dates or times" if dtype.kind in "mM" else "categories" if dtype == "category" else "text"
            raise ValueError(
                f"{owner} must be numbers, but its column {column!r} holds {kind}. Leave it out, or convert it."
            )
    values = frame.to_numpy()
    return frame.to_numpy("float64", na_value=np.nan) if values.dtype == object else values


def check_finite(name: str, sequences: list[np.ndarray], allow_nan: bool = False) -> None:
    """Raises, naming the sequence and frame, at a value that float32 cannot hold."""
    for i, array in enumerate(sequences):
        step = max(1, (1 << 21) // max(1, array[:1].size))
        for start in range(0, len(array) if array.dtype.kind == "f" else 0, step):
            with np.errstate(over="ignore"):
                block = array[start : start + step].astype("float32", copy=False)
            bad = np.isinf(block) if allow_nan else ~np.isfinite(block)
            if bad.any():
                place = np.argwhere(bad)[0]
                raise ValueError(
                    f"Sequence {i} of `{name}` must be finite, but frame {start + place[0]} holds "
                    f"{block[tuple(place)]}."
                )
