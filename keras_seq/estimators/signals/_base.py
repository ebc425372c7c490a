"""What the two estimators for signals share."""

import abc
import contextlib
import weakref
from collections.abc import Hashable, Sequence
from typing import Self

import keras
import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from keras_seq._core import checks
from keras_seq._core.dataframes import as_pandas, groups_in
from keras_seq._core.signals import lengths_of, looks_channels_first
from keras_seq._core.types import ArrayLike, Nest, PathLike
from keras_seq.estimators._base import columns, holdout, report, targets, training
from keras_seq.estimators._base.estimator import Estimator, Given, Members, Validation
from keras_seq.estimators._base.run import Run
from keras_seq.estimators.schema import Column, Schema, offsets_of, warn_of_surprises
from keras_seq.estimators.signals import _inputs, _static
from keras_seq.estimators.signals._examples import Examples
from keras_seq.estimators.signals._inputs import GivenSignals
from keras_seq.estimators.signals._members import MEMBERS
from keras_seq.estimators.signals._task import FEW, SignalTask, batch_sizes

# A channel that is constant within this share of the signals is a note about them, and no measurement.
_STEADY_SHARE = 0.5
# For each fitted model, the one behind `transform`. It is compiled once, and leaves the estimator as it is.
_FEATURIZERS: weakref.WeakKeyDictionary[keras.Model, keras.Model] = weakref.WeakKeyDictionary()


