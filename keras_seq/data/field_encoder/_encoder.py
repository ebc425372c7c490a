"""`FieldEncoder`, and the functions by which other parts of the package reach its fitted state."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import keras
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from keras_seq._core import checks
from keras_seq._core.fields import Field, sizes_of
from keras_seq._core.files import existing_file, written_aside
from keras_seq._core.types import ArrayLike, Config, Json, PathLike
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder import _older
from keras_seq.data.field_encoder._census import Census
from keras_seq.data.field_encoder._column import ColumnValues
from keras_seq.data.field_encoder._encoding import Encoding, warn_of_complaints
from keras_seq.data.field_encoder._frames import as_frame, columns_of, locating_rows, names_of
from keras_seq.data.field_encoder._kinds.date import Date, instants_of
from keras_seq.data.field_encoder._kinds.number import Number
from keras_seq.data.field_encoder._layer import FieldEncoding
from keras_seq.data.field_encoder._settings import EncoderSettings, Kinds

_FORMAT = "keras_seq.FieldEncoder"
_VERSION = 3


class FieldEncoder(TransformerMixin, BaseEstimator):
    """A scikit-learn transformer from a table of raw columns to the rows that click models take.

    It works out whether each column holds categories, numbers, dates, lists of tokens or vectors, and makes one field
    of it or several. Give the model `fields_`. In each field, the id 0 is a rare or unseen value and 1 is a missing
    one. One value has one id however it is spelled: `7`, `7.0` and `" 7"` are the same, and so are `Mobile` and
    `mobile`, or `True` and `1`.

    `X` is a pandas, polars or Arrow table. Columns are matched by name, and those that were not there at `fit` are
    ignored. A saved index or a row counter is left out, unless `kinds` names it.

    Args:
        min_count: A value seen fewer times than this gets the id 0. `"auto"` is 2, but 1 for a column with 64 recurring
            values or more and up to 20,000 in all, if those that occur once are at most a fifth of the rows.
        num_bins: The most knots that a number has. They lie at quantiles.
        categorical: Names of columns whose values are ids or codes. Those that differ in letter case stay apart.
        hash_buckets: If given, a categorical column with more distinct values than this is hashed into this many ids,
            so that neither fitting nor the model grows with the vocabulary.
        kinds: `"auto"` guesses each column's kind. A dict names the kind of some columns and guesses the others:
            `"category"`, `"number"`, `"tokens"`, `"vector"` or `"date"`. `("date", "%d/%m/%Y")` also gives the format.
            `("tokens", column)` is a history of another column's values, which then share their vectors.
        max_tokens: Of a longer list of tokens, only the last count.

    Attributes:
        fields_: A description of each field, by name, in the order of `transform`'s columns.
        field_sizes_: The number of ids of each of them.
        knots_: For each field of a number, the values that its ids stand for.
        left_out_: The columns that got no field, each with the reason.

    Example:

    >>> import pandas as pd
    >>> frame = pd.DataFrame({"site": ["a", "b", "A", None], "price": [1.0, 2.5, 4.0, 9.0]})
    >>> encoder = FieldEncoder(min_count=2, num_bins=2).fit(frame)
    >>> encoder.field_sizes_
    {'site': 3, 'price': 4}
    >>> encoder.transform(frame).tolist()
    [[2.0, 2.0], [0.0, 2.1875], [2.0, 2.375], [1.0, 3.0]]
    """

    # The counts, which only `fit` and `partial_fit` leave, and the fields once they are decided.
    _census: Census | None = None
    _encoding: Encoding | None = None

    def __init__(
        self,
        min_count: int | str = 5,
        num_bins: int = 20,
        categorical: Sequence[str] = (),
        hash_buckets: int | None = None,
        *,
        kinds: Kinds = "auto",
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
        """Learns the fields from `X`, forgetting any earlier fit. `y` is ignored.

        The columns of an array are named by their positions.
        """
        census = self._counted(X, None)
        adopt(self, census.encoding(), census)
        return self

    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Adds rows, with the result of one `fit` on all of them.

        That renumbers the ids, so it is refused once they are in use: after `transform`, `save` or `to_keras`, and in a
        loaded encoder. Call `grow` then.
        """
        if self._encoding is not None and (self._encoding.is_in_use or self._census is None):
            as_frame(X, list(self._encoding.columns))  # scikit-learn expects the error for a wrong `X` first.
            raise ValueError(
                "This encoder's ids are in use, and `partial_fit` would renumber them. To add values and keep every "
                "id, call `grow`. To start again, call `fit`."
            )
        adopt(self, None, self._counted(X, self._census))
        return self

    def _counted(self, X: ArrayLike, census: Census | None) -> Census:
        """Adds the rows of `X` to a census, or to a new one."""
        frame = as_frame(X, census.names if census else None)
        if not len(frame):
            raise ValueError(f"`X` must have at least one row. Received: shape {frame.shape}")
        if census is None:
            census = Census(settings_of(self), names_of(frame), "`X`")
        with locating_rows(frame):
            census.add(columns_of(frame, census.names))
        return census

    def grow(self, X: ArrayLike) -> Self:
        """Gives new ids to the unknown categories and tokens that occur `min_count` times in `X`. No old id changes.

        Knots and hashes stay as they are. A model's `grown(encoder.fields_)` then makes room for the new ids.
        """
        encoding = encoding_of(self)
        names = list(encoding.columns)
        frame = as_frame(X, names)
        with locating_rows(frame):
            grown = encoding.grown([columns_of(frame, names)], settings_of(self).min_count_to_grow)
        adopt(self, grown)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Returns the encoded rows of `X`: int32 if every field is a category, and otherwise float32.

        It warns of a column that is unlike the training data: wholly empty, wholly unseen, or far out of range.
        """
        return encode(self, X)

    @property
    def fields_(self) -> dict[str, Field]:
        return {field.name: field.describe() for field in encoding_of(self).fields}

    @property
    def field_sizes_(self) -> dict[str, int]:
        return sizes_of(self.fields_)

    @property
    def knots_(self) -> dict[str, np.ndarray]:
        return {field.name: field.knots.copy() for field in encoding_of(self).fields if isinstance(field, Number)}

    @property
    def left_out_(self) -> dict[str, str]:
        return dict(encoding_of(self).left_out)

    @property
    def n_features_in_(self) -> int:
        return len(self.feature_names_in_)

    @property
    def feature_names_in_(self) -> np.ndarray:
        return np.array(list(encoding_of(self).columns), object)

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """The names of `transform`'s columns, for scikit-learn's pipelines and `set_output`."""
        names = []
        for field in encoding_of(self).fields:
            if field.width == 1:
                names.append(field.name)
            else:
                names += [f"{field.name}[{place}]" for place in range(field.width)]
        return np.array(names, object)

    def to_keras(self) -> keras.layers.Layer:
        """A layer that gives `transform`'s ids inside a model or a SavedModel. It needs the TensorFlow backend.

        It takes a dict of columns, each of shape `(batch,)`. Its `input_signature` is the dict of their
        `tf.TensorSpec`s: float64, with NaN for missing, for a numeric field, and string, with `""` for missing, for a
        categorical one. Called directly, it also takes integers for either. The dict's keys are the column names; the
        specs' names, which a serving signature uses, have `_` for any character but an ASCII letter or digit.

        A column of lists is `(batch, items)`: strings filled up with `""` for tokens, and float64 for a vector. Tokens
        that were fitted on text with a separator come as such text. Dates are text, or float64 if fitted on numbers. As
        in `transform`, a cell that is no date fails its batch.
        """
        config = put_to_use(self).get_config()
        return FieldEncoding(config["fields"], config["na_values"])

    def save(self, path: PathLike) -> None:
        """Writes the fitted encoder as one JSON file."""
        with written_aside(path) as partial:
            partial.write_text(json.dumps(content_of(self), allow_nan=False), encoding="utf-8")
        put_to_use(self)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Reads a file that `save` wrote."""
        path = existing_file(path)
        content = _read_json(path)
        if not isinstance(content, dict) or content.get("format") != _FORMAT:
            raise ValueError(f"{path} is not a saved FieldEncoder. Expected JSON whose `format` is {_FORMAT!r}.")
        checks.format_version(path, content.get("version"), _VERSION)
        try:
            return cls._from_content(content)
        except (KeyError, TypeError, ValueError, OverflowError, AttributeError) as error:
            raise ValueError(f"{path} is a damaged FieldEncoder: {error!r}") from error

    @classmethod
    def _from_content(cls, content: Config) -> Self:
        checks.format_version("The stored FieldEncoder", content.get("version"), _VERSION)
        encoder = cls(**_older.upgraded_params(content["params"]))
        settings_of(encoder)  # Raises at a bad argument.
        adopt(encoder, Encoding.from_config(content))
        return encoder

    def __sklearn_is_fitted__(self) -> bool:
        return self._census is not None or self._encoding is not None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.input_tags.categorical = True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def __getstate__(self) -> Config:
        """The arguments, and under "saved" what `save` writes."""
        state = {key: value for key, value in vars(self).items() if key not in ("_census", "_encoding")}
        state["saved"] = content_of(self) if self.__sklearn_is_fitted__() else None
        return state

    def __setstate__(self, state: Config) -> None:
        state = dict(state)
        encoding = None
        if "saved" not in state:
            state, encoding = _older.from_pickle(state)
        else:
            content = state.pop("saved")
            if content:
                encoding = encoding_of(from_content(content))
        super().__setstate__(state)
        adopt(self, encoding)


