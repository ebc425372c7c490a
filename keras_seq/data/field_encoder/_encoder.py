"""Raw columns to the rows of ids that click models take."""

import contextlib
import functools
import json
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Self

import keras
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_array

from keras_seq._core import checks
from keras_seq._core.fields import Field, sizes_of
from keras_seq._core.files import existing_file, written_aside
from keras_seq._core.types import ArrayLike, Config, PathLike
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder import _fields, _storage
from keras_seq.data.field_encoder._kinds import lists
from keras_seq.data.field_encoder._kinds.tallies import KINDS
from keras_seq.data.field_encoder._layer import FieldEncoding
from keras_seq.data.field_encoder._vocabulary import Settings, Vocabulary

_FORMAT = "keras_seq.FieldEncoder"
_VERSION = 2
_MAX_BINS = 10_000

#: None, "auto", or for some columns a kind or `("tokens", column)`.
Kinds = str | Mapping[str, str | Sequence[str]] | None


class FieldEncoder(TransformerMixin, BaseEstimator):
    """A scikit-learn transformer from a DataFrame of raw columns to the rows that click models take.

    Ids count from 0 in each field: 0 is a rare or unseen value, 1 is a missing one, and the others follow in sorted
    order. A column is numeric if all its cells are numbers, or text that spells numbers. `7`, `7.0` and `" 7"` are one
    value. Columns are matched by name, and those that were not there at `fit` are ignored.

    Without `kinds`, each column becomes one int32 id. With it, numbers keep their order, and lists and dates can be
    used; rows are then float32, unless every field is a category. Either way, give the model `fields_`.

    Args:
        min_count: A value seen fewer times than this gets the id 0.
        num_bins: A numeric column with more distinct values than this is cut by quantile into at most this many bins.
            With `kinds`, this is the most knots that a number has.
        categorical: Names of columns whose values are ids or codes. They are compared as text, and never binned.
        hash_buckets: If given, a categorical column with more distinct values than this is hashed into this many ids,
            so that neither fitting nor the model grows with the vocabulary.
        kinds: `"auto"` guesses each column's kind. A dict names the kind of some columns and guesses the others:
            `"category"`, `"number"`, `"tokens"`, `"vector"`, `"date"`, or `("tokens", column)` for a history of another
            column's values, which then share their vectors.
        max_tokens: Of a longer list of tokens, only the last count.

    Attributes:
        fields_: A description of each field, by name, in the order of `transform`'s columns.
        field_sizes_: The number of ids of each of them.

    Example:

    >>> frame = pd.DataFrame({"site": ["a", "b", "a", None], "price": [1.0, 2.5, 4.0, 9.0]})
    >>> encoder = FieldEncoder(min_count=2, num_bins=2).fit(frame)
    >>> encoder.field_sizes_
    {'site': 3, 'price': 4}
    >>> encoder.transform(frame).tolist()
    [[2, 2], [0, 2], [2, 3], [1, 3]]
    >>> FieldEncoder(min_count=2, num_bins=2, kinds="auto").fit_transform(frame)[:, 1].tolist()
    [2.0, 2.1875, 2.375, 3.0]
    """

    _vocabulary: Vocabulary | None = None

    def __init__(
        self,
        min_count: int = 5,
        num_bins: int = 20,
        categorical: Sequence[str] = (),
        hash_buckets: int | None = None,
        *,
        kinds: Kinds = None,
        max_tokens: int = 64,
    ) -> None:
        # scikit-learn's `clone` and `set_params` need these stored untouched, so `fit` checks them.
        self.min_count = min_count
        self.num_bins = num_bins
        self.categorical = categorical
        self.hash_buckets = hash_buckets
        self.kinds = kinds
        self.max_tokens = max_tokens

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learns the fields from every column of `X`, forgetting any earlier fit. `y` is ignored.

        The columns of an array are named by their positions.
        """
        vocabulary = vocabulary_of(FieldEncoder(**self.get_params()).partial_fit(X))
        vocabulary.fields()
        adopt(self, vocabulary)
        return self

    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Adds rows, with the result of one `fit` on all of them. Ids change, so once they are in use, call `grow`."""
        known = [tally.name for tally in self._vocabulary.tallies] if self._vocabulary else None
        if known == []:
            raise ValueError(
                "A loaded or grown encoder keeps no counts, so `partial_fit` cannot add to it. Use `grow`, or `fit`."
            )
        frame = as_frame(X, known)
        if not len(frame):
            raise ValueError(f"`X` must have at least one row. Received: shape {frame.shape}")
        vocabulary = self._vocabulary or Vocabulary.empty(settings_of(self), _names(frame), "`X`")
        if vocabulary.is_in_use:
            warnings.warn(
                "`partial_fit` renumbers the ids, so a model that was trained on the old ones will go wrong. To add "
                "values and keep every id, use `grow`.",
                stacklevel=2,
            )
        with rows_of(frame):
            vocabulary.add(_columns(frame, [tally.name for tally in vocabulary.tallies]))
        vocabulary.is_in_use = False
        adopt(self, vocabulary)
        return self

    def grow(self, X: ArrayLike) -> Self:
        """Gives new ids to the unknown categories and tokens that occur `min_count` times in `X`. No old id changes.

        Bins, knots and hashes stay as they are. A model's `grown(encoder.fields_)` then makes room for the new ids.
        """
        vocabulary = vocabulary_of(self)
        frame = as_frame(X, vocabulary.columns())
        with rows_of(frame):
            adopt(self, vocabulary.grown(_columns(frame, vocabulary.columns())))
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Returns the encoded rows of `X`. Without `kinds`, they are int32 of shape `(rows, fields)`."""
        vocabulary = vocabulary_of(self)
        names = vocabulary.columns()
        frame = as_frame(X, names)
        with rows_of(frame):
            if len(frame) == 1:
                return _encoded_row(vocabulary, frame, names)
            codes = vocabulary.encode(_columns(frame, names), near_misses=True)
        vocabulary.warn_if_all_unseen(vocabulary.unseen_counts(codes), "`X`")
        return codes

    @property
    def fields_(self) -> dict[str, Field]:
        return {field.name: field.describe() for field in vocabulary_of(self).fields()}

    @property
    def field_sizes_(self) -> dict[str, int]:
        return sizes_of(self.fields_)

    @property
    def n_features_in_(self) -> int:
        return len(self.feature_names_in_)

    @property
    def feature_names_in_(self) -> np.ndarray:
        return np.array(vocabulary_of(self).columns(), object)

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """The names of `transform`'s columns, for scikit-learn's pipelines and `set_output`."""
        names = [
            field.name if field.width == 1 else f"{field.name}[{i}]"
            for field in vocabulary_of(self).fields()
            for i in range(field.width)
        ]
        return np.array(names, object)

    def to_keras(self) -> keras.layers.Layer:
        """A layer that gives `transform`'s ids inside a model or a SavedModel. It needs the TensorFlow backend.

        It takes a dict of columns, each of shape `(batch,)`. Its `input_signature` is the dict of their
        `tf.TensorSpec`s: float64, with NaN for missing, for a numeric field, and string, with `""` for missing, for a
        categorical one. Called directly, it also takes integers for either. The dict's keys are the column names; the
        specs' names, which a serving signature uses, have `_` for any character but an ASCII letter or digit.

        A column of lists is `(batch, items)`: strings filled up with `""` for tokens, and float64 for a vector. Tokens
        that were fitted on text with a separator come as such text. Dates are ISO text, or Unix time if fitted on that.
        """
        vocabulary_of(self).is_in_use = True
        return FieldEncoding(_storage.to_configs(vocabulary_of(self).fields()))

    def save(self, path: PathLike) -> None:
        """Writes the fitted encoder as one JSON file."""
        with written_aside(path) as partial:
            partial.write_text(json.dumps(content_of(self), allow_nan=False), encoding="utf-8")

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
            restore(encoder, content)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise ValueError(f"{path} is a damaged FieldEncoder: {error!r}") from error
        return encoder

    def __sklearn_is_fitted__(self) -> bool:
        return self._vocabulary is not None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def __setstate__(self, state: Config) -> None:
        # Pickles from version 0.1 hold the two parts of the vocabulary themselves.
        tallies, fields = state.pop("_tallies", None), state.pop("_decided", None)
        super().__setstate__({"kinds": None, "max_tokens": 64, **state})
        if tallies or fields:
            adopt(self, Vocabulary(settings_of(self), tallies, fields))


def content_of(encoder: FieldEncoder) -> Config:
    """What `save` writes. What needs nothing newer is version 1, which every release reads."""
    settings, vocabulary = settings_of(encoder), vocabulary_of(encoder)
    params, fields, vocabulary.is_in_use = settings._asdict(), vocabulary.fields(), True
    is_plain = settings == Settings(*settings[:4]) and not any(field.earlier for field in fields)
    if is_plain:
        del params["kinds"], params["max_tokens"]
    elif encoder.kinds == "auto":
        params["kinds"] = "auto"
    version = 1 if is_plain else _VERSION
    return {"format": _FORMAT, "version": version, "params": params, "fields": _storage.to_configs(fields)}


def restore(encoder: FieldEncoder, content: Config) -> None:
    """Gives `encoder` the fields in what `content_of` returned."""
    fields = _storage.from_configs(content["fields"])
    if not 0 < len({field.name for field in fields}) == len(fields):
        raise ValueError("expected one or more fields, each with its own name")
    adopt(encoder, Vocabulary(settings_of(encoder), None, fields))


def settings_of(encoder: FieldEncoder) -> Settings:
    if checks.integer("num_bins", encoder.num_bins, 2) > _MAX_BINS:
        raise ValueError(f"`num_bins` must be at most {_MAX_BINS}. Received: num_bins={encoder.num_bins}")
    categorical = [encoder.categorical] if isinstance(encoder.categorical, str) else encoder.categorical
    if not isinstance(categorical, Iterable):
        raise ValueError(f"`categorical` must be a list of column names. Received: categorical={categorical!r}")
    buckets = None if encoder.hash_buckets is None else _fields.check_buckets(encoder.hash_buckets)
    names = [str(name) for name in categorical]
    if checks.integer("max_tokens", encoder.max_tokens) > lists.MAX_WIDTH:
        raise ValueError(f"`max_tokens` must be at most {lists.MAX_WIDTH}. Received: max_tokens={encoder.max_tokens}")
    count, kinds = checks.integer("min_count", encoder.min_count), _checked_kinds(encoder.kinds)
    return Settings(count, int(encoder.num_bins), names, buckets, kinds, int(encoder.max_tokens))


def _checked_kinds(kinds: Kinds) -> dict[str, str | list[str]] | None:
    if not isinstance(kinds, Mapping):
        if kinds is not None and not (isinstance(kinds, str) and kinds == "auto"):
            raise ValueError(f'`kinds` must be None, "auto", or a dict by column. Received: kinds={kinds!r}')
        return None if kinds is None else {}
    checked: dict[str, str | list[str]] = {}
    for name, kind in kinds.items():
        if isinstance(kind, list | tuple) and len(kind) == 2 and kind[0] == "tokens":
            checked[str(name)] = ["tokens", str(kind[1])]
        elif isinstance(kind, str) and kind in KINDS:
            checked[str(name)] = kind
        else:
            raise ValueError(
                f'Each of `kinds` must be one of {list(KINDS)}, or ("tokens", column). Received: {kind!r} for '
                f"{name!r}.{checks.suggestion(kind, KINDS)}"
            )
    return checked


def vocabulary_of(encoder: FieldEncoder) -> Vocabulary:
    """What a fitted encoder has learned, under its parameters as they are now."""
    if encoder._vocabulary is None:
        raise NotFittedError("This FieldEncoder is not fitted yet. Call `fit` first.")
    encoder._vocabulary.settings = settings_of(encoder)
    return encoder._vocabulary


def adopt(encoder: FieldEncoder, vocabulary: Vocabulary) -> None:
    """Makes `encoder` fitted."""
    encoder._vocabulary = vocabulary


def as_frame(X: ArrayLike, fitted: list[str] | None, owner: str = "FieldEncoder") -> pd.DataFrame:
    """`fitted` has the names of the columns at `fit`. An array will do if those were only positions."""
    if isinstance(X, pd.DataFrame):
        return X
    if isinstance(X, Mapping) or (fitted and fitted != [str(i) for i in range(len(fitted))]):
        raise TypeError(f"`X` must be a pandas DataFrame, whose columns name the fields. Received: {type(X)}")
    array = check_array(X, dtype=object if isinstance(X, list) else None, ensure_all_finite=False)
    if fitted and array.shape[1] != len(fitted):
        raise ValueError(f"X has {array.shape[1]} features, but {owner} is expecting {len(fitted)} features as input.")
    return pd.DataFrame(array)


def _names(frame: pd.DataFrame) -> list[str]:
    return [str(name) for name in frame.columns.tolist()]


def _encoded_row(vocabulary: Vocabulary, frame: pd.DataFrame, names: list[str]) -> np.ndarray:
    places, row = cells.find_columns(names, _names(frame), "`X`"), frame.to_numpy(object)[0]
    read = functools.cache(lambda i: cells.distinct(names[i], frame.iloc[:, places[i]]))
    # A narrower float has gained digits on its way to a Python one, so it takes the long way.
    narrow = [dtype.kind == "f" and getattr(dtype, "itemsize", 0) < 8 for dtype in frame.dtypes.tolist()]
    return vocabulary.encode_row([NotImplemented if narrow[i] else row[i] for i in places], read)


def _columns(frame: pd.DataFrame, names: list[str]) -> list[cells.Column]:
    return cells.all_distinct(names, [frame.iloc[:, i] for i in cells.find_columns(names, _names(frame), "`X`")])


@contextlib.contextmanager
def rows_of(frame: pd.DataFrame) -> Iterator[None]:
    try:
        yield
    except cells.BadCell as error:
        raise ValueError(f"{error.message} (at index {frame.index[error.row]} of `X`).") from None
