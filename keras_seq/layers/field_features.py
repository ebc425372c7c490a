"""The inputs of a dense network, from the fields of an encoded row."""

import itertools
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_seq._core import checks
from keras_seq._core.fields import FIRST, MISSING, RARE, Field, FieldSizes, described, first_columns, width_of
from keras_seq._core.types import ArrayLike, Config, FieldName, Shape, Tensor

#: A `FieldEncoder`'s `knots_`.
Knots = Mapping[Any, ArrayLike]

# A number that is never negative is on a logarithmic scale from this quantile of its positive knots on.
_LOGARITHMIC_FROM = 0.05
_MAX_TOKENS = 64


@keras.saving.register_keras_serializable("keras_seq")
class FieldFeatures(keras.Layer):
    """Turns encoded rows into features for a dense network. It has nothing to train.

    A number gives its value on an `asinh` scale, so that a network can learn ratios and differences. It also gives soft
    bins, each of which rises from 0 to 1 between two quantiles, and a flag for a missing value. A category is one-hot,
    a list with up to 64 ids gives each one's share, and a vector stays as it is.

    Args:
        field_sizes: A `FieldEncoder`'s `fields_`.
        knots: Its `knots_`. Without them, a number's value is its rank.
        num_bins: The most soft bins that a number has.
        max_ids: Of a category with more ids, only the rare and the missing one get a feature. See `LabelStatistics`.

    Shapes:
        `(batch, columns)` encoded rows to `(batch, features)`.

    Example:

    >>> import pandas as pd
    >>> from keras_seq.data import FieldEncoder
    >>> frame = pd.DataFrame({"price": [1.5, 2.5, 4.0, 9.0], "site": ["a", "b", "a", "b"]})
    >>> encoder = FieldEncoder(min_count=1).fit(frame)
    >>> tuple(FieldFeatures(encoder.fields_, encoder.knots_)(encoder.transform(frame)).shape)
    (4, 9)

    Reference:
        Gorishniy, Rubachev and Babenko, "On embeddings for numerical features in tabular deep learning", 2022.
    """

    def __init__(
        self,
        field_sizes: FieldSizes,
        knots: Knots | None = None,
        num_bins: int = 12,
        max_ids: int = 64,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})  # Ids must not be rounded to 16 bits.
        self._fields = described(field_sizes)
        self.num_bins = checks.integer("num_bins", num_bins, 0)
        self.max_ids = checks.integer("max_ids", max_ids, FIRST)
        self.input_spec = keras.InputSpec(shape=(None, width_of(self._fields)))
        self._layout = _Layout(self._fields, self.num_bins, self.max_ids)

        tables = [_scaled_knots(name, field, knots) for name, field in self._fields.items() if field.kind == "number"]
        # One more at the end, so that the last knot has a next one.
        values = np.concatenate([*tables, [0.0]])
        self.values = self.add_weight(values.shape, "zeros", "float32", trainable=False, autocast=False, name="values")
        self.values.assign(values.astype("float32"))
        self.built = True

    def call(self, x: Tensor) -> Tensor:
        layout = self._layout
        x = ops.cast(x, "float32")
        blocks = []
        if len(layout.number_columns):
            blocks.append(self._values(ops.take(x, layout.number_columns, axis=1)))
        if len(layout.bin_columns):
            positions = ops.take(x, layout.bin_columns, axis=1)
            blocks.append(ops.clip((positions - _constant(layout.bin_starts)) * _constant(layout.bin_slopes), 0, 1))
        if len(layout.flag_columns):
            ids = ops.take(x, layout.flag_columns, axis=1)
            blocks.append(ops.cast(ops.equal(ids, _constant(layout.flag_ids)), "float32"))
        for columns, count in layout.lists:
            blocks.append(_token_shares(x[:, columns], count))
        for columns in layout.vectors:
            blocks.append(x[:, columns])
        return ops.cast(ops.concatenate(blocks, axis=1), self.compute_dtype)

    def _values(self, positions: Tensor) -> Tensor:
        positions = ops.minimum(ops.maximum(positions, 0.0), _constant(self._layout.last_knots))
        below = ops.floor(positions)
        rows = ops.cast(below + _constant(self._layout.table_starts), "int32")
        lower = ops.take(self.values, rows, axis=0)
        upper = ops.take(self.values, rows + 1, axis=0)
        return lower + (upper - lower) * (positions - below)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self._layout.features

    def get_config(self) -> Config:
        """The knots are in the weights."""
        fields = {str(name): field.get_config() for name, field in self._fields.items()}
        return {**super().get_config(), "field_sizes": fields, "num_bins": self.num_bins, "max_ids": self.max_ids}