def _read_json(path: Path) -> Json:
    """The file's content, or None if it does not start as a JSON object does."""
    try:
        with path.open("rb") as file:
            # The first bytes spare us reading a table that was passed by mistake.
            start = file.read(8)
            if b"{" not in start:
                return None
            return json.loads(start + file.read())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a saved FieldEncoder, or is cut short: {error}") from error


def settings_of(encoder: FieldEncoder) -> EncoderSettings:
    """The encoder's arguments, checked."""
    return EncoderSettings.checked(encoder.get_params())


def adopt(encoder: FieldEncoder, encoding: Encoding | None, census: Census | None = None) -> None:
    """Gives `encoder` these fields, and the counts to which `partial_fit` may add."""
    encoder._encoding = encoding
    encoder._census = census


def encoding_of(encoder: FieldEncoder) -> Encoding:
    """The encoder's fitted fields.

    They are decided on first use, since sorting every vocabulary after each `partial_fit` would take quadratic time.
    """
    if encoder._encoding is None:
        if encoder._census is None:
            raise NotFittedError("This FieldEncoder is not fitted yet. Call `fit` first.")
        encoder._encoding = encoder._census.encoding()
    return encoder._encoding


def put_to_use(encoder: FieldEncoder) -> Encoding:
    """`encoding_of`, for a caller that hands out ids. From then on `partial_fit` will not renumber them."""
    encoding = encoding_of(encoder)
    encoding.is_in_use = True
    return encoding


