"""Checks that labels are class numbers."""

import numpy as np

from keras_seq._core.types import ArrayLike

_BLOCK = 1 << 20


def check_class_labels(labels: ArrayLike, num_classes: int, place: str = "`y`", unit: str = "Example") -> None:
    """Raises unless each of the flat `labels` is a whole number from 0 to `num_classes - 1`."""
    for start in range(0, len(labels), _BLOCK):
        block = np.asarray(labels[start : start + _BLOCK]).reshape(-1)
        valid = np.isin(block, np.arange(num_classes)) if block.dtype.kind in "biufO" else np.zeros(len(block), bool)
        if not valid.all():
            index = int(np.argmin(valid))
            rule = "0 or 1" if num_classes == 2 else f"whole numbers from 0 to {num_classes - 1}"
            raise ValueError(
                f"Labels must be {rule} for a model with {num_classes} classes. "
                f"{unit} {start + index} of {place} has the label {block[index : index + 1].tolist()[0]!r}."
            )


def is_flat(labels: ArrayLike) -> bool:
    """Whether `labels` is an array with one value for each example, as opposed to one-hot rows or a nest."""
    shape: ArrayLike = getattr(labels, "shape", ())
    return len(shape) == 1 or (len(shape) == 2 and shape[1] == 1)
