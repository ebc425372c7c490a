"""Turns the columns beside the targets into standardised channels."""

import dataclasses
from collections.abc import Hashable

import numpy as np
import pandas as pd

from keras_seq._core.dataframes import is_saved_index
from keras_seq.data.field_encoder._column import ColumnValues
from keras_seq.data.field_encoder._kinds.evidence import cell_to_refuse
from keras_seq.data.long_tables import _columns as columns
from keras_seq.data.long_tables._times import are_mostly_times
from keras_seq.estimators.schema import Column

# A column of text has a channel for each of its commonest values.
_MAX_CATEGORIES = 24
#: So many cells of a column of text are enough to tell whether it holds dates.
DATE_SAMPLE_ROWS = 200


def measure(column: pd.Series, role: str, na_values: list[str] | None) -> Column:
    """Finds out what a covariate is. The result's `kind` starts with the `role`, which is "past" or "known"."""
    name = column.name
    if column.isna().all():
        return Column(name, left_out="empty")
    if not columns.is_text(column):
        values = numbers_of(column, na_values)
        if is_saved_index(name, values):
            return Column(name, left_out="a saved index")
        found = Column.measure(name, values[None])
        return dataclasses.replace(found, kind=f"{role} number")
    if are_mostly_times(column.dropna().iloc[:DATE_SAMPLE_ROWS]):
        return Column(name, left_out="a time")
    if column.dtype != "category":
        _check_is_no_spoiled_number(columns.without_na_values(column, na_values))
    counts = _words(column, na_values).value_counts()
    # Words that are equally common stay in alphabetical order.
    counts = counts.sort_index().sort_values(ascending=False, kind="stable")
    categories = tuple(counts.index[counts > 1][:_MAX_CATEGORIES])
    if not categories:
        return Column(name, left_out="text that does not recur")
    if counts.iloc[0] == len(column):
        return Column(name, left_out="constant")
    return Column(name, f"{role} category", gaps=1 - float(counts.sum() / len(column)), categories=categories)


def channels(column: pd.Series, fitted: Column, na_values: list[str] | None) -> dict[Hashable, np.ndarray]:
    """Returns a covariate's channels by name. An unseen or missing category is 0 in all of them."""
    if not fitted.categories:
        values = numbers_of(column, na_values)
        return {fitted.name: (values - fitted.centre) / fitted.deviation}
    numbers = pd.Index(fitted.categories).get_indexer(_words(column, na_values))
    return {f"{fitted.name}={word}": numbers == i for i, word in enumerate(fitted.categories)}


def numbers_of(column: pd.Series, na_values: list[str] | None) -> np.ndarray:
    """Returns a column as floats, with NaN for what is missing."""
    return columns.as_floats(columns.as_channel(column, na_values))


def _check_is_no_spoiled_number(column: pd.Series) -> None:
    """Raises for a column such as prices with a currency sign, whose order and size categories would lose."""
    text = column.dropna().astype(str)
    example = cell_to_refuse(ColumnValues.read(str(column.name), text))
    if example is not None:
        raise ValueError(
            f"Column {column.name!r} looks numeric, but {example!r} is not a plain number. Write numbers like -1234.5, "
            'with no unit, thousands mark or decimal comma. If it holds categories, give it the dtype "category".'
        )


def _words(column: pd.Series, na_values: list[str] | None) -> pd.Series:
    """Returns a column's text in lower case, without the spaces around it."""
    codes, values = pd.factorize(columns.without_na_values(column, na_values))
    words = [str(value).strip().casefold() or None for value in values]
    return pd.Series(np.array([*words, None], object)[codes], dtype=object)
