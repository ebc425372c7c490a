"""The losses of networks whose folds lie side by side. A target that a fold may not see is NaN."""

import keras
from keras import ops

from keras_seq._core.types import Tensor


class SquaredLoss(keras.Loss):
    """The squared error of the targets that are not NaN."""

    def __init__(self) -> None:
        super().__init__(reduction="mean_with_sample_weight")

    def call(self, y: Tensor, scores: Tensor) -> Tensor:
        filled = ops.where(ops.isnan(y), scores, y)
        return ops.mean(ops.square(scores - filled), axis=-1)


class ClassLoss(keras.Loss):
    """The summed cross-entropy of each fold's logits with its class number, where that is not NaN."""

    def __init__(self, classes: int) -> None:
        super().__init__(reduction="mean_with_sample_weight")
        self._classes = classes

    def call(self, y: Tensor, logits: Tensor) -> Tensor:
        labels = ops.cast(ops.where(ops.isnan(y), -1.0, y), "int32")
        is_true = ops.equal(ops.reshape(labels, (-1, 1)), ops.arange(self._classes, dtype="int32"))
        logs = ops.log_softmax(ops.reshape(logits, (-1, self._classes)))
        losses = -ops.sum(logs * ops.cast(is_true, logs.dtype), axis=-1)
        return ops.sum(ops.reshape(losses, ops.shape(y)), axis=-1)
