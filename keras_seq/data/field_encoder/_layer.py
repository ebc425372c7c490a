"""A fitted `FieldEncoder` in TensorFlow ops."""

import keyword
import re
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import pyarrow as pa

from keras_seq._backend.tensorflow import is_backend, tf
from keras_seq._core import checks
from keras_seq._core.fields import FIRST, MISSING, PADDING, RARE
from keras_seq._core.types import Config, Tensor
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder import _fields, _storage
from keras_seq.data.field_encoder._kinds import dates, lists

# The calendar repeats itself after 400 years.
_CYCLE_MONTHS, _CYCLE_DAYS = 4800, 146_097


@keras.saving.register_keras_serializable("keras_seq")
class FieldEncoding(keras.layers.Layer):
    """Maps a dict of raw columns to encoded rows. See `FieldEncoder.to_keras`."""

    def __init__(self, fields: list[Config], name: str | None = None) -> None:
        if not is_backend():
            raise RuntimeError(f"Encoding text in a model needs the TensorFlow backend, not {keras.backend.backend()}.")
        # With the default float32, Keras would round the numbers before they reach `call`.
        super().__init__(name=name, dtype="float64", autocast=False, trainable=False)
        self.supports_jit = False
        self._fields = _storage.from_configs(fields)
        self._result = "int32" if all(field.role == "category" for field in self._fields) else "float32"
        self._numbers = {field.name: str(i) for i, field in enumerate(self._fields)}
        tables = {}
        with tf.init_scope():
            for field in self._fields:
                words = field.vocabulary if isinstance(field, lists.Tokens) else field
                if isinstance(words, _fields.Categories) and field.shares is None:
                    tables[self._numbers[field.name]] = _table(*words.table)
                    if words.times:
                        tables[f"{self._numbers[field.name]}_times"] = _table(*words.times)
        self._tables = tables
        self.built = True

    @property
    def input_signature(self) -> dict[str, object]:
        """float64 with NaN for missing, for a numeric column; string with "" for missing, for any other."""
        firsts = {field.column: field for field in reversed(self._fields)}
        columns = list(dict.fromkeys(field.column for field in self._fields))
        names = _identifiers(columns)
        return {column: _spec(firsts[column], name) for column, name in zip(columns, names, strict=True)}

    def call(self, columns: Mapping[str, Tensor]) -> Tensor:
        if not isinstance(columns, Mapping):
            raise ValueError(f"Expected a dict of columns by name. Received: {type(columns)}")
        codes = []
        for field in self._fields:
            if field.column not in columns:
                raise ValueError(f"There is no column {field.column!r}.{checks.suggestion(field.column, columns)}")
            column, shape = tf.convert_to_tensor(columns[field.column]), _spec(field, None).shape
            if not column.shape.is_compatible_with(shape):
                wanted = "(batch,)" if shape.rank == 1 else f"(batch, {shape[1] or 'items'})"
                raise ValueError(f"Column {field.column!r} must have the shape {wanted}. Received: {column.shape}")
            codes.append(tf.reshape(tf.cast(self._encoded(field, column), self._result), (-1, field.width)))
        return tf.concat(codes, axis=1)

    def _encoded(self, field: _fields.Field, column: Tensor) -> Tensor:
        if isinstance(field, _fields.Numeric):
            return _numeric_ids(field, _numbers(field.column, column))
        if isinstance(field, _fields.Knots):
            return _positions(field.knots, _numbers(field.column, column))
        if isinstance(field, dates.DatePart):
            return _date_ids(field, column)
        if isinstance(field, lists.Vector):
            scaled = (tf.cast(column, tf.float64) - field.mean) / field.scale
            return tf.where(tf.math.is_nan(scaled), tf.zeros_like(scaled), scaled)
        if isinstance(field, lists.Tokens):
            return self._token_ids(field, column)
        if field.source is not None and column.dtype == tf.float64:
            return self._code_ids(field, column)
        return self._ids(field, field.name, _text(field.column, column))

    def _ids(self, vocabulary: _fields.Field, owner: str, text: Tensor) -> Tensor:
        if isinstance(vocabulary, _fields.Hashed):
            return _hashed_ids(text, vocabulary.buckets)
        ids = self._tables[self._numbers[owner]].lookup(text)
        if (times := self._tables.get(f"{self._numbers[owner]}_times")) is None:
            return ids
        for pattern, replacement in cells.TIME_RULES:
            text = tf.strings.regex_replace(text, pattern, replacement)
        return tf.where(ids == RARE, times.lookup(text), ids)

    def _code_ids(self, field: _fields.Field, numbers: Tensor) -> Tensor:
        """Of a column of whole numbers that is also a quantity."""
        is_whole = (numbers == tf.floor(numbers)) & (tf.abs(numbers) <= 2**53)
        text = tf.strings.as_string(tf.cast(tf.where(is_whole, numbers, tf.zeros_like(numbers)), tf.int64))
        return tf.where(is_whole, self._ids(field, field.name, text), tf.where(tf.math.is_nan(numbers), MISSING, RARE))

    def _token_ids(self, field: lists.Tokens, column: Tensor) -> Tensor:
        if field.separator is None:
            ragged = tf.RaggedTensor.from_tensor(column)
        else:
            ragged = tf.strings.split(_text(field.column, column), None if field.separator == " " else field.separator)
        ids = self._ids(field.vocabulary, field.shares or field.name, _text(field.column, ragged.values))
        known = tf.ragged.boolean_mask(ragged.with_values(ids), ragged.with_values(ids != MISSING))
        codes = known[:, -field.width :].to_tensor(PADDING, shape=[None, field.width])
        return tf.concat([tf.where(codes[:, :1] == PADDING, MISSING, codes[:, :1]), codes[:, 1:]], axis=1)

    def compute_output_spec(self, columns: Mapping[str, Tensor]) -> keras.KerasTensor:
        width = sum(field.width for field in self._fields)
        return keras.KerasTensor((columns[self._fields[0].column].shape[0], width), self._result)

    def get_config(self) -> Config:
        return {"fields": _storage.to_configs(self._fields), "name": self.name}


