"""Raw columns to the integer ids that click models take."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

import keras
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError

from keras_seq._core import checks
from keras_seq._core.files import existing_file, written_aside
from keras_seq._core.types import Config, PathLike
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder import _fields
from keras_seq.data.field_encoder._layer import FieldEncoding
from keras_seq.data.field_encoder._vocabulary import Settings, Vocabulary, unseen_counts

_FORMAT = "keras_seq.FieldEncoder"
_VERSION = 1
_MAX_BINS = 10_000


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

    _vocabulary: Vocabulary | None = None

    def __init__(
        self, min_count: int = 5, num_bins: int = 20, categorical: Sequence[str] = (), hash_buckets: int | None = None
    ) -> None:
        # scikit-learn's `clone` and `set_params` need these stored untouched, so `fit` checks them.
        self.min_count = min_count
        self.num_bins = num_bins
        self.categorical = categorical
        self.hash_buckets = hash_buckets

    def fit(self, X: pd.DataFrame, y: object = None) -> Self:
        """Learns the fields from every column of `X`, forgetting any earlier fit. `y` is ignored."""
        vocabulary = vocabulary_of(FieldEncoder(**self.get_params()).partial_fit(X))
        vocabulary.fields()
        adopt(self, vocabulary)
        return self

    def partial_fit(self, X: pd.DataFrame, y: object = None) -> Self:
        """Adds rows, with the result of one `fit` on all of them. Ids may change, so transform only afterwards."""
        names = _names(X)
        if not len(X):
            raise ValueError(f"`X` must have at least one row. Received: shape {X.shape}")
        vocabulary = self._vocabulary or Vocabulary.empty(settings_of(self), names, "`X`")
        if not vocabulary.tallies:
            raise ValueError("A loaded encoder keeps no counts, so `partial_fit` cannot add to it. Use `fit`.")
        with _rows_of(X):
            vocabulary.add(_columns(X, [tally.name for tally in vocabulary.tallies]))
        adopt(self, vocabulary)
        return self

    def transform(self, X: pd.DataFrame) -> np.ndarray:
        """Returns the ids of `X`, as int32 of shape `(rows, fields)`."""
        with _rows_of(X):
            ids = vocabulary_of(self).encode(_columns(X, list(self.field_sizes_)), near_misses=True)
        vocabulary_of(self).warn_if_all_unseen(unseen_counts(ids), "`X`")
        return ids

    @property
    def field_sizes_(self) -> dict[str, int]:
        return {field.name: field.size for field in vocabulary_of(self).fields()}

    @property
    def n_features_in_(self) -> int:
        return len(vocabulary_of(self).fields())

    @property
    def feature_names_in_(self) -> np.ndarray:
        return np.array(list(self.field_sizes_), object)

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """The names of `transform`'s columns, for scikit-learn's pipelines and `set_output`."""
        return self.feature_names_in_

    def to_keras(self) -> keras.layers.Layer:
        """A layer that gives `transform`'s ids inside a model or a SavedModel. It needs the TensorFlow backend.

        It takes a dict of columns, each of shape `(batch,)`. Its `input_signature` is the dict of their
        `tf.TensorSpec`s: float64, with NaN for missing, for a numeric field, and string, with `""` for missing, for a
        categorical one. Called directly, it also takes integers for either. The dict's keys are the column names; the
        specs' names, which a serving signature uses, have `_` for any character but an ASCII letter or digit.
        """
        return FieldEncoding([_fields.to_config(field) for field in vocabulary_of(self).fields()])

    def save(self, path: PathLike) -> None:
        """Writes the fitted encoder as one JSON file."""
        content = {
            "format": _FORMAT,
            "version": _VERSION,
            "params": FieldEncoder(*settings_of(self)).get_params(),
            "fields": [_fields.to_config(field) for field in vocabulary_of(self).fields()],
        }
        with written_aside(path) as partial:
            partial.write_text(json.dumps(content, allow_nan=False), encoding="utf-8")

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Reads a file that `save` wrote."""
        path = existing_file(path)
        try:
            with path.open("rb") as file:
                # The first bytes spare us reading a table that was passed by mistake.
                content = json.loads(start + file.read()) if b"{" in (start := file.read(8)) else None
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path} is not a saved FieldEncoder, or is cut short: {error}") from error
        if not isinstance(content, dict) or content.get("format") != _FORMAT:
            raise ValueError(f"{path} is not a saved FieldEncoder. Expected JSON whose `format` is {_FORMAT!r}.")
        checks.format_version(path, content.get("version"), _VERSION)
        try:
            encoder = cls(**content["params"])
            fields = [_fields.from_config(field) for field in content["fields"]]
            adopt(encoder, Vocabulary(settings_of(encoder), None, fields))
            if not 0 < len(encoder.field_sizes_) == len(fields):
                raise ValueError("expected one or more fields, each with its own name")
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise ValueError(f"{path} is a damaged FieldEncoder: {error!r}") from error
        return encoder

    def __sklearn_is_fitted__(self) -> bool:
        return self._vocabulary is not None

    def __setstate__(self, state: Config) -> None:
        # Pickles from version 0.1 hold the two parts of the vocabulary themselves.
        tallies, fields = state.pop("_tallies", None), state.pop("_decided", None)
        super().__setstate__(state)
        if tallies or fields:
            adopt(self, Vocabulary(settings_of(self), tallies, fields))


def settings_of(encoder: FieldEncoder) -> Settings:
    if checks.integer("num_bins", encoder.num_bins, 2) > _MAX_BINS:
        raise ValueError(f"`num_bins` must be at most {_MAX_BINS}. Received: num_bins={encoder.num_bins}")
    categorical = [encoder.categorical] if isinstance(encoder.categorical, str) else encoder.categorical
    if not isinstance(categorical, Iterable):
        raise ValueError(f"`categorical` must be a list of column names. Received: categorical={categorical!r}")
    buckets = None if encoder.hash_buckets is None else _fields.check_buckets(encoder.hash_buckets)
    names = [str(name) for name in categorical]
    return Settings(checks.integer("min_count", encoder.min_count), int(encoder.num_bins), names, buckets)


def vocabulary_of(encoder: FieldEncoder) -> Vocabulary:
    """What a fitted encoder has learned, under its parameters as they are now."""
    if encoder._vocabulary is None:
        raise NotFittedError("This FieldEncoder is not fitted yet. Call `fit` first.")
    encoder._vocabulary.settings = settings_of(encoder)
    return encoder._vocabulary


def adopt(encoder: FieldEncoder, vocabulary: Vocabulary) -> None:
    """Makes `encoder` fitted."""
    encoder._vocabulary = vocabulary


def _names(frame: object) -> list[str]:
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