class _SignalEstimator(TransformerMixin, Estimator):
    """Reads signals for `fit`, and runs the model on new ones. A subclass handles the targets."""

    _MEMBERS = MEMBERS
    _VALIDATION_PARTS = ("X", "y", "sample_weight", "static")

    def __init__(
        self,
        members: Members = "auto",
        *,
        data_format: str | None = None,
        validation_fraction: float = 0.1,
        max_minutes: float | None = None,
        checkpoint_dir: PathLike | None = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 1,
    ) -> None:
        self.members = members
        self.data_format = data_format
        self.validation_fraction = validation_fraction
        self.max_minutes = max_minutes
        self.checkpoint_dir = checkpoint_dir
        self.callbacks = callbacks
        self.random_state = random_state
        self.verbose = verbose

    @abc.abstractmethod
    def _learn_targets(self, y: ArrayLike, weights: np.ndarray) -> None:
        """Adds the classes or the targets to `schema_`."""

    @abc.abstractmethod
    def _targets(self, name: str, y: ArrayLike, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the values for `Examples.y`, and the weights multiplied by those of the classes."""

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike = None,
        groups: ArrayLike = None,
        validation_data: Validation = None,
        *,
        static: ArrayLike = None,
    ) -> Self:
        """Trains the members, and sets `model_`, `schema_`, `members_` and `held_out_`.

        Args:
            X, y: The signals, and the label or the targets of each.
            sample_weight: How much each signal counts.
            groups: Each signal's subject, machine or the like. Whole groups are then held out. Windows that were cut
                with `by` bring their own.
            validation_data: `(X, y)`, or up to `(X, y, sample_weight, static)`, to stop and weigh the members on, in
                place of an inner split. Nothing trains on it.
            static: A table of numbers or text with a row for each signal: what is known of it as a whole, such as the
                time since the last heartbeat. Every later call then needs it too.
        """
        return self._fit(Given(X, y, sample_weight, static, groups), validation_data)

    def transform(self, X: ArrayLike, static: ArrayLike = None) -> np.ndarray:
        """Returns the `(examples, features)` that the heads of the members see. A network gives its scores."""
        x = self._model_inputs(X, static)
        if self.model_ not in _FEATURIZERS:
            members = [layer for layer in self._centred_model().layers if isinstance(layer, keras.Model)]
            _FEATURIZERS[self.model_] = _featurizer(members)
        x[0] = x[0][..., self.schema_.used]
        featurizer = _FEATURIZERS[self.model_]
        return training.predict(featurizer.predict_on_batch, _nest(x), *batch_sizes(x[0].shape[1]))

    def fit_transform(self, X: ArrayLike, y: ArrayLike = None, **fit_params: ArrayLike) -> np.ndarray:
        """Calls `fit`, and then `transform` on the same signals."""
        return self.fit(X, y, **fit_params).transform(X, fit_params.get("static"))

    def _task(self, training: Given, validation: Given | None, run: Run, cleanup: contextlib.ExitStack) -> SignalTask:
        signals = self._learn_inputs(training)
        groups = self._groups(signals, training.groups)
        y = _inputs.by_key("y", training.y, signals.keys)
        sample_weight = _inputs.by_key("sample_weight", training.sample_weight, signals.keys)
        self._learn_targets(y, targets.row_weights("`sample_weight`", sample_weight, len(signals.values)))
        _, longest = self._lengths_
        examples = self._examples(training, signals, signals.values[:, :longest]).distinct(groups)
        if len(examples) < 2:
            raise ValueError("`X` must hold two different examples or more. Received: 1 sample, or copies of it")
        self._warn_of_giveaways(examples)
        held = None
        if validation is not None:
            signals_held = self._read(validation.name("X"), validation.X)
            held = self._examples(validation, signals_held, self._padded(signals_held.values)).distinct()
        split = self._split(examples, groups, signals, np.random.default_rng(run.seed))
        return SignalTask(examples, split, held, self.schema_, self._channels_first_, run.clock.limit_seconds)

    def _learn_inputs(self, training: Given) -> GivenSignals:
        """Reads the training signals, and starts `schema_`."""
        checks.choice("data_format", self.data_format, [None, "channels_last", "channels_first"])
        self._channels_first_ = self.data_format == "channels_first"
        X = training.X
        dropped: tuple[Column, ...] = ()
        if _inputs.is_wide_table(X):
            X, dropped = _inputs.without_saved_index(X)
            self.feature_names_in_ = np.array(X.columns, object)
        signals = _inputs.read_signals("X", X, self._channels_first_, None)
        _, time, channels = signals.values.shape
        layout_is_unstated = self.data_format is None and signals.names is None
        if layout_is_unstated and looks_channels_first(time, channels):
            raise ValueError(
                f"The signals have {time} steps and {channels} channels, so they may be channels-first, as (examples, "
                'channels, time). Pass data_format="channels_first" if they are, and "channels_last" if not.'
            )
        lengths = lengths_of(signals.values)
        if not lengths.any():
            raise ValueError("`X` must hold at least one number. It is all NaN.")
        self.n_features_in_ = time
        self._lengths_ = int(lengths[lengths > 0].min()), int(lengths.max())
        if signals.origin is not None:
            dropped = tuple(Column(name, left_out=reason) for name, reason in signals.origin.left_out.items())
        is_real = np.arange(time) < lengths[:, None]
        measured = columns.measured(signals.names, signals.values, is_real)
        static: tuple[Column, ...] = ()
        if training.static is not None:
            static = _static.measure_static(training.static)
        self.schema_ = Schema(measured, dropped, signals.step, static=static)
        return signals

    def _groups(self, signals: GivenSignals, groups: ArrayLike) -> np.ndarray | None:
        """Numbers the user's groups, or else those that windows bring from their log."""
        if groups is None and signals.origin is not None:
            groups = signals.origin.groups
        return targets.group_numbers(_inputs.by_key("groups", groups, signals.keys), len(signals.values))

    def _examples(self, given: Given, signals: GivenSignals, values: np.ndarray) -> Examples:
        """Joins the signals' `values` with their checked targets, weights and static facts."""
        y = _inputs.by_key(given.name("y"), given.y, signals.keys)
        sample_weight = _inputs.by_key(given.name("sample_weight"), given.sample_weight, signals.keys)
        static = _inputs.by_key(given.name("static"), given.static, signals.keys)
        weights = targets.row_weights(f"`{given.name('sample_weight')}`", sample_weight, len(values))
        x = columns.centred(values, self.schema_.columns)
        if len(self.schema_.used) < x.shape[2]:
            x = x[..., self.schema_.used]
        y, weights = self._targets(f"`{given.name('y')}`", y, weights)
        facts = self._static_values(given.name("static"), static, len(x))
        return Examples(x, np.arange(len(x)), y, weights, facts)

    def _split(
        self, examples: Examples, groups: np.ndarray | None, signals: GivenSignals, rng: np.random.Generator
    ) -> holdout.Split:
        """Splits the examples in the order in which they came."""
        order = np.argsort(examples.rows)
        rows = examples.rows[order]
        labels = np.zeros(len(rows), "int64")
        if self.schema_.classes:
            labels = examples.y[order]
        windows = None
        origin = signals.origin
        if origin is not None:
            # The recordings are laid on one line, far enough apart that their windows do not overlap.
            before = pd.factorize(origin.recordings)[0] * origin.ends.max()
            windows = holdout.Spans((before + origin.starts)[rows], (before + origin.ends)[rows])
        fraction = self.validation_fraction
        if groups is None:
            fraction = min(fraction, FEW / len(rows))
        else:
            groups = groups[rows]
        split = holdout.split_signals(labels, groups, windows, fraction, rng)
        return split.taken(np.argsort(order))

    def _warn_of_giveaways(self, examples: Examples) -> None:
        sample = examples[:FEW]
        candidates = [*self._steady_channels(sample), *self._static_columns(sample)]
        report.warn_of_giveaways(candidates, sample.y)

    def _steady_channels(self, sample: Examples) -> list[tuple[Hashable, np.ndarray]]:
        """Returns the channels that are constant within most signals, each with its level in every signal."""
        names = [self.schema_.title(place) for place in self.schema_.used]
        if len(names) < 2:
            return []
        found = []
        for channel, name in enumerate(names):
            values = sample.source[sample.rows, :, channel]
            is_steady = np.fmin.reduce(values, axis=1) == np.fmax.reduce(values, axis=1)
            if is_steady.mean() > _STEADY_SHARE:
                levels = np.ma.median(np.ma.masked_invalid(values), axis=1)
                found.append((name, levels.filled(np.nan)))
        return found

    def _static_columns(self, sample: Examples) -> list[tuple[Hashable, np.ndarray]]:
        """Returns each static fact, with its value or the number of its category in every signal."""
        if sample.static is None:
            return []
        widths = _static.static_widths(self.schema_.static)
        owners = np.repeat(np.arange(len(widths)), widths)
        found = []
        for place, column in enumerate(self.schema_.static):
            own = sample.static[:, owners == place]
            values = own.argmax(axis=1) if column.categories else own[:, 0]
            found.append((column.name or place, values))
        return found

    def _read(self, name: str, X: ArrayLike) -> GivenSignals:
        """Reads new signals with the schema's channels, and warns if they look unlike the training data."""
        X = as_pandas(X)
        if _inputs.is_wide_table(X) and hasattr(self, "feature_names_in_"):
            X = columns.table_values(name, X, [Column(step) for step in self.feature_names_in_])
        signals = _inputs.read_signals(name, X, self._channels_first_, self.schema_)
        self._check_shape(name, X, signals)
        stride = 1 + len(signals.values) // FEW
        sample = signals.values[::stride]
        warn_of_surprises(name, self.schema_.columns, sample[_inputs.real_steps(sample)])
        return signals

    def _check_shape(self, name: str, X: ArrayLike, signals: GivenSignals) -> None:
        count, time, channels = signals.values.shape
        shortest, longest = self._lengths_
        expected = len(self.schema_.columns)
        # In a table of equal signals, another width most likely comes from a label left in, or a column lost.
        is_table = getattr(X, "ndim", 0) == 2 and expected == 1 and signals.names is None
        if is_table and shortest == longest and longest not in (time, lengths_of(signals.values).max()):
            raise ValueError(
                f"{name} has {time} features, but {type(self).__name__} is expecting {longest} features as "
                f"input, the length of every training signal. If the length is meant to differ, pass a list of signals."
            )
        if channels != expected:
            axes = f"{expected}, time" if self._channels_first_ else f"time, {expected}"
            raise ValueError(
                f"`{name}` must be (examples, {axes}), like the training signals. Received: {count} signals of "
                f"{time} steps and {channels} channels"
            )

    def _padded(self, values: np.ndarray) -> np.ndarray:
        """Pads the signals to a multiple of the training length, since each length is compiled anew."""
        length = max(1, lengths_of(values).max())
        _, longest = self._lengths_
        spare = -length % longest
        if not spare:
            return values[:, :length]
        return np.pad(values[:, :length], [(0, 0), (0, spare), (0, 0)], constant_values=np.nan)

    def _static_values(self, name: str, static: ArrayLike, rows: int) -> np.ndarray | None:
        """Returns the static facts as numbers. They must be given if and only if `fit` had them."""
        if static is None and self.schema_.static:
            raise ValueError(f"`fit` was given `static`, so `{name}` must have those facts for these signals too.")
        if static is None:
            return None
        if not self.schema_.static:
            raise ValueError(f"`{name}` was given, but `fit` had no `static`.")
        return _static.static_values(name, static, self.schema_.static, rows)

    def _model_inputs(self, X: ArrayLike, static: ArrayLike) -> list[np.ndarray]:
        """Returns the centred signals with their channels last, and then any static facts."""
        check_is_fitted(self)
        signals = self._read("X", X)
        x = columns.centred(self._padded(signals.values), self.schema_.columns)
        facts = self._static_values("static", _inputs.by_key("static", static, signals.keys), len(x))
        if facts is None:
            return [x]
        return [x, facts]

    def _outputs(self, X: ArrayLike, static: ArrayLike) -> np.ndarray:
        """Returns the model's probabilities or centred targets, in float64."""
        x = self._model_inputs(X, static)
        sizes = batch_sizes(x[0].shape[1])
        if self._channels_first_:
            x[0] = x[0].swapaxes(1, 2)
        return training.predict(self._centred_model().predict_on_batch, _nest(x), *sizes).astype("float64")

    def _aligned(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike) -> tuple[ArrayLike, ArrayLike]:
        """Returns `y` and `sample_weight` in the order of the signals."""
        groups = groups_in(X)
        keys = None if groups is None else list(groups)
        y = _inputs.by_key("y", as_pandas(y), keys)
        sample_weight = _inputs.by_key("sample_weight", sample_weight, keys)
        return y, sample_weight

    def _offsets(self) -> tuple[list[np.ndarray], np.ndarray]:
        channels = offsets_of(self.schema_.columns)
        if self._channels_first_:
            channels = channels[:, None]
        inputs = [channels]
        if self.schema_.static:
            inputs.append(_static.static_offsets(self.schema_.static))
        return inputs, offsets_of(self.schema_.targets)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _nest(inputs: list[np.ndarray]) -> Nest:
    """Returns a single input on its own and several in a list, as a Keras model takes them."""
    return inputs[0] if len(inputs) == 1 else inputs


def _featurizer(members: list[keras.Model]) -> keras.Model:
    """Returns a model that concatenates what goes into each member's head."""
    inputs = _nest([keras.Input(each.shape[1:]) for each in members[0].inputs])
    features = []
    for member in members:
        last = member.layers[-1]
        before_head = member.outputs[0]
        if isinstance(last, keras.layers.Dense):
            before_head = last.input
        features.append(keras.Model(_nest(member.inputs), before_head)(inputs))
    return keras.Model(inputs, keras.ops.concatenate(features, axis=1))
