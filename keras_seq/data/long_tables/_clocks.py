"""Finds the columns of a long table that only tell the time, and so make no channel."""

import numpy as np
import pandas as pd

from keras_seq._core.dataframes import is_saved_index
from keras_seq.data.long_tables import _columns, _times
from keras_seq.data.long_tables._grid import Stretch

# A clock follows the steps at least this closely.
_CLOCK_CORRELATION = 0.999
# A counter that wraps round still goes up by one in this share of rows.
_COUNTING_SHARE = 0.9
_MIN_CLOCK_ROWS = 20
_DATE_SAMPLE_ROWS = 1000


def reason_to_leave_out(column: pd.Series, stretches: list[Stretch]) -> str | None:
    """What the column is, if it is a clock, a saved index or a row counter."""
    if column.notna().any() and _columns.is_text(column):
        sample = column.dropna()[:_DATE_SAMPLE_ROWS]
        return "a clock" if _times.looks_like_times(sample) else None

    numbers, _ = _columns.parse_numbers(column)
    values = _columns.as_floats(numbers)
    if is_saved_index(column.name, values):
        return "a saved index"
    changes = np.concatenate([np.diff(values[stretch.rows]) for stretch in stretches])
    changes = changes[~np.isnan(changes)]
    if len(changes) < _MIN_CLOCK_ROWS:
        return None
    if np.mean(changes == 1) >= _COUNTING_SHARE:
        return "a row counter"
    never_falls = (changes >= 0).all()
    if never_falls and _correlation_with_time(values, stretches) > _CLOCK_CORRELATION:
        return "a clock"
    return None


def _correlation_with_time(values: np.ndarray, stretches: list[Stretch]) -> float:
    """The correlation of a column with the grid's steps, after each stretch's own means are taken out."""
    parts = []
    for stretch in stretches:
        part = pd.DataFrame({"value": values[stretch.rows], "step": stretch.places}).dropna()
        parts.append(part - part.mean())
    centred = pd.concat(parts)
    norms = np.sqrt((centred**2).sum().prod())
    if not norms:
        return 0.0
    return float((centred["value"] * centred["step"]).sum() / norms)