class _Layout:
    """The column of an encoded row that each feature comes from, and what is done to it."""

    def __init__(self, fields: Mapping[FieldName, Field], num_bins: int, max_ids: int) -> None:
        numbers = []
        bins = []
        flags = []
        self.lists = []
        self.vectors = []
        for name, column in first_columns(fields).items():
            field = fields[name]
            most_ids = _MAX_TOKENS if field.kind == "tokens" else max_ids
            ids = range(field.size) if field.size <= most_ids else (RARE, MISSING)
            if field.kind == "number":
                numbers.append((column, field.size))
                gaps = field.size - FIRST - 1
                edges = np.linspace(FIRST, FIRST + gaps, min(num_bins, gaps) + 1)
                bins += [(column, start, 1 / (end - start)) for start, end in itertools.pairwise(edges)]
                flags.append((column, MISSING))
            elif field.kind == "category":
                flags += [(column, each) for each in ids]
            elif field.kind == "tokens":
                self.lists.append((slice(column, column + field.width), len(ids)))
            else:
                self.vectors.append(slice(column, column + field.width))

        self.number_columns, sizes = np.array(numbers, "int32").reshape(-1, 2).T
        self.last_knots = sizes - 1
        self.table_starts = np.cumsum(sizes) - sizes
        bin_columns, self.bin_starts, self.bin_slopes = np.reshape(bins, (-1, 3)).T
        self.bin_columns = bin_columns.astype("int32")
        self.flag_columns, self.flag_ids = np.array(flags, "int32").reshape(-1, 2).T
        self.features = len(numbers) + len(bins) + len(flags)
        self.features += sum(count for _, count in self.lists)
        self.features += sum(columns.stop - columns.start for columns in self.vectors)


def _scaled_knots(name: FieldName, field: Field, knots: Knots | None) -> np.ndarray:
    """The standardised value of each of a number's ids, and 0 for a missing one."""
    count = field.size - FIRST
    values = np.arange(count, dtype="float64")
    if knots is not None:
        if len(knots.get(name, ())) != count:
            raise ValueError(f"`knots` must have {count} knots for the field {name!r}. Pass the encoder's `knots_`.")
        values = _squashed(np.asarray(knots[name], "float64"))
    deviation = values.std() or 1.0
    return np.concatenate([np.zeros(FIRST), (values - values.mean()) / deviation])


def _squashed(knots: np.ndarray) -> np.ndarray:
    """Like a logarithm in the tails, and also defined at 0 and below."""
    if len(knots) == 1:
        return knots
    if knots[0] >= 0:
        return np.arcsinh(knots / np.quantile(knots[knots > 0], _LOGARITHMIC_FROM))
    low, middle, high = np.quantile(knots, [0.25, 0.5, 0.75])
    return np.arcsinh((knots - middle) / (high - low))


def _token_shares(tokens: Tensor, count: int) -> Tensor:
    """`(batch, count)`: the share of each list that each of the first `count` ids has."""
    matches = ops.equal(ops.expand_dims(tokens, -1), _constant(np.arange(count)))
    lengths = ops.sum(ops.cast(tokens >= 0, "float32"), axis=1, keepdims=True)
    return ops.sum(ops.cast(matches, "float32"), axis=1) / ops.maximum(lengths, 1.0)


def _constant(values: np.ndarray) -> Tensor:
    return ops.convert_to_tensor(values.astype("float32"))
