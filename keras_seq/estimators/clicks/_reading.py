"""Reads the labelled data that `fit` and `partial_fit` take, from a table in memory or from files."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_seq.data import FieldEncoder
from keras_seq.data.field_encoder import _encoder as encoders
from keras_seq.data.field_encoder._frames import as_frame
from keras_seq.estimators._base import targets
from keras_seq.estimators._base.estimator import Given
from keras_seq.estimators.clicks._files import encode_files, is_paths, times_in_blocks
from keras_seq.estimators.clicks._table import LabelledRows

# Encoded files that are larger than this stay on disk.
_MAX_BYTES_IN_MEMORY = 1 << 28


class EncodedData(NamedTuple):
    """Encoded rows with their two classes, and with each row's time and group if there are any."""

    rows: LabelledRows
    classes: np.ndarray
    times: np.ndarray | None
    groups: np.ndarray | None


def read_table(given: Given, encoder: FieldEncoder, classes: np.ndarray | None, time: str | None) -> EncodedData:
    """Encodes a table in memory, and fits `encoder` on it unless that is fitted.

    Args:
        given: The data. For a fitted encoder, `X` must already be a DataFrame with its columns.
        classes: The two labels, if they are known.
        time: The name of the column to read the times from, if any.
    """
    y_name = f"`{given.name('y')}`"
    if isinstance(given.y, str):
        raise ValueError(f"Beside a DataFrame, {y_name} must hold the labels, as `frame.pop({given.y!r})` does.")
    is_first = not encoder.__sklearn_is_fitted__()
    frame = given.X
    if is_first:
        frame = as_frame(frame, None)
    labels, classes = targets.class_numbers(y_name, given.y, classes)
    targets.check_length(y_name, labels, len(frame))
    if len(classes) > 2:
        raise ValueError(
            f"Only binary classification is supported. `y` has {len(classes)} classes, such as {classes[:3].tolist()}."
        )
    weights = targets.row_weights(f"`{given.name('sample_weight')}`", given.sample_weight, len(frame))
    if is_first:
        weighted_rows = frame if weights.all() else frame[weights > 0]
        encoder.fit(weighted_rows)
    times = None
    if time is not None:
        times = encoders.instants(encoder, frame, time)
    rows = LabelledRows(encoders.encode(encoder, frame), labels, weights.astype("float32"))
    return EncodedData(rows, classes, times, targets.group_numbers(given.groups, len(frame)))


def read_files(
    given: Given,
    read_options: Mapping[str, Any] | None,
    encoder: FieldEncoder,
    classes: np.ndarray | None,
    time: str | None,
    folder: Path,
) -> EncodedData:
    """Does for the paths in `given.X` what `read_table` does for a table. The rows are written into `folder`."""
    for part in ("y", "sample_weight", "groups"):
        value = getattr(given, part)
        if not isinstance(value, str | None):
            raise ValueError(
                f"Beside paths, `{given.name(part)}` must be the name of a column. Received: {type(value).__name__}"
            )
    files = encode_files(
        given.X,
        read_options,
        encoder,
        folder,
        label=given.y,
        classes=classes,
        weight=given.sample_weight,
        time=time,
        groups=given.groups,
    )
    if not files.weights.any():
        raise ValueError(f"`{given.name('sample_weight')}` must have a weight above zero. All are zero.")
    on_disk = files.table.arrays[0]
    fits_in_memory = on_disk.nbytes <= _MAX_BYTES_IN_MEMORY
    x = on_disk[:] if fits_in_memory else files.table
    return EncodedData(LabelledRows(x, files.labels, files.weights), files.classes, files.times, files.groups)


def order_of_dates(
    given: Given, read_options: Mapping[str, Any] | None, encoder: FieldEncoder, rows: int
) -> np.ndarray | None:
    """Returns numbers that order the rows in time, if the table has one column of dates and is sorted by that."""
    names = encoders.date_columns(encoder)
    if len(names) != 1:
        return None
    try:
        if is_paths(given.X):
            direction = _direction(times_in_blocks(given.X, read_options, encoder, names[0], given.y))
        else:
            direction = _direction([encoders.instants(encoder, given.X, names[0])])
    except ValueError:  # Some rows have no date.
        return None
    if not direction:
        return None
    return direction * np.arange(rows)


def _direction(blocks: Iterable[np.ndarray]) -> int:
    """Returns 1 if the values of all blocks rise, -1 if they fall, and 0 if they do both or neither."""
    signs: set[float] = set()
    last = np.empty(0)
    for values in blocks:
        changes = np.diff(np.concatenate([last, values]))
        signs.update(np.unique(np.sign(changes)).tolist())
        last = values[-1:]
        if {-1, 1} <= signs:
            return 0
    return int(sum(signs))
