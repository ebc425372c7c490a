"""`SequenceRegressor` and `SequenceClassifier`."""

import dataclasses
from collections.abc import Sequence

import keras
import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.validation import check_is_fitted

from keras_seq._core.types import ArrayLike, PathLike
from keras_seq.estimators._base import columns, targets
from keras_seq.estimators._base.estimator import Members
from keras_seq.estimators.schema import names_of, offsets_of
from keras_seq.estimators.sequences._base import _SequenceEstimator, frame_weights
from keras_seq.estimators.sequences._recordings import Recordings, aligned
from keras_seq.estimators.sequences._task import ENDS_HELD_OUT
from keras_seq.estimators.stream import EstimatorStream

# So many of the first targets are looked at, to tell whether they are text.
_TARGETS_TO_INSPECT = 99


class SequenceRegressor(RegressorMixin, _SequenceEstimator):
    """Gives each frame of a recording one number or several, with nothing to tune.

    Linear filters first measure the system's memory, which sets the window and the warm-up. It then trains LSTMs of two
    widths and, where there is little noise, a `StateSpace`. It stops each on held-out stretches of time, and joins them
    into one model.

    `X` is one recording, `(time, features)` as an array or a table, or a list or `groupby` of them. `y` has the same
    form, with NaN for a target that is missing. `sample_weight` and `groups` have a value for each frame, or for each
    recording.

    Args:
        delay: How many frames ahead the model may look, or `"auto"`, which picks up to 64.
        members: `"auto"`, or a list of `Member`s of your own and of names: `"auto"`, `"narrow"`, `"wide"`, `"long"`,
            which has a longer window, `"state_space"`, and the ridge regressions `"linear"` and `"lags"`.
        validation_fraction: The share that each network holds out.
        max_minutes: Shortens training, and leaves out members, to end in about this time.
        checkpoint_dir: A folder from which the same `fit`, run again, carries on.
        callbacks: Keras callbacks for each member's `fit`.
        random_state: Fixes the model. None takes a seed from NumPy's global generator, without moving it.
        verbose: 0 hides the progress bar.

    Attributes:
        schema_: The `Schema` of the inputs and the targets.
        delay_: The delay in use.
        members_: A DataFrame with each member's `name`, held-out R² (`score`) and root mean squared error (`loss`),
            `weight` and `seconds`.
        held_out_: A dict with those figures for the whole model, and with `how` data was held out.
        recipes_: A DataFrame with each LSTM's width, window and most steps.
        model_: A Keras model with `DelayedLSTM`'s `predict`, `stream` and `export`.

    Example:

    >>> x = np.sin(np.arange(30.0))[:, None]
    >>> SequenceRegressor(members=["narrow"], verbose=0).fit(x, 2 * x).predict([x, x[:7]])[1].shape
    (7, 1)
    """

    def predict(self, X: ArrayLike) -> ArrayLike:
        """Returns the targets of each frame, in the form of `X`, and with as many axes as those of `fit` had."""
        inputs, outputs = self._outputs(X, self._predictions)
        return inputs.like(outputs, names_of(self.schema_.targets))

    def predict_interval(self, X: ArrayLike, coverage: float = 0.9) -> tuple[ArrayLike, ArrayLike]:
        """Returns lower and upper bounds, in the form of `predict`'s result, that hold this share of the targets.

        Each output's interval has one width, from its held-out errors. So it holds for data like the training data.
        A system that never forgets needs whole recordings to be held out, such as `validation_data`.
        """
        margin = self._half_widths(coverage).reshape(self._target_shape_)
        if self.held_out_["how"] == ENDS_HELD_OUT:
            raise ValueError(
                "This system never forgets, so its errors add up, and those at the end of a training recording are "
                "far smaller than those on a new one. For intervals, fit with other whole recordings as "
                "`validation_data`."
            )
        inputs, outputs = self._outputs(X, self._predictions)
        names = names_of(self.schema_.targets)
        low = inputs.like([each - margin for each in outputs], names)
        high = inputs.like([each + margin for each in outputs], names)
        return low, high

    def stream(self) -> EstimatorStream:
        """Returns a stream whose `push(frames)` and `flush()` give, joined, what `predict` does. It can be pickled."""
        check_is_fitted(self)
        return EstimatorStream(self)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> float:
        """Returns R² over the targets of all frames that are not missing, averaged over the outputs."""
        inputs, outputs = self._outputs(X, self._predictions)
        truth = self._target_values("y", aligned("y", y, inputs))
        predicted = np.concatenate(outputs).reshape(truth.shape)
        weights = frame_weights("sample_weight", sample_weight, inputs)
        scores = []
        for true, found in zip(truth.T, predicted.T, strict=True):
            is_known = ~np.isnan(true)
            if is_known.any():
                scores.append(metrics.r2_score(true[is_known], found[is_known], sample_weight=weights[is_known]))
        return float(np.mean(scores))

    def _predictions(self, outputs: np.ndarray) -> np.ndarray:
        values = outputs + offsets_of(self.schema_.targets)
        return values.reshape(len(values), *self._target_shape_)

    def _learn_targets(self, y: Recordings, weights: np.ndarray) -> None:
        _refuse_text("y", y)
        self._target_shape_ = np.shape(y.parts[0])[1:]
        measured = columns.measured_targets(targets.target_names(y.parts[0]), np.concatenate(y.numbers("y")))
        self.schema_ = dataclasses.replace(self.schema_, targets=measured)

    def _targets(self, name: str, y: Recordings, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._target_values(name, y) - offsets_of(self.schema_.targets), weights

    def _target_values(self, name: str, y: Recordings) -> np.ndarray:
        """Returns `(frames, outputs)` targets, with the columns of a table in the order that they had in `fit`."""
        _refuse_text(name, y)
        expected = self.schema_.targets
        # A single target is taken whatever its name.
        to_match = expected if self._target_shape_ else None
        values = np.concatenate(y.numbers(name, to_match), dtype="float64")
        if values.shape[1] != len(expected):
            raise ValueError(f"`{name}` must have as many outputs as the training targets. Received: {values.shape[1]}")
        return values

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class SequenceClassifier(ClassifierMixin, _SequenceEstimator):
    """Gives each frame of a recording a label, with nothing to tune.

    It takes the recordings and the arguments that `SequenceRegressor` does. `y` holds labels of any one type, with None
    or NaN for one that is missing.

    Args:
        class_weight: `"balanced"` makes all classes weigh the same. A dict gives a weight by label.

    Attributes:
        classes_: The sorted labels.
        members_: A DataFrame with each member's `name`, held-out accuracy (`score`), `balanced_accuracy`, `auc` for two
            classes and log `loss`, and its `weight` and `seconds`.
        schema_, held_out_, delay_, recipes_, model_: As in `SequenceRegressor`. The model gives probabilities.

    Example:

    >>> x = np.sin(np.arange(40.0))
    >>> signs = SequenceClassifier(members=["narrow"], verbose=0).fit(x, np.where(x > 0, "up", "down"))
    >>> signs.predict(x[:5]).shape, signs.predict_proba(x[:5]).shape
    ((5,), (5, 2))
    """

    classes_: np.ndarray

    def __init__(
        self,
        delay: int | str = 0,
        *,
        members: Members = "auto",
        class_weight: targets.ClassWeight = None,
        validation_fraction: float = 0.1,
        max_minutes: float | None = None,
        checkpoint_dir: PathLike | None = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 1,
    ) -> None:
        super().__init__(
            delay,
            members=members,
            validation_fraction=validation_fraction,
            max_minutes=max_minutes,
            checkpoint_dir=checkpoint_dir,
            callbacks=callbacks,
            random_state=random_state,
            verbose=verbose,
        )
        self.class_weight = class_weight

    def predict_proba(self, X: ArrayLike) -> ArrayLike:
        """Returns an array of `(time, classes)` probabilities in the order of `classes_`, or one for each recording."""
        inputs, outputs = self._outputs(X, self._probabilities)
        return inputs.joined(outputs)

    def predict(self, X: ArrayLike) -> ArrayLike:
        """Returns the likeliest label of each frame, in the form of `X`."""
        inputs, outputs = self._outputs(X, self._predictions)
        return inputs.like(outputs, None)

    def stream(self, *, probabilities: bool = False) -> EstimatorStream:
        """Returns a stream whose `push(frames)` and `flush()` give, joined, what `predict` does, or `predict_proba`."""
        check_is_fitted(self)
        return EstimatorStream(self, probabilities)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> float:
        """Returns the accuracy over all frames that have a label."""
        inputs, outputs = self._outputs(X, self._predictions)
        labels = targets.as_labels("`y`", _labels(aligned("y", y, inputs)), self.classes_)
        weights = frame_weights("sample_weight", sample_weight, inputs)
        is_known = ~pd.isna(labels)
        is_right = np.concatenate(outputs)[is_known] == labels[is_known]
        return float(np.average(is_right, weights=weights[is_known]))

    def _predictions(self, outputs: np.ndarray) -> np.ndarray:
        return self.classes_[outputs.argmax(axis=1)]

    def _probabilities(self, outputs: np.ndarray) -> np.ndarray:
        return outputs / outputs.sum(axis=1, keepdims=True, dtype="float64")

    def _learn_targets(self, y: Recordings, weights: np.ndarray) -> None:
        labels, is_known = _known_labels("y", y)
        numbers, self.classes_ = targets.class_numbers("`y`", labels)
        self._class_weights_ = targets.class_weights(self.class_weight, self.classes_, numbers, weights[is_known])
        self.schema_ = dataclasses.replace(self.schema_, classes=tuple(self.classes_))

    def _targets(self, name: str, y: Recordings, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        labels, is_known = _known_labels(name, y)
        numbers, _ = targets.class_numbers(f"`{name}`", labels, self.classes_)
        values = np.full((len(is_known), 1), np.nan, "float32")
        values[is_known, 0] = numbers
        factors = np.zeros(len(is_known))
        factors[is_known] = self._class_weights_[numbers]
        return values, weights * factors


def _refuse_text(name: str, y: Recordings) -> None:
    first = y.parts[0]
    is_text_array = np.asarray(first).dtype.kind in "SU"
    if is_text_array or any(isinstance(each, str) for each in np.ravel(first)[:_TARGETS_TO_INSPECT]):
        raise ValueError(f"`{name}` must hold numbers, and holds text. For labels, use SequenceClassifier.")


def _labels(y: Recordings) -> np.ndarray:
    return np.concatenate([column_or_1d(part, warn=True) for part in y.parts])


def _known_labels(name: str, y: Recordings) -> tuple[np.ndarray, np.ndarray]:
    """Returns the labels that are not missing, in their own type, and a mask of their frames."""
    labels = _labels(y)
    is_known = ~pd.isna(labels)
    if not is_known.any():
        raise ValueError(f"`{name}` must hold at least one label. All are missing.")
    if labels.dtype == object:
        return pd.Series(labels[is_known]).infer_objects().to_numpy(), is_known
    return labels[is_known], is_known
