"""Reads numbers that are written with a decimal comma, like 1.063,5."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_seq.data.field_encoder import _cells as cells

_THOUSANDS = r"[-+]?[1-9][0-9]{0,2}(\.[0-9]{3})+(,[0-9]+)?"
_WITH_COMMA = r"^\s*([-+]?[0-9]*),([0-9]+([eE][-+]?[0-9]+)?)\s*$"
_WITH_POINT = r"^\s*[-+]?[0-9]*\.[0-9]+\s*$"
_NUMBER_OR_WORD = rf"^\s*({_THOUSANDS}|[-+]?[0-9]*[.,]?[0-9]*([eE][-+]?[0-9]+)?|[^0-9]*)\s*$"


def with_decimal_points(name: str, column: pa.Array) -> pa.Array:
    """Rewrites decimal commas as points, and drops thousands marks unless the column also has addresses or dates."""
    has_thousands = cells.matches(column, rf"^\s*{_THOUSANDS}\s*$")
    if has_thousands.any() and cells.matches(column, _NUMBER_OR_WORD).all():
        _check_no_decimal_points(name, column, has_thousands)
        column = pc.if_else(has_thousands, pc.replace_substring(column, ".", ""), column)
    return pc.replace_substring_regex(column, _WITH_COMMA, r"\1.\2")


def _check_no_decimal_points(name: str, column: pa.Array, has_thousands: np.ndarray) -> None:
    has_point = cells.matches(column, _WITH_POINT) & ~has_thousands
    if not has_point.any():
        return
    row = int(has_point.argmax())
    with_thousands = column[int(has_thousands.argmax())].as_py()
    raise cells.BadCell(
        f"column {name!r} has a decimal point in {column[row].as_py()!r}, but with decimal=',' the point in "
        f"{with_thousands!r} marks thousands. Use one decimal mark throughout",
        row,
    )


def first_decimal_comma(column: pa.Array) -> int | None:
    """The first row that has a comma, if the column holds numbers once its commas are read as decimal ones."""
    has_comma = pc.match_substring(column, ",").fill_null(False).to_numpy(zero_copy_only=False)
    if not has_comma.any():
        return None
    try:
        _, is_other = cells.as_numbers("", with_decimal_points("", column.fill_null("")))
    except cells.BadCell:
        return None
    if is_other.any():
        return None
    return int(has_comma.argmax())
