"""`ClickClassifier`."""

import contextlib
import copy
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import keras
import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from keras_seq._backend.tensorflow import is_backend
from keras_seq._core import checks
from keras_seq._core.dataframes import as_pandas
from keras_seq._core.types import ArrayLike, Config, PathLike
from keras_seq.data import FieldEncoder
from keras_seq.data.field_encoder import _encoder as encoders
from keras_seq.data.field_encoder._frames import as_frame, from_records
from keras_seq.data.field_encoder._settings import Kinds
from keras_seq.data.tables._files import table_files
from keras_seq.estimators._base import exports, report, targets, training
from keras_seq.estimators._base.estimator import Estimator, Given, Members
from keras_seq.estimators._base.run import Run, generators_kept
from keras_seq.estimators.clicks import _attribution as attribution
from keras_seq.estimators.clicks._files import (
    READ_OPTIONS,
    encode_files,
    encoded_blocks,
    grow_from_files,
    is_paths,
    times_in_blocks,
)
from keras_seq.estimators.clicks._members import MEMBERS
from keras_seq.estimators.clicks._scratch import scratch_folder
from keras_seq.estimators.clicks._split import SplitRows
from keras_seq.estimators.clicks._table import LabelledRows
from keras_seq.estimators.clicks._task import ClickTask
from keras_seq.estimators.clicks._update import updated
from keras_seq.estimators.schema import Column, Schema
from keras_seq.models._base import export

_KNOTS = 256
_MAX_BYTES_IN_MEMORY = 1 << 28
_MAX_VALIDATION_ROWS = 200_000
_SAMPLE_ROWS = 50_000


class _Encoded(NamedTuple):
    """A table as it was read, with each row's time and group as far as it has any."""

    rows: LabelledRows
    times: np.ndarray | None
    groups: np.ndarray | None


