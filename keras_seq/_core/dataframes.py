"""Brings the tables of other libraries to pandas, and recognises the columns that a library added."""

import re
from collections.abc import Hashable
from typing import Any

import narwhals.stable.v2 as narwhals
import numpy as np
import pandas as pd
from pandas.api.typing import DataFrameGroupBy, SeriesGroupBy

from keras_seq._core.types import ArrayLike

# What pandas calls a column with no name, and what `reset_index` and Parquet call an index.
_INDEX_NAME = re.compile(r"|Unnamed: \d+(\.\d+)?|index|level_0|__index_level_\d+__")
# The share of rows at which a saved index differs from the row before.
_MIN_CHANGING_SHARE = 0.99


def as_pandas(value: ArrayLike) -> ArrayLike:
    """A polars or Arrow table or column as a DataFrame or Series. Anything else is returned as it is."""
    if isinstance(value, np.ndarray | pd.DataFrame | pd.Series):
        return value
    found = narwhals.from_native(value, pass_through=True, allow_series=True)
    if isinstance(found, narwhals.LazyFrame):
        found = found.collect()
    if isinstance(found, narwhals.DataFrame | narwhals.Series):
        return found.to_pandas()
    return value


def is_saved_index(name: object, values: np.ndarray) -> bool:
    """Whether a column holds the row labels that a DataFrame was saved with, in whatever order the rows are now."""
    has_such_a_name = isinstance(name, str) and _INDEX_NAME.fullmatch(name) is not None
    if not has_such_a_name:
        return False
    known = values[~np.isnan(values)]
    are_whole = bool((known % 1 == 0).all())
    # Tables that were joined end to end repeat their labels, but a measurement repeats its values in a row.
    mostly_change = np.count_nonzero(np.diff(known)) >= _MIN_CHANGING_SHARE * (len(known) - 1)
    return are_whole and bool(mostly_change)


def groups_in(value: object) -> dict[Hashable, pd.DataFrame | pd.Series] | None:
    """The groups of a pandas or polars `groupby` by key, without their key columns. None for any other value."""
    if isinstance(value, SeriesGroupBy):
        return {_plain_key(key): group for key, group in value}
    if isinstance(value, DataFrameGroupBy):
        keys = value.keys if isinstance(value.keys, list) else [value.keys]
        names = [key for key in keys if isinstance(key, str | int)]
        return {_plain_key(key): group.drop(columns=names, errors="ignore") for key, group in value}
    if type(value).__module__ == "polars.dataframe.group_by":
        polars_groups: Any = value
        names = list(polars_groups.agg().columns)
        groups = {_plain_key(key): as_pandas(group.drop(names)) for key, group in polars_groups}
        return dict(sorted(groups.items()))  # As pandas does. polars has them in any order.
    return None


def _plain_key(key: Hashable) -> Hashable:
    """Unwraps the key of a group by one column, which may be a tuple of one."""
    if isinstance(key, tuple) and len(key) == 1:
        return key[0]
    return key
