"""Predictions with their labels and weights, in arrays that have a row for each example or each step of a sequence."""

import dataclasses
import math
from typing import Self

import numpy as np

from keras_seq._core.types import ArrayLike, Tensor
from keras_seq.callbacks.auc._batches import as_numpy


@dataclasses.dataclass(frozen=True)
class LabelledPredictions:
    """All that AUC scores, for `n` rows and `k` classes or labels."""

    #: Of shape `(n, 1)` or `(n, k)`.
    labels: np.ndarray
    #: The model's output, of shape `(n, k)`.
    outputs: np.ndarray
    #: Of shape `(n,)`. A masked row weighs nothing.
    weights: np.ndarray
    #: What the model's last sigmoid or softmax was applied to, if known. Unlike probabilities, these do not tie at 1.
    inner_logits: np.ndarray | None
    #: The id of each row's group, if there are groups.
    groups: np.ndarray | None

    @classmethod
    def of_batch(
        cls, predicted: dict[str, Tensor], labels: ArrayLike, weights: ArrayLike | None, groups: ArrayLike | None
    ) -> Self:
        """Flattens what a `Predictor` returned. A weight or group for a whole sequence goes to each of its steps."""
        outputs = as_numpy(predicted["outputs"])
        row_count = math.prod(outputs.shape[:-1]) if outputs.ndim > 1 else len(outputs)
        labels = as_numpy(labels).reshape(row_count, -1)
        if weights is None:
            weights = 1.0
        row_weights = _one_per_row(weights, row_count).astype("float64")
        mask = _one_per_row(predicted.get("mask", 1), row_count)
        inner_logits = None
        if "logits" in predicted:
            inner_logits = _as_float_rows(predicted["logits"], row_count)
        if groups is not None:
            groups = _one_per_row(groups, row_count)
        return cls(labels, _as_float_rows(outputs, row_count), row_weights * mask, inner_logits, groups)

    @classmethod
    def concatenate(cls, batches: list[Self]) -> Self:
        """The rows of all batches."""
        joined = dict(vars(batches[0]))
        for name in batches[0]._arrays():
            joined[name] = np.concatenate([getattr(batch, name) for batch in batches])
        return cls(**joined)

    def without_weightless_rows(self) -> Self:
        """Leaves out the rows that are masked or have no weight."""
        has_weight = self.weights > 0
        kept = {name: array[has_weight] for name, array in self._arrays().items()}
        return dataclasses.replace(self, **kept)

    def _arrays(self) -> dict[str, np.ndarray]:
        """The fields that are not None."""
        return {name: array for name, array in vars(self).items() if array is not None}


def _one_per_row(values: ArrayLike, row_count: int) -> np.ndarray:
    flat = as_numpy(values).reshape(-1)
    return np.repeat(flat, row_count // len(flat))


def _as_float_rows(values: ArrayLike, row_count: int) -> np.ndarray:
    """Widens 16-bit floats, which SciPy and scikit-learn do not all take."""
    array = as_numpy(values)
    dtype = "float64" if array.dtype == "float64" else "float32"
    return array.astype(dtype).reshape(row_count, -1)
