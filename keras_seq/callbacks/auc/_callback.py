"""Exact AUC on held-out data."""

import dataclasses
import itertools
import warnings
from collections.abc import Callable

import keras
import numpy as np

from keras_seq._backend import pipelines
from keras_seq._core import checks
from keras_seq._core.types import ArrayLike, Data, Logs, Nest
from keras_seq.callbacks import _evaluation, _monitors
from keras_seq.callbacks._order import Priority, sort_callbacks_of_fit
from keras_seq.callbacks.auc import _outputs
from keras_seq.callbacks.auc._batches import as_numpy, batches_of
from keras_seq.callbacks.auc._predictions import LabelledPredictions
from keras_seq.callbacks.auc._predictor import make_predictor
from keras_seq.callbacks.auc._scores import AUCScores, score


class AUC(keras.callbacks.Callback):
    """Logs scikit-learn's exact AUC and log loss over all of `data`, as `val_auc` and `val_log_loss`.

    The output is binary, multi-class (each class against the rest, averaged) or multi-label (averaged).
    Callbacks that monitor its values need no `mode`, and may stand anywhere in the list. It sees what `evaluate`
    does: masked steps are left out, and under `SwapEMAWeights` the averaged weights are scored.

    Args:
        data: A dataset, `(x, y)` or `(x, y, weights)`. Labels and predictions come from the same pass.
        every_epochs: Epochs between evaluations. The others log NaN, so that histories stay aligned, and do not use
            up the patience of a monitor.
        prefix: Goes before each name. A metric's value of the same name is replaced.
        groups: Adds `val_group_auc`, the mean AUC within groups (such as users) that hold both classes, weighted by
            their size. Either one id for each example of unshuffled data, or a function from a batch's `x` to ids.
        from_logits: Whether predictions are logits. By default they are if the compiled loss says so, or if any lies
            outside 0 to 1.
        batch_size: For arrays.
        output: Which of several outputs to score: its name, its key in a dict, or its position.

    Example:

    >>> data = np.zeros((4, 3)), np.array([0, 1, 0, 1])
    >>> callbacks = [AUC(data), keras.callbacks.EarlyStopping("val_auc", patience=3)]
    """

    _priority = Priority.SCORES

    def __init__(
        self,
        data: Data,
        every_epochs: int = 1,
        prefix: str = "val_",
        groups: ArrayLike | Callable[[Nest], ArrayLike] = None,
        *,
        from_logits: bool | None = None,
        batch_size: int = 512,
        output: str | int | None = None,
    ) -> None:
        super().__init__()
        _evaluation.check_data(data)
        is_shuffled = any(loader.description.shuffle for loader in pipelines.loaders_in(data))
        are_groups_listed = groups is not None and not callable(groups)
        if are_groups_listed and is_shuffled:
            raise ValueError(
                "`groups` cannot follow shuffled data. Build `data` with shuffle=False, or pass a function."
            )
        self.data = data
        self.prefix = prefix
        self.groups = groups
        self.output = output
        self.every_epochs = checks.integer("every_epochs", every_epochs)
        self.from_logits = checks.choice("from_logits", from_logits, [None, True, False])
        self.batch_size = checks.integer("batch_size", batch_size)
        #: Which way each logged value is better, for `_monitors.mode_of`.
        self._modes = {f"{prefix}auc": "max", f"{prefix}log_loss": "min"}
        if groups is not None:
            self._modes[f"{prefix}group_auc"] = "max"
        self._names = list(self._modes)
        #: The labels as the first evaluation met them, to notice if the data's order changes.
        self._first_labels: np.ndarray | None = None

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._predictor = make_predictor(self.model, self.output, self.batch_size)
        self._has_tried_a_batch = False

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        sort_callbacks_of_fit()
        _monitors.prepare_monitors(self, self._names)
        if not self._has_tried_a_batch:  # So that a mistake costs no epoch.
            with warnings.catch_warnings(action="ignore"):
                first_batch = self._predict(max_batches=1)
                self._score(dataclasses.replace(first_batch, groups=None))
            self._has_tried_a_batch = True

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        is_due = (epoch + 1) % self.every_epochs == 0
        if is_due:
            predictions = self._with_listed_groups(self._predict())
            scores = self._score(predictions)
        else:
            _monitors.spare_patience(self, self._names)
            scores = AUCScores()
        if logs is not None:
            # Without groups there is no name for the last score.
            logs.update(zip(self._names, scores, strict=False))

    def _predict(self, max_batches: int | None = None) -> LabelledPredictions:
        """Runs the model on `data`."""
        with _evaluation.undisturbed(self, self.data):
            batches = itertools.islice(batches_of(self.data, self.batch_size), max_batches)
            predictions = [self._predict_batch(batch) for batch in batches]
        if not predictions:
            raise ValueError("AUC's `data` is empty.")
        return LabelledPredictions.concatenate(predictions)

    def _predict_batch(self, batch: Nest) -> LabelledPredictions:
        x, y, weights = keras.utils.unpack_x_y_sample_weight(batch)
        if y is None:
            raise ValueError("AUC needs labels, and its `data` holds inputs alone. Pass (x, y), or a dataset of both.")
        predicted = self._predictor(x)
        weights = _outputs.select_output(self.model, weights, self.output)
        labels = _outputs.select_output(self.model, y, self.output)
        groups = self.groups(x) if callable(self.groups) else None
        return LabelledPredictions.of_batch(predicted, labels, weights, groups)

    def _with_listed_groups(self, predictions: LabelledPredictions) -> LabelledPredictions:
        """Adds `groups` to the predictions for all of `data`, if it is a list of ids."""
        if self.groups is None or callable(self.groups):
            return predictions
        groups = as_numpy(self.groups).reshape(-1)
        labels = predictions.labels
        if len(groups) != len(labels):
            raise ValueError(f"`groups` must have one id for each of {len(labels)} examples. Received: {len(groups)}")
        if self._first_labels is None:
            self._first_labels = labels
        elif not np.array_equal(labels, self._first_labels):
            raise ValueError("`groups` cannot follow data whose order changes. Do not shuffle it, or pass a function.")
        return dataclasses.replace(predictions, groups=groups)

    def _score(self, predictions: LabelledPredictions) -> AUCScores:
        predictions = predictions.without_weightless_rows()
        if not len(predictions.weights):
            warnings.warn("AUC is NaN, because every example is masked or has no weight.", stacklevel=2)
            return AUCScores()
        loss = _outputs.loss_of(self.model, self.output)
        from_logits = self._are_logits(predictions.outputs, loss)
        return score(predictions, from_logits, _outputs.is_multi_class(loss))

    def _are_logits(self, outputs: np.ndarray, loss: object) -> bool:
        if self.from_logits is not None:
            return self.from_logits
        if _outputs.takes_logits(loss):
            return True
        return bool(outputs.min() < 0 or outputs.max() > 1)