def _spec(field: _fields.Field, name: str | None) -> Any:
    if isinstance(field, lists.Vector):
        return tf.TensorSpec((None, field.width), tf.float64, name)
    if isinstance(field, lists.Tokens) and field.separator is None:
        return tf.TensorSpec((None, None), tf.string, name)
    is_numeric = isinstance(field, _fields.Numeric | _fields.Knots) or (
        isinstance(field, dates.DatePart) and field.unix
    )
    return tf.TensorSpec((None,), tf.float64 if is_numeric else tf.string, name)


def _identifiers(names: list[str]) -> list[str]:
    """The inputs of a SavedModel's signature must be distinct Python identifiers."""
    valid = {name for name in names if re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name) and not keyword.iskeyword(name)}
    taken, result = set(valid), []
    for name in names:
        if name not in valid:
            name = re.sub("^(?![A-Za-z])", "x", re.sub("[^A-Za-z0-9]", "_", name))
            while name in taken or keyword.iskeyword(name):
                name += "_"
            taken.add(name)
        result.append(name)
    return result


def _table(keys: pa.Array, ids: np.ndarray) -> Any:
    return tf.lookup.StaticHashTable(
        tf.lookup.KeyValueTensorInitializer(tf.constant(keys.to_pylist(), tf.string), ids), RARE
    )


def _numbers(name: str, column: Tensor) -> Tensor:
    if column.dtype != tf.float64 and not column.dtype.is_integer:
        raise ValueError(f"Column {name!r} must be float64 or integers. Received: {column.dtype.name}")
    return tf.cast(column, tf.float64)


