"""A streaming AUC."""

import keras
from keras import ops

from keras_seq._backend.internals import mark_as_maximised
from keras_seq._core import checks, compensated
from keras_seq._core.types import Config, Tensor
from keras_seq.metrics import _auc_bins


@keras.saving.register_keras_serializable("keras_seq")
class PreciseAUC(keras.Metric):
    """Streaming area under the ROC curve of binary predictions, accurate also when positives are rare.

    It keeps a fixed histogram that is fine in log-odds, with the mean position of each class inside each bin. Like
    Keras's metric, it is 0 until both classes have been seen, and it pools all of several outputs.

    Args:
        from_logits: Whether predictions are logits. By default they are if any lies outside 0 to 1. Saying so halves
            the metric's work.
        name: Its name in the logs.

    Example:

    >>> metric = PreciseAUC()
    >>> metric.update_state([0, 0, 1, 1], [0.001, 0.004, 0.003, 0.008])
    >>> float(metric.result())
    0.75
    """

    def __init__(self, from_logits: bool | None = None, name: str = "auc", *, dtype: str | None = None) -> None:
        super().__init__(name=name, dtype=dtype)
        self.from_logits = checks.choice("from_logits", from_logits, [None, True, False])
        mark_as_maximised(self)
        shape: tuple[int, ...] = _auc_bins.SHAPE
        if from_logits is None:
            # Any batch may be the first to show that the scores are logits, so there are two histograms: one that
            # takes them for probabilities, and one that takes them for logits.
            shape = (2, *shape)
            #: The weight of the scores outside 0 to 1.
            self._outside = self.add_variable((), "zeros", "float32", name="outside")
        self._histogram = self.add_variable(shape, "zeros", "float32", name="histogram")
        #: What rounding has lost of the histogram's sums.
        self._lost = self.add_variable(shape, "zeros", "float32", name="lost")

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        scores = _as_float32(y_pred)
        weights = _flatten(_weight_of_each_score(scores, sample_weight))
        labels = _flatten(_as_float32(y_true))
        scores = _flatten(scores)
        are_sizes_known = None not in (*labels.shape, *scores.shape)
        if are_sizes_known and labels.shape != scores.shape:
            raise ValueError(
                f"PreciseAUC needs one prediction for each binary label. Received {scores.shape[0]} for "
                f"{labels.shape[0]}. For several classes, use the callback `AUC`."
            )

        # A diverged model's NaN has no bin. Its weight carries the NaN into the result instead.
        is_nan = ops.isnan(scores)
        weights = ops.where(is_nan, scores, weights)
        batch_histogram = self._histogram_of(labels, ops.where(is_nan, 0.0, scores), weights)

        total = ops.convert_to_tensor(self._histogram)
        lost = ops.convert_to_tensor(self._lost)
        total, lost = compensated.add(total, lost, batch_histogram)
        self._histogram.assign(total)
        self._lost.assign(lost)
        if self.from_logits is None:
            is_outside = ops.logical_or(scores < 0, scores > 1)
            self._outside.assign_add(ops.sum(ops.where(is_outside, weights, 0.0)))

    def _histogram_of(self, labels: Tensor, scores: Tensor, weights: Tensor) -> Tensor:
        if self.from_logits:
            return _auc_bins.histogram(labels, scores, weights)
        probabilities = ops.clip(scores, 0, 1)
        log_odds = ops.log(probabilities) - ops.log1p(-probabilities)
        as_probabilities = _auc_bins.histogram(labels, log_odds, weights)
        if self.from_logits is not None:
            return as_probabilities
        as_logits = _auc_bins.histogram(labels, scores, weights)
        return ops.stack([as_probabilities, as_logits])

    def _parts(self) -> list[Tensor]:
        """The histogram, and what rounding has lost of it. Of two, the one for logits if any score was one."""
        parts = [ops.convert_to_tensor(self._histogram), ops.convert_to_tensor(self._lost)]
        if self.from_logits is not None:
            return parts
        are_logits = self._outside > 0
        return [ops.where(are_logits, part[1], part[0]) for part in parts]

    def result(self) -> Tensor:
        histogram, _ = self._parts()
        return ops.cast(_auc_bins.area(histogram), self.dtype)

    def get_config(self) -> Config:
        return {**super().get_config(), "from_logits": self.from_logits}


def _weight_of_each_score(scores: Tensor, sample_weight: Tensor | None) -> Tensor:
    """Broadcasts `sample_weight`, which may have fewer axes than `scores`, or an extra one of size 1."""
    ones = ops.ones_like(scores)
    if sample_weight is None:
        return ones
    weights = _as_float32(sample_weight)
    while len(weights.shape) < len(scores.shape):
        weights = ops.expand_dims(weights, -1)
    if len(weights.shape) > len(scores.shape):
        weights = ops.squeeze(weights, -1)
    return ones * weights


def _as_float32(values: Tensor) -> Tensor:
    return ops.cast(ops.convert_to_tensor(values), "float32")


def _flatten(values: Tensor) -> Tensor:
    """The values along one axis, and cut off from the gradient, which a metric does not need."""
    return ops.reshape(ops.stop_gradient(values), (-1,))
