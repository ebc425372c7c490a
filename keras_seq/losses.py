"""Losses for any Keras model."""

from collections.abc import Sequence

import keras
from keras import ops

from keras_seq._core import checks
from keras_seq._core.types import Config, Tensor

__all__ = ["QuantileLoss", "WeightedBinaryCrossentropy"]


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
        if len(losses.shape) > 1:
            return ops.mean(losses, axis=-1)
        return losses

    def get_config(self) -> Config:
        return {**super().get_config(), "pos_weight": self.pos_weight, "from_logits": self.from_logits}


@keras.saving.register_keras_serializable("keras_seq")
class QuantileLoss(keras.Loss):
    """The pinball loss, whose minimum lies at the true quantiles. A target that is NaN adds nothing.

        loss = mean over the levels q of max(q * (y - p), (q - 1) * (y - p))

    Args:
        quantiles: Rising levels between 0 and 1. Predictions have one more axis than the targets, with one for each.
        reduction, name, dtype: As in `keras.Loss`.

    Example:

    >>> round(float(QuantileLoss((0.1, 0.9))(ops.ones((1,)), ops.zeros((1, 2)))), 3)
    0.5
    """

    def __init__(
        self,
        quantiles: Sequence[float] = (0.5,),
        *,
        reduction: str | None = "sum_over_batch_size",
        name: str = "quantile_loss",
        dtype: str | None = None,
    ) -> None:
        super().__init__(name=name, reduction=reduction, dtype=dtype)
        self.quantiles = checks.quantiles("quantiles", quantiles)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        if len(y_true.shape) < len(y_pred.shape):
            y_true = ops.expand_dims(y_true, -1)
        has_one_target = len(y_true.shape) == len(y_pred.shape) and y_true.shape[-1] in (None, 1)
        has_each_quantile = y_pred.shape[-1] in (None, len(self.quantiles))
        if not has_one_target or not has_each_quantile:
            raise ValueError(
                f"Predictions must have the targets' shape and then an axis of {len(self.quantiles)} quantiles. "
                f"Received: predictions of the shape {tuple(y_pred.shape)}, and targets of {tuple(y_true.shape)}"
            )
        targets = ops.where(ops.isnan(y_true), y_pred, y_true)  # A missing target then has no error.
        errors = targets - y_pred
        levels = ops.convert_to_tensor(self.quantiles, errors.dtype)
        losses = ops.maximum(levels * errors, (levels - 1) * errors)
        return ops.mean(losses, axis=-1)

    def get_config(self) -> Config:
        return {**super().get_config(), "quantiles": self.quantiles}
