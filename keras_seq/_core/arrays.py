"""Turns what a user passes into NumPy arrays."""

import numpy as np

from keras_seq._core.types import ArrayLike


def as_array(value: ArrayLike) -> np.ndarray:
    """As `np.asarray`, and also for a PyTorch tensor that is on a GPU, is in bfloat16 or has a gradient."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if str(value.dtype) == "torch.bfloat16":
            value = value.float()
    return np.asarray(value)


def with_feature_axis(array: np.ndarray) -> np.ndarray:
    """Views a `(time,)` array as `(time, 1)`. Any other is returned as it is."""
    if array.ndim == 1:
        return array[:, None]
    return array
