"""`SignalClassifier` and `SignalRegressor`."""

import dataclasses
from collections.abc import Sequence

import keras
import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from keras_seq._core.types import ArrayLike, PathLike
from keras_seq.estimators._base import columns, targets
from keras_seq.estimators._base.estimator import Members
from keras_seq.estimators.schema import offsets_of
from keras_seq.estimators.signals._base import _SignalEstimator


class SignalClassifier(ClassifierMixin, _SignalEstimator):
    """Gives each signal a label, with nothing to tune.

    It puts a ridge head on each of three banks of fixed features, and from 1,000 signals on it trains a `Conv1DLSTM` as
    well. Their logits are calibrated and weighed on signals that they did not train on.

    `X` is `(examples, time)`, `(examples, time, channels)`, the windows from `windows_from_table`, or a list or a
    `groupby` of unequal signals, with NaN for gaps and padding. `y` holds labels of any one type.

    Args:
        members: `"auto"`, or a list of `Member`s of your own and of names: `"auto"`, `"kernels"`, `"differences"`,
            `"quantiles"`, `"linear_quantiles"` and `"network"`.
        class_weight: `"balanced"` makes all classes weigh the same. A dict gives a weight by label.
        data_format: `"channels_last"` or `"channels_first"`. None is the former, but refuses a plain array whose
            shape looks like the latter.
        validation_fraction: The share that is held out at a time. A bank's head leaves out each such part in turn,
            if there are groups or at most 4,096 signals.
        max_minutes: Shortens training, and leaves out members, to end in about this time.
        checkpoint_dir: A folder from which the same `fit`, run again, carries on.
        callbacks: Keras callbacks for the network's `fit`.
        random_state: Fixes the model. None takes a seed from NumPy's global generator, without moving it.
        verbose: 0 hides the progress bar.

    Attributes:
        classes_: The sorted labels.
        schema_: The `Schema` of the inputs.
        members_: A DataFrame with each member's `name`, held-out accuracy (`score`), `balanced_accuracy`, `auc` for two
            classes and log `loss`, and its `weight` and `seconds`.
        held_out_: A dict with those figures for the whole model, and with `how` data was held out.
        model_: A `keras.Model` from raw signals to probabilities.

    Example:

    >>> x = np.sin(np.arange(40) * np.linspace(0.2, 1, 20)[:, None])
    >>> pitch = SignalClassifier(["quantiles"], verbose=0).fit(x, ["low"] * 10 + ["high"] * 10)
    >>> pitch.predict(x[[0, -1]]).tolist()
    ['low', 'high']
    """

    classes_: np.ndarray

    def __init__(
        self,
        members: Members = "auto",
        *,
        class_weight: targets.ClassWeight = None,
        data_format: str | None = None,
        validation_fraction: float = 0.1,
        max_minutes: float | None = None,
        checkpoint_dir: PathLike | None = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 1,
    ) -> None:
        super().__init__(
            members,
            data_format=data_format,
            validation_fraction=validation_fraction,
            max_minutes=max_minutes,
            checkpoint_dir=checkpoint_dir,
            callbacks=callbacks,
            random_state=random_state,
            verbose=verbose,
        )
        self.class_weight = class_weight

    def predict_proba(self, X: ArrayLike, static: ArrayLike = None) -> np.ndarray:
        """Returns `(examples, classes)` probabilities, in the order of `classes_`. `static` is as in `fit`."""
        probabilities = self._outputs(X, static)
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def predict(self, X: ArrayLike, static: ArrayLike = None) -> np.ndarray:
        """Returns the likeliest label of each signal."""
        best = self._outputs(X, static).argmax(axis=1)
        return self.classes_[best]

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None, static: ArrayLike = None) -> float:
        """Returns the accuracy."""
        predicted = self.predict(X, static)
        labels, weights = self._aligned(X, y, sample_weight)
        targets.check_length("`y`", labels, len(predicted))
        is_right = predicted == targets.as_labels("`y`", labels, self.classes_)
        return float(np.average(is_right, weights=weights))

    def _learn_targets(self, y: ArrayLike, weights: np.ndarray) -> None:
        numbers, self.classes_ = targets.class_numbers("`y`", y)
        targets.check_length("`y`", numbers, len(weights))
        self._class_weights_ = targets.class_weights(self.class_weight, self.classes_, numbers, weights)
        self.schema_ = dataclasses.replace(self.schema_, classes=tuple(self.classes_))

    def _targets(self, name: str, y: ArrayLike, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        numbers, _ = targets.class_numbers(name, y, self.classes_)
        targets.check_length(name, numbers, len(weights))
        return numbers, weights * self._class_weights_[numbers]


class SignalRegressor(RegressorMixin, _SignalEstimator):
    """Gives each signal one number or several, with nothing to tune.

    It takes the signals and the arguments that `SignalClassifier` does, apart from `class_weight`. `y` is `(examples,)`
    or `(examples, outputs)`. It has one more member by default, `"linear_quantiles"`, which can follow a target beyond
    the range that it was trained on.

    Attributes:
        members_: A DataFrame with each member's `name`, held-out R² (`score`) and root mean squared error (`loss`),
            `weight` and `seconds`.
        schema_, held_out_: As in `SignalClassifier`.
        model_: A `keras.Model` from raw signals to `(batch, outputs)`.

    Example:

    >>> levels = np.linspace(1, 2, 20)
    >>> x = levels[:, None] * np.sin(np.arange(40))
    >>> SignalRegressor(["linear_quantiles"], verbose=0).fit(x, levels).score(x, levels) > 0.99
    True
    """

    def predict(self, X: ArrayLike, static: ArrayLike = None) -> np.ndarray:
        """Returns the targets of each signal, with as many axes as `y` had. `static` is as in `fit`."""
        values = self._outputs(X, static) + offsets_of(self.schema_.targets)
        return values.reshape(-1, *self._target_shape_)

    def predict_interval(
        self, X: ArrayLike, coverage: float = 0.9, static: ArrayLike = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns lower and upper bounds, in the shape of `predict`'s result, that hold this share of the targets.

        Each output's interval has one width, from its held-out errors. So it holds for data like the training data.
        """
        margin = self._half_widths(coverage).reshape(self._target_shape_)
        predicted = self.predict(X, static)
        return predicted - margin, predicted + margin

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None, static: ArrayLike = None) -> float:
        """Returns R², averaged over the outputs."""
        predicted = self.predict(X, static)
        y, weights = self._aligned(X, y, sample_weight)
        return float(metrics.r2_score(self._in_order("`y`", y), predicted, sample_weight=weights))

    def _learn_targets(self, y: ArrayLike, weights: np.ndarray) -> None:
        values = targets.numeric_targets("`y`", y)
        self._target_shape_ = values.shape[1:]
        measured = columns.measured_targets(targets.target_names(y), values.reshape(len(values), -1))
        self.schema_ = dataclasses.replace(self.schema_, targets=measured)

    def _targets(self, name: str, y: ArrayLike, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = self._in_order(name, y)
        targets.check_length(name, values, len(weights))
        return values - offsets_of(self.schema_.targets), weights

    def _in_order(self, name: str, y: ArrayLike) -> np.ndarray:
        """Returns `(rows, outputs)` targets, with the columns of a table in the order that they had in `fit`."""
        if isinstance(y, pd.DataFrame) and len(self.schema_.targets) > 1:
            y = columns.table_values(name.strip("`"), y, self.schema_.targets)
        values = targets.numeric_targets(name, y)
        if values[0].size != len(self.schema_.targets):
            raise ValueError(f"{name} must have as many outputs as in `fit`. Received: shape {values.shape}")
        return values.reshape(len(values), -1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
