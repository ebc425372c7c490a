"""A fitted `FieldEncoder` in TensorFlow ops."""

import keyword
import re
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from keras_seq._backend.tensorflow import is_backend, tf
from keras_seq._core import checks
from keras_seq._core.types import Config, Tensor
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder import _fields


@keras.saving.register_keras_serializable("keras_seq")
class FieldEncoding(keras.layers.Layer):
    """Maps a dict of raw columns, each `(batch,)`, to int32 ids, `(batch, fields)`. See `FieldEncoder.to_keras`."""

    def __init__(self, fields: list[Config], name: str | None = None) -> None:
        if not is_backend():
            raise RuntimeError(f"Encoding text in a model needs the TensorFlow backend, not {keras.backend.backend()}.")
        # With the default float32, Keras would round the numbers before they reach `call`.
        super().__init__(name=name, dtype="float64", autocast=False, trainable=False)
        self.supports_jit = False
        self._fields = [_fields.from_config(config) for config in fields]
        with tf.init_scope():
            self._tables = {
                str(i): _table(field) for i, field in enumerate(self._fields) if isinstance(field, _fields.Categories)
            }
        self.built = True

    @property
    def input_signature(self) -> dict[str, object]:
        """float64 with NaN for missing, for a numeric field; string with "" for missing, for a categorical one."""
        names = _identifiers([field.name for field in self._fields])
        return {
            field.name: tf.TensorSpec((None,), tf.float64 if isinstance(field, _fields.Numeric) else tf.string, name)
            for field, name in zip(self._fields, names, strict=True)
        }

    def call(self, columns: Mapping[str, Tensor]) -> Tensor:
        if not isinstance(columns, Mapping):
            raise ValueError(f"Expected a dict of columns by name. Received: {type(columns)}")
        ids = []
        for i, field in enumerate(self._fields):
            if field.name not in columns:
                raise ValueError(f"There is no column {field.name!r}.{checks.suggestion(field.name, columns)}")
            column = tf.convert_to_tensor(columns[field.name])
            if not column.shape.is_compatible_with([None]):
                raise ValueError(f"Column {field.name!r} must have the shape (batch,). Received: {column.shape}")
            if isinstance(field, _fields.Numeric):
                ids.append(_numeric_ids(field, column))
            elif isinstance(field, _fields.Hashed):
                ids.append(_hashed_ids(_text(field.name, column), field.buckets))
            else:
                ids.append(self._tables[str(i)].lookup(_text(field.name, column)))
        return tf.stack(ids, axis=1)

    def compute_output_spec(self, columns: Mapping[str, Tensor]) -> keras.KerasTensor:
        return keras.KerasTensor((columns[self._fields[0].name].shape[0], len(self._fields)), "int32")

    def get_config(self) -> Config:
        return {"fields": [_fields.to_config(field) for field in self._fields], "name": self.name}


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


def _table(field: _fields.Categories) -> Any:
    keys, ids = field.table
    return tf.lookup.StaticHashTable(
        tf.lookup.KeyValueTensorInitializer(tf.constant(keys.to_pylist(), tf.string), ids), _fields.RARE
    )


def _numeric_ids(field: _fields.Numeric, column: Tensor) -> Tensor:
    if column.dtype != tf.float64 and not column.dtype.is_integer:
        raise ValueError(f"Column {field.name!r} must be float64 or integers. Received: {column.dtype.name}")
    numbers = tf.cast(column, tf.float64)
    clipped = tf.clip_by_value(numbers, -cells.LARGEST, cells.LARGEST)
    # The last edge only keeps the list from being empty.
    pieces = tf.searchsorted(np.append(field.edges, np.inf), clipped, side="right")
    ids = tf.gather(np.append(field.ids, np.int32(_fields.MISSING)), pieces)
    return tf.where(tf.math.is_nan(numbers), _fields.MISSING, ids)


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
    ids = _fields.FIRST + tf.cast(hashes % _uint64(buckets), tf.int32)
    return tf.where(lengths == 0, _fields.MISSING, ids)


def _mix(x: Tensor) -> Tensor:
    for multiplier, shift in zip(cells.MIXERS, (30, 27, 31), strict=True):
        x = x * _uint64(multiplier)
        x = tf.bitwise.bitwise_xor(x, tf.bitwise.right_shift(x, _uint64(shift)))
    return x


def _uint64(value: int) -> Tensor:
    return tf.constant(np.uint64(value))
