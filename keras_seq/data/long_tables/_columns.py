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
    """A fault in one cell. The command line, which knows the file, words its place otherwise."""

    def __init__(self, column: Hashable, row: Any, complaint: str) -> None:
        super().__init__(column, row, complaint)
        self.row = row
        self.fault = f"column {column!r}: {complaint}"

    def __str__(self) -> str:
        column, row, complaint = self.args
        return f"Column {column!r}, row {row}: {complaint}"


def as_list(names: Names) -> list[Hashable]:
    if names is None:
        return []
    if isinstance(names, list | pd.Index | np.ndarray):
        return list(names)
    return [names]


def with_columns(table: ArrayLike, **arguments: Names) -> pd.DataFrame:
    """The table in pandas, with any level of its index that the arguments name as a column too."""
    frame = as_pandas(table)
    if not isinstance(frame, pd.DataFrame) or frame.empty:
        found = f"shape {frame.shape}" if isinstance(frame, pd.DataFrame) else type(frame).__name__
        raise ValueError(
            f"`frame` must be a pandas, polars or Arrow table with a row for each time step. Received: {found}"
        )
    if frame.columns.has_duplicates:
        raise ValueError(f"`frame` has two columns named {frame.columns[frame.columns.duplicated()][0]!r}.")
    frame = frame.copy(deep=False)
    for argument, names in arguments.items():
        for name in as_list(names):
            if name in frame.columns:
                continue
            if name not in frame.index.names:
                raise ValueError(
                    f"`{argument}` names {name!r}, which is not among the columns {frame.columns[:20].tolist()}."
                    f"{checks.suggestion(name, frame.columns)}"
                )
            frame[name] = frame.index.get_level_values(name)
    # Spreadsheets save an empty row as bare separators. Without times, it could also be a sample that was lost.
    if as_list(arguments.get("time")) or as_list(arguments.get("by")):
        return frame[frame.notna().any(axis=1).to_numpy()].copy(deep=False)
    return frame


def refuse(column: pd.Series, bad: pd.Series | np.ndarray, expected: str) -> NoReturn:
    place = int(np.argmax(np.asarray(bad)))
    found = column.iloc[place : place + 1].tolist()[0]
    raise BadRow(column.name, column.index[place], f"expected {expected}, found {found!r}.")


def parse_numbers(column: pd.Series) -> tuple[pd.Series, pd.Series]:
    """A column of any type as numbers, and a mask of the cells that are neither a number nor missing."""
    if types.is_numeric_dtype(column):
        return column, pd.Series(False, column.index)
    text = column.astype(str).str.strip().str.lower().where(column.notna(), "")
    is_given = ~text.isin(missing.WORDS_AMONG_NUMBERS)
    numbers = pd.to_numeric(text.where(is_given).replace({"true": "1", "false": "0"}), errors="coerce")
    return numbers, is_given & numbers.isna()


def is_text(column: pd.Series) -> bool:
    """Whether a column mostly holds something other than numbers."""
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind in "mM":
        return True
    numbers, is_other = parse_numbers(column)
    return bool(is_other.sum() > numbers.count())


def without_na_values(column: pd.Series, na_values: list[str] | None) -> pd.Series:
    if not na_values:
        return column
    is_listed = parse_numbers(column)[0].isin(missing.listed_numbers(na_values))
    if not types.is_numeric_dtype(column):
        is_listed |= column.astype(str).str.strip().isin(na_values)
    return column.mask(is_listed) if is_listed.any() else column


def as_channel(column: pd.Series, na_values: list[str] | None) -> pd.Series:
    """The column as numbers. Unless `na_values` is given, what looks like a code for a missing value is refused."""
    numbers, is_other = parse_numbers(without_na_values(column, na_values))
    if is_other.any():
        refuse(column, is_other, "a number (if this is no channel, leave it out; if it means missing, see `na_values`)")
    values = as_floats(numbers)
    is_too_large = np.abs(values) > np.finfo("float32").max
    if is_too_large.any():
        refuse(column, is_too_large, "a finite number that fits float32")
    if na_values is None and (code := missing.suspected_code(values)) is not None:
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
    """Names without the spaces around them and with their accents composed, which no reader could tell apart.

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
