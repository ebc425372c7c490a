"""The public functions that cut a long table into windows or recordings."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from keras_seq._core import checks, missing
from keras_seq._core.types import ArrayLike
from keras_seq.data.long_tables import _columns
from keras_seq.data.long_tables._columns import Names, as_list
from keras_seq.data.long_tables._cutting import Cuts
from keras_seq.data.long_tables._log import read_log
from keras_seq.data.long_tables._times import Span
from keras_seq.data.long_tables.windows import Windows


def windows_from_table(
    frame: ArrayLike,
    length: int,
    *,
    label: Hashable = None,
    by: Names = None,
    time: Names = None,
    stride: int | None = None,
    columns: Names = None,
    step: Span = None,
    max_gap: Span = None,
    time_format: str | None = None,
    na_values: missing.NaValues = None,
    min_purity: float = 0.0,
) -> tuple[Windows, np.ndarray | None, np.ndarray]:
    """Cuts a table with a row for each time step into signals of one length.

    Rows are put on an even grid of time, and samples that were lost become NaN. No window crosses a change of `by`, a
    pause, or a place where the clock steps back.

    Args:
        frame: A pandas, polars or Arrow table.
        length: Steps in a window.
        label: The column of labels. A window gets its commonest class, or the mean of a quantity, and is left out if it
            has none. A quantity has fractions, or over 20 different numbers and a new one in most rows.
        by: The column, or a list of them, that tells subjects or machines apart.
        time: The column of time stamps, or a list such as a date and an hour. Stamps may jitter, repeat or come in
            bursts. With None, the rows are taken to be in order, and evenly spaced.
        stride: Steps from one window's start to the next. By default, `length`.
        columns: The channels. By default all other columns, except a saved index, a row counter or a second clock.
        step: The grid's time step: a duration such as `"20ms"` for dates, or else a number. By default the one that
            most rows have. Rows at another rate are resampled.
        max_gap: The longest time between two rows that is bridged, given like `step`. By default, five usual steps.
        time_format: A format such as `"%d/%m/%Y"`, for dates whose column leaves the order of day and month open.
        na_values: Values that stand for a missing one, such as -999. With None, a frequent value that lies far from all
            others is refused. With an empty list it is a real value.
        min_purity: Leaves out a window in which a smaller share of the rows has the commonest class.

    Returns:
        `x`: `Windows` of the shape `(windows, length, channels)`. They are float32, unless a channel varies so little
        around so large a level that it needs float64.
        `y`: Each window's label, or None with no `label`.
        `groups`: Each window's value of `by`, or with no `by` the number of its unbroken stretch. Pass it to
        `GroupKFold`, since neighbouring windows are alike.

    Example:

    >>> frame = pd.DataFrame({"t": [0, 1, 3, 4, 50, 51], "speed": [1, 2, 4, 5, 9, 8], "gear": list("aabbcc")})
    >>> x, y, groups = windows_from_table(frame, 2, label="gear", time="t")
    >>> x[..., 0].tolist(), y.tolist(), groups.tolist()
    ([[1.0, 2.0], [nan, 4.0], [9.0, 8.0]], ['a', 'b', 'c'], [0, 0, 1])
    >>> x[1:].channels, x[1:].step
    (('speed',), 1.0)
    """
    length = checks.integer("length", length)
    if stride is None:
        stride = length
    stride = checks.integer("stride", stride)
    min_purity = checks.number("min_purity", min_purity, 0, 1, "[]")
    na_values = missing.checked_na_values(na_values)
    frame = _columns.with_columns(frame, label=label, by=by, time=time, columns=columns)
    log = read_log(frame, as_list(by), as_list(time), time_format, step, max_gap)
    names = as_list(columns)
    left_out: dict[Hashable, str] = {}
    if columns is None:
        names, left_out = log.choose_channels(as_list(label))
    if not names or label in names:
        raise ValueError(f"The channels must be one column or more, and not the label. Received: columns={names}")
    channels = {name: _columns.as_channel(frame[name], na_values) for name in names}

    cuts = Cuts(log, length, stride, len(names))
    if not len(cuts):
        raise ValueError(
            f"No window of {length} steps fits: the longest of {len(log.stretches)} unbroken stretches has "
            f"{max(map(len, log.stretches))}. Lower `length`, or check `by`, `time` and `max_gap`."
        )
    x = cuts.windows(channels, left_out)
    groups = cuts.groups()
    if groups is None:
        groups = cuts.stretches
    if label is None:
        return x, None, groups

    y, is_kept = _window_labels(cuts, frame[label], na_values, min_purity)
    if not is_kept.any():
        raise ValueError(f"No window has a label on enough of its rows. Received: {label=}, {min_purity=}")
    if is_kept.all():
        return x, y, groups
    return x[is_kept], y[is_kept], groups[is_kept]


def _window_labels(
    cuts: Cuts, column: pd.Series, na_values: list[str] | None, min_purity: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each window's label, and a mask of the windows whose label can be used."""
    labels = _columns.without_na_values(column, na_values)
    if _columns.is_quantity(labels):
        means = cuts.means(_columns.as_channel(labels, na_values))
        return means, ~np.isnan(means)
    classes, purity = cuts.commonest(_columns.one_spelling(labels, "label"))
    return classes, (purity > 0) & (purity >= min_purity)


def recordings_from_table(
    frame: ArrayLike,
    *,
    by: Names = None,
    time: Names = None,
    columns: Names = None,
    step: Span = None,
    max_gap: Span = None,
    time_format: str | None = None,
    na_values: missing.NaValues = None,
) -> list[pd.DataFrame]:
    """Splits a table with a row for each time step into unbroken recordings, on an even grid of time.

    A sample that was lost becomes a row of NaN, with its time and its `by` filled in. A column of text, such as a
    label, is kept, but text in a column that is mostly numbers is refused. Where rows are resampled, quantities are
    interpolated, and any other column has the value of the nearest row.

    Args:
        frame, by, time, step, max_gap, time_format, na_values: As in `windows_from_table`. Of several columns of
            `time`, the first gets the whole time.
        columns: The columns to keep. By default, all.

    Returns:
        A DataFrame for each stretch, with its rows numbered from 0. Its `attrs["step"]` is the time step.

    Example:

    >>> frame = pd.DataFrame({"t": [0, 1, 3, 4, 50, 51], "speed": [1, 2, 4, 5, 9, 8]})
    >>> [recording["speed"].tolist() for recording in recordings_from_table(frame, time="t")]
    [[1.0, 2.0, nan, 4.0, 5.0], [9, 8]]
    """
    na_values = missing.checked_na_values(na_values)
    frame = _columns.with_columns(frame, by=by, time=time, columns=columns)
    log = read_log(frame, as_list(by), as_list(time), time_format, step, max_gap)
    if columns is None:
        columns = list(frame.columns)
    kept = {}
    for name in as_list(columns):
        if name in log.by or name in log.time:
            kept[name] = frame[name]
        elif _columns.is_text(frame[name]):
            kept[name] = _columns.without_na_values(frame[name], na_values)
        else:
            kept[name] = _columns.as_channel(frame[name], na_values)
    return log.recordings(kept)