class ClickClassifier(ClassifierMixin, Estimator):
    """Predicts one of two labels from a table of raw columns, with nothing to tune.

    It works out what each column is, as `FieldEncoder` does. It then trains the members that suit the table, stops each
    on held-out rows, and blends their logits. These are dense networks on the numbers and on the label's statistics,
    and for ids also a network with a cross layer and a factorisation machine.

    `X` is a pandas, polars or Arrow table, and `y` holds two labels of any one type. `X` may also be the paths of CSV,
    TSV or Parquet files of any size. Then `y`, `sample_weight` and `groups` are names of columns, and the encoded rows
    are kept in a temporary file, which is in `checkpoint_dir` if there is one.

    Args:
        members: `"auto"`, or a list of `Member`s of your own and of names: `"auto"`, `"numbers"`, `"statistics"`,
            `"deep"`, `"pairs"`, `"search"`, which is AutoFIS, and `"additive"`, which has no interactions.
        kinds, hash_buckets: As in `FieldEncoder`.
        time: The name of a column of dates or numbers. The latest rows are then held out, and each member trains
            again on all rows in the end. By default it is the table's one column of dates, if that is sorted.
        read_options: For files: `names`, `drop`, `sep`, `skip_rows`, `decimal`, `encoding` and `na_values`, as in
            `encode_table`.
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
        interactions_: A DataFrame of pairs of columns (`fields`), the best first. It has the held-out log loss that
            each saves an additive model (`loss_saved`), the size of a kept pair's effect on the logit (`gate`), and
            whether the pair helps by more than chance (`kept`).
        feature_importances_: A Series by column: how much the held-out log loss rises when its values are shuffled.
        members_: A DataFrame with each member's `name`, held-out accuracy (`score`), `balanced_accuracy`, `auc` and
            log `loss`, and its `weight` and `seconds`.
        held_out_: A dict with those figures for the whole model, and with `how` rows were held out.
        schema_: The `Schema`, with what each column was taken to be.
        model_: A `keras.Model` from the encoder's rows to probabilities.

    Example:

    >>> log = pd.DataFrame({"site": ["news", "shop"] * 20, "tags": [["a"], ["a", "b"], [], ["c"]] * 10})
    >>> outcomes = ["skipped", "clicked"] * 17 + ["skipped"] * 6
    >>> ads = ClickClassifier(["additive"], random_state=0, verbose=0).fit(log, outcomes)
    >>> ads.predict(log[:2]).tolist()
    ['skipped', 'clicked']
    """

    _MEMBERS = MEMBERS

    classes_: np.ndarray
    encoder_: FieldEncoder
    interactions_: pd.DataFrame
    feature_importances_: pd.Series

    def __init__(
        self,
        members: Members = "auto",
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
        self.members = members
        self.kinds = kinds
        self.time = time
        self.hash_buckets = hash_buckets
        self.read_options = read_options
        self.class_weight = class_weight
        self.validation_fraction = validation_fraction
        self.max_minutes = max_minutes
        self.checkpoint_dir = checkpoint_dir
        self.callbacks = callbacks
        self.random_state = random_state
        self.verbose = verbose

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """`(rows, 2)` probabilities in the order of `classes_`.

        `X` is a table, the paths of files, a dict of one row's cells by column, or a list of such dicts.
        """
        return np.concatenate([self._probabilities(x) for x in self._encoded(X)])

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The likelier label of each row."""
        likelier = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likelier]

    def explain(self, X: ArrayLike) -> pd.DataFrame:
        """What each column adds to the logit of the last of `classes_`, for each row of `X`.

        The first column, `"(base)"`, is the logit of a typical row, and each row sums to its own logit.
        The others are sampled Shapley values, so two columns share what they do together. Each row takes about a
        thousand predictions. `X` is as in `predict_proba`.
        """
        check_is_fitted(self)
        if not hasattr(self, "_reference_"):
            raise ValueError("This estimator was saved without the typical rows that `explain` needs. Fit it again.")
        logits_of = attribution.predictor_of(self.model_)
        found = [attribution.shapley_values(logits_of, x, self._reference_, self._owners()) for x in self._encoded(X)]
        index = X.index if isinstance(X, pd.DataFrame) else None
        table = pd.DataFrame(np.concatenate([values for values, _ in found]), index, self.encoder_.feature_names_in_)
        table.insert(0, "(base)", found[0][1], allow_duplicates=True)
        return table

    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, classes: ArrayLike = None, sample_weight: ArrayLike = None
    ) -> Self:
        """Trains on for one pass over new rows. A value that occurs twice among them gets an id if it had none.

        It takes what `fit` does, and calls `fit` if the estimator is not fitted yet. `held_out_`, `members_`,
        `interactions_` and `feature_importances_` stay those of `fit`. Rows that were given before would count twice.

        Args:
            classes: For scikit-learn's sake. The first call must hold both labels anyway.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        self._check_arguments(y, None)
        given = Given(as_pandas(from_records(X)), as_pandas(y), as_pandas(sample_weight))
        fresh = copy.copy(self)
        fresh.encoder_ = copy.deepcopy(self.encoder_)
        if is_paths(X):
            grow_from_files(X, self.read_options, fresh.encoder_)
        else:
            fresh.encoder_.grow(self._frame(given.X))
        with generators_kept(), contextlib.ExitStack() as cleanup:
            rows = fresh._read(given, cleanup).rows
            factors = self._class_factors_ if hasattr(self, "_class_factors_") else self._class_factors(rows)
            rows.weights[:] *= factors[rows.y]
            seed = self._seed()
            (turn,) = Run(seed, self.max_minutes, None, self.callbacks, verbose=False).turns({"update": 1.0})
            fresh.model_ = updated(self.model_, fresh.encoder_.fields_, rows, turn)
        fresh.schema_ = _schema_of(fresh.encoder_, self.classes_)
        self.__dict__ = fresh.__dict__
        return self

    def export(self, path: PathLike, format: str = "tf_saved_model", **kwargs: Any) -> None:
        """Writes `model_` as a SavedModel, or with `format` `"onnx"` or `"litert"` as a file that takes encoded rows.

        On TensorFlow, a SavedModel takes a dict of raw columns, as `FieldEncoder.to_keras` describes. Each carries
        `schema_.to_json()`, with the classes, and under its key `"encoder"` what `FieldEncoder.save` writes.
        """
        if format != "tf_saved_model" or not is_backend() or "input_signature" in kwargs:
            super().export(path, format, **kwargs)
            return
        check_is_fitted(self)
        layer = self.encoder_.to_keras()
        endpoints = {"serve": (lambda columns: self.model_(layer(columns)), [layer.input_signature])}

        def fill(folder: Path) -> None:
            export.write(self.model_, folder, endpoints, False, [layer])

        exports.write_saved_model(fill, self._notes(), path, kwargs.get("verbose", bool(self.verbose)))

    def _notes(self) -> str:
        return json.dumps({**json.loads(super()._notes()), "encoder": encoders.content_of(self.encoder_)})

    def _identity(self, training: Given, validation: Given | None) -> list[object]:
        """A file that has been written again is other data."""
        paths = [given.X for given in (training, validation) if given is not None and is_paths(given.X)]
        states = [file.stat() for each in paths for file in table_files(each)]
        return [*super()._identity(training, validation), [(state.st_size, state.st_mtime_ns) for state in states]]

    def _task(self, training: Given, validation: Given | None, run: Run, cleanup: contextlib.ExitStack) -> ClickTask:
        for option in self.read_options or {}:
            checks.choice("read_options", option, READ_OPTIONS)
        self.encoder_ = FieldEncoder("auto", _KNOTS, hash_buckets=self.hash_buckets, kinds=self.kinds)
        rows, times, groups = self._read(training, cleanup)
        factors = self._class_factors(rows)
        self._class_factors_ = factors
        rows.weights[:] *= factors[rows.y]
        rng = np.random.default_rng(run.seed)
        sample = rows.sample(_SAMPLE_ROWS, rng)
        self._learn_columns(training.X, sample)
        self._reference_ = attribution.reference_rows(np.asarray(sample.x), self._owners(), rng)

        if times is None:
            times = self._order_of_dates(training, len(rows))
        copies = None
        if times is None and groups is None:
            copies = rows.copies(np.concatenate(parts, axis=1) for parts in self._by_column(sample).values())
        split = SplitRows.of(rows, groups, times, copies, self.validation_fraction, rng)
        if validation is not None:
            held = self._read(validation, cleanup).rows
            held.weights[:] *= factors[held.y]
            split = split.beside(held.sample(_MAX_VALIDATION_ROWS, rng))
        return ClickTask(self.encoder_, split)

    def _class_factors(self, rows: LabelledRows) -> np.ndarray:
        return targets.class_weights(self.class_weight, self.classes_, rows.y, rows.weights).astype("float32")

    def _owners(self) -> np.ndarray:
        return encoders.encoding_of(self.encoder_).column_numbers()

    def _read(self, given: Given, cleanup: contextlib.ExitStack) -> _Encoded:
        """The first data fits the encoder, and sets the classes."""
        if is_paths(given.X):
            parent = None if self.checkpoint_dir is None else Path(self.checkpoint_dir).expanduser()
            return self._read_files(given, cleanup.enter_context(scratch_folder(parent)))
        return self._read_table(given)

    def _read_table(self, given: Given) -> _Encoded:
        y_name = f"`{given.name('y')}`"
        if isinstance(given.y, str):
            raise ValueError(f"Beside a DataFrame, {y_name} must hold the labels, as `frame.pop({given.y!r})` does.")
        is_first = not self.encoder_.__sklearn_is_fitted__()
        frame = as_frame(given.X, None) if is_first else self._frame(given.X)
        labels, self.classes_ = targets.class_numbers(y_name, given.y, None if is_first else self.classes_)
        targets.check_length(y_name, labels, len(frame))
        if len(self.classes_) > 2:
            raise ValueError(
                f"Only binary classification is supported. `y` has {len(self.classes_)} classes, such as "
                f"{self.classes_[:3].tolist()}."
            )
        weights = targets.row_weights(f"`{given.name('sample_weight')}`", given.sample_weight, len(frame))
        times = None
        if is_first:
            self.encoder_.fit(frame if weights.all() else frame[weights > 0])
            times = None if self.time is None else encoders.instants(self.encoder_, frame, str(self.time))
        rows = LabelledRows(encoders.encode(self.encoder_, frame), labels, weights.astype("float32"))
        return _Encoded(rows, times, targets.group_numbers(given.groups, len(frame)))

    def _read_files(self, given: Given, folder: Path) -> _Encoded:
        for part in ("y", "sample_weight", "groups"):
            value = getattr(given, part)
            if not isinstance(value, str | None):
                raise ValueError(
                    f"Beside paths, `{given.name(part)}` must be the name of a column. Received: {type(value).__name__}"
                )
        is_first = not self.encoder_.__sklearn_is_fitted__()
        files = encode_files(
            given.X,
            self.read_options,
            self.encoder_,
            folder,
            label=given.y,
            classes=None if is_first else self.classes_,
            weight=given.sample_weight,
            time=str(self.time) if is_first and self.time is not None else None,
            groups=given.groups,
        )
        self.classes_ = files.classes
        if not files.weights.any():
            raise ValueError(f"`{given.name('sample_weight')}` must have a weight above zero. All are zero.")
        x = files.table.arrays[0]
        rows = LabelledRows(x[:] if x.nbytes <= _MAX_BYTES_IN_MEMORY else files.table, files.labels, files.weights)
        return _Encoded(rows, files.times, files.groups)

    def _learn_columns(self, X: ArrayLike, sample: LabelledRows) -> None:
        self.schema_ = _schema_of(self.encoder_, self.classes_)
        self.n_features_in_ = self.encoder_.n_features_in_
        if is_paths(X) or (isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns)):
            self.feature_names_in_ = self.encoder_.feature_names_in_
        if self.verbose:
            print(_summary(self.schema_))
        if self.n_features_in_ > 1:
            fields = [(name, codes) for name, parts in self._by_column(sample).items() for codes in parts]
            report.warn_of_giveaways([(name, codes[:, 0]) for name, codes in fields if codes.shape[1] == 1], sample.y)

    def _by_column(self, rows: LabelledRows) -> dict[str, list[np.ndarray]]:
        """For each column, the `(rows, width)` codes of each of its fields."""
        fields = encoders.encoding_of(self.encoder_).fields
        parts = np.split(np.asarray(rows.x), np.cumsum([field.width for field in fields[:-1]]), axis=1)
        found: dict[str, list[np.ndarray]] = {}
        for field, codes in zip(fields, parts, strict=True):
            found.setdefault(field.column, []).append(codes)
        return found

    def _order_of_dates(self, given: Given, rows: int) -> np.ndarray | None:
        """Numbers that order the rows in time, if the table has one column of dates and is sorted by that."""
        names = encoders.date_columns(self.encoder_)
        if len(names) != 1:
            return None
        try:
            if is_paths(given.X):
                direction = _direction(times_in_blocks(given.X, self.read_options, self.encoder_, names[0], given.y))
            else:
                direction = _direction([encoders.instants(self.encoder_, given.X, names[0])])
        except ValueError:  # Some rows have no date.
            return None
        return direction * np.arange(rows) if direction else None

    def _encoded(self, X: ArrayLike) -> Iterable[np.ndarray]:
        """The encoded rows, some at a time."""
        check_is_fitted(self)
        if is_paths(X):
            return encoded_blocks(X, self.read_options, self.encoder_)
        return [encoders.encode(self.encoder_, self._frame(X))]

    def _frame(self, X: ArrayLike) -> pd.DataFrame:
        return as_frame(as_pandas(from_records(X)), list(self.encoder_.feature_names_in_), type(self).__name__)

    def _probabilities(self, x: np.ndarray) -> np.ndarray:
        if not len(x):
            return np.empty((0, 2))
        small = 1 if len(x) == 1 else 128
        chances = training.predict(self.model_.predict_on_batch, x, small, 4096).astype("float64")
        return chances / chances.sum(axis=1, keepdims=True)

    def _get_state(self) -> Config:
        return {**super()._get_state(), "encoder_": encoders.content_of(self.encoder_)}

    def _set_state(self, state: Config) -> None:
        super()._set_state(state)
        if isinstance(state.get("encoder_"), dict):
            self.encoder_ = encoders.from_content(state["encoder_"])
        if "encoder_" in state and "schema_" not in state:
            self.schema_ = _schema_of(self.encoder_, self.classes_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.input_tags.categorical = True
        tags.classifier_tags.multi_class = False
        return tags


def _schema_of(encoder: FieldEncoder, classes: np.ndarray) -> Schema:
    """The encoder itself matches the columns, keeps their digits and knows their ranges."""
    columns = tuple(Column(name, kind) for name, kind in encoders.column_kinds(encoder).items())
    dropped = tuple(Column(name, left_out=reason) for name, reason in encoder.left_out_.items())
    return Schema(columns, dropped, classes=tuple(classes))


def _summary(schema: Schema) -> str:
    """What each column was taken to be."""
    kinds = {str(column.name): column.kind for column in schema.columns}
    kinds.update({str(column.name): f"left out: {column.left_out}" for column in schema.dropped})
    width = min(30, max(map(len, kinds)))
    return "\n".join(f"{name:<{width}}  {kind}" for name, kind in kinds.items())


def _direction(blocks: Iterable[np.ndarray]) -> int:
    """1 if the values of all blocks rise, -1 if they fall, and 0 if they do both or neither."""
    signs: set[float] = set()
    last = np.empty(0)
    for values in blocks:
        signs.update(np.unique(np.sign(np.diff(np.concatenate([last, values])))).tolist())
        last = values[-1:]
        if {-1, 1} <= signs:
            return 0
    return int(sum(signs))
