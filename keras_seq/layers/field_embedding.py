"""Embeddings for the fields of an encoded row."""

import dataclasses
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_seq._backend import sparse
from keras_seq._core import checks
from keras_seq._core.fields import FIRST, Field, FieldSizes, are_ids, described, width_of
from keras_seq._core.types import Config, FieldName, Shape, Tensor

# In the order in which `_embed_mixed_kinds` embeds them.
_KINDS = ("category", "number", "tokens", "vector")


@keras.saving.register_keras_serializable("keras_seq")
class FieldEmbedding(keras.Layer):
    """Gives each field a vector, from one table whose gradient is sparse.

    A category's vector is that of its id. A number's lies between those of two knots, a list's is the mean of its
    tokens', and a vector's is the sum of its dimensions', weighted by their values.

    Args:
        field_sizes: A `FieldEncoder`'s `fields_`. Or the number of ids in each field, as a list or a dict by name. An
            id outside its field counts as 0.
        embedding_dim: Length of each vector.
        l2: Adds `l2` times the sum of an example's squared vectors to the loss, averaged over the batch.
        smoothness: In training, adds this times half the sum of the squared differences between neighbouring knots.
        embeddings_initializer: By default normal, with deviation 0.01.

    Shapes:
        `(batch, columns)` encoded rows to `(batch, fields, embedding_dim)`.

    Example:

    >>> tuple(FieldEmbedding([3, 10], 4)(np.array([[2, 9]])).shape)
    (1, 2, 4)
    """

    def __init__(
        self,
        field_sizes: FieldSizes,
        embedding_dim: int,
        *,
        l2: float = 0.0,
        smoothness: float = 0.0,
        embeddings_initializer: keras.Initializer | str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})  # Ids given as floats must not be rounded to 16 bits.
        self._layout = _TableLayout(field_sizes)
        self.field_sizes = tuple(self._layout.sizes.tolist())
        self.embedding_dim = checks.integer("embedding_dim", embedding_dim)
        self.l2 = checks.number("l2", l2)
        self.smoothness = checks.number("smoothness", smoothness)
        default = keras.initializers.RandomNormal(stddev=0.01)
        self.embeddings_initializer = keras.initializers.get(embeddings_initializer or default)
        self.input_spec = keras.InputSpec(shape=(None, self._layout.num_columns))

    def build(self, input_shape: Shape) -> None:
        shape = (self._layout.num_rows, self.embedding_dim)
        self.embeddings = self.add_weight(shape, self.embeddings_initializer, name="embeddings", autocast=False)

    def call(self, ids: Tensor, *, training: bool = False) -> Tensor:
        if self._layout.has_only_categories:
            all_fields = np.arange(len(self._layout.fields))
            vectors = self._look_up(ids, all_fields)
        else:
            vectors = self._embed_mixed_kinds(ids)

        if self.l2:
            num_examples = ops.maximum(ops.shape(ids)[0], 1)  # A replica's share of the last batch may be empty.
            self.add_loss(self.l2 * ops.sum(ops.square(vectors)) / ops.cast(num_examples, vectors.dtype))
        if training and self.smoothness and self._layout.neighbouring_knots.size:
            knots = sparse.take_rows(self.embeddings, self._layout.neighbouring_knots)
            self.add_loss(self.smoothness / 2 * ops.sum(ops.square(knots[1] - knots[0])))
        return ops.cast(vectors, self.compute_dtype)

    def _look_up(self, ids: Tensor, fields: np.ndarray) -> Tensor:
        """The vectors of `(batch, n)` ids. `fields` has the position of each column's field, or one for all."""
        # A narrow dtype cannot hold the sizes. A wide one stays for now, as a cast could wrap a 64-bit id into range.
        is_narrow = np.dtype(keras.backend.standardize_dtype(ids.dtype)).itemsize < 4
        if is_narrow:
            ids = ops.cast(ids, "int32")
        sizes = ops.cast(self._layout.sizes[fields], ids.dtype)
        is_known = ops.logical_and(ids >= 0, ids < sizes)
        ids = ops.cast(ops.where(is_known, ids, ops.zeros_like(ids)), "int32")
        # `ops.add` would become a BiasAdd, which LiteRT has only for floats.
        rows = ids + ops.convert_to_tensor(self._layout.first_rows[fields])
        return sparse.take_rows(self.embeddings, rows)

    def _embed_mixed_kinds(self, x: Tensor) -> Tensor:
        """Embeds the fields kind by kind, and then puts them back in their own order."""
        by_kind = self._layout.fields_by_kind
        blocks = []
        if len(by_kind["category"]):
            blocks.append(self._embed_categories(x, by_kind["category"]))
        if len(by_kind["number"]):
            blocks.append(self._embed_numbers(x, by_kind["number"]))
        blocks += [self._embed_tokens(x, field) for field in by_kind["tokens"].tolist()]
        blocks += [self._embed_vector(x, field) for field in by_kind["vector"].tolist()]

        fields_in_blocks = np.concatenate(list(by_kind.values()))
        order = np.argsort(fields_in_blocks).astype("int32")
        return _reorder_fields(ops.concatenate(blocks, axis=1), order)

    def _embed_categories(self, x: Tensor, fields: np.ndarray) -> Tensor:
        ids = ops.take(x, self._layout.first_columns[fields], axis=1)
        return self._look_up(ids, fields)

    def _embed_numbers(self, x: Tensor, fields: np.ndarray) -> Tensor:
        """Interpolates between the vectors of the knots below and above each number."""
        positions = ops.take(x, self._layout.first_columns[fields], axis=1)
        positions = ops.cast(positions, self.variable_dtype)
        below = ops.floor(positions)
        knots = ops.concatenate([below, ops.ceil(positions)], axis=1)
        lower, upper = ops.split(self._look_up(knots, np.tile(fields, 2)), 2, axis=1)
        fractions = ops.expand_dims(positions - below, -1)
        return lower + (upper - lower) * fractions

    def _embed_tokens(self, x: Tensor, field: int) -> Tensor:
        """The mean of the vectors of a list's tokens, without its padding."""
        ids = x[:, self._layout.columns_of(field)]
        is_token = ops.cast(ids >= 0, self.variable_dtype)
        num_tokens = ops.sum(is_token, axis=1, keepdims=True)
        weights = is_token / ops.maximum(num_tokens, 1)
        vectors = self._look_up(ids, np.array([field]))
        return ops.sum(vectors * ops.expand_dims(weights, -1), axis=1, keepdims=True)

    def _embed_vector(self, x: Tensor, field: int) -> Tensor:
        """Multiplies a vector field by the matrix that its rows of the table make."""
        layout = self._layout
        rows = layout.first_rows[field] + np.arange(layout.sizes[field], dtype="int32")
        matrix = sparse.take_rows(self.embeddings, rows)
        values = ops.cast(x[:, layout.columns_of(field)], self.variable_dtype)
        return ops.expand_dims(ops.matmul(values, matrix), 1)

    def take_vectors(self, smaller: "FieldEmbedding") -> None:
        """Copies the vectors of a layer whose fields have since grown. A new id starts from its field's id 0."""
        old_table = ops.convert_to_numpy(smaller.embeddings)
        new_table = np.empty(self.embeddings.shape, self.variable_dtype)
        for old_rows, new_rows in zip(smaller._layout.row_slices(), self._layout.row_slices(), strict=True):
            old_vectors = old_table[old_rows]
            new_vectors = new_table[new_rows]  # A view.
            new_vectors[: len(old_vectors)] = old_vectors
            new_vectors[len(old_vectors) :] = old_vectors[0]
        self.embeddings.assign(new_table)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], len(self.field_sizes), self.embedding_dim

    def compute_output_spec(self, ids: Tensor, *, training: bool = False) -> Tensor:
        return keras.KerasTensor(self.compute_output_shape(ids.shape), self.compute_dtype)

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "field_sizes": [field.get_config() for field in self._layout.fields],
            "embedding_dim": self.embedding_dim,
            "l2": self.l2,
            "smoothness": self.smoothness,
            "embeddings_initializer": keras.initializers.serialize(self.embeddings_initializer),
        }


