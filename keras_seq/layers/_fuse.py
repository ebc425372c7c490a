"""Makes the recurrent layers of anybody's model ours."""

import contextlib
import re
import zipfile
from pathlib import Path
from typing import IO, TypeVar

import h5py
import keras

from keras_seq._backend.internals import all_layers
from keras_seq._core.files import existing_file
from keras_seq._core.types import PathLike
from keras_seq.layers.fused_gru import FusedGRU
from keras_seq.layers.fused_lstm import FusedLSTM

M = TypeVar("M", bound=keras.Layer)


# Keras files a layer's weights under the name of its class, so these two have the names of the stock layers.
@keras.saving.register_keras_serializable("keras_seq")
class LSTM(FusedLSTM):
    """What `fuse` makes of a `keras.layers.LSTM`."""


@keras.saving.register_keras_serializable("keras_seq")
class GRU(FusedGRU):
    """What `fuse` makes of a `keras.layers.GRU`."""


_OURS = {keras.layers.LSTM: LSTM, keras.layers.GRU: GRU}


def fuse(model: M, *, weights: PathLike | None = None) -> M:
    """Turns every `LSTM` and `GRU` in `model` into a `FusedLSTM` or `FusedGRU`, and returns the same model.

    It works in place and at any depth, so it suits subclassed models too, and the weights, the optimizer's state and
    the layers' names all stay. Weight files and checkpoints pass between the fused and the stock model, both ways.
    Subclasses of the two layers are left alone.

    Args:
        model: A Keras model or layer.
        weights: A `.weights.h5` or `.keras` file to load. Unlike `load_weights`, this also takes one that release 0.2
            wrote from a fused model.

    Example:

    >>> model = keras.Sequential([keras.Input((10, 3)), keras.layers.Bidirectional(keras.layers.GRU(4))])
    >>> isinstance(fuse(model).layers[0].forward_layer, FusedGRU)
    True
    """
    if not isinstance(model, keras.Layer):
        raise TypeError(f"`model` must be a Keras model or layer. Received: {type(model).__name__}")
    for layer in all_layers(model):
        if type(layer) in _OURS:
            layer.__class__ = _OURS[type(layer)]
        if isinstance(layer, keras.Model):
            layer.train_function = layer.test_function = layer.predict_function = None
    if weights is not None:
        load_weights(model, existing_file(weights))
    return model


def load_weights(model: keras.Model, path: Path) -> None:
    """`model.load_weights`, also for the names under which release 0.2 filed the layers that `fuse` had made."""
    made_by_fuse = [layer for layer in all_layers(model) if type(layer) in _OURS.values()]
    with contextlib.ExitStack() as undo:
        if made_by_fuse and not _has_stock_names(path):
            for layer in made_by_fuse:
                undo.callback(setattr, layer, "__class__", type(layer))
                layer.__class__ = type(layer).__bases__[0]
        model.load_weights(path)


def _has_stock_names(path: Path) -> bool:
    names: list[str] = []
    with contextlib.ExitStack() as stack:
        source: Path | IO[bytes] = path
        if path.suffix == ".keras":
            source = stack.enter_context(stack.enter_context(zipfile.ZipFile(path)).open("model.weights.h5"))
        stack.enter_context(h5py.File(source, "r")).visit(names.append)
    return any(re.search(r"/(lstm|gru)(_\d+)?$", name) for name in names)
