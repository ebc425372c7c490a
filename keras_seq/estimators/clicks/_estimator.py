"""`ClickClassifier`."""

import contextlib
import copy
import json
from collections.abc import Iterable, Mapping, Sequence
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
from keras_seq.estimators.clicks._files import READ_OPTIONS, encoded_blocks, grow_from_files, is_paths
from keras_seq.estimators.clicks._members import MEMBERS
from keras_seq.estimators.clicks._reading import EncodedData, order_of_dates, read_files, read_table
from keras_seq.estimators.clicks._scratch import scratch_folder
from keras_seq.estimators.clicks._split import SplitRows
from keras_seq.estimators.clicks._table import LabelledRows
from keras_seq.estimators.clicks._task import ClickTask
from keras_seq.estimators.clicks._update import updated
from keras_seq.estimators.schema import Column, Schema
from keras_seq.models._base import export

_KNOTS = 256
_MAX_VALIDATION_ROWS = 200_000
_SAMPLE_ROWS = 50_000
# Each batch size is compiled anew, so predictions use only these, and 1 for a single row.
_SMALL_BATCH = 128
_LARGE_BATCH = 4096
_MAX_NAME_WIDTH = 30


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
        """Returns `(rows, 2)` probabilities in the order of `classes_`.

        `X` is a table, the paths of files, a dict of one row's cells by column, or a list of such dicts.
        """
        return np.concatenate([self._probabilities(x) for x in self._encoded(X)])

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Returns the likelier label of each row."""
        likelier = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likelier]

    def explain(self, X: ArrayLike) -> pd.DataFrame:
        """Returns what each column adds to the logit of the last of `classes_`, for each row of `X`.

        The first column, `"(base)"`, is the logit of a typical row, and each row sums to its own logit.
        The others are sampled Shapley values, so two columns share what they do together. Each row takes about a
        thousand predictions. `X` is as in `predict_proba`.
        """
        check_is_fitted(self)
        if not hasattr(self, "_reference_"):
            raise ValueError("This estimator was saved without the typical rows that `explain` needs. Fit it again.")
        logits_of = attribution.predictor_of(self.model_)
        parts = []
        for x in self._encoded(X):
            values, base = attribution.shapley_values(logits_of, x, self._reference_, self._owners())
            parts.append(values)
        index = X.index if isinstance(X, pd.DataFrame) else None
        table = pd.DataFrame(np.concatenate(parts), index, self.encoder_.feature_names_in_)
        table.insert(0, "(base)", base, allow_duplicates=True)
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
        given = Given(X, as_pandas(y), as_pandas(sample_weight))
        fresh = copy.copy(self)
        fresh.encoder_ = copy.deepcopy(self.encoder_)
        if is_paths(X):
            grow_from_files(X, self.read_options, fresh.encoder_)
        else:
            given = given._replace(X=self._frame(X))
            fresh.encoder_.grow(given.X)
        with generators_kept(), contextlib.ExitStack() as cleanup:
            rows = fresh._read(given, cleanup).rows
            factors = getattr(self, "_class_factors_", None)
            if factors is None:  # Older files lack them.
                factors = self._class_factors(rows)
            rows.weights[:] *= factors[rows.y]
            run = Run(self._seed(), self.max_minutes, None, self.callbacks, verbose=False)
            (turn,) = run.turns({"update": 1.0})
            fresh.model_ = updated(self.model_, fresh.encoder_.fields_, rows, turn)
        fresh.schema_ = _schema_of(fresh.encoder_, self.classes_)
        self.__dict__ = fresh.__dict__
        return self

    def export(self, path: PathLike, format: str = "tf_saved_model", **kwargs: Any) -> None:
        """Writes `model_` as a SavedModel, or with `format` `"onnx"` or `"litert"` as a file that takes encoded rows.

        On TensorFlow, a SavedModel takes a dict of raw columns, as `FieldEncoder.to_keras` describes. Each carries
        `schema_.to_json()`, with the classes, and under its key `"encoder"` what `FieldEncoder.save` writes.
        """
        takes_raw_columns = format == "tf_saved_model" and is_backend() and "input_signature" not in kwargs
        if not takes_raw_columns:
            super().export(path, format, **kwargs)
            return
        check_is_fitted(self)
        layer = self.encoder_.to_keras()
        endpoints = {"serve": (lambda columns: self.model_(layer(columns)), [layer.input_signature])}

        def fill(folder: Path) -> None:
            export.write(self.model_, folder, endpoints, False, [layer])

        exports.write_saved_model(fill, self._notes(), path, kwargs.get("verbose", bool(self.verbose)))

    def _notes(self) -> str:
        notes = json.loads(super()._notes())
        notes["encoder"] = encoders.content_of(self.encoder_)
        return json.dumps(notes)

    def _identity(self, training: Given, validation: Given | None) -> list[object]:
        """Adds each file's size and time, because a file that has been written again is other data."""
        versions = []
        for given in (training, validation):
            if given is not None and is_paths(given.X):
                states = [file.stat() for file in table_files(given.X)]
                versions += [(state.st_size, state.st_mtime_ns) for state in states]
        return [*super()._identity(training, validation), versions]

    def _task(self, training: Given, validation: Given | None, run: Run, cleanup: contextlib.ExitStack) -> ClickTask:
        for option in self.read_options or {}:
            checks.choice("read_options", option, READ_OPTIONS)
        self.encoder_ = FieldEncoder("auto", _KNOTS, hash_buckets=self.hash_buckets, kinds=self.kinds)
        rows, self.classes_, times, groups = self._read(training, cleanup)
        factors = self._class_factors(rows)
        self._class_factors_ = factors
        rows.weights[:] *= factors[rows.y]
        rng = np.random.default_rng(run.seed)
        sample = rows.sample(_SAMPLE_ROWS, rng)
        self._learn_columns(training.X, sample)
        self._reference_ = attribution.reference_rows(np.asarray(sample.x), self._owners(), rng)

        if times is None:
            times = order_of_dates(training, self.read_options, self.encoder_, len(rows))
        copies = None
        if times is None and groups is None:
            codes_by_column = (np.concatenate(parts, axis=1) for parts in self._by_column(sample).values())
            copies = rows.copies(codes_by_column)
        split = SplitRows.of(rows, groups, times, copies, self.validation_fraction, rng)
        if validation is not None:
            if not is_paths(validation.X):
                validation = validation._replace(X=self._frame(validation.X))
            held = self._read(validation, cleanup).rows
            held.weights[:] *= factors[held.y]
            split = split.beside(held.sample(_MAX_VALIDATION_ROWS, rng))
        return ClickTask(self.encoder_, split)

    def _class_factors(self, rows: LabelledRows) -> np.ndarray:
        return targets.class_weights(self.class_weight, self.classes_, rows.y, rows.weights).astype("float32")

    def _owners(self) -> np.ndarray:
        """Returns the number of the table's column that each column of an encoded row comes from."""
        return encoders.encoding_of(self.encoder_).column_numbers()

    def _read(self, given: Given, cleanup: contextlib.ExitStack) -> EncodedData:
        """Encodes labelled data. The first data fits the encoder. A later table must come from `_frame`."""
        is_first = not self.encoder_.__sklearn_is_fitted__()
        classes = None if is_first else self.classes_
        time = None
        if is_first and self.time is not None:
            time = str(self.time)
        if not is_paths(given.X):
            return read_table(given, self.encoder_, classes, time)
        parent = None
        if self.checkpoint_dir is not None:
            parent = Path(self.checkpoint_dir).expanduser()
        folder = cleanup.enter_context(scratch_folder(parent))
        return read_files(given, self.read_options, self.encoder_, classes, time, folder)

    def _learn_columns(self, X: ArrayLike, sample: LabelledRows) -> None:
        """Sets the attributes that describe the columns, and warns of a column that gives the label away."""
        self.schema_ = _schema_of(self.encoder_, self.classes_)
        self.n_features_in_ = self.encoder_.n_features_in_
        has_names = isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns)
        if has_names or is_paths(X):
            self.feature_names_in_ = self.encoder_.feature_names_in_
        if self.verbose:
            print(_summary(self.schema_))
        if self.n_features_in_ > 1:
            single_codes = []
            for name, parts in self._by_column(sample).items():
                single_codes += [(name, codes[:, 0]) for codes in parts if codes.shape[1] == 1]
            report.warn_of_giveaways(single_codes, sample.y)

    def _by_column(self, rows: LabelledRows) -> dict[str, list[np.ndarray]]:
        """Returns, for each of the table's columns, the `(rows, width)` codes of each of its fields."""
        fields = encoders.encoding_of(self.encoder_).fields
        boundaries = np.cumsum([field.width for field in fields[:-1]])
        parts = np.split(np.asarray(rows.x), boundaries, axis=1)
        found: dict[str, list[np.ndarray]] = {}
        for field, codes in zip(fields, parts, strict=True):
            found.setdefault(field.column, []).append(codes)
        return found

    def _encoded(self, X: ArrayLike) -> Iterable[np.ndarray]:
        """Returns the encoded rows of a table or of files, in blocks."""
        check_is_fitted(self)
        if is_paths(X):
            return encoded_blocks(X, self.read_options, self.encoder_)
        return [encoders.encode(self.encoder_, self._frame(X))]

    def _frame(self, X: ArrayLike) -> pd.DataFrame:
        """Converts new data in memory to a DataFrame that the fitted encoder takes."""
        table = as_pandas(from_records(X))
        return as_frame(table, list(self.encoder_.feature_names_in_), type(self).__name__)

    def _probabilities(self, x: np.ndarray) -> np.ndarray:
        if not len(x):
            return np.empty((0, 2))
        small = 1 if len(x) == 1 else _SMALL_BATCH
        chances = training.predict(self.model_.predict_on_batch, x, small, _LARGE_BATCH).astype("float64")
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
    """Returns a schema of names and kinds only, since the encoder itself matches columns and knows their ranges."""
    columns = tuple(Column(name, kind) for name, kind in encoders.column_kinds(encoder).items())
    dropped = tuple(Column(name, left_out=reason) for name, reason in encoder.left_out_.items())
    return Schema(columns, dropped, classes=tuple(classes))


def _summary(schema: Schema) -> str:
    """Returns a line for each column, which says what it was taken to be."""
    kinds = {str(column.name): column.kind for column in schema.columns}
    kinds.update({str(column.name): f"left out: {column.left_out}" for column in schema.dropped})
    width = min(_MAX_NAME_WIDTH, max(map(len, kinds)))
    return "\n".join(f"{name:<{width}}  {kind}" for name, kind in kinds.items())
