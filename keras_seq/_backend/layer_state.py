"""What layers keep outside their weights: recurrent states, vocabularies, bins, and PyTorch's buffers.

Keras has no common way to list these, so each is read from the attributes of its own kind of layer.
"""

import json
import sys

import keras
import numpy as np
from keras import layers

from keras_seq._backend import internals
from keras_seq._backend.tensorflow import is_backend, tf
from keras_seq._core.types import Config, Nest, Tensor

_Lookup = layers.StringLookup | layers.IntegerLookup
#: What `adapt` has found: the bin boundaries, or a vocabulary and perhaps its IDF weights. Empty before `adapt`.
_AdaptedTable = list[np.ndarray]


def recurrent_states(model: keras.Model) -> list[keras.Variable]:
    """What stateful recurrent layers carry from batch to batch. Keras counts it among neither weights nor variables."""
    states = []
    for layer in internals.all_layers(model):
        if isinstance(layer, layers.RNN) and layer.stateful:
            states.extend(keras.tree.flatten(layer.states or []))
    return states


def capture(model: keras.Model) -> Config:
    """Copies the `tensors` that are not weights, and the `tables` that `adapt` has filled."""
    tensors = [np.array(keras.ops.convert_to_numpy(tensor)) for tensor in _untracked_tensors(model)]
    tables = [_get_table(layer) for layer in _layers_with_tables(model)]
    return {"tensors": tensors, "tables": tables}


def restore(model: keras.Model, saved: Config) -> bool:
    """Puts back what `capture` returned. Call it once the weights are restored.

    Returns:
        Whether a value has changed that compiled functions hold as a constant.
    """
    _restore_tensors(model, saved["tensors"])
    have_tables_changed = _restore_tables(model, saved["tables"])
    have_moments_changed = _refresh_normalizations(model)
    return have_tables_changed or have_moments_changed


def _untracked_tensors(model: keras.Model) -> list[Tensor]:
    """The tensors that a step may change, and that are not weights."""
    found = recurrent_states(model)
    for layer in internals.all_layers(model):
        if isinstance(layer, layers.TorchModuleWrapper):
            found += layer.module.buffers()
        elif is_backend() and not isinstance(layer, _Lookup):
            attributes = vars(layer).values()
            found += [value for value in attributes if isinstance(value, tf.Variable)]
            found += [value.state for value in attributes if isinstance(value, tf.random.Generator)]
    return found


def _restore_tensors(model: keras.Model, values: list[np.ndarray]) -> None:
    for tensor, value in zip(_untracked_tensors(model), values, strict=False):
        if tuple(tensor.shape) != value.shape:
            continue  # A model for serving may have another batch size.
        if hasattr(tensor, "assign"):
            tensor.assign(np.array(value))
        else:
            tensor.copy_(sys.modules["torch"].from_numpy(np.array(value)))


def _layers_with_tables(model: keras.Model) -> list[keras.Layer]:
    return [layer for layer in internals.all_layers(model) if isinstance(layer, _Lookup | layers.Discretization)]


def _get_table(layer: keras.Layer) -> _AdaptedTable:
    if isinstance(layer, layers.Discretization):
        if layer.bin_boundaries is None:
            return []
        return [np.array(layer.bin_boundaries)]
    if not layer.get_vocabulary(include_special_tokens=False):
        return []
    words = [word.item() if isinstance(word, np.generic) else word for word in layer.get_vocabulary()]
    # As JSON, because an array of strings gives each the room of the longest.
    table = [np.frombuffer(json.dumps(words).encode(), "uint8")]
    if layer.output_mode == "tf_idf":
        table.append(layer.idf_weights_const.numpy()[: len(words)])
    return table


def _set_table(layer: keras.Layer, table: _AdaptedTable) -> None:
    if isinstance(layer, layers.Discretization):
        layer.bin_boundaries = table[0].tolist()
        return
    encoded_words, *idf_weights = table
    layer.set_vocabulary(json.loads(encoded_words.tobytes()), *idf_weights)


def _has_table(layer: keras.Layer, table: _AdaptedTable) -> bool:
    current = _get_table(layer)
    return len(current) == len(table) and all(map(np.array_equal, current, table))


def _restore_tables(model: keras.Model, tables: list[_AdaptedTable]) -> bool:
    """Returns whether any table has changed."""
    has_changed = False
    for layer, table in zip(_layers_with_tables(model), tables, strict=False):
        if table and not _has_table(layer, table):
            _set_table(layer, table)
            has_changed = True
    return has_changed


def _refresh_normalizations(model: keras.Model) -> bool:
    """Has each `Normalization` copy its moments from its weights again. Returns whether any has changed."""
    has_changed = False
    for layer in internals.all_layers(model):
        if isinstance(layer, layers.Normalization) and layer.built:
            before = _moments_of(layer)
            layer.finalize_state()
            if _moments_of(layer) != before:
                has_changed = True
    return has_changed


def _moments_of(layer: layers.Normalization) -> list[Nest]:
    return [keras.ops.convert_to_numpy(moment).tolist() for moment in (layer.mean, layer.variance)]
