"""Embeddings for the fields of an encoded row."""

import dataclasses
import itertools
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_seq._backend import sparse
from keras_seq._core import checks
from keras_seq._core.fields import FIRST, FieldSizes, are_ids, described, width_of
from keras_seq._core.types import Config, Shape, Tensor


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
        self._layout = _Layout(field_sizes)
        self.field_sizes = tuple(self._layout.sizes.tolist())
        self.embedding_dim = checks.integer("embedding_dim", embedding_dim)
        self.l2, self.smoothness = checks.number("l2", l2), checks.number("smoothness", smoothness)
        default = keras.initializers.RandomNormal(stddev=0.01)
        self.embeddings_initializer = keras.initializers.get(embeddings_initializer or default)
        self.input_spec = keras.InputSpec(shape=(None, self._layout.width))

    def build(self, input_shape: Shape) -> None:
        shape = (self._layout.rows, self.embedding_dim)
        self.embeddings = self.add_weight(shape, self.embeddings_initializer, name="embeddings", autocast=False)

    def call(self, ids: Tensor, *, training: bool = False) -> Tensor:
        layout = self._layout
        vectors = self._rows(ids, np.arange(len(layout.fields))) if layout.are_ids else self._sums(ids)
        if self.l2:
            examples = ops.maximum(ops.shape(ids)[0], 1)  # A replica's share of the last batch may be empty.
            self.add_loss(self.l2 * ops.sum(ops.square(vectors)) / ops.cast(examples, vectors.dtype))
        if training and self.smoothness and len(layout.neighbours[0]):
            pairs = sparse.take_rows(self.embeddings, layout.neighbours)
            self.add_loss(self.smoothness / 2 * ops.sum(ops.square(pairs[1] - pairs[0])))
        return ops.cast(vectors, self.compute_dtype)

    def _rows(self, ids: Tensor, fields: np.ndarray) -> Tensor:
        """The vectors of `(batch, n)` ids, whose columns belong to the `fields` of these numbers."""
        # Compared before the cast, which would wrap a 64-bit id into range.
        ids = ops.cast(ids, "int32") if np.dtype(keras.backend.standardize_dtype(ids.dtype)).itemsize < 4 else ids
        known = ops.logical_and(ids >= 0, ids < ops.cast(self._layout.sizes[fields], ids.dtype))
        ids = ops.cast(ops.where(known, ids, ops.zeros_like(ids)), "int32")
        # `ops.add` would become a BiasAdd, which LiteRT has only for floats.
        return sparse.take_rows(self.embeddings, ids + ops.convert_to_tensor(self._layout.starts[fields]))

    def _sums(self, x: Tensor) -> Tensor:
        """Each kind is done in a block of its own, and the blocks' fields are then put in order."""
        layout, dtype, blocks = self._layout, self.variable_dtype, []
        if len(fields := layout.by_kind["category"]):
            blocks.append(self._rows(ops.take(x, layout.columns[fields], axis=1), fields))
        if len(fields := layout.by_kind["number"]):
            position = ops.cast(ops.take(x, layout.columns[fields], axis=1), dtype)
            below = ops.floor(position)
            both = self._rows(ops.concatenate([below, ops.ceil(position)], axis=1), np.tile(fields, 2))
            lower, upper = ops.split(both, 2, axis=1)
            blocks.append(lower + (upper - lower) * ops.expand_dims(position - below, -1))
        for i in layout.by_kind["tokens"].tolist():
            ids = x[:, layout.places(i)]
            present = ops.cast(ids >= 0, dtype)
            weights = present / ops.maximum(ops.sum(present, axis=1, keepdims=True), 1)
            blocks.append(ops.sum(self._rows(ids, np.array([i])) * ops.expand_dims(weights, -1), axis=1, keepdims=True))
        for i in layout.by_kind["vector"].tolist():
            matrix = sparse.take_rows(self.embeddings, layout.starts[i] + np.arange(layout.sizes[i], dtype="int32"))
            blocks.append(ops.expand_dims(ops.matmul(ops.cast(x[:, layout.places(i)], dtype), matrix), 1))
        order = np.argsort(np.concatenate(list(layout.by_kind.values()))).astype("int32")
        return _in_order(ops.concatenate(blocks, axis=1), order)

    def take_vectors(self, smaller: "FieldEmbedding") -> None:
        """Copies the vectors of a layer whose fields have since grown. A new id starts from its field's id 0."""
        old, new = ops.convert_to_numpy(smaller.embeddings), np.empty(self.embeddings.shape, self.variable_dtype)
        sources = zip(smaller._layout.starts, smaller.field_sizes, strict=True)
        for start, size, (source, known) in zip(self._layout.starts, self.field_sizes, sources, strict=True):
            new[start : start + known], new[start + known : start + size] = old[source : source + known], old[source]
        self.embeddings.assign(new)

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


def _in_order(vectors: Tensor, order: np.ndarray) -> Tensor:
    """`vectors[:, order]` from slices, whose gradient is much cheaper than that of a gather along an inner axis."""
    runs = np.split(order, np.flatnonzero(np.diff(order) != 1) + 1)
    if len(runs) == 1:
        return vectors
    starts = sorted(int(run[0]) for run in runs)
    pieces = dict(zip(starts, ops.split(vectors, starts[1:], axis=1), strict=True))
    return ops.concatenate([pieces[int(run[0])] for run in runs], axis=1)


class _Layout:
    """Where each field's columns are in an encoded row, and where its ids are in the table."""

    def __init__(self, field_sizes: FieldSizes) -> None:
        named = described(field_sizes)
        numbers = {name: i for i, name in enumerate(named)}
        self.fields = [
            dataclasses.replace(field, shares=None if field.shares is None else numbers[field.shares], digests=())
            for field in named.values()
        ]
        self.are_ids, self.width = are_ids(named), width_of(named)
        own = [field.size if field.shares is None else 0 for field in self.fields]
        self.rows, starts = sum(own), list(itertools.accumulate(own, initial=0))
        if self.rows >= 2**31:
            raise ValueError(f"`field_sizes` must add up to between 1 and 2**31 - 1. Received: {self.rows}")
        owners = [i if field.shares is None else int(field.shares) for i, field in enumerate(self.fields)]
        self.starts = np.array(starts, "int32")[owners]
        self.sizes = np.array([field.size for field in self.fields], "int32")
        self.columns = np.cumsum([0, *(field.width for field in self.fields)], dtype="int32")
        kinds = np.array([field.kind for field in self.fields])
        self.by_kind = {kind: np.flatnonzero(kinds == kind) for kind in ("category", "number", "tokens", "vector")}
        lower = [self.starts[i] + knot for i in self.by_kind["number"] for knot in range(FIRST, self.sizes[i] - 1)]
        #: The rows of each knot but the last, and those of the next.
        self.neighbours = np.array(lower, "int32") + np.array([[0], [1]], "int32")

    def places(self, field: int) -> slice:
        return slice(int(self.columns[field]), int(self.columns[field + 1]))
