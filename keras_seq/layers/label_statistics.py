"""Count and target encoding of values and their combinations, as a layer."""

import itertools
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from keras_seq._core import checks
from keras_seq._core.fields import Field, FieldSizes, coarse_ids, described, first_columns, width_of
from keras_seq._core.types import ArrayLike, Config, FieldName, Shape, Tensor

# Each combination is counted in two buckets, and read from the emptier one.
_HASHES = 2
# Up to here, float32 holds the sum of three buckets' numbers exactly.
_MAX_BUCKETS = 1 << 22
_MAX_FIELDS_IN_GROUP = 3
# A number is counted as one of this many quantile bins.
_NUMBER_BINS = 8
# The mean label of a combination is shrunk toward that of all rows by this many rows' worth.
_PRIOR_ROWS = 2.0
# Brings the logarithm of a count to about the size of the other features.
_LOG_COUNT_SCALE = 0.25
_SMALLEST_RATE = 1e-6
_DEFAULT_PARTS = 10
# Rows are counted and read in blocks of about this many combinations, which bounds the memory.
_COMBINATIONS_IN_BLOCK = 1 << 20


@keras.saving.register_keras_serializable("keras_seq")
class LabelStatistics(keras.Layer):
    """For each value and each pair of values in a row: the log of its count, and the logit of its mean label.

    This is target encoding, with the counts in the layer's weights. A network must not train on statistics that include
    the row's own label, so train it on what `fit_transform` returns, and put this layer before it to predict. Stop it
    on rows that were not counted: a network can learn a value's total, and tell a label by what is missing from that.

    Args:
        field_sizes: A `FieldEncoder`'s `fields_`, or the number of ids in each field.
        groups: Tuples of one to three fields to count together. By default each category and each pair of them. A
            number counts as one of eight quantile bins.
        buckets: The size of the hash table, a power of 2 up to 2**22. Each takes 8 bytes. With fewer than about four
            for each combination that occurs, rare ones start to share their counts.

    Shapes:
        `(batch, columns)` encoded rows to `(batch, 2 * groups)`: the counts, and then the logits less that of all rows.

    Example:

    >>> from keras_seq.datasets import make_clicks
    >>> x, y, _, _ = make_clicks(500, num_fields=3, num_pairs=1)
    >>> statistics = LabelStatistics([30, 30, 30], buckets=2**14)
    >>> statistics.fit_transform(x, y).shape, tuple(statistics(x[:4]).shape)
    ((500, 12), (4, 12))

    Reference:
        Micci-Barreca, "A preprocessing scheme for high-cardinality categorical attributes in classification and
        prediction problems", 2001. Cormode and Muthukrishnan, "An improved data stream summary", 2005.
    """

    def __init__(
        self,
        field_sizes: FieldSizes,
        groups: Sequence[Sequence[FieldName]] | None = None,
        buckets: int = 1 << 20,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})  # Ids must not be rounded to 16 bits.
        self._fields = described(field_sizes)
        self.groups = _checked_groups(groups, self._fields)
        self.buckets = checks.integer("buckets", buckets)
        if self.buckets > _MAX_BUCKETS or self.buckets.bit_count() > 1:
            raise ValueError(f"`buckets` must be a power of 2, up to {_MAX_BUCKETS}. Received: buckets={buckets}")
        self.input_spec = keras.InputSpec(shape=(None, width_of(self._fields)))

        # The fields that are in some group. For each: its column, its number of ids, and its first row in `codes`.
        names = list(dict.fromkeys(name for group in self.groups for name in group))
        columns = first_columns(self._fields)
        self._columns = np.array([columns[name] for name in names], "int32")
        self._sizes = np.array([self._fields[name].size for name in names], "int32")
        self._starts = np.cumsum(self._sizes, dtype="int32") - self._sizes
        self._group_members = _member_positions(self.groups, names)

        # Each field has its own seed, so that the new ids of a grown one do not get another's codes.
        codes_by_field = [_random_codes(self._fields[name], self.buckets, seed) for seed, name in enumerate(names)]
        codes = np.concatenate(codes_by_field)
        # A combination's buckets are the sums of its values' random codes.
        self.codes = self._add_state("codes", codes.shape)
        self.codes.assign(codes)
        # The summed weights and the summed labels: of each bucket, and of all rows.
        self.table = self._add_state("table", (self.buckets, 2))
        self.totals = self._add_state("totals", (2,))
        self.built = True

    def _add_state(self, name: str, shape: Shape) -> keras.Variable:
        return self.add_weight(shape, "zeros", "float32", trainable=False, autocast=False, name=name)

    def add(self, x: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> None:
        """Counts more rows, with labels from 0 to 1. A negative weight takes a row out again."""
        x, amounts = _checked_rows(x, y, sample_weight)
        table = self._copy_of_table()
        for block in self._blocks(len(x)):
            self._add_to_table(table, self._buckets_in_numpy(x[block]), amounts[block])
        self.table.assign(table)
        self._add_to_totals(amounts)

    def fit_transform(
        self,
        x: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike = None,
        parts: ArrayLike = None,
        in_order: bool = False,
    ) -> np.ndarray:
        """Counts these rows as `add` does, and returns features to train on, in which no row sees its own part.

        Args:
            x, y, sample_weight: As in `add`.
            parts: A number for each row, of about ten different ones. By default row `i` has `i % 10`, or with
                `in_order` the number of its tenth. Give the copies of a row the same.
            in_order: Whether the parts follow each other in time, so that a row may see only those of lower numbers.
        """
        x, amounts = _checked_rows(x, y, sample_weight)
        parts = _checked_parts(parts, len(x), in_order)

        self._add_to_totals(amounts)
        table = self._copy_of_table()
        buckets = self._buckets_in_numpy(x)
        # In order, a part is counted after it has been read. Otherwise all are counted first, and each is taken out
        # while it is read.
        if not in_order:
            self._add_to_table(table, buckets, amounts)
        features = np.empty((len(x), 2 * len(self.groups)), "float32")
        for part in np.unique(parts):
            rows = parts == part
            if not in_order:
                self._add_to_table(table, buckets[rows], -amounts[rows])
            features[rows] = self._features_from_table(table, buckets[rows])
            self._add_to_table(table, buckets[rows], amounts[rows])
        self.table.assign(table)
        return features

    def grown(self, field_sizes: FieldSizes) -> Self:
        """A copy with the same counts, and with room for the ids that the encoder's `grow` added."""
        larger = self.from_config({**self.get_config(), "field_sizes": field_sizes, "groups": self.groups})
        old_codes = ops.convert_to_numpy(self.codes)
        codes = np.array(ops.convert_to_numpy(larger.codes))
        for start, old_start, old_size in zip(larger._starts, self._starts, self._sizes, strict=True):
            codes[start : start + old_size] = old_codes[old_start : old_start + old_size]
        _, table, totals = self.get_weights()
        larger.set_weights([codes, table, totals])
        return larger

    def call(self, x: Tensor) -> Tensor:
        contents = ops.take(self.table, self._buckets_of(x), axis=0)
        return ops.cast(self._features(contents), self.compute_dtype)

    def _buckets_of(self, x: Tensor) -> Tensor:
        """The `(batch, hashes, groups)` buckets of each row's combinations. An id outside its field counts as 0."""
        ids = ops.cast(ops.take(x, self._columns, axis=1), "int32")
        is_known = ops.logical_and(ids >= 0, ids < ops.convert_to_tensor(self._sizes))
        rows = ops.where(is_known, ids, ops.zeros_like(ids)) + ops.convert_to_tensor(self._starts)
        codes = ops.transpose(ops.take(self.codes, rows, axis=0), (0, 2, 1))
        # A field of zeros at the end fills up the smaller groups.
        codes = ops.pad(codes, [[0, 0], [0, 0], [0, 1]])
        sums = sum(ops.take(codes, members, axis=2) for members in self._group_members)
        remainders = sums - self.buckets * ops.floor(sums / self.buckets)
        return ops.cast(remainders, "int32")

    def _features(self, contents: Tensor) -> Tensor:
        """The layer's output, from the `(batch, hashes, groups, 2)` contents of the buckets."""
        emptier = _emptier_bucket(contents)
        counts = emptier[..., 0]
        positives = ops.minimum(emptier[..., 1], counts)
        negatives = counts - positives

        totals = ops.convert_to_tensor(self.totals)
        overall_rate = totals[1] / ops.maximum(totals[0], _SMALLEST_RATE)
        overall_rate = ops.clip(overall_rate, _SMALLEST_RATE, 1 - _SMALLEST_RATE)
        # The difference of these is the logit of the shrunk mean label, less the logit of `overall_rate`.
        log_positives = ops.log(positives / overall_rate + _PRIOR_ROWS)
        log_negatives = ops.log(negatives / (1 - overall_rate) + _PRIOR_ROWS)
        log_counts = _LOG_COUNT_SCALE * ops.log(1 + counts)
        return ops.concatenate([log_counts, log_positives - log_negatives], axis=1)

    def _copy_of_table(self) -> np.ndarray:
        """The table in float64, in which a row that is added and taken out again leaves no trace."""
        return ops.convert_to_numpy(self.table).astype("float64")

    def _blocks(self, num_rows: int) -> list[slice]:
        size = max(1, _COMBINATIONS_IN_BLOCK // len(self.groups))
        return [slice(start, start + size) for start in range(0, num_rows, size)]

    def _buckets_in_numpy(self, x: np.ndarray) -> np.ndarray:
        buckets = []
        for block in self._blocks(len(x)):
            rows = ops.convert_to_tensor(x[block])
            buckets.append(ops.convert_to_numpy(self._buckets_of(rows)))
        return np.concatenate(buckets)

    def _add_to_totals(self, amounts: np.ndarray) -> None:
        sums = amounts.sum(axis=0, dtype="float64")
        self.totals.assign_add(sums.astype("float32"))

    def _add_to_table(self, table: np.ndarray, buckets: np.ndarray, amounts: np.ndarray) -> None:
        """Adds each row's two `amounts` to all of its `buckets`, in place."""
        buckets_per_row = _HASHES * len(self.groups)
        for block in self._blocks(len(buckets)):
            for column in range(2):
                repeated = np.repeat(amounts[block, column], buckets_per_row)
                np.add.at(table[:, column], buckets[block].ravel(), repeated)

    def _features_from_table(self, table: np.ndarray, buckets: np.ndarray) -> np.ndarray:
        """What `call` would return for the rows with these `buckets`, if the layer held `table`."""
        features = []
        for block in self._blocks(len(buckets)):
            contents = table.take(buckets[block], axis=0).astype("float32")
            block_features = self._features(ops.convert_to_tensor(contents))
            features.append(ops.convert_to_numpy(block_features))
        return np.concatenate(features)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], 2 * len(self.groups)

    def get_config(self) -> Config:
        fields = {str(name): field.get_config() for name, field in self._fields.items()}
        groups = [[str(name) for name in group] for group in self.groups]
        return {**super().get_config(), "field_sizes": fields, "groups": groups, "buckets": self.buckets}


def _emptier_bucket(contents: Tensor) -> Tensor:
    """Of each combination's two buckets, the one with the lower count. It holds less from other combinations."""
    first = contents[:, 0]
    second = contents[:, 1]
    is_first_emptier = ops.cast(first[..., :1] <= second[..., :1], "float32")
    emptier = is_first_emptier * first + (1 - is_first_emptier) * second
    return ops.maximum(emptier, 0.0)


def _member_positions(groups: list[tuple[FieldName, ...]], names: list[FieldName]) -> np.ndarray:
    """`(largest group, groups)`: the position in `names` of each group's first field, its second, and its third.

    A smaller group is filled up with the position after the last.
    """
    positions = [[names.index(name) for name in group] for group in groups]
    return np.array(list(itertools.zip_longest(*positions, fillvalue=len(names))), "int32")


def _checked_groups(
    groups: Sequence[Sequence[FieldName]] | None, fields: dict[FieldName, Field]
) -> list[tuple[FieldName, ...]]:
    """The groups as tuples. By default they are each category, and each pair of categories."""
    if groups is None:
        categories = [name for name, field in fields.items() if field.kind == "category"]
        groups = [*itertools.combinations(categories, 1), *itertools.combinations(categories, 2)]
    if not len(groups):
        raise ValueError("There is nothing to count: no field is a category, or `groups` is empty.")
    countable = {name for name, field in fields.items() if field.kind in ("category", "number")}
    for group in groups:
        is_tuple = isinstance(group, tuple | list) and 1 <= len(group) <= _MAX_FIELDS_IN_GROUP
        is_valid = is_tuple and len(countable.intersection(group)) == len(group)
        if not is_valid:
            raise ValueError(
                "Each of `groups` must be a tuple of one to three different fields that are categories or numbers. "
                f"Received: {group!r}"
            )
    return [tuple(group) for group in groups]


def _checked_rows(x: ArrayLike, y: ArrayLike, sample_weight: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The rows, and their `(rows, 2)` amounts: what each adds to a count, and to a sum of labels."""
    x = np.asarray(x)
    y = np.asarray(y, "float64").ravel()
    if sample_weight is None:
        sample_weight = np.ones(len(x))
    weights = np.asarray(sample_weight, "float64").ravel()
    have_one_length = len(x) == len(y) == len(weights)
    if x.ndim != 2 or len(x) == 0 or not have_one_length:
        raise ValueError(
            f"`x` must be encoded rows, with a label and any weight for each. Received: shape {x.shape}, {len(y)} "
            f"labels and {len(weights)} weights"
        )
    are_rates = ((y >= 0) & (y <= 1)).all()
    if not are_rates or not np.isfinite(weights).all():
        raise ValueError("`y` must hold labels from 0 to 1, and `sample_weight` finite numbers.")
    return x, np.column_stack([weights, weights * y])


def _checked_parts(parts: ArrayLike, num_rows: int, in_order: bool) -> np.ndarray:
    """The number of each row's part, with the default that `fit_transform` describes."""
    if parts is None:
        rows = np.arange(num_rows)
        if in_order:
            return rows * _DEFAULT_PARTS // num_rows
        return rows % _DEFAULT_PARTS
    parts = np.asarray(parts)
    if parts.shape != (num_rows,):
        raise ValueError(f"`parts` must have a number for each of the {num_rows} rows. Received: shape {parts.shape}")
    return parts


def _random_codes(field: Field, buckets: int, seed: int) -> np.ndarray:
    """A random bucket for each id and each hash. The knots of a number share the codes of their bin."""
    codes = np.random.default_rng(seed).integers(buckets, size=(field.size, _HASHES)).astype("float32")
    return codes[coarse_ids(field, np.arange(field.size), _NUMBER_BINS)]
