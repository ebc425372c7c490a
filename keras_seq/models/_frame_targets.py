"""A target or a label for each frame, some of them missing."""

import warnings

import keras
import numpy as np
from keras import ops

from keras_seq._core.labels import check_class_labels
from keras_seq._core.sequences import check_finite
from keras_seq._core.types import Shape, Tensor

# A column of this few whole numbers, over many frames, is most likely one of labels.
_FEW_VALUES, _MANY_FRAMES = 20, 200


@keras.saving.register_keras_serializable("keras_seq")
class _StandardizedMSE(keras.losses.MeanSquaredError):
    """Its type tells `compute_loss` to standardise, also after a reload. It averages over the weighted frames only."""

    def __init__(
        self, reduction: str = "mean_with_sample_weight", name: str = "standardized_mse", dtype: str | None = None
    ) -> None:
        super().__init__(reduction=reduction, name=name, dtype=dtype)


def weights_of(sample_weight: Tensor | None, share: Tensor) -> Tensor:
    """`share` is `(batch, time)`: how much of each frame's target is there. A weight may be a whole example's."""
    if sample_weight is None:
        return share
    weights = ops.cast(sample_weight, share.dtype)
    if len(weights.shape) == 3:
        weights = ops.mean(weights, axis=-1)
    return share * (weights[:, None] if len(weights.shape) == 1 else weights)


def numbers(y: Tensor, y_pred: Tensor) -> tuple[Tensor, Tensor]:
    """The targets with the prediction in place of NaN, so it has no error, and each frame's share that is there."""
    y = ops.cast(y, y_pred.dtype)
    missing = ops.isnan(y)
    return ops.where(missing, y_pred, y), 1 - ops.mean(ops.cast(missing, y.dtype), axis=-1)


def numbers_for_metrics(y: Tensor, y_pred: Tensor) -> tuple[Tensor, Tensor]:
    """As `numbers`, but NaN is off by its frame's typical error. A mean over the frame is then one over the rest."""
    filled, share = numbers(y, y_pred)
    typical = ops.sqrt(ops.divide_no_nan(ops.mean(ops.square(filled - y_pred), axis=-1), share))
    return ops.where(ops.isnan(ops.cast(y, y_pred.dtype)), y_pred + typical[..., None], filled), share


def labels(y: Tensor, y_pred: Tensor) -> tuple[Tensor, Tensor]:
    """`(batch, time)` class numbers with 0 in place of NaN and of -1, and 0 or 1 for whether each is there."""
    if len(y.shape) == 3 and y.shape[-1] in (1, None):
        y = y[..., 0]
    if len(y.shape) != 2:
        raise ValueError(f"Labels must be class numbers of the shape (batch, time). Received: shape {y.shape}")
    y = ops.cast(y, "float32")
    present = y >= 0
    return ops.cast(ops.where(present, y, ops.zeros_like(y)), "int32"), ops.cast(present, y_pred.dtype)


def check_shape(shape: Shape, outputs: int) -> None:
    """Raises unless a batch of this shape has `outputs` numbers for each frame."""
    if len(shape) != 3 or shape[-1] != outputs:
        hint = " For a label on each frame, build the model with `num_classes`." if len(shape) == 2 else ""
        raise ValueError(f"Targets must have the shape (batch, time, {outputs}). Received: shape {shape}.{hint}")


def check(name: str, sequences: list[np.ndarray], num_classes: int | None) -> None:
    """Raises at infinity, at a label that is no class number, and if every target is missing."""
    check_finite(name, sequences, allow_nan=True)
    if not any(_present(sequence, num_classes).any() for sequence in sequences):
        raise ValueError(f"`{name}` must hold at least one target. All are missing.")
    if num_classes:
        for i, sequence in enumerate(sequences):
            known = np.where(_present(sequence, num_classes), sequence, 0)
            check_class_labels(known, num_classes, f"sequence {i} of `{name}`", unit="Frame")


def _present(sequence: np.ndarray, num_classes: int | None) -> np.ndarray:
    return ~np.isnan(sequence) & (sequence != -1) if num_classes else ~np.isnan(sequence)


def warn_if_labels(sequences: list[np.ndarray]) -> None:
    if all(each.dtype.kind in "biu" and each.shape[1] == 1 for each in sequences):
        sample = np.concatenate([each[:100_000] for each in sequences[:1000]])
        if len(sample) >= _MANY_FRAMES and 1 < (count := len(np.unique(sample))) <= _FEW_VALUES:
            warnings.warn(
                f"The targets are {count} whole numbers, and this model takes them for quantities. If they are labels, "
                "build it with `num_classes`. If they are not, pass them as floats.",
                stacklevel=3,
            )
