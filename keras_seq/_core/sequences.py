"""Reads "one recording or several" as a list."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from keras_seq._core.arrays import as_array, with_feature_axis
from keras_seq._core.dataframes import as_pandas, groups_in
from keras_seq._core.types import ArrayLike

# Arrays are checked in blocks of about this many values, since they may lie on a disk.
_BLOCK_VALUES = 1 << 21


def as_sequences(name: str, value: ArrayLike) -> list[np.ndarray]:
    """`(time, features)` views of one such array or DataFrame, a 1-D signal, a 3-D batch, a list or a `groupby`."""
    arrays = [as_array(each) for each in _list_sequences(name, value)]
    if not arrays:
        raise ValueError(f"`{name}` must hold at least one sequence. Received none.")
    sequences = [with_feature_axis(array) for array in arrays]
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


def _list_sequences(name: str, value: ArrayLike) -> Iterable[ArrayLike]:
    """The sequences that `value` holds, one or many, with any tables among them turned into arrays."""
    value = _tables_in(value) or value
    if isinstance(value, list | tuple):
        if not value:
            return []
        value = _tables_to_arrays(name, value)
        is_list_of_arrays = hasattr(value[0], "shape") and np.ndim(value[0]) > 0
        if is_list_of_arrays:
            return value
    if np.ndim(value) == 3:
        return value
    return [value]


def _tables_to_arrays(name: str, items: Sequence[ArrayLike]) -> Sequence[ArrayLike]:
    """If a list holds tables, turns its items into arrays whose columns are in the first one's order."""
    if hasattr(items[0], "shape"):
        items = [as_pandas(item) for item in items]
    if not any(isinstance(item, pd.DataFrame | pd.Series) for item in items):
        return items
    columns = getattr(items[0], "columns", None)
    return [_table_values(f"Sequence {i} of `{name}`", item, columns) for i, item in enumerate(items)]


def _tables_in(value: object) -> list[pd.DataFrame | pd.Series]:
    """A table or column as a list of one, or the groups of a `groupby`. Anything else gives an empty list."""
    value = as_pandas(value)
    if isinstance(value, pd.DataFrame | pd.Series):
        return [value]
    groups = groups_in(value) or {}
    return list(groups.values())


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
    if groups is None:
        return value
    input_groups = groups_in(inputs)
    if input_groups is None:
        return value
    return in_order_of(name, groups, list(input_groups))


def _table_values(owner: str, table: ArrayLike, columns: pd.Index | None) -> np.ndarray:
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
            kind = _describe_contents(dtype)
            raise ValueError(
                f"{owner} must be numbers, but its column {column!r} holds {kind}. Leave it out, or convert it."
            )
    values = frame.to_numpy()
    if values.dtype == object:  # From nullable columns, or booleans beside numbers.
        return frame.to_numpy("float64", na_value=np.nan)
    return values


def _describe_contents(dtype: np.dtype | pd.api.extensions.ExtensionDtype) -> str:
    if dtype.kind in "mM":
        return "dates or times"
    if dtype == "category":
        return "categories"
    return "text"


def check_finite(name: str, sequences: list[np.ndarray], allow_nan: bool = False) -> None:
    """Raises, naming the sequence and frame, at a value that float32 cannot hold."""
    for i, array in enumerate(sequences):
        if array.dtype.kind != "f":
            continue
        frame_values = max(1, array[:1].size)
        step = max(1, _BLOCK_VALUES // frame_values)
        for start in range(0, len(array), step):
            with np.errstate(over="ignore"):
                block = array[start : start + step].astype("float32", copy=False)
            bad = np.isinf(block) if allow_nan else ~np.isfinite(block)
            if bad.any():
                place = np.argwhere(bad)[0]
                raise ValueError(
                    f"Sequence {i} of `{name}` must be finite, but frame {start + place[0]} holds "
                    f"{block[tuple(place)]}."
                )