def _positions(knots: np.ndarray, numbers: Tensor) -> Tensor:
    inside = tf.clip_by_value(numbers, knots[0], knots[-1])
    below = tf.clip_by_value(tf.searchsorted(knots, inside, side="right") - 1, 0, len(knots) - 1)
    share = (inside - tf.gather(knots, below)) / tf.gather(np.append(np.diff(knots), 1), below)
    return tf.where(tf.math.is_nan(numbers), np.float64(MISSING), tf.cast(FIRST + below, tf.float64) + share)


def _date_ids(field: dates.DatePart, column: Tensor) -> Tensor:
    """What is no date counts as missing, since a graph cannot refuse one row."""
    starts = np.arange(_CYCLE_MONTHS).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
    if column.dtype == tf.string:
        text = tf.strings.strip(column)
        known = tf.strings.regex_full_match(text, dates.ISO)
        year, month, day, hour = (
            tf.strings.to_number(
                tf.strings.regex_replace(tf.where(known, text, "1970-1-1"), dates.ISO, group), tf.int64
            )
            for group in (r"\1", r"\2", r"\3", r"0\4")
        )
        days = tf.gather(starts, (12 * (year - 1970) + month - 1) % _CYCLE_MONTHS) + day - 1
    else:
        numbers = _numbers(field.column, column)
        known = (numbers >= dates.UNIX[0]) & (numbers < dates.UNIX[2])
        seconds = tf.where(numbers < dates.UNIX[1], numbers, numbers / 1000)
        seconds = tf.cast(tf.where(known, seconds, tf.zeros_like(seconds)), tf.int64)
        days, hour = seconds // dates.DAY % _CYCLE_DAYS, seconds % dates.DAY // 3600
    months = tf.searchsorted(starts, days, side="right", out_type=tf.int64) - 1
    parts = {"hour": hour, "weekday": (days + 3) % 7, "day": days - tf.gather(starts, months), "month": months % 12}
    return tf.where(known, FIRST + tf.cast(parts[field.part], tf.int32), MISSING)


def _numeric_ids(field: _fields.Numeric, numbers: Tensor) -> Tensor:
    clipped = tf.clip_by_value(numbers, -cells.LARGEST, cells.LARGEST)
    # The last edge only keeps the list from being empty.
    pieces = tf.searchsorted(np.append(field.edges, np.inf), clipped, side="right")
    ids = tf.gather(np.append(field.ids, np.int32(MISSING)), pieces)
    return tf.where(tf.math.is_nan(numbers), MISSING, ids)


def _text(name: str, column: Tensor) -> Tensor:
    if column.dtype.is_integer or column.dtype.is_bool:
        return tf.strings.as_string(column)
    if column.dtype != tf.string:
        raise ValueError(f"Column {name!r} must be strings or integers. Received: {column.dtype.name}")
    return tf.strings.regex_replace(tf.strings.strip(column), cells.WHOLE_WITH_POINT, r"\1")


def _hashed_ids(text: Tensor, buckets: int) -> Tensor:
    lengths = tf.strings.length(text)
    data = tf.io.decode_raw(tf.strings.reduce_join(text), tf.uint8)
    owners = tf.ragged.row_splits_to_segment_ids(tf.concat([[0], tf.cumsum(lengths)], 0), out_type=tf.int32)
    positions = tf.range(tf.size(data)) - tf.gather(tf.cumsum(lengths, exclusive=True), owners)
    terms = tf.cast(tf.cast(data, tf.int32) + 1, tf.uint64) * _mix(tf.cast(positions + 1, tf.uint64))
    hashes = _mix(tf.math.unsorted_segment_sum(terms, owners, tf.size(text)))
    ids = FIRST + tf.cast(hashes % _uint64(buckets), tf.int32)
    return tf.where(lengths == 0, MISSING, ids)


def _mix(x: Tensor) -> Tensor:
    for multiplier, shift in zip(cells.MIXERS, (30, 27, 31), strict=True):
        x = x * _uint64(multiplier)
        x = tf.bitwise.bitwise_xor(x, tf.bitwise.right_shift(x, _uint64(shift)))
    return x


def _uint64(value: int) -> Tensor:
    return tf.constant(np.uint64(value))
