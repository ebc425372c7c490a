"""What the two estimators for recordings share."""

import abc
import contextlib
from collections.abc import Callable, Sequence

import keras
import numpy as np
import pandas as pd
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from keras_seq._core import checks
from keras_seq._core.resampling import step_ratio, stretched
from keras_seq._core.types import ArrayLike, PathLike
from keras_seq.estimators._base import columns, report, targets, training
from keras_seq.estimators._base.estimator import Estimator, Given, Members
from keras_seq.estimators._base.run import Run
from keras_seq.estimators.schema import Schema, warn_of_surprises
from keras_seq.estimators.sequences._frames import Frames
from keras_seq.estimators.sequences._members import MEMBERS, Lstm
from keras_seq.estimators.sequences._recordings import Recordings, aligned, as_table, inputs_of
from keras_seq.estimators.sequences._task import SequenceTask

_MIN_FRAMES = 10
# Up to here, running a recording in NumPy is quicker than compiling the model for it.
_SHORT = 20_000
# A long recording's outputs are reduced, to labels say, this many frames at a time.
_PIECE = 16_384
_FRAMES_TO_COMPARE = 1 << 18


class _SequenceEstimator(Estimator):
    """Reads recordings for `fit`, and runs the model on new ones. A subclass handles the targets."""

    _MEMBERS = MEMBERS

    def __init__(
        self,
        delay: int | str = 0,
        *,
        members: Members = "auto",
        validation_fraction: float = 0.1,
        max_minutes: float | None = None,
        checkpoint_dir: PathLike | None = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 1,
    ) -> None:
        self.delay = delay
        self.members = members
        self.validation_fraction = validation_fraction
        self.max_minutes = max_minutes
        self.checkpoint_dir = checkpoint_dir
        self.callbacks = callbacks
        self.random_state = random_state
        self.verbose = verbose

    @abc.abstractmethod
    def _learn_targets(self, y: Recordings, weights: np.ndarray) -> None:
        """Adds the classes or the targets to `schema_`."""

    @abc.abstractmethod
    def _targets(self, name: str, y: Recordings, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the values for `Frames.y`, and the weights multiplied by those of the classes."""

    @abc.abstractmethod
    def _predictions(self, outputs: np.ndarray) -> np.ndarray:
        """Converts the model's `(frames, outputs)` to what `predict` returns."""

    def _task(self, training: Given, validation: Given | None, run: Run, cleanup: contextlib.ExitStack) -> SequenceTask:
        if isinstance(self.delay, str):
            checks.choice("delay", self.delay, ["auto"])
        delay = None if self.delay == "auto" else checks.integer("delay", self.delay, 0)
        inputs = inputs_of("X", training.X)
        x = self._learn_inputs(inputs)
        y = aligned("y", training.y, inputs)
        self._learn_targets(y, frame_weights("sample_weight", training.sample_weight, inputs))
        frames = self._frames(training, inputs, x)
        _check_length(frames, delay)
        self._warn_of_giveaways(frames)
        held = None
        if validation is not None:
            held_inputs = inputs_of(validation.name("X"), validation.X)
            held_x = np.concatenate(self._values(validation.name("X"), held_inputs))
            held = self._frames(validation, held_inputs, held_x)
        groups = None
        if training.groups is not None:
            by_frame = np.concatenate(aligned("groups", training.groups, inputs, may_be_whole=True).parts)
            groups = targets.group_numbers(by_frame, len(frames))

        task = SequenceTask(frames, held, groups, self.schema_, delay, self.validation_fraction, run.seed)
        self.delay_ = task.delay
        self.recipes_ = self._recipes(task)
        return task

    def _recipes(self, task: SequenceTask) -> pd.DataFrame:
        """Returns a table with the recipe of each LSTM among the members."""
        rows = []
        for member in self._chosen_members(task).values():
            if isinstance(member, Lstm):
                rows.append({"name": member.name, **member.recipe(task.traits)._asdict()})
        return pd.DataFrame(rows)

    def _learn_inputs(self, inputs: Recordings) -> np.ndarray:
        """Starts `schema_`, and returns the raw frames of all recordings."""
        x = np.concatenate(inputs.numbers("X"))
        names = inputs.names()
        step = next(filter(None, inputs.steps()), None)
        self.schema_ = Schema(columns.measured_frames(names, x), step=step)
        self.n_features_in_ = x.shape[1]
        if names and all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, object)
        return x

    def _frames(self, given: Given, inputs: Recordings, x: np.ndarray) -> Frames:
        """Checks the targets and weights that belong to the raw frames `x`, and joins them all into `Frames`."""
        for step in inputs.steps():
            if step_ratio(step, self.schema_.step) != 1:
                raise ValueError(
                    f"The recordings that `fit` takes must have one time step, but there are {self.schema_.step} and "
                    f"{step}. Make them all with `recordings_from_table` and the same `step`."
                )
        weights = frame_weights(given.name("sample_weight"), given.sample_weight, inputs)
        y_parts = aligned(given.name("y"), given.y, inputs)
        y, weights = self._targets(given.name("y"), y_parts, weights)
        has_target = ~np.isnan(y).all(axis=1)
        weights = (weights * has_target).astype("float32")
        if not weights.any():
            raise ValueError(f"`{given.name('y')}` must hold at least one target with a weight. All are missing.")
        # An empty recording would repeat an edge.
        edges = np.unique(np.cumsum([0, *inputs.lengths()]))
        return Frames(columns.centred(x, self.schema_.columns), y, weights, edges)

    def _warn_of_giveaways(self, frames: Frames) -> None:
        if self.schema_.names is None or len(self.schema_.used) < 2:
            return
        rows = np.flatnonzero(frames.weights)
        rows = rows[report.sample_of(len(rows))]
        truth = frames.y[rows]
        if self.schema_.classes:
            truth = truth[:, 0].astype("int64")
        named_columns = [(self.schema_.title(i), frames.x[rows, i]) for i in self.schema_.used]
        report.warn_of_giveaways(named_columns, truth)

    def _values(self, name: str, inputs: Recordings) -> list[np.ndarray]:
        """Returns new recordings' raw values in the schema's order, and warns if they look unlike the old."""
        arrays = inputs.numbers(name, self.schema_.columns)
        self._check_features(name, arrays[0])
        stride = 1 + sum(inputs.lengths()) // _FRAMES_TO_COMPARE
        sample = np.concatenate([each[::stride] for each in arrays])
        warn_of_surprises(name, self.schema_.columns, sample)
        return arrays

    def _pushed_values(self, frames: ArrayLike) -> np.ndarray:
        """Returns the raw `(time, features)` values of what a stream was given."""
        frames = as_table(frames)
        features = self.n_features_in_
        if isinstance(frames, pd.Series) and self.schema_.names:
            is_a_row = features > 1 or self.schema_.names[0] in frames.index
            has_names = not isinstance(frames.index, pd.RangeIndex)
            if is_a_row and has_names:
                frames = frames.to_frame().T.infer_objects()
        if isinstance(frames, pd.DataFrame):
            (values,) = Recordings([frames]).numbers("frames", self.schema_.columns)
        else:
            values = np.asarray(frames, "float64")
        if values.ndim < 2:
            # A flat array is many frames of one feature, or else one frame.
            shape = (-1, 1) if features == 1 else (1, -1)
            values = values.reshape(shape)
        self._check_features("frames", values)
        return values

    def _check_features(self, name: str, values: np.ndarray) -> None:
        if values.shape[1:] != (self.n_features_in_,):
            raise ValueError(
                f"{name} has {values.shape[-1]} features, but {type(self).__name__} is expecting {self.n_features_in_} "
                "features as input. Reshape your data to (time, features)."
            )

    def _outputs(self, X: ArrayLike, finish: Callable[[np.ndarray], np.ndarray]) -> tuple[Recordings, list[np.ndarray]]:
        """Runs the model on each recording in `X`. Returns the recordings, and `finish` of each one's outputs."""
        check_is_fitted(self)
        inputs = inputs_of("X", X)
        results = []
        for values, step in zip(self._values("X", inputs), inputs.steps(), strict=True):
            ratio = step_ratio(step, self.schema_.step)
            x = columns.centred(stretched(values, ratio), self.schema_.columns)
            with training.one_thread_at_a_time():
                if ratio == 1:
                    results.append(self._run_model(x, finish))
                    continue
                outputs = self._run_model(x, np.asarray)
            results.append(finish(_at_original_rate(outputs, len(values), ratio)))
        return inputs, results

    def _run_model(self, x: np.ndarray, finish: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Runs the model on one centred recording. A long one goes in pieces, each reduced by `finish` at once."""
        model = self._centred_model()
        if len(x) <= _SHORT:
            return finish(model.stream().whole(x))
        stream = model._stream_for_long_pieces()
        pieces = [finish(stream.push(x[start : start + _PIECE])) for start in range(0, len(x), _PIECE)]
        return np.concatenate([*pieces, finish(stream.flush())])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.three_d_array = True
        return tags


def frame_weights(name: str, sample_weight: ArrayLike, inputs: Recordings) -> np.ndarray:
    """Returns a weight for each frame, from one for each frame or for each recording."""
    if sample_weight is not None:
        sample_weight = np.concatenate(aligned(name, sample_weight, inputs, may_be_whole=True).parts)
    return targets.row_weights(f"`{name}`", sample_weight, sum(inputs.lengths()))


def _at_original_rate(outputs: np.ndarray, frames: int, ratio: float) -> np.ndarray:
    """Interpolates the outputs for a resampled recording back to the `frames` that it had."""
    places = np.arange(frames) * ratio
    by_output = [np.interp(places, np.arange(len(outputs)), column) for column in outputs.T]
    return np.stack(by_output, axis=1)


def _check_length(frames: Frames, delay: int | None) -> None:
    count = np.count_nonzero(frames.weights)
    if count < _MIN_FRAMES:
        raise ValueError(
            f"The recording is too short: it must have at least {_MIN_FRAMES} frames with a target, and a good "
            f"model takes hundreds. Received: {count} sample{'' if count == 1 else 's'}"
        )
    longest = np.diff(frames.edges).max()
    if delay and delay >= longest:
        raise ValueError(f"The recording is too short for delay={delay}. The longest has {longest} frames.")
