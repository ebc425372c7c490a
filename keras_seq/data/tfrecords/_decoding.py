"""Turns a batch of serialized records into dense tensors, with TensorFlow ops."""

from collections.abc import Collection

from keras_seq._backend.tensorflow import tf
from keras_seq._core.types import Shape, Tensor
from keras_seq.data.tfrecords._feature import Feature
from keras_seq.data.tfrecords._parsing import BatchParser

# `decode_raw` lacks the wide unsigned types, and would make invalid booleans of bytes above 1.
_DECODED_AS = {"uint32": "int32", "uint64": "int64", "bool": "uint8"}


def decode_batch(features: Collection[Feature], serialized: Tensor) -> dict[str, Tensor]:
    """Each feature's padded values, by name."""
    parser = BatchParser()
    for feature in features:
        parser.add(feature.name, _parser_spec(feature), feature.stats.is_sequence)
    parsed = parser.parse(serialized)

    batch = {}
    for feature in features:
        values = _to_dense(feature, parsed[feature.name])
        shape = tf.TensorShape((serialized.shape[0], *feature.shape))
        if not values.shape.is_subtype_of(shape):
            values = tf.ensure_shape(values, shape)
        batch[feature.name] = values
    return batch


def _parser_spec(feature: Feature) -> object:
    """A fixed length where every record has it, since that parses faster."""
    dtype = tf.as_dtype(feature.stats.parsed_dtype)
    if feature.stats.is_sequence or not feature.is_full:
        return tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64)
    if feature.is_raw:
        return tf.io.FixedLenFeature((), dtype)
    return tf.io.FixedLenFeature(_actual_shape(feature), dtype)


def _actual_shape(feature: Feature) -> Shape:
    """The shape of a full feature in every record, with a number for a first axis of None."""
    if not feature.has_varying_length:
        return feature.shape
    if feature.is_raw:
        num_values = max(feature.stats.byte_sizes) // feature.item_bytes
    else:
        num_values = max(feature.stats.value_counts)
    length = num_values // (feature.values_per_step or 1)
    return (length, *feature.shape[1:])


def _to_dense(feature: Feature, parsed: Tensor) -> Tensor:
    if isinstance(parsed, tf.RaggedTensor):
        return _pad(feature, _cast_ragged(feature, parsed))
    if feature.is_raw:
        return tf.reshape(_from_bytes(parsed, feature.dtype), (-1, *_actual_shape(feature)))
    if feature.dtype != feature.stats.stored_dtype:
        return tf.cast(parsed, feature.dtype)
    return parsed


def _from_bytes(strings: Tensor, dtype: str) -> Tensor:
    decoded = tf.io.decode_raw(strings, tf.as_dtype(_DECODED_AS.get(dtype, dtype)))
    return tf.cast(decoded, dtype)


def _cast_ragged(feature: Feature, ragged: Tensor) -> Tensor:
    """The ragged values in the feature's dtype."""
    values = ragged.flat_values
    splits = list(ragged.nested_row_splits)
    if feature.is_raw:
        # The innermost splits count strings, and have to count the numbers in them.
        string_bytes = tf.cast(tf.strings.length(values), tf.int64)
        byte_starts = tf.pad(tf.cumsum(string_bytes), [[1, 0]])
        splits[-1] = tf.gather(byte_starts, splits[-1]) // feature.item_bytes
        values = _from_bytes(tf.strings.reduce_join(values), feature.dtype)
    elif feature.stats.stored_dtype is None:
        values = tf.zeros([0], feature.dtype)
    elif feature.dtype != feature.stats.stored_dtype:
        values = tf.cast(values, feature.dtype)
    return tf.RaggedTensor.from_nested_row_splits(values, splits, validate=False)


def _pad(feature: Feature, ragged: Tensor) -> Tensor:
    """Pads to the feature's shape. An axis of None is as long as the batch needs."""
    fill = tf.constant(feature.fill, feature.dtype)
    step_shape = feature.shape[1:]
    if feature.stats.is_sequence:
        dense = ragged.to_tensor(fill, shape=[None, feature.shape[0], feature.values_per_step])
        if feature.values_per_step is None:
            return dense
        return tf.reshape(dense, [tf.shape(dense)[0], tf.shape(dense)[1], *step_shape])
    if feature.has_varying_length:
        dense = ragged.to_tensor(fill)
        length = tf.shape(dense)[1] // (feature.values_per_step or 1)
        return tf.reshape(dense, [tf.shape(dense)[0], length, *step_shape])
    dense = ragged.to_tensor(fill, shape=[None, feature.num_values])
    return tf.reshape(dense, [tf.shape(dense)[0], *feature.shape])
