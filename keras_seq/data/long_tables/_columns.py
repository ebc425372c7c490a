"""Reads the columns of a long table, and names the row of a cell that cannot be used."""

import unicodedata
from collections.abc import Hashable, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np
import pandas as pd
from pandas.api import types

from keras_seq._core import checks, missing
from keras_seq._core.dataframes import as_pandas
from keras_seq._core.types import ArrayLike

#: The name of a column, a list of names, or None.
Names: TypeAlias = Hashable | Sequence[Hashable]

# A column of whole numbers with no more levels than this may be class numbers, however often it changes.
_FEW_LEVELS = 20


class BadRow(ValueError):
    """A bad cell in a long table. The command line catches it, to name the file and the line in place of the row."""

    def __init__(self, column: Hashable, row: Any, complaint: str) -> None:
        super().__init__(column, row, complaint)
        #: The row's label in the table's index.
        self.row = row
        self.fault = f"column {column!r}: {complaint}"

    def __str__(self) -> str:
        column, row, complaint = self.args
        return f"Column {column!r}, row {row}: {complaint}"


def as_list(names: Names) -> list[Hashable]:
    """An argument that names no column, one or several, as a list. A tuple is one name."""
    if names is None:
        return []
    if isinstance(names, list | pd.Index | np.ndarray):
        return list(names)
    return [names]


def with_columns(table: ArrayLike, **arguments: Names) -> pd.DataFrame:
    """The table as a DataFrame that has each column that the arguments name, if need be from its index."""
    frame = _checked_frame(table).copy(deep=False)
    for argument, names in arguments.items():
        for name in as_list(names):
            if name not in frame.columns:
                frame[name] = _index_level(frame, name, argument)
    # Spreadsheets save an empty row as bare separators. Without times, it could also be a sample that was lost.
    if as_list(arguments.get("time")) or as_list(arguments.get("by")):
        has_values = frame.notna().any(axis=1).to_numpy()
        return frame[has_values].copy(deep=False)
    return frame


def _checked_frame(table: ArrayLike) -> pd.DataFrame:
    frame = as_pandas(table)
    rule = "`frame` must be a pandas, polars or Arrow table with a row for each time step."
    if not isinstance(frame, pd.DataFrame):
        raise ValueError(f"{rule} Received: {type(frame).__name__}")
    if frame.empty:
        raise ValueError(f"{rule} Received: shape {frame.shape}")
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()]
        raise ValueError(f"`frame` has two columns named {repeated[0]!r}.")
    return frame


def _index_level(frame: pd.DataFrame, name: Hashable, argument: str) -> pd.Index:
    if name not in frame.index.names:
        raise ValueError(
            f"`{argument}` names {name!r}, which is not among the columns {frame.columns[:20].tolist()}."
            f"{checks.suggestion(name, frame.columns)}"
        )
    return frame.index.get_level_values(name)


def refuse(column: pd.Series, bad: pd.Series | np.ndarray, expected: str) -> NoReturn:
    """Raises `BadRow` for the first cell that `bad` marks."""
    place = int(np.argmax(np.asarray(bad)))
    (found,) = column.iloc[place : place + 1].tolist()  # A Python value, which prints more plainly than NumPy's.
    raise BadRow(column.name, column.index[place], f"expected {expected}, found {found!r}.")


def parse_numbers(column: pd.Series) -> tuple[pd.Series, pd.Series]:
    """A column of any type as numbers, and a mask of the cells that are neither a number nor missing."""
    if types.is_numeric_dtype(column):
        return column, pd.Series(False, column.index)
    text = column.astype(str).str.strip().str.lower().where(column.notna(), "")
    is_given = ~text.isin(missing.WORDS_AMONG_NUMBERS)
    text = text.where(is_given).replace({"true": "1", "false": "0"})
    numbers = pd.to_numeric(text, errors="coerce")
    return numbers, is_given & numbers.isna()


def is_text(column: pd.Series) -> bool:
    """Whether a column mostly holds something other than numbers."""
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind in "mM":
        return True
    numbers, is_other = parse_numbers(column)
    return bool(is_other.sum() > numbers.count())


def without_na_values(column: pd.Series, na_values: list[str] | None) -> pd.Series:
    """The column, in which each cell that equals one of `na_values`, as text or as a number, is missing."""
    if not na_values:
        return column
    numbers, _ = parse_numbers(column)
    is_listed = numbers.isin(missing.listed_numbers(na_values))
    if not types.is_numeric_dtype(column):
        is_listed |= column.astype(str).str.strip().isin(na_values)
    if not is_listed.any():
        return column
    return column.mask(is_listed)


def as_channel(column: pd.Series, na_values: list[str] | None) -> pd.Series:
    """The column as numbers. Unless `na_values` is given, what looks like a code for a missing value is refused."""
    numbers, is_other = parse_numbers(without_na_values(column, na_values))
    if is_other.any():
        refuse(column, is_other, "a number (if this is no channel, leave it out; if it means missing, see `na_values`)")
    values = as_floats(numbers)
    is_too_large = np.abs(values) > np.finfo("float32").max
    if is_too_large.any():
        refuse(column, is_too_large, "a finite number that fits float32")
    if na_values is None:
        code = missing.suspected_code(values)
        if code is not None:
            raise ValueError(missing.code_message(column.name, code))
    return numbers


def as_floats(numbers: pd.Series) -> np.ndarray:
    return numbers.to_numpy("float64", na_value=np.nan)


def is_quantity(column: pd.Series) -> bool:
    """Whether a mean of the column's values makes sense: they have fractions, or are many and change in most rows."""
    if not types.is_numeric_dtype(column):
        return False
    values = as_floats(column.dropna())
    if (values % 1).any():
        return True
    changes_often = np.count_nonzero(np.diff(values)) > len(values) / 2
    return bool(changes_often) and not has_few_levels(column)


def has_few_levels(column: pd.Series) -> bool:
    return column.nunique() <= _FEW_LEVELS


def one_spelling(column: pd.Series, role: str) -> pd.Series:
    """Trims the names in a column of labels or groups, and composes their accents. `role` is what errors call them.

    Names that differ only in letter case, the letters' width or a final stop may be one or two, and are refused. Single
    letters count as different.
    """
    if types.is_numeric_dtype(column):
        return column
    words = [value for value in column.dropna().unique() if isinstance(value, str)]
    tidy = {word: unicodedata.normalize("NFC", word.strip()) for word in words}
    by_plain_form: dict[str, str] = {}
    for word in tidy.values():
        plain = unicodedata.normalize("NFKC", word).casefold().rstrip(".\0")
        other = by_plain_form.setdefault(plain, word)
        if other != word and len(word) > 1:
            raise ValueError(
                f"Column {column.name!r} has the {role}s {other!r} and {word!r}, which differ only in case or in how "
                f"they are typed. Spell each {role} one way, or give them different names."
            )
    changes = {word: new for word, new in tidy.items() if new != word}
    if not changes:
        return column
    return column.astype(object).replace(changes)