def _reorder_fields(vectors: Tensor, order: np.ndarray) -> Tensor:
    """`vectors[:, order]` from slices, whose gradient is much cheaper than that of a gather along an inner axis."""
    jumps = np.flatnonzero(np.diff(order) != 1) + 1
    slice_starts = [int(consecutive[0]) for consecutive in np.split(order, jumps)]
    if len(slice_starts) == 1:
        return vectors
    sorted_starts = sorted(slice_starts)
    slices = ops.split(vectors, sorted_starts[1:], axis=1)
    slice_at = dict(zip(sorted_starts, slices, strict=True))
    return ops.concatenate([slice_at[start] for start in slice_starts], axis=1)


class _TableLayout:
    """Where each field's columns are in an encoded row, and where its ids are in the table.

    Attributes:
        fields: The fields, without names. One that shares another's vectors refers to it by position.
        has_only_categories: Whether an encoded row is one id for each field.
        num_columns, num_rows: The columns of an encoded row, and the rows of the table.
        sizes, first_rows: For each field, its number of ids, and the table's row for its id 0.
        first_columns: Where each field starts in an encoded row, and then where the last one ends.
        fields_by_kind: The positions of the fields of each kind.
        neighbouring_knots: `(2, pairs)`: the table's rows for each two knots of a number that are next to each other.
    """

    def __init__(self, field_sizes: FieldSizes) -> None:
        named_fields = described(field_sizes)
        self.fields = _without_names(named_fields)
        self.has_only_categories = are_ids(named_fields)
        self.num_columns = width_of(named_fields)

        own_rows = [field.size if field.shares is None else 0 for field in self.fields]
        self.num_rows = sum(own_rows)
        if self.num_rows >= 2**31:
            raise ValueError(f"`field_sizes` must add up to between 1 and 2**31 - 1. Received: {self.num_rows}")
        own_first_rows = np.cumsum([0, *own_rows], dtype="int32")
        owners = [i if field.shares is None else int(field.shares) for i, field in enumerate(self.fields)]
        self.first_rows = own_first_rows[owners]
        self.sizes = np.array([field.size for field in self.fields], "int32")

        widths = [field.width for field in self.fields]
        self.first_columns = np.cumsum([0, *widths], dtype="int32")
        kinds = np.array([field.kind for field in self.fields])
        self.fields_by_kind = {kind: np.flatnonzero(kinds == kind) for kind in _KINDS}
        self.neighbouring_knots = self._find_neighbouring_knots()

    def _find_neighbouring_knots(self) -> np.ndarray:
        lower_rows = []
        for field in self.fields_by_kind["number"]:
            all_but_last_knot = range(FIRST, self.sizes[field] - 1)
            lower_rows += [self.first_rows[field] + knot for knot in all_but_last_knot]
        lower = np.array(lower_rows, "int32")
        return np.stack([lower, lower + 1])

    def columns_of(self, field: int) -> slice:
        """The columns of an encoded row that hold the field at this position."""
        return slice(int(self.first_columns[field]), int(self.first_columns[field + 1]))

    def row_slices(self) -> list[slice]:
        """Each field's rows of the table."""
        return [slice(start, start + size) for start, size in zip(self.first_rows, self.sizes, strict=True)]


def _without_names(named_fields: dict[FieldName, Field]) -> list[Field]:
    """The fields as the layer's config has them: in a list, with positions for names, and without digests."""
    position_of = {name: position for position, name in enumerate(named_fields)}
    fields = []
    for field in named_fields.values():
        shares = None if field.shares is None else position_of[field.shares]
        fields.append(dataclasses.replace(field, shares=shares, digests=()))
    return fields
