"""A streaming AUC."""

import keras
from keras import ops

from keras_seq._backend.internals import mark_as_maximised
from keras_seq._core import compensated
from keras_seq._core.types import Config, Tensor
from keras_seq.metrics import _auc_bins


@keras.saving.register_keras_serializable("keras_seq")
class PreciseAUC(keras.Metric):
    """Streaming area under the ROC curve of binary predictions, accurate also when positives are rare.

    It keeps a fixed histogram that is fine in log-odds, with the mean position of each class inside each bin. Like
    Keras's metric, it is 0 until both classes have been seen, and it pools all of several outputs.

    Args:
        from_logits: Whether predictions are logits.
        name: Its name in the logs.

    Example:

    >>> metric = PreciseAUC()
    >>> metric.update_state([0, 0, 1, 1], [0.001, 0.004, 0.003, 0.008])
    >>> float(metric.result())
    0.75
    """

    def __init__(self, from_logits: bool = False, name: str = "auc", *, dtype: str | None = None) -> None:
        super().__init__(name=name, dtype=dtype)
        self.from_logits = from_logits
        mark_as_maximised(self)
        self._histogram = self.add_variable(_auc_bins.SHAPE, "zeros", "float32", name="histogram")
        self._lost = self.add_variable(_auc_bins.SHAPE, "zeros", "float32", name="lost")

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
        if not self.from_logits:
            scores = ops.clip(scores, 0, 1)
            scores = ops.log(scores) - ops.log1p(-scores)
        # A diverged model's NaN has no bin. Its weight carries the NaN into the result instead.
        broken = ops.isnan(scores)
        batch = _auc_bins.histogram(labels, ops.where(broken, 0.0, scores), ops.where(broken, scores, weights))
        total, lost = compensated.add(ops.convert_to_tensor(self._histogram), ops.convert_to_tensor(self._lost), batch)
        self._histogram.assign(total)
        self._lost.assign(lost)

    def result(self) -> Tensor:
        return ops.cast(_auc_bins.area(ops.convert_to_tensor(self._histogram)), self.dtype)

    def get_config(self) -> Config:
        return {**super().get_config(), "from_logits": self.from_logits}
