"""Raw columns to the integer ids that click models take."""

import contextlib
import json
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import keras
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError

from keras_seq import _checks, _files
from keras_seq.data import _field_values as cells
from keras_seq.data import _fields
from keras_seq.data._field_layer import FieldEncoding
from keras_seq.data._field_tally import Tally, count

_FORMAT = "keras_seq.FieldEncoder"
_VERSION = 1
_MAX_BINS = 10_000
_ROWS_TO_JUDGE_BY = 100


class FieldEncoder(TransformerMixin, BaseEstimator):
    """A scikit-learn transformer from a DataFrame of raw columns to int32 ids, `(rows, fields)`.

    Ids count from 0 in each field: 0 is a rare or unseen value, 1 is a missing one, and the others follow in sorted
    order. A column is numeric if all its cells are numbers, or text that spells numbers. `7`, `7.0` and `" 7"` are one
    value. Columns are matched by name, and those that were not there at `fit` are ignored.

    Args:
        min_count: A value seen fewer times than this gets the id 0.
        num_bins: A numeric column with more distinct values than this is cut by quantile into at most this many bins.
        categorical: Names of columns whose values are ids or codes. They are compared as text, and never binned.
        hash_buckets: If given, a categorical column with more distinct values than this is hashed into this many ids,
            so that neither fitting nor the model grows with the vocabulary.

    Attributes:
        field_sizes_: The number of ids of each field, by name, in the order of `transform`'s columns.

    Example:

    >>> frame = pd.DataFrame({"site": ["a", "b", "a", None], "price": [1.0, 2.5, 4.0, 9.0]})
    >>> encoder = FieldEncoder(min_count=2, num_bins=2).fit(frame)
    >>> encoder.field_sizes_
    {'site': 3, 'price': 4}
    >>> encoder.transform(frame).tolist()
    [[2, 2], [0, 2], [2, 3], [1, 3]]
    """

    _tallies: list[Tally] | None = None
    _decided: list[_fields.Field] | None = None

    def __init__(
        self, min_count: int = 5, num_bins: int = 20, categorical: Sequence[str] = (), hash_buckets: int | None = None
    ) -> None:
        # scikit-learn's `clone` and `set_params` need these stored untouched, so `fit` checks them.
        self.min_count = min_count
        self.num_bins = num_bins
        self.categorical = categorical
        self.hash_buckets = hash_buckets

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        """Learns the fields from every column of `X`, forgetting any earlier fit. `y` is ignored."""
        fresh = FieldEncoder(**self.get_params()).partial_fit(X)
        self._decided, self._tallies = fresh._fitted, fresh._tallies
        return self

    def partial_fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        """Adds rows, with the result of one `fit` on all of them. Ids may change, so transform only afterwards."""
        names = _names(X)
        if not len(X):
            raise ValueError(f"`X` must have at least one row. Received: shape {X.shape}")
        if self._tallies is None and self._decided is not None:
            raise ValueError("A loaded encoder keeps no counts, so `partial_fit` cannot add to it. Use `fit`.")
        tallies = self._tallies or self._new_tallies(names, "`X`")
        with _rows_of(X):
            count(tallies, _columns(X, [tally.name for tally in tallies]))
        self._tallies, self._decided = tallies, None
        return self

    def transform(self, X: pd.DataFrame) -> np.ndarray:
        """Returns the ids of `X`, as int32 of shape `(rows, fields)`."""
        with _rows_of(X):
            ids = self._encode(_columns(X, list(self.field_sizes_)), near_misses=True)
        self._warn_if_all_unseen((ids == _fields.RARE).sum(axis=0), (ids != _fields.MISSING).sum(axis=0), "`X`")
        return ids

    @property
    def field_sizes_(self) -> dict[str, int]:
        return {field.name: field.size for field in self._fitted}

    @property
    def n_features_in_(self) -> int:
        return len(self._fitted)

    @property
    def feature_names_in_(self) -> np.ndarray:
        return np.array(list(self.field_sizes_), object)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of `transform`'s columns, for scikit-learn's pipelines and `set_output`."""
        return self.feature_names_in_

    def to_keras(self) -> keras.layers.Layer:
        """A layer that gives `transform`'s ids inside a model or a SavedModel. It needs the TensorFlow backend.

        It takes a dict of columns, each of shape `(batch,)`. Its `input_signature` is the dict of their
        `tf.TensorSpec`s: float64, with NaN for missing, for a numeric field, and string, with `""` for missing, for a
        categorical one. Called directly, it also takes integers for either. The dict's keys are the column names; the
        specs' names, which a serving signature uses, have `_` for any character but an ASCII letter or digit.
        """
        return FieldEncoding([_fields.to_config(field) for field in self._fitted])

    def save(self, path: _files.PathLike) -> None:
        """Writes the fitted encoder as one JSON file."""
        min_count, num_bins, categorical, hash_buckets = self._checked_params()
        content = {
            "format": _FORMAT,
            "version": _VERSION,
            "params": FieldEncoder(min_count, num_bins, categorical, hash_buckets).get_params(),
            "fields": [_fields.to_config(field) for field in self._fitted],
        }
        with _files.written_aside(path) as partial:
            partial.write_text(json.dumps(content, allow_nan=False), encoding="utf-8")

    @classmethod
    def load(cls, path: _files.PathLike) -> Self:
        """Reads a file that `save` wrote."""
        path = _files.existing_file(path)
        try:
            with path.open("rb") as file:
                # The first bytes spare us reading a table that was passed by mistake.
                content = json.loads(start + file.read()) if b"{" in (start := file.read(8)) else None
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path} is not a saved FieldEncoder, or is cut short: {error}") from error
        if not isinstance(content, dict) or content.get("format") != _FORMAT:
            raise ValueError(f"{path} is not a saved FieldEncoder. Expected JSON whose `format` is {_FORMAT!r}.")
        _checks.format_version(path, content.get("version"), _VERSION)
        try:
            encoder = cls(**content["params"])
            encoder._checked_params()
            encoder._decided = [_fields.from_config(field) for field in content["fields"]]
            if not 0 < len(encoder.field_sizes_) == len(encoder._decided):
                raise ValueError("expected one or more fields, each with its own name")
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise ValueError(f"{path} is a damaged FieldEncoder: {error!r}") from error
        return encoder

    def __sklearn_is_fitted__(self) -> bool:
        return self._decided is not None or self._tallies is not None

    @property
    def _fitted(self) -> list[_fields.Field]:
        """Decided on first use: sorting every vocabulary after each `partial_fit` would take quadratic time."""
        if self._decided is None:
            if self._tallies is None:
                raise NotFittedError("This FieldEncoder is not fitted yet. Call `fit` first.")
            min_count, num_bins, _, _ = self._checked_params()
            self._decided = [tally.field(min_count, num_bins) for tally in self._tallies]
        return self._decided

    def _checked_params(self) -> tuple[int, int, list[str], int | None]:
        if _checks.integer("num_bins", self.num_bins, 2) > _MAX_BINS:
            raise ValueError(f"`num_bins` must be at most {_MAX_BINS}. Received: num_bins={self.num_bins}")
        categorical = [self.categorical] if isinstance(self.categorical, str) else self.categorical
        if not isinstance(categorical, Iterable):
            raise ValueError(f"`categorical` must be a list of column names. Received: categorical={categorical!r}")
        return (
            _checks.integer("min_count", self.min_count),
            int(self.num_bins),
            [str(name) for name in categorical],
            None if self.hash_buckets is None else _fields.check_buckets(self.hash_buckets),
        )

    def _new_tallies(self, names: list[str], owner: str) -> list[Tally]:
        _, _, categorical, hash_buckets = self._checked_params()
        if not names:
            raise ValueError(f"{owner} has no column to encode.")
        try:
            chosen = cells.find_columns(categorical, names, owner)
        except ValueError as error:
            raise ValueError(f"`categorical` must name columns that are encoded. {error}") from None
        return [Tally(name, i in chosen, hash_buckets) for i, name in enumerate(names)]

    def _encode(self, columns: list[cells.Column], near_misses: bool) -> np.ndarray:
        ids = np.empty((len(columns), len(columns[0][1])), np.int32)
        exact = {cells.folded(name) for name in self._checked_params()[2]}

        def encode(field: _fields.Field, column: cells.Column, out: np.ndarray) -> None:
            values, rows = column
            value_ids = field.encode(values, rows)
            if near_misses and isinstance(field, _fields.Categories) and cells.folded(field.name) not in exact:
                field.warn_of_near_misses(values, value_ids)
            out[:] = value_ids.take(rows)

        if ids.size:
            cells.each_column(encode, self._fitted, columns, ids, rows=ids.shape[1])
        return np.ascontiguousarray(ids.T)

    def _warn_if_all_unseen(self, unseen: np.ndarray, present: np.ndarray, owner: Any) -> None:
        """Takes each field's number of rows with the id 0, and with a value."""
        for field, rare, total in zip(self._fitted, unseen, present, strict=True):
            if field.size > _fields.FIRST and rare == total >= _ROWS_TO_JUDGE_BY:
                warnings.warn(
                    f"The encoder knows none of the values of column {field.name!r} in {owner}, so all get the id 0. "
                    "Are they spelled as in the training data, dates included?",
                    stacklevel=4,
                )


def _names(frame: Any) -> list[str]:
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"`X` must be a pandas DataFrame, whose columns name the fields. Received: {type(frame)}")
    return [str(name) for name in frame.columns]


def _columns(frame: pd.DataFrame, names: list[str]) -> list[cells.Column]:
    return cells.all_distinct(names, [frame.iloc[:, i] for i in cells.find_columns(names, _names(frame), "`X`")])


@contextlib.contextmanager
def _rows_of(frame: pd.DataFrame) -> Iterator[None]:
    try:
        yield
    except cells.BadCell as error:
        raise ValueError(f"{error.message} (at index {frame.index[error.row]} of `X`).") from None