def encode(encoder: FieldEncoder, X: ArrayLike) -> np.ndarray:
    """`encoder.transform(X)`, as an array whatever scikit-learn's `transform_output` says."""
    encoding = encoding_of(encoder)
    names = list(encoding.columns)
    frame = as_frame(X, names)
    complaints: dict[str, str] = {}
    with locating_rows(frame):
        if len(frame) == 1:
            codes = _encoded_row(encoding, frame)
        else:
            codes = encoding.encode(columns_of(frame, names), complaints)
    put_to_use(encoder)
    warn_of_complaints(complaints.values(), "`X`")
    return codes


def _encoded_row(encoding: Encoding, frame: pd.DataFrame) -> np.ndarray:
    """Encodes a table of one row from its Python values, which is quicker than making a `ColumnValues` of each."""
    names = list(encoding.columns)
    places = cells.find_columns(names, names_of(frame), "`X`")
    values = frame.to_numpy(object)[0]
    # A narrower float has gained digits on its way to a Python one. No field takes `NotImplemented` as a plain cell,
    # so each reads that column.
    is_narrow = [dtype.kind == "f" and getattr(dtype, "itemsize", 0) < 8 for dtype in frame.dtypes.tolist()]
    row = [NotImplemented if is_narrow[place] else values[place] for place in places]

    @functools.cache
    def read_column(number: int) -> ColumnValues:
        return ColumnValues.read(names[number], frame.iloc[:, places[number]])

    return encoding.encode_row(row, read_column)


def content_of(encoder: FieldEncoder) -> Config:
    """The fitted encoder as the JSON values that `save` writes."""
    params = settings_of(encoder).params()
    return {"format": _FORMAT, "version": _VERSION, "params": params, **encoding_of(encoder).get_config()}


def from_content(content: Config) -> FieldEncoder:
    """Rebuilds an encoder from what `content_of` gave, in this release or an older one."""
    return FieldEncoder._from_content(content)


def column_kinds(encoder: FieldEncoder) -> dict[str, str]:
    """For reports: the kind that each column was taken to be, such as "date (hour, weekday)"."""
    kinds = {}
    for name, fields in encoding_of(encoder).columns.items():
        summary = ", ".join(field.summary() for field in fields)
        kinds[name] = summary.replace("), date (", ", ")  # The parts of a date share one pair of brackets.
    return kinds


def date_columns(encoder: FieldEncoder) -> list[str]:
    """The names of the columns that were taken to be dates."""
    return [name for name, fields in encoding_of(encoder).columns.items() if isinstance(fields[0], Date)]


def instants(encoder: FieldEncoder, X: ArrayLike, name: str, time_format: str | None = None) -> np.ndarray:
    """Numbers that order the rows in time, from any column of dates or numbers. It need not be one of the fields."""
    encoding = encoding_of(encoder)
    frame = as_frame(X, list(encoding.columns))
    (place,) = cells.find_columns([name], names_of(frame), "`time` must name a column. `X`")
    with locating_rows(frame):
        return instants_of(ColumnValues.read(name, frame.iloc[:, place]), encoding.fields, time_format)
