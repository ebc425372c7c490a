"""Embeddings for several categorical fields."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_seq._backend import sparse
from keras_seq._core import checks
from keras_seq._core.types import Config, Shape, Tensor


@keras.saving.register_keras_serializable("keras_seq")
class FieldEmbedding(keras.Layer):
    """Looks up a vector for each field's id, in one table whose gradient is sparse.

    Args:
        field_sizes: The number of ids in each field, as a list or a dict by name. An id outside its field counts as 0.
        embedding_dim: Length of each vector.
        l2: Adds `l2` times the sum of an example's squared vectors to the loss, averaged over the batch.
        embeddings_initializer: By default normal, with deviation 0.01.

    Shapes:
        `(batch, fields)` ids to `(batch, fields, embedding_dim)`.

    Example:

    >>> tuple(FieldEmbedding([3, 10], 4)(np.array([[2, 9]])).shape)
    (1, 2, 4)
    """

    def __init__(
        self,
        field_sizes: Mapping[Any, int] | Sequence[int],
        embedding_dim: int,
        *,
        l2: float = 0.0,
        embeddings_initializer: keras.Initializer | str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})  # Ids given as floats must not be rounded to 16 bits.
        sizes = field_sizes.values() if isinstance(field_sizes, Mapping) else field_sizes
        self.field_sizes = tuple(checks.integer(f"field_sizes[{i}]", size) for i, size in enumerate(sizes))
        if not 0 < sum(self.field_sizes) < 2**31:
            raise ValueError(f"`field_sizes` must add up to between 1 and 2**31 - 1. Received: {sum(self.field_sizes)}")
        self.embedding_dim = checks.integer("embedding_dim", embedding_dim)
        self.l2 = checks.number("l2", l2)
        default = keras.initializers.RandomNormal(stddev=0.01)
        self.embeddings_initializer = keras.initializers.get(embeddings_initializer or default)
        self.input_spec = keras.InputSpec(shape=(None, len(self.field_sizes)))

    def build(self, input_shape: Shape) -> None:
        shape = (sum(self.field_sizes), self.embedding_dim)
        self.embeddings = self.add_weight(shape, self.embeddings_initializer, name="embeddings", autocast=False)

    def call(self, ids: Tensor) -> Tensor:
        sizes = np.array(self.field_sizes, "int32")
        # Compared before the cast, which would wrap a 64-bit id into range.
        ids = ops.cast(ids, "int32") if np.dtype(keras.backend.standardize_dtype(ids.dtype)).itemsize < 4 else ids
        known = ops.logical_and(ids >= 0, ids < ops.cast(sizes, ids.dtype))
        rows = ops.add(
            ops.cast(ops.where(known, ids, ops.zeros_like(ids)), "int32"), np.cumsum(sizes, dtype="int32") - sizes
        )
        vectors = sparse.take_rows(self.embeddings, rows)
        if self.l2:
            examples = ops.maximum(ops.shape(ids)[0], 1)  # A replica's share of the last batch may be empty.
            self.add_loss(self.l2 * ops.sum(ops.square(vectors)) / ops.cast(examples, vectors.dtype))
        return ops.cast(vectors, self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape, self.embedding_dim)

    def compute_output_spec(self, ids: Tensor) -> Tensor:
        return keras.KerasTensor(self.compute_output_shape(ids.shape), self.compute_dtype)

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "field_sizes": list(self.field_sizes),
            "embedding_dim": self.embedding_dim,
            "l2": self.l2,
            "embeddings_initializer": keras.initializers.serialize(self.embeddings_initializer),
        }
