"""Vectors of one length, such as embeddings or rows of flags."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_seq._backend.tensorflow import tf
from keras_seq._core import checks
from keras_seq._core.types import Config, Tensor
from keras_seq.data.field_encoder._column import ColumnValues
from keras_seq.data.field_encoder._kinds import items
from keras_seq.data.field_encoder._kinds.base import ColumnSettings, Kind, LookupTables, Tally, TensorSpec, register
from keras_seq.data.field_encoder._kinds.items import Items

# The largest value allowed. It fits float32, and its square still fits float64 when many are summed.
_LARGEST = 1e30


@register
class Vector(Kind):
    """Gives `(vector - mean) / scale`, and zeros for what is missing."""

    word = "vector"
    role = "vector"
    rank = 20

    def __init__(self, name: str, mean: Iterable[float], scale: float, separator: str | None) -> None:
        super().__init__(name)
        self.mean = np.array(mean, np.float64)
        if self.mean.ndim != 1 or not np.isfinite(self.mean).all():
            raise ValueError("expected a list of finite numbers")
        self.width = checks.choice("the length of a vector", len(self.mean), range(1, items.MAX_WIDTH + 1))
        self.size = self.width
        self.scale = checks.number("scale", scale, ends="()")
        self.separator = checks.choice("separator", separator, [None, *items.SEPARATORS])

    @classmethod
    def guess(cls, column: ColumnValues) -> bool:
        if not items.holds_items(column):
            return False
        separator = items.separator_of(column, is_named=False)
        return items.are_vectors(column.once(items.sample_of).once(Items, separator))

    @classmethod
    def new_tally(cls, column: ColumnValues, settings: ColumnSettings) -> Tally:
        separator = items.separator_of(column, settings.is_named)
        lengths = column.once(items.sample_of).once(Items, separator).lengths
        width = int(np.bincount(lengths[lengths > 0], minlength=1).argmax())
        if not 0 < width <= items.MAX_WIDTH:
            raise ValueError(
                f"Column {column.name!r} must hold vectors of 1 to {items.MAX_WIDTH} numbers, not {width}."
            )
        return _VectorTally(column.name, separator, width)

    @classmethod
    def from_sums(cls, name: str, origin: np.ndarray, sums: np.ndarray, separator: str | None) -> "Vector":
        """The field that centres a column's vectors, and scales them to a mean squared length of 1, like a one-hot row.

        `sums` has three rows: for each dimension, the count, the sum and the sum of squares of the distances from
        `origin`.
        """
        mean, mean_square = sums[1:] / np.maximum(sums[0], 1)
        total_variance = max(0, np.sum(mean_square - mean**2))
        scale = float(np.sqrt(total_variance)) or 1.0
        # Rounded, so that the order of the sums does not show in the digest.
        centre = (mean + origin).astype(np.float32).tolist()
        return cls(name, centre, float(np.float32(scale)), separator)

    def encode(self, column: ColumnValues) -> np.ndarray:
        matrix = _matrix_of(column, self.separator, self.width)
        return np.nan_to_num((matrix - self.mean) / self.scale, copy=False)

    def input_spec(self) -> TensorSpec:
        return tf.TensorSpec((None, self.width), tf.float64)

    def encode_tensor(self, column: Tensor, tables: LookupTables) -> Tensor:
        scaled = (tf.cast(column, tf.float64) - self.mean) / self.scale
        return tf.where(tf.math.is_nan(scaled), tf.zeros_like(scaled), scaled)

    def get_config(self) -> Config:
        return {"mean": self.mean.tolist(), "scale": self.scale, "separator": self.separator}

    def summary(self) -> str:
        return f"vector ({self.width} numbers)"


class _VectorTally(Tally):
    """Sums up a column's vectors. It sums their distances from an early one, lest a large mean drown the variance."""

    def __init__(self, name: str, separator: str | None, width: int) -> None:
        self._name = name
        self._separator = separator
        self._width = width
        self._origin = np.zeros(width)
        self._sums = np.zeros((3, width))

    def check(self, column: ColumnValues) -> None:
        column.once(_matrix_of, self._separator, self._width)

    def add(self, column: ColumnValues) -> None:
        matrix = column.once(_matrix_of, self._separator, self._width)
        is_known = ~np.isnan(matrix)
        if not self._sums.any():
            self._origin = np.nan_to_num(matrix[is_known.sum(axis=1).argmax()])
        distances = np.nan_to_num(matrix - self._origin, copy=False)
        self._sums += [column.counts @ is_known, column.counts @ distances, column.counts @ distances**2]

    def fields(self) -> list[Kind]:
        return [Vector.from_sums(self._name, self._origin, self._sums, self._separator)]


def _matrix_of(column: ColumnValues, separator: str | None, width: int) -> np.ndarray:
    """The column's values as `(values, width)` numbers, with NaN for missing. It refuses any other vector."""
    values = column.values
    if column.holds_lists and pa.types.is_floating(values.type.value_type):
        # Unlike tokens, these hardly repeat, so looking for the distinct ones would only take time.
        lengths = pc.list_value_length(values).fill_null(0).to_numpy()
        numbers = values.flatten().to_numpy(zero_copy_only=False).astype(np.float64)
        is_bad = np.abs(numbers) > _LARGEST
    else:
        parts = Items(column, separator)
        lengths = parts.lengths
        numbers = parts.column.numbers[parts.column.rows]
        is_bad = parts.column.is_other[parts.column.rows] | (np.abs(numbers) > _LARGEST)
    owners = np.repeat(np.arange(len(values)), lengths)
    has_bad_item = np.bincount(owners, is_bad, len(values)) > 0
    is_present = ~column.is_missing & (lengths > 0)
    column.refuse(
        is_present & (has_bad_item | (lengths != width)),
        lambda cell: f"Column {column.name!r} must hold vectors of {width} finite numbers, but holds {str(cell)[:80]}",
    )
    has_full_length = is_present & (lengths == width)
    matrix = np.full((len(values), width), np.nan)
    matrix[has_full_length] = numbers[has_full_length[owners]].reshape(-1, width)
    return matrix
