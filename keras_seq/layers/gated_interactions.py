"""The interaction term of AutoFM."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import keras
from keras import ops

from keras_seq._backend import cluster, fast_path
from keras_seq._backend.tensorflow import is_backend
from keras_seq._core import checks
from keras_seq._core.types import Config, Shape, Tensor
from keras_seq._native.interactions import InteractionRuns, WeightedSum
from keras_seq.layers._batch_norm import BatchNorm
from keras_seq.layers._kernels.products import Products

_LIMITS = {2: 200_000, 3: 50_000}
# New vectors' products are far below its root, so an interaction weighs little until it has been learned.
_EPSILON = 1e-3


@keras.saving.register_keras_serializable("keras_seq")
class GatedInteractions(keras.Layer):
    """The sum of gated, batch-normalised inner products of field vectors.

        output = sum_{i<j} gate_ij * BN(<x_i, x_j>)

    `BN` has no scale and no centre, so a gate's size is its interaction's importance. Train the weight named `gates`
    with `GRDA`, and the unimportant ones become exactly zero.

    Args:
        order: 2 for pairs, or 3 for triples. There may be up to 200,000 pairs or 50,000 triples.
        interactions: Tuples of `order` field numbers. By default all of them, in `itertools.combinations`'s order.
        gated: If False, the output is the plain sum of the products, as in a factorisation machine.

    Attributes:
        gates: One weight for each interaction, starting near 0.6.
        interactions: The tuples, once the layer is built.

    Shapes:
        `(batch, fields, dim)` to `(batch, 1)`.

    Example:

    >>> float(GatedInteractions(gated=False)(ops.ones((1, 3, 4)))[0, 0])
    12.0

    Reference:
        Liu et al., "AutoFIS: Automatic Feature Interaction Selection in Factorization Models", KDD 2020.
    """

    def __init__(
        self, order: int = 2, interactions: Iterable[Sequence[int]] | None = None, gated: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.order = checks.choice("order", order, [2, 3])
        self.gated = gated
        self._given = None if interactions is None else _checked_interactions(interactions, order)
        self.input_spec = keras.InputSpec(ndim=3)

    def build(self, input_shape: Shape) -> None:
        fields = checks.integer("the number of fields", input_shape[1])
        count = len(self._given) if self._given else math.comb(fields, self.order)
        if count > _LIMITS[self.order]:
            raise ValueError(
                f"{fields} fields give {count:,} interactions of order {self.order}, and the limit is "
                f"{_LIMITS[self.order]:,}. Drop some fields, or list the candidates in `interactions`."
            )
        chosen = [tuple(each) for each in self._given or itertools.combinations(range(fields), self.order)]
        if not chosen or max(map(max, chosen)) >= fields:
            raise ValueError(
                f"The interactions need more than the input's {fields} fields. Received: shape {input_shape}"
            )
        self._products = Products(chosen, fields)
        self._runs = InteractionRuns(chosen, fields)
        self.input_spec = keras.InputSpec(ndim=3, axes={1: fields})
        if self.gated:
            self.gates = self.add_weight(
                (count,), keras.initializers.RandomUniform(0.599, 0.601), name="gates", autocast=False
            )
            self._norm = BatchNorm("norm", affine=False, epsilon=_EPSILON)
            self._norm.build((None, count))
        if is_backend():
            from keras_seq.layers._kernels.interactions_xla import CompiledInteractions

            self._compiled = CompiledInteractions(self._products, _EPSILON)

    @property
    def interactions(self) -> list[tuple[int, ...]]:
        return list(self._products.interactions)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        x = ops.cast(x, self.variable_dtype)  # Products of small vectors underflow in 16 bits.
        if not self.gated:
            total = self._ungated_sum(x)
        elif training and self.trainable:
            total = self._sum_by_batch_statistics(x)
        else:
            total = self._sum_by_moving_statistics(x, training)
        return ops.cast(total, self.compute_dtype)

    def _sum_by_batch_statistics(self, x: Tensor) -> Tensor:
        gates = ops.convert_to_tensor(self.gates)
        if self._can_use_xla():
            total, mean, variance = self._compiled.train(x, gates)
        else:
            values = self._products.values(x)
            mean, variance = self._norm.batch_statistics(values)
            weights, offset = _weights_and_offset(gates, mean, variance)
            total = ops.matmul(values, weights[:, None]) - offset
        self._norm.remember(mean, variance)
        return total

    def _sum_by_moving_statistics(self, x: Tensor, training: bool) -> Tensor:
        weights, offset = _weights_and_offset(ops.convert_to_tensor(self.gates), *self._norm.moving_statistics())

        def plain(x: Tensor, weights: Tensor) -> list[Tensor]:
            return [ops.matmul(self._products.values(x), weights[:, None])]

        if not training and fast_path.is_native(x):
            (total,) = fast_path.run_native(WeightedSum(self._runs, fast_path.threads()), plain, [x, weights])
        elif self._can_use_xla():
            total = self._compiled.weighted_sum(x, weights)
        else:
            (total,) = plain(x, weights)
        return total - offset

    def _can_use_xla(self) -> bool:
        # The compiled functions normalise by one replica's batch, where the plain ops pool all replicas.
        return fast_path.choose(self.variable_dtype) is fast_path.Path.XLA and cluster.replicas() == 1

    def _ungated_sum(self, x: Tensor) -> Tensor:
        if self._given:
            return ops.sum(self._products.values(x), axis=1, keepdims=True)
        # Newton's identities give the sum over all pairs or triples from sums of powers.
        total = ops.sum(x, axis=1)
        squares = ops.sum(x * x, axis=1)
        if self.order == 2:
            return ops.sum(total * total - squares, axis=1, keepdims=True) / 2
        cubes = ops.sum(x * x * x, axis=1)
        return ops.sum(total * (total * total - 3 * squares) + 2 * cubes, axis=1, keepdims=True) / 6

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], 1

    def get_config(self) -> Config:
        given = None if self._given is None else [list(fields) for fields in self._given]
        return {**super().get_config(), "order": self.order, "interactions": given, "gated": self.gated}


def _checked_interactions(interactions: Iterable[Sequence[int]], order: int) -> tuple[tuple[int, ...], ...]:
    """Returns them with each one's fields sorted."""
    checked = []
    for interaction in interactions:
        fields = tuple(sorted(checks.integer("interactions", field, 0) for field in interaction))
        if len(fields) != order or len(set(fields)) != order:
            raise ValueError(f"Each of `interactions` must be {order} different fields. Received: {fields}")
        checked.append(fields)
    if not checked or len(set(checked)) < len(checked):
        raise ValueError("`interactions` must list at least one interaction, and each only once.")
    return tuple(checked)


def _weights_and_offset(gates: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    """Folds the normalisation into the gates, so that the output is `products @ weights - offset`."""
    weights = gates * ops.rsqrt(ops.cast(variance, gates.dtype) + _EPSILON)
    return weights, ops.sum(ops.cast(mean, gates.dtype) * weights)
