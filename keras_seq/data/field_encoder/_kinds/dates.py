"""Dates as `ClickClassifier` still calls them. It goes once that uses `instants`."""

import numpy as np
import pyarrow as pa

from keras_seq.data.field_encoder._cells import is_temporal  # noqa: F401
from keras_seq.data.field_encoder._column import Column
from keras_seq.data.field_encoder._kinds import clock


def seconds_of(name: str, values: pa.Array, rows: np.ndarray) -> np.ndarray:
    return clock.seconds_of(Column(name, values, rows), clock.Reading())
