"""Checks the targets or labels of frames, and keeps the missing ones out of losses and metrics."""

import warnings

import keras
import numpy as np
from keras import ops

from keras_seq._core.labels import check_class_labels
from keras_seq._core.sequences import check_finite
from keras_seq._core.types import Shape, Tensor

# A column of this few whole numbers, over many frames, is most likely one of labels.
_FEW_VALUES = 20
_MANY_FRAMES = 200
# Only the start of the data is looked at for that.
_SAMPLE_SEQUENCES = 1000
_SAMPLE_FRAMES = 100_000


@keras.saving.register_keras_serializable("keras_seq")
class _StandardizedMSE(keras.losses.MeanSquaredError):
    """The mean squared error over the frames that have weight.

    It is a class of its own so that the model's `compute_loss` knows to standardise the targets, also after a reload.
    """

    def __init__(
        self, reduction: str = "mean_with_sample_weight", name: str = "standardized_mse", dtype: str | None = None
    ) -> None:
        super().__init__(reduction=reduction, name=name, dtype=dtype)


def weights_of(sample_weight: Tensor | None, share: Tensor) -> Tensor:
    """The `(batch, time)` weight of each frame.

    Args:
        sample_weight: A weight for each example, for each frame, or for each output of each frame.
        share: `(batch, time)`: the share of each frame's targets that is not missing.
    """
    if sample_weight is None:
        return share
    weights = ops.cast(sample_weight, share.dtype)
    if len(weights.shape) == 3:
        weights = ops.mean(weights, axis=-1)
    elif len(weights.shape) == 1:
        weights = weights[:, None]
    return share * weights


def numbers(y: Tensor, y_pred: Tensor) -> tuple[Tensor, Tensor]:
    """Replaces each missing target by its prediction, so that it adds no error.

    Returns:
        The filled targets, and the `(batch, time)` share of each frame's targets that is not missing.
    """
    y = ops.cast(y, y_pred.dtype)
    is_missing = ops.isnan(y)
    filled = ops.where(is_missing, y_pred, y)
    share = 1 - ops.mean(ops.cast(is_missing, y.dtype), axis=-1)
    return filled, share


def numbers_for_metrics(y: Tensor, y_pred: Tensor) -> tuple[Tensor, Tensor]:
    """As `numbers`, but a missing target gets the root mean square error of the other targets in its frame.

    The mean squared error of the whole frame is then that of the targets which are there.
    """
    filled, share = numbers(y, y_pred)
    mean_square = ops.mean(ops.square(filled - y_pred), axis=-1)
    typical_error = ops.sqrt(ops.divide_no_nan(mean_square, share))
    is_missing = ops.isnan(ops.cast(y, y_pred.dtype))
    return ops.where(is_missing, y_pred + typical_error[..., None], filled), share


def labels(y: Tensor, y_pred: Tensor) -> tuple[Tensor, Tensor]:
    """Replaces each missing label, which is NaN or -1, by 0.

    Returns:
        The `(batch, time)` class numbers, and a mask of that shape with 0 where the label was missing, and else 1.
    """
    has_axis_of_one = len(y.shape) == 3 and y.shape[-1] in (1, None)
    if has_axis_of_one:
        y = y[..., 0]
    if len(y.shape) != 2:
        raise ValueError(f"Labels must be class numbers of the shape (batch, time). Received: shape {y.shape}")
    y = ops.cast(y, "float32")
    is_present = y >= 0
    filled = ops.where(is_present, y, ops.zeros_like(y))
    return ops.cast(filled, "int32"), ops.cast(is_present, y_pred.dtype)


def check_shape(shape: Shape, outputs: int) -> None:
    """Raises unless a batch of this shape has `outputs` numbers for each frame."""
    if len(shape) != 3 or shape[-1] != outputs:
        hint = " For a label on each frame, build the model with `num_classes`." if len(shape) == 2 else ""
        raise ValueError(f"Targets must have the shape (batch, time, {outputs}). Received: shape {shape}.{hint}")


def check(name: str, sequences: list[np.ndarray], num_classes: int | None) -> None:
    """Raises at infinity, at a label that is no class number, and if every target is missing."""
    check_finite(name, sequences, allow_nan=True)
    if not any(_is_present(sequence, num_classes).any() for sequence in sequences):
        raise ValueError(f"`{name}` must hold at least one target. All are missing.")
    if num_classes:
        for i, sequence in enumerate(sequences):
            known = np.where(_is_present(sequence, num_classes), sequence, 0)
            check_class_labels(known, num_classes, f"sequence {i} of `{name}`", unit="Frame")


def _is_present(sequence: np.ndarray, num_classes: int | None) -> np.ndarray:
    """Where a target is not missing. For labels, -1 means missing too."""
    if num_classes:
        return ~np.isnan(sequence) & (sequence != -1)
    return ~np.isnan(sequence)


def warn_if_labels(sequences: list[np.ndarray]) -> None:
    """Warns if the targets of a regression look like class labels."""
    is_one_integer_column = all(sequence.dtype.kind in "biu" and sequence.shape[1] == 1 for sequence in sequences)
    if not is_one_integer_column:
        return
    sample = np.concatenate([sequence[:_SAMPLE_FRAMES] for sequence in sequences[:_SAMPLE_SEQUENCES]])
    num_values = len(np.unique(sample))
    if len(sample) >= _MANY_FRAMES and 1 < num_values <= _FEW_VALUES:
        warnings.warn(
            f"The targets are {num_values} whole numbers, and this model takes them for quantities. If they are "
            "labels, build it with `num_classes`. If they are not, pass them as floats.",
            stacklevel=3,
        )
