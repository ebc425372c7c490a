"""Reads the whole of one file into a DataFrame."""

import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_seq._core import missing
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.tables._decimal_comma import first_decimal_comma
from keras_seq.data.tables._table import RowBatch, Table

_WHOLE = r"^-?[0-9]+$"
_LEADING_ZERO = r"^-?0[0-9]"


def read_frame(table: Table, columns: list[str] | None = None, most_rows: float = math.inf) -> pd.DataFrame:
    """Reads a file that fits in memory, such as a sensor's log.

    A column of text whose cells are all numbers or missing becomes float64, or int64 if all are whole (Int64 if some
    are missing). Codes such as 007 stay text. Rows of bare separators are left out.

    Args:
        table: A file from `open_tables`. Its `na_values` become missing values.
        columns: The names to read, in any letter case. By default all columns but the nameless empty ones.
        most_rows: Reading stops once there are this many.

    Returns:
        The columns, called as they were asked for. The index numbers the file's rows of data from 1.
    """
    if columns is None:
        table.check_header()
        names = table.titles
    else:
        names = list(dict.fromkeys(columns))
    places = table.find(names)
    batches = _first_batches(table, places, most_rows)
    if all(batch.is_blank.all() for batch in batches):
        raise ValueError(f"{table.path} has a header, but no rows.")
    is_kept = ~np.concatenate([batch.is_blank for batch in batches])
    rows = np.flatnonzero(is_kept)
    whole = pa.Table.from_batches([batch.columns for batch in batches])

    frame = {}
    for name, place, column in zip(names, places, whole.columns, strict=True):
        values = cells.plain(column).combine_chunks().filter(is_kept)
        values = cells.without(values, table.options.na_values or [])
        if not table.has_types:
            values = _with_inferred_type(table, name, values, rows)
        is_unused = columns is None and not table.names[place] and values.null_count == len(values)
        if not is_unused:
            frame[name] = _as_series(values)
    return pd.DataFrame(frame).set_axis(rows + 1)


def _first_batches(table: Table, places: list[int], most_rows: float) -> list[RowBatch]:
    """Reads batches until they have `most_rows` rows, or the file ends."""
    batches = []
    rows = 0
    for batch in table.batches(places):
        batches.append(batch)
        rows += len(batch.columns)
        if rows >= most_rows:
            break
    return batches


def _with_inferred_type(table: Table, name: str, text: pa.Array, rows: np.ndarray) -> pa.Array:
    """A column of text as numbers if it holds nothing else, and otherwise as trimmed text. `rows` is for errors."""
    text = pc.utf8_trim_whitespace(text)
    text = pc.if_else(cells.is_among(text, missing.WORDS), None, text)
    numbers, is_other = cells.as_numbers(name, text)
    is_number = ~np.isnan(numbers)
    is_numeric = is_number.any() and not is_other.any()
    is_empty = text.null_count == len(text)
    if is_numeric or is_empty:
        return _as_numbers(pc.if_else(is_number, text, None))
    if table.options.decimal == ".":
        _check_no_decimal_commas(table, name, text, rows)
    return text


def _check_no_decimal_commas(table: Table, name: str, text: pa.Array, rows: np.ndarray) -> None:
    row = first_decimal_comma(text)
    if row is None:
        return
    advice = table.advice()
    if "decimal=" not in advice:
        advice = f" If that is a decimal mark, pass decimal=','.{advice}"
    raise ValueError(
        f"{table.place(int(rows[row]))}: column {name!r} holds numbers with a comma, such as "
        f"{text[row].as_py()!r}. Numbers must have no thousands marks.{advice}"
    )


def _as_numbers(text: pa.Array) -> pa.Array:
    """Casts to int64 or float64. Whole numbers stay text if int64 would lose leading zeros, or cannot hold them."""
    digits = pc.utf8_ltrim(pc.replace_substring_regex(text, r"\.0*$", ""), "+")
    present = digits.drop_null()
    if not len(present) or not cells.matches(present, _WHOLE).all():
        return text.cast(pa.float64())
    has_points = pc.any(pc.match_substring(text, ".")).as_py()
    if cells.matches(present, _LEADING_ZERO).any() and not has_points:
        return text
    try:
        return digits.cast(pa.int64())
    except pa.ArrowInvalid:
        if has_points:
            return text.cast(pa.float64())
        return text


def _as_series(values: pa.Array) -> pd.Series:
    """Converts to pandas. Integers with gaps get a nullable type, since floats would round large ones."""
    if pa.types.is_integer(values.type) and values.null_count:
        return values.to_pandas(types_mapper=pd.ArrowDtype).convert_dtypes(dtype_backend="numpy_nullable")
    return values.to_pandas()
