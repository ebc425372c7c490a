"""Inner products of chosen pairs or triples of field vectors, by way of one batched matrix product."""

import sys
from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from keras_seq._core.types import Tensor


class Products:
    """The plan for a fixed list of interactions, all of one order.

    Each interaction is a "rest" (the elementwise product of all its fields but one) times the remaining field. So all
    of them are entries of `rests @ fields^T`, and the gradient of the fields is a matrix of the same shape times the
    rests. Fields and rests that no interaction uses are left out.
    """

    def __init__(self, interactions: Sequence[tuple[int, ...]], num_fields: int) -> None:
        self.interactions = interactions
        self.num_fields = num_fields
        self.fields = sorted({field for interaction in interactions for field in interaction})
        self.rests = sorted({rest for interaction in interactions for rest, _ in _splits_of(interaction)})
        column_of = {field: i for i, field in enumerate(self.fields)}
        row_of = {rest: i for i, rest in enumerate(self.rests)}

        #: Where each interaction stands in the flattened `(rests, fields)` matrix.
        self.entries = np.empty(len(interactions), "int32")
        #: Which interaction belongs to each place of a `(num_fields, rests)` matrix, or their number if none does.
        self.owners = np.full((num_fields, len(self.rests)), len(interactions), "int32")
        for number, interaction in enumerate(interactions):
            self.entries[number] = row_of[interaction[:-1]] * len(self.fields) + column_of[interaction[-1]]
            for rest, field in _splits_of(interaction):
                self.owners[field, row_of[rest]] = number

    def rest_vectors(self, x: Tensor) -> Tensor:
        """`(batch, fields, dim)` to `(batch, rests, dim)`."""
        first, *others = (_select(x, list(fields)) for fields in zip(*self.rests, strict=True))
        return first * others[0] if others else first

    def values(self, x: Tensor) -> Tensor:
        """`(batch, fields, dim)` to `(batch, interactions)`."""
        if keras.backend.backend() != "jax" or keras.backend.is_keras_tensor(x):
            return self._values(x)
        function = sys.modules["jax"].custom_jvp(self._values)
        function.defjvps(lambda change, _, x: self._derivative(x, change))
        return function(x)

    def _derivative(self, x: Tensor, change: Tensor) -> Tensor:
        """Its transpose is a gather and one matrix product, where JAX's own gradient has a scatter and two."""
        parts = ops.matmul(change, ops.transpose(self.rest_vectors(x), (0, 2, 1)))
        sums = ops.zeros((x.shape[0], len(self.interactions) + 1), x.dtype)
        return sums.at[:, self.owners].add(parts)[:, :-1]

    def _values(self, x: Tensor) -> Tensor:
        matrix = ops.matmul(self.rest_vectors(x), ops.transpose(_select(x, self.fields), (0, 2, 1)))
        return ops.take(ops.reshape(matrix, (-1, len(self.rests) * len(self.fields))), self.entries, axis=1)


def _splits_of(interaction: tuple[int, ...]) -> list[tuple[tuple[int, ...], int]]:
    """Each way to take one field out: the rest, and that field."""
    return [(interaction[:i] + interaction[i + 1 :], field) for i, field in enumerate(interaction)]


def _select(x: Tensor, fields: list[int]) -> Tensor:
    return x if fields == list(range(x.shape[1])) else ops.take(x, np.array(fields, "int32"), axis=1)
