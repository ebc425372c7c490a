"""Losses for any Keras model."""

import keras
from keras import ops

from keras_seq._core import checks
from keras_seq._core.types import Config, Tensor

__all__ = ["WeightedBinaryCrossentropy"]


@keras.saving.register_keras_serializable("keras_seq")
class WeightedBinaryCrossentropy(keras.Loss):
    """Binary cross-entropy in which positives count `pos_weight` times.

        loss = -pos_weight * y * log(p) - (1 - y) * log(1 - p)

    Args:
        pos_weight: Weight of the positive term.
        from_logits: Whether predictions are logits. On JAX and PyTorch, Keras clips probabilities, so a saturated
            wrong prediction has a gradient only with logits.
        reduction, name, dtype: As in `keras.Loss`.

    Example:

    >>> round(float(WeightedBinaryCrossentropy(3.0)(ops.ones((1, 1)), ops.full((1, 1), 0.5))), 3)
    2.079
    """

    def __init__(
        self,
        pos_weight: float = 1.0,
        from_logits: bool = False,
        *,
        reduction: str | None = "sum_over_batch_size",
        name: str = "weighted_binary_crossentropy",
        dtype: str | None = None,
    ) -> None:
        super().__init__(name=name, reduction=reduction, dtype=dtype)
        self.pos_weight = checks.number("pos_weight", pos_weight)
        self.from_logits = from_logits

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        # `y_pred` stays untouched, because Keras recovers the logits from the very tensor that the sigmoid returned.
        if len(y_true.shape) != len(y_pred.shape):
            y_true = ops.reshape(y_true, ops.shape(y_pred))
        positive = ops.binary_crossentropy(ops.ones_like(y_true), y_pred, self.from_logits)
        negative = ops.binary_crossentropy(ops.zeros_like(y_true), y_pred, self.from_logits)
        losses = self.pos_weight * y_true * positive + (1 - y_true) * negative
        return ops.mean(losses, axis=-1) if len(losses.shape) > 1 else losses

    def get_config(self) -> Config:
        return {**super().get_config(), "pos_weight": self.pos_weight, "from_logits": self.from_logits}
