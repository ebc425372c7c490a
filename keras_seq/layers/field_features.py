"""The inputs of a dense network, from the fields of an encoded row."""

import itertools
from collections.abc import Mapping, Sequence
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
# Of a list with more ids than this, only the rare and the missing one get a feature.
_MAX_TOKEN_IDS = 64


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
        self._layout = _FeatureLayout(self._fields, self.num_bins, self.max_ids)

        numbers = {name: field for name, field in self._fields.items() if field.kind == "number"}
        tables = [_knot_values(name, field, knots) for name, field in numbers.items()]
        # The values of all numbers' ids, end to end. The extra 0 gives the last knot a next one to interpolate with.
        values = np.concatenate([*tables, [0.0]])
        self.values = self.add_weight(values.shape, "zeros", "float32", trainable=False, autocast=False, name="values")
        self.values.assign(values.astype("float32"))
        self.built = True

    def call(self, x: Tensor) -> Tensor:
        layout = self._layout
        x = ops.cast(x, "float32")
        blocks = []
        if len(layout.number_columns):
            blocks.append(self._number_values(x))
        if len(layout.bin_columns):
            blocks.append(self._soft_bins(x))
        if len(layout.flag_columns):
            blocks.append(self._flags(x))
        for columns, num_ids in layout.token_lists:
            blocks.append(_token_shares(x[:, columns], num_ids))
        for columns in layout.vectors:
            blocks.append(x[:, columns])
        return ops.cast(ops.concatenate(blocks, axis=1), self.compute_dtype)

    def _number_values(self, x: Tensor) -> Tensor:
        """Interpolates each number's standardised value between those of the knots below and above it."""
        layout = self._layout
        positions = ops.take(x, layout.number_columns, axis=1)
        positions = ops.minimum(ops.maximum(positions, 0.0), _constant(layout.last_knots))
        below = ops.floor(positions)
        rows = ops.cast(below + _constant(layout.table_starts), "int32")
        lower = ops.take(self.values, rows, axis=0)
        upper = ops.take(self.values, rows + 1, axis=0)
        return lower + (upper - lower) * (positions - below)

    def _soft_bins(self, x: Tensor) -> Tensor:
        layout = self._layout
        positions = ops.take(x, layout.bin_columns, axis=1)
        ramps = (positions - _constant(layout.bin_starts)) * _constant(layout.bin_slopes)
        return ops.clip(ramps, 0, 1)

    def _flags(self, x: Tensor) -> Tensor:
        """The one-hot features of the categories, and for each number whether it is missing."""
        layout = self._layout
        ids = ops.take(x, layout.flag_columns, axis=1)
        return ops.cast(ops.equal(ids, _constant(layout.flag_ids)), "float32")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self._layout.num_features

    def get_config(self) -> Config:
        # The knots are left out, because their values are in the weights.
        fields = {str(name): field.get_config() for name, field in self._fields.items()}
        return {**super().get_config(), "field_sizes": fields, "num_bins": self.num_bins, "max_ids": self.max_ids}


class _FeatureLayout:
    """The column of an encoded row that each feature comes from, and what is done to it.

    Attributes:
        number_columns, last_knots, table_starts: For each number, its column, its highest id, and where its ids start
            in the layer's `values`.
        bin_columns, bin_starts, bin_slopes: For each soft bin, its column, where it starts to rise, and how steeply.
        flag_columns, flag_ids: For each flag, its column, and the id at which it is 1.
        token_lists: For each list of tokens, its columns, and how many of its ids get a feature.
        vectors: For each vector, its columns.
        num_features: The number of all features.
    """

    def __init__(self, fields: Mapping[FieldName, Field], num_bins: int, max_ids: int) -> None:
        numbers = []
        bins = []
        flags = []
        self.token_lists = []
        self.vectors = []
        for name, column in first_columns(fields).items():
            field = fields[name]
            columns = slice(column, column + field.width)
            if field.kind == "number":
                numbers.append((column, field.size))
                bins += [(column, start, 1 / (end - start)) for start, end in _bin_ranges(field, num_bins)]
                flags.append((column, MISSING))
            elif field.kind == "category":
                flags += [(column, flag_id) for flag_id in _ids_with_a_feature(field, max_ids)]
            elif field.kind == "tokens":
                num_ids = len(_ids_with_a_feature(field, _MAX_TOKEN_IDS))
                self.token_lists.append((columns, num_ids))
            else:
                self.vectors.append(columns)

        # Each list of tuples becomes one array for each place in the tuple. `reshape` keeps that true of an empty one.
        self.number_columns, sizes = np.array(numbers, "int32").reshape(-1, 2).T
        self.last_knots = sizes - 1
        self.table_starts = np.cumsum(sizes) - sizes
        bin_columns, self.bin_starts, self.bin_slopes = np.reshape(bins, (-1, 3)).T
        self.bin_columns = bin_columns.astype("int32")
        self.flag_columns, self.flag_ids = np.array(flags, "int32").reshape(-1, 2).T

        self.num_features = len(numbers) + len(bins) + len(flags)
        self.num_features += sum(num_ids for _, num_ids in self.token_lists)
        self.num_features += sum(columns.stop - columns.start for columns in self.vectors)


def _bin_ranges(number: Field, num_bins: int) -> list[tuple[float, float]]:
    """The positions between which each soft bin rises. There is at most one bin for each gap between two knots."""
    num_gaps = number.size - FIRST - 1
    edges = np.linspace(FIRST, FIRST + num_gaps, min(num_bins, num_gaps) + 1)
    return list(itertools.pairwise(edges))


def _ids_with_a_feature(field: Field, max_ids: int) -> Sequence[int]:
    if field.size <= max_ids:
        return range(field.size)
    return RARE, MISSING


def _knot_values(name: FieldName, field: Field, knots: Knots | None) -> np.ndarray:
    """The standardised value of each of a number's ids, and 0 for a missing one."""
    num_knots = field.size - FIRST
    values = np.arange(num_knots, dtype="float64")
    if knots is not None:
        if len(knots.get(name, ())) != num_knots:
            raise ValueError(
                f"`knots` must have {num_knots} knots for the field {name!r}. Pass the encoder's `knots_`."
            )
        values = _on_asinh_scale(np.asarray(knots[name], "float64"))
    deviation = values.std() or 1.0
    standardised = (values - values.mean()) / deviation
    return np.concatenate([np.zeros(FIRST), standardised])


def _on_asinh_scale(knots: np.ndarray) -> np.ndarray:
    """Compresses rising knots as a logarithm does in the tails. Unlike one, it is also defined at 0 and below."""
    if len(knots) == 1:
        return knots
    if knots[0] >= 0:
        unit = np.quantile(knots[knots > 0], _LOGARITHMIC_FROM)
        return np.arcsinh(knots / unit)
    lower_quartile, median, upper_quartile = np.quantile(knots, [0.25, 0.5, 0.75])
    return np.arcsinh((knots - median) / (upper_quartile - lower_quartile))


def _token_shares(tokens: Tensor, num_ids: int) -> Tensor:
    """`(batch, num_ids)`: for each of the first `num_ids` ids, the share of a list's tokens that have it."""
    matches = ops.equal(ops.expand_dims(tokens, -1), _constant(np.arange(num_ids)))
    counts = ops.sum(ops.cast(matches, "float32"), axis=1)
    lengths = ops.sum(ops.cast(tokens >= 0, "float32"), axis=1, keepdims=True)
    return counts / ops.maximum(lengths, 1.0)


def _constant(values: np.ndarray) -> Tensor:
    return ops.convert_to_tensor(values.astype("float32"))
