"""The usual stage of a convolutional network in the native kernel: convolution, max pooling, batch norm and ReLU."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import keras
from keras import ops

from keras_seq._backend import cluster, fast_path
from keras_seq._core.types import Tensor
from keras_seq._native import pooled_convolution
from keras_seq.layers._batch_norm import BatchNorm
from keras_seq.layers._signal.long_conv import LongConv1D
from keras_seq.layers._signal.masked_pooling import MaskedPooling
from keras_seq.layers._signal.pointwise import Activation
from keras_seq.layers._signal.standardize import steps_within


@dataclasses.dataclass(frozen=True)
class FusedStage:
    """Stands in for three layers in a row, or four with `pooling`."""

    conv: LongConv1D
    pooling: MaskedPooling | None
    norm: BatchNorm

    @classmethod
    def at_start_of(cls, layers: Sequence[keras.Layer]) -> Self | None:
        """Returns None unless the layers begin with a stage that the kernel computes."""
        match list(layers):
            case [LongConv1D() as conv, BatchNorm() as norm, Activation() as activation, *_]:
                pooling = None
            case [
                LongConv1D() as conv,
                MaskedPooling() as pooling,
                BatchNorm() as norm,
                Activation() as activation,
                *_,
            ]:
                if pooling.kind != "max" or pooling.size != pooling.stride:
                    return None
            case _:
                return None
        if activation.activation is not keras.activations.relu or conv.compute_dtype != "float32":
            return None
        return cls(conv, pooling, norm)

    @property
    def num_layers(self) -> int:
        return 3 if self.pooling is None else 4

    @property
    def pool(self) -> int:
        return 1 if self.pooling is None else self.pooling.size

    def can_run(self, x: Tensor, training: bool) -> bool:
        if training:
            # The kernel's gradient gains its speed from the pooling, and is for one replica's own statistics.
            suits_gradient = 1 < self.pool <= pooled_convolution.MAX_POOL
            uses_own_statistics = self.norm.trainable and cluster.replicas() == 1
            if not (suits_gradient and uses_own_statistics):
                return False
        return fast_path.is_native(x, training)

    def run(self, x: Tensor, present: Tensor, training: bool) -> Tensor:
        """What the layers give at the `present` steps, which must come first. The other steps give zeros."""
        lengths = ops.sum(ops.cast(present[..., 0], "float32"), axis=1)
        operands = [x, ops.convert_to_tensor(self.conv.kernel), lengths]
        if training:
            return self._train(operands)
        return self._predict(operands)

    def _predict(self, operands: list[Tensor]) -> Tensor:
        operation = pooled_convolution.PredictingStage(self.pool, fast_path.threads())
        factor, shift = self.norm.affine_map(*self.norm.moving_statistics())
        (outputs,) = fast_path.run_native(operation, self._plain_prediction, [*operands, factor, shift])
        return outputs

    def _train(self, operands: list[Tensor]) -> Tensor:
        operation = pooled_convolution.TrainingStage(self.pool, self.norm.epsilon, fast_path.threads())
        operands = [*operands, ops.convert_to_tensor(self.norm.gamma), ops.convert_to_tensor(self.norm.beta)]
        outputs, mean, variance = fast_path.run_native(operation, self._plain_training, operands, training=True)
        self.norm.remember(mean, variance)
        return outputs

    def _plain_prediction(
        self, x: Tensor, kernel: Tensor, lengths: Tensor, factor: Tensor, shift: Tensor
    ) -> list[Tensor]:
        pooled, counted = self._plain_pooled(x, kernel, lengths)
        return [ops.relu(pooled * factor + shift) * counted]

    def _plain_training(self, x: Tensor, kernel: Tensor, lengths: Tensor, gamma: Tensor, beta: Tensor) -> list[Tensor]:
        pooled, counted = self._plain_pooled(x, kernel, lengths)
        count = ops.maximum(ops.sum(counted), 1)
        mean = ops.sum(pooled * counted, axis=(0, 1)) / count
        variance = ops.sum(ops.square(pooled - mean) * counted, axis=(0, 1)) / count
        normalised = (pooled - mean) * ops.rsqrt(variance + self.norm.epsilon)
        outputs = ops.relu(normalised * gamma + beta) * counted
        return [outputs, ops.stop_gradient(mean), ops.stop_gradient(variance)]

    def _plain_pooled(self, x: Tensor, kernel: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the pooled responses, and 1 for each of their steps that counts."""
        present = steps_within(x, lengths)
        responses = self.conv.convolution_op(x * ops.cast(present, x.dtype), kernel)
        if self.pooling is not None:
            responses = self.pooling.call(responses, present)
        return responses, ops.cast(present[:, :: self.pool], x.dtype)


def as_fused_stages(layers: Sequence[keras.Layer]) -> list[FusedStage] | None:
    """Returns None unless every layer is part of such a stage."""
    stages = []
    while layers:
        stage = FusedStage.at_start_of(layers)
        if stage is None:
            return None
        stages.append(stage)
        layers = layers[stage.num_layers :]
    return stages
