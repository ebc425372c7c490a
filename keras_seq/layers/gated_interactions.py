"""The interaction term of AutoFM."""

import functools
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
from keras_seq._native.interactions import WeightedSum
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
        self.order, self.gated = checks.choice("order", order, [2, 3]), gated
        self._given = None
        if interactions is not None:
            self._given = tuple(
                tuple(sorted(checks.integer("interactions", i, 0) for i in each)) for each in interactions
            )
            for each in self._given:
                if not len(each) == len(set(each)) == order:
                    raise ValueError(f"Each of `interactions` must be {order} different fields. Received: {each}")
            if len(set(self._given)) < len(self._given) or not self._given:
                raise ValueError("`interactions` must list at least one interaction, and each only once.")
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
        self._products, self._native_sum = Products(chosen, fields), WeightedSum(chosen, fields)
        self.input_spec = keras.InputSpec(ndim=3, axes={1: fields})
        if self.gated:
            self.gates = self.add_weight(
                (count,), keras.initializers.RandomUniform(0.599, 0.601), name="gates", autocast=False
            )
            self._norm = BatchNorm("norm", affine=False, epsilon=_EPSILON)
            self._norm.build((None, count))
        self._kernels = None
        if is_backend():
            from keras_seq.layers._kernels.interactions_xla import Kernels

            self._kernels = Kernels(self._products, _EPSILON)

    @property
    def interactions(self) -> list[tuple[int, ...]]:
        return list(self._products.interactions)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        x = ops.cast(x, self.variable_dtype)  # Products of small vectors underflow in 16 bits.
        if not self.gated:
            return ops.cast(self._plain_sum(x), self.compute_dtype)
        # The kernels normalise by one replica's batch, where the portable path pools all of them.
        fast = fast_path.choose(self.variable_dtype) is fast_path.Path.XLA and cluster.replicas() == 1
        kernels = self._kernels if fast else None
        gates = ops.convert_to_tensor(self.gates)
        learning = training and self.trainable
        if kernels and learning:
            score, mean, variance = kernels.train(x, gates)
            self._norm.remember(mean, variance)
            return ops.cast(score, self.compute_dtype)
        values = self._products.values(x) if learning else None
        mean, variance = (ops.cast(each, x.dtype) for each in self._norm.statistics(values, None, learning))
        weights = gates * ops.rsqrt(variance + _EPSILON)
        if learning:
            total = ops.matmul(values, weights[:, None])
        elif not training and self._has_native_path(x):
            native = functools.partial(self._native_sum, fast_path.threads())
            total = fast_path.binding().forward_only(native, self._weighted_sum, (x.shape[0], 1), x, weights)
        else:
            total = kernels.weighted_sum(x, weights) if kernels else self._weighted_sum(x, weights)
        return ops.cast(total - ops.sum(mean * weights), self.compute_dtype)

    def _has_native_path(self, x: Tensor) -> bool:
        return self.variable_dtype == "float32" and fast_path.choose("float32", x) is fast_path.Path.NATIVE

    def _weighted_sum(self, x: Tensor, weights: Tensor) -> Tensor:
        return ops.matmul(self._products.values(x), weights[:, None])

    def _plain_sum(self, x: Tensor) -> Tensor:
        if self._given:
            return ops.sum(self._products.values(x), axis=1, keepdims=True)
        # Newton's identities give the sum over all pairs or triples from sums of powers.
        first, second = ops.sum(x, axis=1), ops.sum(x * x, axis=1)
        if self.order == 2:
            return ops.sum(first * first - second, axis=1, keepdims=True) / 2
        return ops.sum(first * (first * first - 3 * second) + 2 * ops.sum(x * x * x, axis=1), axis=1, keepdims=True) / 6

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], 1

    def get_config(self) -> Config:
        given = self._given and [list(each) for each in self._given]
        return {**super().get_config(), "order": self.order, "interactions": given, "gated": self.gated}
