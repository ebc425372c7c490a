"""`ClickClassifier`."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from keras_seq._backend.tensorflow import is_backend
from keras_seq._core import checks
from keras_seq._core.types import ArrayLike, Config, PathLike
from keras_seq.data import FieldEncoder
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder._encoder import Kinds, as_frame, content_of, restore, rows_of, vocabulary_of
from keras_seq.data.field_encoder._kinds.dates import is_temporal, seconds_of
from keras_seq.data.tables._files import table_files
from keras_seq.estimators._base import targets, training
from keras_seq.estimators._base.estimator import Estimator, Validation
from keras_seq.estimators._base.run import Run
from keras_seq.estimators._base.task import Task
from keras_seq.estimators.clicks._files import READ_OPTIONS, Files, is_paths
from keras_seq.estimators.clicks._members import RECIPES, ClickTask
from keras_seq.estimators.clicks._rows import Rows, some_of, split
from keras_seq.models._base import export

# A value that occurs once teaches nothing about itself. Together, such values teach what to expect of a new one.
_MIN_COUNT, _KNOTS = 2, 256
_MAX_BYTES_IN_MEMORY = 1 << 28
_BLOCK = 1 << 16


class ClickClassifier(ClassifierMixin, Estimator):
    """Predicts one of two labels from a table of raw columns, with nothing to tune.

    It works out what each column is, as `FieldEncoder(kinds="auto")` does. It then trains a network with a cross
    layer, an AutoFIS search and a factorisation machine, stops each on held-out rows, and blends their logits.

    `X` is a DataFrame, and `y` holds two labels of any one type. `X` may also be the paths of CSV, TSV or Parquet files
    of any size. Then `y`, `sample_weight` and `groups` are names of columns, and the encoded rows are kept in a
    temporary file, which is in `checkpoint_dir` if there is one.

    Args:
        members: `"auto"`, or a list from `"deep"`, `"search"`, `"pairs"` and `"additive"`, which has no interactions.
        kinds, hash_buckets: As in `FieldEncoder`.
        time: The name of a column of dates or numbers. The latest rows are then the ones held out.
        read_options: For files: `names`, `drop`, `sep`, `skip_rows`, `decimal` and `encoding`, as in `encode_table`.
        class_weight: `"balanced"` makes both classes weigh the same. A dict gives a weight by label.
        validation_fraction: The share that is held out, up to 50,000 rows.
        max_minutes: Shortens training, and leaves out members, to end in about this time.
        checkpoint_dir: A folder from which the same `fit`, run again, carries on.
        callbacks: Keras callbacks for each member's `fit`.
        random_state: Fixes the model. None takes a seed from NumPy's global generator, without moving it.
        verbose: 0 hides the progress bar, and what each column was taken to be.

    Attributes:
        classes_: The sorted labels.
        encoder_: The fitted `FieldEncoder`.
        interactions_: If the search is a member, its table of pairs of fields, as from `AutoFM.interactions`.
        members_: A DataFrame with each member's `name`, held-out accuracy (`score`) and log `loss`, `weight` and
            `seconds`.
        model_: A `keras.Model` from the encoder's rows to probabilities.

    Example:

    >>> log = pd.DataFrame({"site": ["news", "shop"] * 20, "tags": [["a"], ["a", "b"], [], ["c"]] * 10})
    >>> ads = ClickClassifier(["additive"], verbose=0).fit(log, ["skipped", "clicked"] * 20)
    >>> ads.predict(log[:2]).tolist()
    ['skipped', 'clicked']
    """

    _MEMBERS = tuple(RECIPES)

    classes_: np.ndarray
    encoder_: FieldEncoder

    def __init__(
        self,
        members: str | Sequence[str] = "auto",
        *,
        kinds: Kinds = "auto",
        time: str | None = None,
        hash_buckets: int | None = None,
        read_options: Mapping[str, Any] | None = None,
        class_weight: targets.ClassWeight = None,
        validation_fraction: float = 0.1,
        max_minutes: float | None = None,
        checkpoint_dir: PathLike | None = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 1,
    ) -> None:
        self.members, self.kinds, self.time, self.hash_buckets = members, kinds, time, hash_buckets
        self.read_options, self.class_weight, self.validation_fraction = read_options, class_weight, validation_fraction
        self.max_minutes, self.checkpoint_dir, self.callbacks = max_minutes, checkpoint_dir, callbacks
        self.random_state, self.verbose = random_state, verbose

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike = None,
        groups: ArrayLike = None,
        validation_data: Validation = None,
    ) -> Self:
        """Trains the members, and sets `model_` and `members_`.

        Args:
            X, y: A DataFrame and its labels, or paths and the name of the label's column.
            sample_weight: How much each row counts.
            groups: Each row's user or the like. No group lies on both sides of the inner split.
            validation_data: `(X, y)` or `(X, y, sample_weight)` to stop and weigh the members on, in place of an inner
                split. Nothing trains on it.
        """
        self._check_arguments(y, validation_data)
        for option in self.read_options or {}:
            checks.choice("read_options", option, READ_OPTIONS)
        folder = None if self.checkpoint_dir is None else Path(self.checkpoint_dir).expanduser()
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as self._scratch:
            try:
                return super().fit(X, y, sample_weight, groups, validation_data)
            finally:
                del self._scratch

    def _run(self, data: tuple[ArrayLike, ...]) -> Run:
        """A file that has been written again is other data."""
        given = [data[0], *(data[-1] or ())[:1]]
        states = [file.stat() for paths in filter(is_paths, given) for file in table_files(paths)]
        return super()._run((*data, [(state.st_size, state.st_mtime_ns) for state in states]))

    def _task(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike, groups: ArrayLike, validation: Validation, seed: int
    ) -> Task:
        self.encoder_ = FieldEncoder(_MIN_COUNT, _KNOTS, hash_buckets=self.hash_buckets, kinds=self.kinds)
        rows, rng = self._rows(X, y, sample_weight, ("X", "y", "sample_weight")), np.random.default_rng(seed)
        factors = targets.class_weights(self.class_weight, self.classes_, rows.y, rows.weights).astype("float32")
        rows.weights[:] *= factors[rows.y]
        self.n_features_in_ = self.encoder_.n_features_in_
        if is_paths(X) or (isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns)):
            self.feature_names_in_ = self.encoder_.feature_names_in_
        if self.verbose:
            print(_summary(self.encoder_))
        if validation is None:
            train, held = split(rows, self.validation_fraction, self._times(X, y), self._groups(X, y, groups), rng)
        else:
            names = "validation_data[0]", "validation_data[1]", "validation_data[2]"
            train, held = rows, self._rows(validation[0], validation[1], [*validation, None][2], names)
            held.weights[:] *= factors[held.y]
            held = some_of(held, rng)
        return ClickTask(self.encoder_.fields_, train, held, self.members)

    def _rows(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike, names: Sequence[str]) -> Rows:
        """The first call, which is with the training data, fits the encoder and finds the classes."""
        if is_paths(X):
            return self._file_rows(X, y, sample_weight, names)
        is_first = not self.encoder_.__sklearn_is_fitted__()
        if isinstance(y, str):
            raise ValueError(f"Beside a DataFrame, `{names[1]}` must hold the labels, as `frame.pop({y!r})` does.")
        frame = as_frame(X, None) if is_first else self._frame(X)
        labels, self.classes_ = targets.class_numbers(f"`{names[1]}`", y, None if is_first else self.classes_)
        targets.check_length(f"`{names[1]}`", labels, len(frame))
        if len(self.classes_) > 2:
            raise ValueError(
                f"Only binary classification is supported. `y` has {len(self.classes_)} classes, such as "
                f"{self.classes_[:3].tolist()}."
            )
        weights = targets.row_weights(f"`{names[2]}`", sample_weight, len(frame))
        if is_first:
            self.encoder_.fit(frame if weights.all() else frame[weights > 0])
        return Rows(self.encoder_.transform(frame), labels, weights.astype("float32"))

    def _file_rows(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike, names: Sequence[str]) -> Rows:
        files, label = self._files(X), _column_name(names[1], y)
        if not self.encoder_.__sklearn_is_fitted__():
            self.classes_ = files.classes(label)
        weight = None if sample_weight is None else _column_name(names[2], sample_weight)
        table = files.encoded(self.encoder_, label, self.classes_.tolist()[1], weight)
        x, labels, *weights = table.arrays
        given = weights[0][:] if weights else np.ones(table.size, "float32")
        if not given.any():
            raise ValueError(f"`{names[2]}` must have a weight above zero. All are zero.")
        return Rows(x[:] if x.nbytes <= _MAX_BYTES_IN_MEMORY else table, labels[:], given)

    def _files(self, paths: ArrayLike) -> Files:
        return Files(paths, self.read_options, Path(self._scratch))

    def _frame(self, X: ArrayLike) -> pd.DataFrame:
        if isinstance(X, pd.DataFrame):
            return X
        return as_frame(X, vocabulary_of(self.encoder_).columns(), type(self).__name__)

    def _times(self, X: ArrayLike, y: ArrayLike) -> np.ndarray | None:
        if self.time is None:
            return None
        name, parts = str(self.time), []
        if is_paths(X):
            for chunk in self._files(X).column(name, y):
                with chunk.located():
                    parts.append(_instants(name, chunk.columns[0]))
            return np.concatenate(parts)
        frame = self._frame(X)
        (place,) = cells.find_columns([name], list(map(str, frame.columns)), "`time` must name a column. `X`")
        with rows_of(frame):
            return _instants(name, cells.distinct(name, frame.iloc[:, place]))

    def _groups(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike) -> np.ndarray | None:
        if groups is not None and is_paths(X):
            return self._files(X).groups(_column_name("groups", groups), y)
        return None if groups is None else targets.group_numbers(groups, len(self._frame(X)))

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """`(rows, 2)` probabilities in the order of `classes_`, for a DataFrame or for the paths of files."""
        check_is_fitted(self)
        if not is_paths(X):
            return self._probabilities(self.encoder_.transform(self._frame(X)))
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            x = Files(X, self.read_options, Path(folder)).encoded(self.encoder_, None, None, None).arrays[0]
            return np.concatenate(
                [self._probabilities(x[start : start + _BLOCK]) for start in range(0, len(x), _BLOCK)]
            )

    def _probabilities(self, x: np.ndarray) -> np.ndarray:
        if not len(x):
            return np.empty((0, 2))
        predict = self.model_.predict_on_batch
        chances = (predict(x) if len(x) == 1 else training.predict(predict, x, 128, 4096)).astype("float64")
        return chances / chances.sum(axis=1, keepdims=True)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The likelier label of each row."""
        likelier = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likelier]

    def export(self, path: PathLike, format: str = "tf_saved_model", **kwargs: Any) -> None:
        """Writes `model_` as a SavedModel, or with `format` `"onnx"` or `"litert"` as a file that takes encoded rows.

        On TensorFlow, a SavedModel takes a dict of raw columns, as `FieldEncoder.to_keras` describes.
        """
        if format != "tf_saved_model" or not is_backend() or "input_signature" in kwargs:
            super().export(path, format, **kwargs)
            return
        check_is_fitted(self)
        layer = self.encoder_.to_keras()
        serve = (lambda columns: self.model_(layer(columns)), [layer.input_signature])
        export.write(self.model_, os.fspath(path), {"serve": serve}, kwargs.get("verbose", bool(self.verbose)), [layer])

    def _get_state(self) -> Config:
        return {**super()._get_state(), "encoder_": content_of(self.encoder_)}

    def _set_state(self, state: Config) -> None:
        super()._set_state(state)
        if content := state.get("encoder_"):
            self.encoder_ = FieldEncoder(**content["params"])
            restore(self.encoder_, content)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.classifier_tags.multi_class = False
        return tags


def _column_name(argument: str, value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"Beside paths, `{argument}` must be the name of a column. Received: {type(value).__name__}")
    return value


def _instants(name: str, column: cells.Column) -> np.ndarray:
    """Numbers that order the rows in time."""
    values, rows = column
    numbers, other = (None, True) if is_temporal(values) else cells.as_numbers(name, values)
    instants = seconds_of(name, values, rows) if numbers is None or np.any(other) else numbers
    cells.refuse(np.isnan(instants), values, rows, lambda _: f"Each row needs its time, but {name!r} is missing")
    return instants[rows]


def _summary(encoder: FieldEncoder) -> str:
    """What each column was taken to be."""
    parts: dict[str, list[str]] = {}
    for field in vocabulary_of(encoder).fields():
        parts.setdefault(field.column, []).append(field.summary())
    width = min(30, max(map(len, parts)))
    return "\n".join(f"{name:<{width}}  {', '.join(words)}" for name, words in parts.items())
