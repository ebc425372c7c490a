"""`windows_from_table` and `recordings_from_table`."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from keras_seq._core import checks
from keras_seq.data.long_tables._columns import Names, as_channel, as_list, as_times, with_columns
from keras_seq.data.long_tables._stretches import Gap, Stretch, stretches

_MAX_VALUES = 1 << 31


def windows_from_table(
    frame: pd.DataFrame,
    length: int,
    *,
    label: Hashable = None,
    by: Names = None,
    time: Hashable = None,
    stride: int | None = None,
    columns: Names = None,
    max_gap: Gap = None,
    min_purity: float = 0.0,
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
    """Cuts a table with a row for each time step into signals of one length.

    Rows are sorted by `time`. No window crosses a change of `by` or a gap, and samples that were dropped become NaN.

    Args:
        frame: The table.
        length: Steps in a window.
        label: The column of labels. A window gets its commonest, and is left out if it has none.
        by: The column, or a list of them, that tells subjects or machines apart.
        time: The column of time stamps: numbers, dates, or text in ISO order. They may jitter. With None, the rows are
            taken to be in order, and evenly spaced.
        stride: Steps from one window's start to the next. By default, `length`.
        columns: The channels. By default, all other columns.
        max_gap: The longest time between two rows that is bridged: a duration such as `"2s"` for dates, or else a
            number. By default, five usual steps.
        min_purity: Leaves out a window in which a smaller share of the rows has the commonest label.

    Returns:
        `x`: float32 `(windows, length, channels)`.
        `y`: Each window's label, or None with no `label`.
        `groups`: Each window's value of `by`, or with no `by` the number of its unbroken stretch. Pass it to an
        estimator's `fit` and to `GroupKFold`, since neighbouring windows are alike.

    Example:

    >>> frame = pd.DataFrame({"t": [0, 1, 3, 4, 50, 51], "speed": [1, 2, 4, 5, 9, 8], "gear": list("aabbcc")})
    >>> x, y, groups = windows_from_table(frame, 2, label="gear", time="t")
    >>> x[..., 0].tolist(), y.tolist(), groups.tolist()
    ([[1.0, 2.0], [nan, 4.0], [9.0, 8.0]], ['a', 'b', 'c'], [0, 0, 1])
    """
    length = checks.integer("length", length)
    stride = length if stride is None else checks.integer("stride", stride)
    min_purity = checks.number("min_purity", min_purity, 0, 1, "[]")
    frame, keys = with_columns(frame, label=label, by=by, time=time, columns=columns), as_list(by)
    names = [name for name in frame if name not in [label, time, *keys]] if columns is None else as_list(columns)
    if not names or label in names:
        raise ValueError(f"The channels must be one column or more, and not the label. Received: columns={names}")
    values = np.stack([as_channel(frame[name], False).to_numpy("float32", na_value=np.nan) for name in names], axis=1)
    found = stretches(frame, keys, None if time is None else as_times(frame[time]), max_gap)
    counts = [max(0, (stretch.steps[-1] + 1 - length) // stride + 1) for stretch in found]
    if not any(counts):
        raise ValueError(
            f"No window of {length} steps fits: the longest of {len(found)} unbroken stretches has "
            f"{max(stretch.steps[-1] for stretch in found) + 1}. Lower `length`, or check `by`, `time` and `max_gap`."
        )
    if sum(counts) * length * len(names) > _MAX_VALUES:
        raise ValueError(f"{sum(counts)} windows would take over 8 GiB. Raise `stride`. Received: stride={stride}")

    # A dropped sample is row -1, which is the one appended to the values.
    rows = np.concatenate([_windows(each, length, stride) for each, n in zip(found, counts, strict=True) if n])
    owners, keep, y = np.repeat(np.arange(len(found)), counts), (rows >= 0).any(axis=1), None
    if label is not None:
        codes, labels = pd.factorize(frame[label])
        commonest, purity = _commonest(codes, rows)
        keep &= (purity > 0) & (purity >= min_purity)
        if not keep.any():
            raise ValueError(f"No window has a label on enough of its rows. Received: {label=}, {min_purity=}")
        y = np.asarray(labels)[commonest[keep]]
    x = np.append(values, np.full_like(values[:1], np.nan), axis=0)[rows[keep]]
    if not keys:
        return x, y, owners[keep]
    firsts = frame[keys].iloc[[stretch.rows[0] for stretch in found]]
    groups = firsts.iloc[:, 0] if len(keys) == 1 else pd.MultiIndex.from_frame(firsts)
    return x, y, groups.to_numpy()[owners[keep]]


def recordings_from_table(
    frame: pd.DataFrame, *, by: Names = None, time: Hashable = None, columns: Names = None, max_gap: Gap = None
) -> list[pd.DataFrame]:
    """Splits a table with a row for each time step into unbroken recordings, sorted by time.

    A sample that was dropped becomes a row of NaN, with its time and its `by` filled in. A column of text, such as a
    label, is kept, but text in a column that is mostly numbers is refused.

    Args:
        frame, by, time, max_gap: As in `windows_from_table`.
        columns: The columns to keep. By default, all.

    Returns:
        A DataFrame for each stretch between gaps and changes of `by`, with its rows numbered from 0.

    Example:

    >>> frame = pd.DataFrame({"t": [0, 1, 3, 4, 50, 51], "speed": [1, 2, 4, 5, 9, 8]})
    >>> [recording["speed"].tolist() for recording in recordings_from_table(frame, time="t")]
    [[1.0, 2.0, nan, 4.0, 5.0], [9, 8]]
    """
    frame, keys = with_columns(frame, by=by, time=time, columns=columns), as_list(by)
    names = list(frame) if columns is None else as_list(columns)
    for name in (name for name in names if name not in [time, *keys]):
        frame[name] = as_channel(frame[name], keep_text=True)
    if time is not None:
        frame[time] = as_times(frame[time])
    recordings = []
    for rows, steps in stretches(frame, keys, None if time is None else frame[time], max_gap):
        given = frame.iloc[rows].set_axis(steps)
        recording = given.reindex(pd.RangeIndex(steps[-1] + 1))
        if len(recording) > len(given):
            for name in keys:
                recording[name] = recording[name].ffill().astype(given[name].dtype)
            recording[time] = (
                recording[time].interpolate() if given[time].dtype.kind not in "iu" else _whole(given[time])
            )
        recordings.append(recording[names])
    return recordings


def _whole(times: pd.Series) -> pd.Series:
    """Interpolates whole-number stamps, which may be too large for a float, where their index has a gap."""
    elapsed = np.interp(np.arange(times.index[-1] + 1), times.index, times - times.iloc[0])
    return pd.Series(elapsed.round(), dtype=times.dtype) + times.iloc[0]


def _windows(stretch: Stretch, length: int, stride: int) -> np.ndarray:
    rows = np.full(stretch.steps[-1] + 1, -1)
    rows[stretch.steps] = stretch.rows
    return np.lib.stride_tricks.sliding_window_view(rows, length)[::stride]


def _commonest(codes: np.ndarray, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each window's commonest code, and the share of its rows that have it. A code of -1 is a missing label."""
    commonest, purity = np.zeros(len(windows), int), np.zeros(len(windows))
    for i, rows in enumerate(windows):
        own = codes[rows[rows >= 0]]
        labels, counts = np.unique(own[own >= 0], return_counts=True)
        if len(labels):
            commonest[i], purity[i] = labels[counts.argmax()], counts.max() / len(own)
    return commonest, purity
