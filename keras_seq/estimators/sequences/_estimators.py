"""`SequenceRegressor` and `SequenceClassifier`."""

import abc
from collections.abc import Callable, Sequence

import keras
import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.validation import check_is_fitted

from keras_seq._core import checks
from keras_seq._core.types import ArrayLike, PathLike
from keras_seq.estimators._base import targets
from keras_seq.estimators._base.estimator import Estimator, Validation
from keras_seq.estimators._base.task import Task
from keras_seq.estimators.sequences._frames import Frames
from keras_seq.estimators.sequences._members import MEMBERS, SequenceTask
from keras_seq.estimators.sequences._recordings import Recordings, aligned, inputs_of
from keras_seq.models.stream import Stream

_MIN_FRAMES = 10
# Up to here, running a recording in NumPy is quicker than compiling the model for it.
_SHORT = 20_000


class _SequenceEstimator(Estimator):
    _MEMBERS = MEMBERS

    def __init__(
        self,
        delay: int | str = 0,
        *,
        members: str | Sequence[str] = "auto",
        validation_fraction: float = 0.1,
        max_minutes: float | None = None,
        checkpoint_dir: PathLike | None = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 1,
    ) -> None:
        self.delay, self.members, self.validation_fraction = delay, members, validation_fraction
        self.max_minutes, self.checkpoint_dir, self.callbacks = max_minutes, checkpoint_dir, callbacks
        self.random_state, self.verbose = random_state, verbose

    @abc.abstractmethod
    def _targets(self, name: str, y: Recordings, weights: np.ndarray, first: bool) -> tuple[np.ndarray, np.ndarray]:
        """`Frames.y`, and the weights with those of the classes. The `first` call is with the training data."""

    def _task(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike, groups: ArrayLike, validation: Validation, seed: int
    ) -> Task:
        if isinstance(self.delay, str):
            checks.choice("delay", self.delay, ["auto"])
        delay = None if self.delay == "auto" else checks.integer("delay", self.delay, 0)
        inputs = inputs_of("X", X)
        self._columns_, self.n_features_in_ = inputs.columns(), inputs.numbers("X")[0].shape[1]
        if self._columns_ and all(isinstance(column, str) for column in self._columns_):
            self.feature_names_in_ = np.array(self._columns_, object)
        frames = self._frames(inputs, y, sample_weight, ("X", "y", "sample_weight"))
        if (count := np.count_nonzero(frames.weights)) < _MIN_FRAMES:
            raise ValueError(
                f"The recording is too short: it must have at least {_MIN_FRAMES} frames with a target, and a good "
                f"model takes hundreds. Received: {count} sample{'' if count == 1 else 's'}"
            )
        if delay and delay >= max(inputs.lengths()):
            raise ValueError(
                f"The recording is too short for delay={delay}. The longest has {max(inputs.lengths())} frames."
            )
        held = None
        if validation is not None:
            names = "validation_data[0]", "validation_data[1]", "validation_data[2]"
            held = self._frames(inputs_of(names[0], validation[0]), validation[1], [*validation, None][2], names)
        if groups is not None:
            groups = targets.group_numbers(np.concatenate(aligned("groups", groups, inputs, True).parts), len(frames))
        classes = len(self.classes_) if is_classifier(self) else None
        task = SequenceTask(frames, held, groups, classes, self.members, delay, self.validation_fraction, seed)
        self.delay_ = task.findings.delay
        networks = [name for name in task.costs if name in task.recipes]
        self.recipes_ = pd.DataFrame([{"name": name, **task.recipes[name]._asdict()} for name in networks])
        return task

    def _inputs(self, name: str, inputs: Recordings) -> list[np.ndarray]:
        arrays = inputs.numbers(name, self._columns_)
        if (features := arrays[0].shape[1]) != self.n_features_in_:
            raise ValueError(
                f"{name} has {features} features, but {type(self).__name__} is expecting {self.n_features_in_} "
                "features as input. Reshape your data to (time, features)."
            )
        return arrays

    def _frames(self, inputs: Recordings, y: ArrayLike, sample_weight: ArrayLike, names: Sequence[str]) -> Frames:
        x = np.concatenate(self._inputs(names[0], inputs), dtype="float32")
        values, weights = self._targets(
            names[1], aligned(names[1], y, inputs), _weights(names[2], sample_weight, inputs), names[1] == "y"
        )
        weights = (weights * ~np.isnan(values).all(axis=1)).astype("float32")
        if not weights.any():
            raise ValueError(f"`{names[1]}` must hold at least one target with a weight. All are missing.")
        return Frames(x, values, weights, np.unique(np.cumsum([0, *inputs.lengths()])))

    def _outputs(self, X: ArrayLike) -> tuple[Recordings, list[np.ndarray]]:
        check_is_fitted(self)
        inputs, stream = inputs_of("X", X), self.model_.stream()
        outputs = [
            np.concatenate([stream.push(x), stream.flush()]) if len(x) <= _SHORT else self.model_.predict(x)
            for x in self._inputs("X", inputs)
        ]
        return inputs, [each.astype("float64") for each in outputs]

    def _stream(self, finish: Callable[[np.ndarray], np.ndarray]) -> "EstimatorStream":
        check_is_fitted(self)
        return EstimatorStream(self.model_.stream(), self._columns_, finish)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags


