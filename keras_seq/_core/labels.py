"""Checks that labels are class numbers."""

import numpy as np

from keras_seq._core.types import ArrayLike

# Labels are read in blocks, since they may lie on a disk.
_BLOCK_LABELS = 1 << 20


def check_class_labels(labels: ArrayLike, num_classes: int, place: str = "`y`", unit: str = "Example") -> None:
    """Raises unless each of the flat `labels` is a whole number from 0 to `num_classes - 1`."""
    for start in range(0, len(labels), _BLOCK_LABELS):
        block = np.asarray(labels[start : start + _BLOCK_LABELS]).reshape(-1)
        is_valid = np.zeros(len(block), bool)
        if block.dtype.kind in "biufO":
            is_valid = np.isin(block, np.arange(num_classes))
        if is_valid.all():
            continue
        index = int(np.argmin(is_valid))
        rule = "0 or 1" if num_classes == 2 else f"whole numbers from 0 to {num_classes - 1}"
        raise ValueError(
            f"Labels must be {rule} for a model with {num_classes} classes. "
            f"{unit} {start + index} of {place} has the label {block.item(index)!r}."
        )


def is_flat(labels: ArrayLike) -> bool:
    """Whether `labels` is an array with one value for each example, as opposed to one-hot rows or a nest."""
    shape: ArrayLike = getattr(labels, "shape", ())
    return len(shape) == 1 or (len(shape) == 2 and shape[1] == 1)
