"""A fitted `FieldEncoder` as a layer of TensorFlow ops."""

import keyword
import re
from collections.abc import Mapping, Sequence

import keras
import numpy as np

from keras_seq._backend.tensorflow import is_backend, tf
from keras_seq._core import checks, missing
from keras_seq._core.fields import RARE
from keras_seq._core.types import Config, Tensor
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder._encoding import Encoding
from keras_seq.data.field_encoder._kinds.base import Kind, LookupTables, TensorSpec


@keras.saving.register_keras_serializable("keras_seq")
class FieldEncoding(keras.layers.Layer):
    """Maps a dict of raw columns to encoded rows. See `FieldEncoder.to_keras`."""

    def __init__(self, fields: list[Config], na_values: Sequence[str] = (), name: str | None = None) -> None:
        if not is_backend():
            raise RuntimeError(f"Encoding text in a model needs the TensorFlow backend, not {keras.backend.backend()}.")
        # With the default float32, Keras would round the numbers before they reach `call`.
        super().__init__(name=name, dtype="float64", autocast=False, trainable=False)
        self.supports_jit = False
        self._encoding = Encoding.from_config({"fields": fields, "na_values": na_values})
        for field in self._encoding.fields:
            field.check_export()
        self._tables = _lookup_tables(self._encoding.fields)
        self.built = True

    @property
    def input_signature(self) -> dict[str, TensorSpec]:
        """float64 with NaN for missing, for a numeric column; string with "" for missing, for any other."""
        columns = self._encoding.columns
        signature = {}
        for (column, fields), name in zip(columns.items(), _identifiers(list(columns)), strict=True):
            signature[column] = tf.TensorSpec.from_spec(fields[0].input_spec(), name)
        return signature

    def call(self, columns: Mapping[str, Tensor]) -> Tensor:
        if not isinstance(columns, Mapping):
            raise ValueError(f"Expected a dict of columns by name. Received: {type(columns)}")
        codes = []
        for field in self._encoding.fields:
            column = _checked_column(columns, field)
            if self._encoding.na_values:
                column = _without_na_values(column, self._encoding.na_values)
            encoded = tf.cast(field.encode_tensor(column, self._tables), self._encoding.dtype)
            codes.append(tf.reshape(encoded, (-1, field.width)))
        return tf.concat(codes, axis=1)

    def compute_output_spec(self, columns: Mapping[str, Tensor]) -> keras.KerasTensor:
        rows = columns[self._encoding.fields[0].column].shape[0]
        return keras.KerasTensor((rows, self._encoding.width), self._encoding.dtype)

    def get_config(self) -> Config:
        config = self._encoding.get_config()
        return {"fields": config["fields"], "na_values": config["na_values"], "name": self.name}


def _lookup_tables(fields: list[Kind]) -> LookupTables:
    """TensorFlow's hash tables for all the fields. One that several fields share is made once."""
    lookups = {}
    for field in fields:
        lookups.update(field.lookups())
    tables = {}
    with tf.init_scope():
        for name, (words, ids) in lookups.items():
            pairs = tf.lookup.KeyValueTensorInitializer(tf.constant(words.to_pylist(), tf.string), ids)
            tables[name] = tf.lookup.StaticHashTable(pairs, RARE)
    return tables


def _checked_column(columns: Mapping[str, Tensor], field: Kind) -> Tensor:
    """The column that a field reads, with integers cast to float64 if the field takes numbers."""
    if field.column not in columns:
        raise ValueError(f"There is no column {field.column!r}.{checks.suggestion(field.column, columns)}")
    column = tf.convert_to_tensor(columns[field.column])
    shape = field.input_spec().shape
    if not column.shape.is_compatible_with(shape):
        wanted = "(batch,)" if shape.rank == 1 else f"(batch, {shape[1] or 'items'})"
        raise ValueError(f"Column {field.column!r} must have the shape {wanted}. Received: {column.shape}")
    if column.dtype.is_integer and field.input_spec().dtype == tf.float64:
        return tf.cast(column, tf.float64)
    return column


def _without_na_values(column: Tensor, na_values: list[str]) -> Tensor:
    """`cells.without` in TensorFlow ops."""
    if column.shape.rank != 1 or column.dtype not in (tf.string, tf.float64, tf.int32, tf.int64):
        return column
    codes = tf.constant(missing.listed_numbers(na_values), tf.float64)
    if column.dtype == tf.float64:
        return tf.where(tf.reduce_any(column[:, None] == codes, axis=1), np.float64(np.nan), column)
    if column.dtype.is_integer:
        column = tf.strings.as_string(column)
    text = tf.strings.strip(column)
    with_points = tf.strings.regex_replace(text, ",", ".")
    is_number = tf.strings.regex_full_match(with_points, cells.NUMBER)
    numbers = tf.strings.to_number(tf.where(is_number, with_points, "nan"), tf.float64)
    is_listed_word = tf.reduce_any(text[:, None] == na_values, axis=1)
    is_listed_number = tf.reduce_any(numbers[:, None] == codes, axis=1)
    return tf.where(is_listed_word | is_listed_number, "", column)


def _identifiers(names: list[str]) -> list[str]:
    """A distinct Python identifier for each name, as the inputs of a SavedModel's signature need."""
    valid = {name for name in names if re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name) and not keyword.iskeyword(name)}
    taken = set(valid)
    result = []
    for name in names:
        if name not in valid:
            name = re.sub("[^A-Za-z0-9]", "_", name)
            if not name[:1].isalpha():
                name = f"x{name}"
            while name in taken or keyword.iskeyword(name):
                name += "_"
            taken.add(name)
        result.append(name)
    return result