def _weights(name: str, sample_weight: ArrayLike, inputs: Recordings) -> np.ndarray:
    given = None if sample_weight is None else np.concatenate(aligned(name, sample_weight, inputs, True).parts)
    return targets.row_weights(f"`{name}`", given, sum(inputs.lengths()))


class EstimatorStream:
    """Predicts one recording as it arrives. The results of `push` and `flush`, joined, are those for the whole."""

    def __init__(
        self, stream: Stream, columns: list[object] | None, finish: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        self._inner, self._columns, self._finish = stream, columns, finish

    def push(self, frames: ArrayLike) -> np.ndarray:
        """Takes some frames, or one, and returns the results that are now known. They lag by the delay."""
        if isinstance(frames, pd.DataFrame):
            (frames,) = Recordings([frames], "one").numbers("frames", self._columns)
        return self._finish(self._inner.push(frames).astype("float64"))

    def flush(self) -> np.ndarray:
        """Returns the results that remain, and readies the stream for another recording."""
        return self._finish(self._inner.flush().astype("float64"))


class SequenceRegressor(RegressorMixin, _SequenceEstimator):
    """Gives each frame of a recording one number or several, with nothing to tune.

    Linear filters first measure the system's memory, which sets the window and the warm-up. It then trains LSTMs of two
    widths, stops each on held-out stretches of time, and joins them into one `DelayedLSTM`.

    `X` is one recording, `(time, features)` as an array or DataFrame, or a list or `groupby` of them. `y` has the same
    form, with NaN for a target that is missing. `sample_weight` and `groups` have a value for each frame, or for each
    recording.

    Args:
        delay: How many frames ahead the model may look, or `"auto"`, which picks up to 64.
        members: `"auto"`, or a list from `"narrow"`, `"wide"`, `"long"`, which has a longer window, and `"linear"`, a
            ridge regression.
        validation_fraction: The share that each network holds out.
        max_minutes: Shortens training, and leaves out members, to end in about this time.
        checkpoint_dir: A folder from which the same `fit`, run again, carries on.
        callbacks: Keras callbacks for each member's `fit`.
        random_state: Fixes the model. None takes a seed from NumPy's global generator, without moving it.
        verbose: 0 hides the progress bar.

    Attributes:
        delay_: The delay in use.
        members_: A DataFrame with each member's `name`, held-out R² (`score`) and root mean squared error (`loss`),
            `weight` and `seconds`.
        recipes_: A DataFrame with each network's width, window and most steps.
        model_: A `DelayedLSTM`.

    Example:

    >>> x = np.sin(np.arange(30.0))[:, None]
    >>> SequenceRegressor(members=["narrow"], verbose=0).fit(x, 2 * x).predict([x, x[:7]])[1].shape
    (7, 1)
    """

    def predict(self, X: ArrayLike) -> ArrayLike:
        """The targets of each frame, in the form of `X`, and with as many axes as those of `fit` had."""
        inputs, outputs = self._outputs(X)
        return inputs.like([self._shaped(each) for each in outputs], self._target_names_)

    def stream(self) -> EstimatorStream:
        """An object whose `push(frames)` and `flush()` return, joined, what `predict` does."""
        return self._stream(self._shaped)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> float:
        """R² over the targets of all frames that are not missing, averaged over the outputs."""
        inputs, outputs = self._outputs(X)
        truth, weights = self._targets(
            "y", aligned("y", y, inputs), _weights("sample_weight", sample_weight, inputs), False
        )
        columns = zip(truth.T, np.concatenate(outputs).T, ~np.isnan(truth.T), strict=True)
        scores = [
            metrics.r2_score(t[known], p[known], sample_weight=weights[known]) for t, p, known in columns if known.any()
        ]
        return float(np.mean(scores))

    def _shaped(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.reshape(len(outputs), *self._target_shape_)

    def _targets(self, name: str, y: Recordings, weights: np.ndarray, first: bool) -> tuple[np.ndarray, np.ndarray]:
        if first:
            own = getattr(y.parts[0], "name", None)
            self._target_shape_, self._target_names_ = (
                np.shape(y.parts[0])[1:],
                y.columns() or (None if own is None else [own]),
            )
        if np.asarray(y.parts[0]).dtype.kind in "SU" or any(
            isinstance(each, str) for each in np.ravel(y.parts[0])[:99]
        ):
            raise ValueError(f"`{name}` must hold numbers, and holds text. For labels, use SequenceClassifier.")
        values = np.concatenate(y.numbers(name, self._target_names_ if self._target_shape_ else None), dtype="float64")
        if values.shape[1] != np.prod(self._target_shape_):
            raise ValueError(f"`{name}` must have as many outputs as the training targets. Received: {values.shape[1]}")
        return values, weights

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
        members_: A DataFrame with each member's `name`, held-out accuracy (`score`) and log `loss`, `weight` and
            `seconds`.
        delay_, recipes_: As in `SequenceRegressor`.
        model_: A `DelayedLSTM` that gives probabilities.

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
        members: str | Sequence[str] = "auto",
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
        """`(time, classes)` probabilities in the order of `classes_`, in the form of `X`."""
        inputs, outputs = self._outputs(X)
        return inputs.like([_normalised(each) for each in outputs], self.classes_.tolist())

    def predict(self, X: ArrayLike) -> ArrayLike:
        """The likeliest label of each frame, in the form of `X`."""
        inputs, outputs = self._outputs(X)
        return inputs.like([self._likeliest(each) for each in outputs], None)

    def stream(self, *, probabilities: bool = False) -> EstimatorStream:
        """An object whose `push(frames)` and `flush()` return, joined, what `predict` does, or `predict_proba`."""
        return self._stream(_normalised if probabilities else self._likeliest)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> float:
        """The accuracy over all frames that have a label."""
        inputs, outputs = self._outputs(X)
        labels, weights = _labels(aligned("y", y, inputs)), _weights("sample_weight", sample_weight, inputs)
        known = ~pd.isna(labels)
        return float(
            np.average(self._likeliest(np.concatenate(outputs))[known] == labels[known], weights=weights[known])
        )

    def _likeliest(self, probabilities: np.ndarray) -> np.ndarray:
        return self.classes_[probabilities.argmax(axis=1)]

    def _targets(self, name: str, y: Recordings, weights: np.ndarray, first: bool) -> tuple[np.ndarray, np.ndarray]:
        labels = _labels(y)
        known = ~pd.isna(labels)
        if not known.any():
            raise ValueError(f"`{name}` must hold at least one label. All are missing.")
        present = pd.Series(labels[known]).infer_objects().to_numpy() if labels.dtype == object else labels[known]
        numbers, self.classes_ = targets.class_numbers(f"`{name}`", present, None if first else self.classes_)
        if first:
            self._class_weights_ = targets.class_weights(self.class_weight, self.classes_, numbers, weights[known])
        values, factors = np.full((len(labels), 1), np.nan, "float32"), np.zeros(len(labels))
        values[known, 0], factors[known] = numbers, self._class_weights_[numbers]
        return values, weights * factors


def _labels(y: Recordings) -> np.ndarray:
    return np.concatenate([column_or_1d(part, warn=True) for part in y.parts])


def _normalised(probabilities: np.ndarray) -> np.ndarray:
    return probabilities / probabilities.sum(axis=1, keepdims=True)
