"""What layers keep outside their weights: recurrent states, vocabularies, bins, and PyTorch's buffers."""

import json
import sys

import keras
import numpy as np
from keras import layers

from keras_seq._backend import internals
from keras_seq._backend.tensorflow import is_backend, tf
from keras_seq._core.types import Config, Nest, Tensor

_LOOKUPS = (layers.StringLookup, layers.IntegerLookup)


def recurrent_states(model: keras.Model) -> list[keras.Variable]:
    """What stateful recurrent layers carry from batch to batch. Keras counts it among neither weights nor variables."""
    stateful = [layer for layer in internals.all_layers(model) if isinstance(layer, layers.RNN) and layer.stateful]
    return [state for layer in stateful for state in keras.tree.flatten(layer.states or [])]


def _loose_tensors(model: keras.Model) -> list[Tensor]:
    """Those that a step may change, and that are not weights."""
    found = recurrent_states(model)
    for layer in internals.all_layers(model):
        if isinstance(layer, layers.TorchModuleWrapper):
            found += layer.module.buffers()
        elif is_backend() and not isinstance(layer, _LOOKUPS):
            found += [value for value in vars(layer).values() if isinstance(value, tf.Variable)]
            found += [value.state for value in vars(layer).values() if isinstance(value, tf.random.Generator)]
    return found


def _adapted(model: keras.Model) -> list[keras.Layer]:
    return [layer for layer in internals.all_layers(model) if isinstance(layer, (*_LOOKUPS, layers.Discretization))]


def _table_of(layer: keras.Layer) -> list[np.ndarray]:
    """What `adapt` has found, or nothing."""
    if isinstance(layer, layers.Discretization):
        return [] if layer.bin_boundaries is None else [np.array(layer.bin_boundaries)]
    if not layer.get_vocabulary(include_special_tokens=False):
        return []
    words = layer.get_vocabulary()
    # As JSON, because an array of strings gives each the room of the longest.
    text = json.dumps([word.item() if isinstance(word, np.generic) else word for word in words])
    weights = [layer.idf_weights_const.numpy()[: len(words)]] if layer.output_mode == "tf_idf" else []
    return [np.frombuffer(text.encode(), "uint8"), *weights]


def _moments_of(layer: layers.Normalization) -> list[Nest]:
    return [keras.ops.convert_to_numpy(each).tolist() for each in (layer.mean, layer.variance)]


def capture(model: keras.Model) -> Config:
    tensors = [np.array(keras.ops.convert_to_numpy(each)) for each in _loose_tensors(model)]
    return {"tensors": tensors, "tables": [_table_of(layer) for layer in _adapted(model)]}


def restore(model: keras.Model, saved: Config) -> bool:
    """Call it once the weights are restored. Returns whether a constant has changed that compiled functions hold."""
    for tensor, value in zip(_loose_tensors(model), saved["tensors"], strict=False):
        if tuple(tensor.shape) != value.shape:
            continue  # A model for serving may have another batch size.
        if hasattr(tensor, "assign"):
            tensor.assign(np.array(value))
        else:
            tensor.copy_(sys.modules["torch"].from_numpy(np.array(value)))
    changed = False
    for layer, table in zip(_adapted(model), saved["tables"], strict=False):
        if table and not (len(now := _table_of(layer)) == len(table) and all(map(np.array_equal, now, table))):
            changed = True
            if isinstance(layer, layers.Discretization):
                layer.bin_boundaries = table[0].tolist()
            else:
                layer.set_vocabulary(json.loads(table[0].tobytes()), *table[1:])
    for layer in internals.all_layers(model):
        if isinstance(layer, layers.Normalization) and layer.built:
            before = _moments_of(layer)
            layer.finalize_state()
            changed |= before != _moments_of(layer)
    return changed
