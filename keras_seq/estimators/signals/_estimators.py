"""`SignalClassifier` and `SignalRegressor`."""

import abc
from collections.abc import Sequence

import keras
import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from keras_seq._core import checks
from keras_seq._core.signals import as_signals, lengths_of, warn_if_channels_first
from keras_seq._core.types import ArrayLike, PathLike
from keras_seq.estimators._base import targets, training
from keras_seq.estimators._base.estimator import Estimator, Validation
from keras_seq.estimators._base.task import Task
from keras_seq.estimators.signals._examples import Examples
from keras_seq.estimators.signals._members import COSTS, SignalTask, batch_sizes


class _SignalEstimator(Estimator):
    _MEMBERS = tuple(COSTS)

    def __init__(
        self,
        members: str | Sequence[str] = "auto",
        *,
        data_format: str | None = None,
        validation_fraction: float = 0.1,
        max_minutes: float | None = None,
        checkpoint_dir: PathLike | None = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 1,
    ) -> None:
        self.members, self.data_format, self.validation_fraction = members, data_format, validation_fraction
        self.max_minutes, self.checkpoint_dir, self.callbacks = max_minutes, checkpoint_dir, callbacks
        self.random_state, self.verbose = random_state, verbose

    @abc.abstractmethod
    def _targets(self, name: str, y: ArrayLike, weights: np.ndarray, first: bool) -> tuple[np.ndarray, np.ndarray]:
        """`Examples.y`, and the weights with those of the classes. The `first` call is with the training data."""

    def _task(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike, groups: ArrayLike, validation: Validation, seed: int
    ) -> Task:
        checks.choice("data_format", self.data_format, [None, "channels_last", "channels_first"])
        self._channels_first_ = self.data_format == "channels_first"
        x = as_signals("X", X, self._channels_first_)
        if self.data_format is None:
            remedy = 'Pass data_format="channels_first" if they are, and "channels_last" if not.'
            warn_if_channels_first(x.shape[1], x.shape[2], remedy, stacklevel=3)
        lengths = lengths_of(x)
        if not lengths.any():
            raise ValueError("`X` must hold at least one number. It is all NaN.")
        if hasattr(X, "columns"):
            validate_data(self, X, skip_check_array=True)
        self.n_features_in_ = x.shape[1]
        self._channels_, self._lengths_ = x.shape[2], (int(lengths[lengths > 0].min()), int(lengths.max()))

        weights = targets.row_weights("`sample_weight`", sample_weight, len(x))
        labelled = self._targets("`y`", y, weights, first=True)
        rows, numbers = np.arange(len(x)), targets.group_numbers(groups, len(x))
        examples = Examples(x[:, : lengths.max()], rows, *labelled, numbers).distinct()
        if len(examples) < 2:
            raise ValueError("`X` must hold two different examples or more. Received: 1 sample, or copies of it")
        held = None if validation is None else self._validation(*validation)
        classes = len(self.classes_) if is_classifier(self) else None
        return SignalTask(examples, held, classes, self.members, self.validation_fraction, self._channels_first_, seed)

    def _validation(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> Examples:
        x = self._signals("validation_data[0]", X)
        weights = targets.row_weights("`validation_data[2]`", sample_weight, len(x))
        return Examples(x, np.arange(len(x)), *self._targets("`validation_data[1]`", y, weights, False)).distinct()

    def _signals(self, name: str, X: ArrayLike) -> np.ndarray:
        """New signals, padded to a multiple of the training length, since each length is compiled anew."""
        x = as_signals(name, X, self._channels_first_)
        (shortest, longest), length = self._lengths_, max(1, lengths_of(x).max())
        # In a table of equal signals, another width most likely comes from a label left in, or a column lost.
        is_table = getattr(X, "ndim", 0) == 2 and self._channels_ == 1
        if hasattr(X, "columns") and hasattr(self, "feature_names_in_"):
            validate_data(self, X, reset=False, skip_check_array=True)
        elif is_table and shortest == longest and longest not in (length, x.shape[1]):
            raise ValueError(
                f"{name} has {x.shape[1]} features, but {type(self).__name__} is expecting {longest} features as "
                f"input, the length of every training signal. If the length is meant to differ, pass a list of signals."
            )
        if x.shape[2] != self._channels_:
            axes = f"{self._channels_}, time" if self._channels_first_ else f"time, {self._channels_}"
            raise ValueError(
                f"`{name}` must be (examples, {axes}), like the training signals. Received: {len(x)} signals of "
                f"{x.shape[1]} steps and {x.shape[2]} channels"
            )
        x, spare = x[:, :length], -length % longest
        return np.pad(x, [(0, 0), (0, spare), (0, 0)], constant_values=np.nan) if spare else x

    def _outputs(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        x = self._signals("X", X)
        sizes = batch_sizes(x.shape[1])
        x = x.swapaxes(1, 2) if self._channels_first_ else x
        return training.predict(self.model_.predict_on_batch, x, *sizes).astype("float64")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags


class SignalClassifier(ClassifierMixin, _SignalEstimator):
    """Gives each signal a label, with nothing to tune.

    It puts a ridge head on each of three banks of fixed features, and from 1,000 signals on it trains a `Conv1DLSTM` as
    well. Their logits are calibrated and weighed on signals that they did not train on.

    `X` is `(examples, time)`, `(examples, time, channels)` or a list of unequal signals, with NaN for gaps and padding.
    `y` holds labels of any one type.

    Args:
        members: `"auto"`, or a list from `"kernels"`, `"differences"`, `"quantiles"`, `"linear_quantiles"` and
            `"network"`.
        class_weight: `"balanced"` makes all classes weigh the same. A dict gives a weight by label.
        data_format: `"channels_last"` or `"channels_first"`. None is the former, with a warning if the shape looks like
            the latter.
        validation_fraction: The share that is held out, up to 4,096 signals. With no network and no more signals than
            that, each is left out in turn instead.
        max_minutes: Shortens training, and leaves out members, to end in about this time.
        checkpoint_dir: A folder from which the same `fit`, run again, carries on.
        callbacks: Keras callbacks for the network's `fit`.
        random_state: Fixes the model. None takes a seed from NumPy's global generator, without moving it.
        verbose: 0 hides the progress bar.

    Attributes:
        classes_: The sorted labels.
        members_: A DataFrame with each member's `name`, held-out accuracy (`score`) and log `loss`, `weight` and
            `seconds`.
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
        members: str | Sequence[str] = "auto",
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

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """`(examples, classes)` probabilities, in the order of `classes_`."""
        probabilities = self._outputs(X)
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The likeliest label of each signal."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _targets(self, name: str, y: ArrayLike, weights: np.ndarray, first: bool) -> tuple[np.ndarray, np.ndarray]:
        numbers, self.classes_ = targets.class_numbers(name, y, None if first else self.classes_)
        targets.check_length(name, numbers, len(weights))
        if first:
            self._class_weights_ = targets.class_weights(self.class_weight, self.classes_, numbers, weights)
        return numbers, weights * self._class_weights_[numbers]


class SignalRegressor(RegressorMixin, _SignalEstimator):
    """Gives each signal one number or several, with nothing to tune.

    It takes the signals and the arguments that `SignalClassifier` does, apart from `class_weight`. `y` is `(examples,)`
    or `(examples, outputs)`. It has one more member by default, `"linear_quantiles"`, which can follow a target beyond
    the range that it was trained on.

    Attributes:
        members_: A DataFrame with each member's `name`, held-out R² (`score`) and root mean squared error (`loss`),
            `weight` and `seconds`.
        model_: A `keras.Model` from raw signals to `(batch, outputs)`.

    Example:

    >>> levels = np.linspace(1, 2, 20)
    >>> x = levels[:, None] * np.sin(np.arange(40))
    >>> SignalRegressor(["linear_quantiles"], verbose=0).fit(x, levels).score(x, levels) > 0.99
    True
    """

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The targets of each signal, with as many axes as `y` had."""
        return self._outputs(X).reshape(-1, *self._target_shape_)

    def _targets(self, name: str, y: ArrayLike, weights: np.ndarray, first: bool) -> tuple[np.ndarray, np.ndarray]:
        values = targets.numeric_targets(name, y)
        targets.check_length(name, values, len(weights))
        if first:
            self._target_shape_ = values.shape[1:]
        elif values[0].size != np.prod(self._target_shape_):
            raise ValueError(f"{name} must have as many outputs as `y`. Received: shape {values.shape}")
        return values.reshape(len(values), -1), weights

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
