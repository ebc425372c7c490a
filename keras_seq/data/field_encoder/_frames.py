"""Takes the tables that users have in memory: pandas, polars, Arrow, or an array."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence

import narwhals
import pandas as pd
import pyarrow as pa
from sklearn.utils import check_array

from keras_seq._core.types import ArrayLike
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder._column import ColumnValues, each_column


def as_frame(X: ArrayLike, fitted: Sequence[str] | None, owner: str = "FieldEncoder") -> pd.DataFrame:
    """`X` as a pandas DataFrame.

    Args:
        X: A table or an array.
        fitted: The names of the columns at `fit`, or None during it. An array will do if those were only positions.
        owner: The class that errors name.
    """
    if isinstance(X, pd.DataFrame):
        return X
    if isinstance(X, pa.RecordBatch):
        X = pa.table(X)
    named = narwhals.from_native(X, eager_only=True, pass_through=True)
    if isinstance(named, narwhals.DataFrame):
        table = named.to_arrow()
        table = pa.table([cells.plain(column) for column in table.columns], names=table.column_names)
        # Arrow's own types keep whole numbers with gaps exact.
        return table.to_pandas(types_mapper=pd.ArrowDtype)
    needs_names = fitted and not are_positions(fitted)
    if isinstance(X, Mapping) or needs_names:
        raise TypeError(f"`X` must be a pandas, polars or Arrow table with named columns. Received: {type(X)}")
    array = check_array(X, dtype=object if isinstance(X, list) else None, ensure_all_finite=False)
    if fitted and array.shape[1] != len(fitted):
        raise ValueError(f"X has {array.shape[1]} features, but {owner} is expecting {len(fitted)} features as input.")
    return pd.DataFrame(array)


def from_records(X: ArrayLike) -> ArrayLike:
    """A dict as one row, and a list of dicts as several. Anything else stays as it is.

    The cells keep their Python types, so that a long id beside a gap keeps its digits.
    """
    if isinstance(X, Mapping):
        if X and all(pd.api.types.is_list_like(cell) for cell in X.values()):
            raise ValueError(
                "A dict stands for one row, but all its values are lists. For a dict of columns pass "
                "`pd.DataFrame(X)`, and for one row of lists `[X]`."
            )
        X = [X]
    if isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X):
        return pd.DataFrame([dict(row) for row in X], dtype=object)
    return X


def are_positions(names: Sequence[str]) -> bool:
    """Whether the names are "0", "1" and so on, as those of an array's columns are."""
    return list(names) == [str(place) for place in range(len(names))]


def names_of(frame: pd.DataFrame) -> list[str]:
    return [str(name) for name in frame.columns.tolist()]


def columns_of(frame: pd.DataFrame, names: Sequence[str]) -> list[ColumnValues]:
    """The columns of these names, in any letter case."""
    places = cells.find_columns(names, names_of(frame), "`X`")
    return each_column(ColumnValues.read, names, [frame.iloc[:, place] for place in places], rows=len(frame))


@contextlib.contextmanager
def locating_rows(frame: pd.DataFrame) -> Iterator[None]:
    """A context that turns a `BadCell` into an error that names the row by its index."""
    try:
        yield
    except cells.BadCell as error:
        raise ValueError(f"{error.message} (at index {frame.index[error.row]} of `X`).") from None
