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
            # Any batch may be the first to show that the scores are logits, so both readings are kept.
            shape = (2, *shape)
            self._outside = self.add_variable((), "zeros", "float32", name="outside")
        self._histogram = self.add_variable(shape, "zeros", "float32", name="histogram")
        self._lost = self.add_variable(shape, "zeros", "float32", name="lost")

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        labels, scores = (ops.cast(ops.convert_to_tensor(value), "float32") for value in (y_true, y_pred))
        weights = ops.ones_like(scores)
        if sample_weight is not None:
            given = ops.cast(ops.convert_to_tensor(sample_weight), "float32")
            for _ in range(len(scores.shape) - len(given.shape)):
                given = ops.expand_dims(given, -1)
            weights = weights * (given if len(given.shape) == len(scores.shape) else ops.squeeze(given, -1))
        labels, scores, weights = (ops.reshape(ops.stop_gradient(value), (-1,)) for value in (labels, scores, weights))
        if None not in (*labels.shape, *scores.shape) and labels.shape != scores.shape:
            raise ValueError(
                f"PreciseAUC needs one prediction for each binary label. Received {scores.shape[0]} for "
                f"{labels.shape[0]}. For several classes, use the callback `AUC`."
            )
        # A diverged model's NaN has no bin. Its weight carries the NaN into the result instead.
        broken = ops.isnan(scores)
        weights = ops.where(broken, scores, weights)
        batch = self._histogram_of(labels, ops.where(broken, 0.0, scores), weights)
        total, lost = compensated.add(ops.convert_to_tensor(self._histogram), ops.convert_to_tensor(self._lost), batch)
        self._histogram.assign(total)
        self._lost.assign(lost)
        if self.from_logits is None:
            is_outside = ops.logical_or(scores < 0, scores > 1)
            self._outside.assign_add(ops.sum(ops.where(is_outside, weights, 0.0)))

    def _histogram_of(self, labels: Tensor, scores: Tensor, weights: Tensor) -> Tensor:
        if self.from_logits:
            return _auc_bins.histogram(labels, scores, weights)
        chances = ops.clip(scores, 0, 1)
        as_chances = _auc_bins.histogram(labels, ops.log(chances) - ops.log1p(-chances), weights)
        if self.from_logits is None:
            return ops.stack([as_chances, _auc_bins.histogram(labels, scores, weights)])
        return as_chances

    def _parts(self) -> list[Tensor]:
        """The histogram, and what rounding has lost of it, for the reading that the scores so far call for."""
        parts = [ops.convert_to_tensor(variable) for variable in (self._histogram, self._lost)]
        if self.from_logits is None:
            return [ops.where(self._outside > 0, part[1], part[0]) for part in parts]
        return parts

    def result(self) -> Tensor:
        return ops.cast(_auc_bins.area(self._parts()[0]), self.dtype)

    def get_config(self) -> Config:
        return {**super().get_config(), "from_logits": self.from_logits}
