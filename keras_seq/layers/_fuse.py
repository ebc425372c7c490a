"""Replaces the stock LSTM and GRU layers of any Keras model by the fused ones."""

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

LayerT = TypeVar("LayerT", bound=keras.Layer)


# Keras files a layer's weights under the name of its class, so these two have the names of the stock layers.
@keras.saving.register_keras_serializable("keras_seq")
class LSTM(FusedLSTM):
    """What `fuse` makes of a `keras.layers.LSTM`."""


@keras.saving.register_keras_serializable("keras_seq")
class GRU(FusedGRU):
    """What `fuse` makes of a `keras.layers.GRU`."""


_FUSED_CLASS_OF = {keras.layers.LSTM: LSTM, keras.layers.GRU: GRU}


def fuse(model: LayerT, *, weights: PathLike | None = None) -> LayerT:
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
        if type(layer) in _FUSED_CLASS_OF:
            layer.__class__ = _FUSED_CLASS_OF[type(layer)]
        if isinstance(layer, keras.Model):
            # These were traced with the stock layers.
            layer.train_function = None
            layer.test_function = None
            layer.predict_function = None
    if weights is not None:
        load_weights(model, existing_file(weights))
    return model


def load_weights(model: keras.Model, path: Path) -> None:
    """As `model.load_weights`, and also for a file that release 0.2 wrote from a fused model.

    That release filed the layers that `fuse` had made under the names of `FusedLSTM` and `FusedGRU`. For such a file,
    the layers have those classes while it is loaded.
    """
    made_by_fuse = [layer for layer in all_layers(model) if type(layer) in _FUSED_CLASS_OF.values()]
    with contextlib.ExitStack() as undo:
        if made_by_fuse and not _has_stock_names(path):
            for layer in made_by_fuse:
                undo.callback(setattr, layer, "__class__", type(layer))
                layer.__class__ = FusedLSTM if isinstance(layer, FusedLSTM) else FusedGRU
        model.load_weights(path)


def _has_stock_names(path: Path) -> bool:
    """Whether a `.weights.h5` or `.keras` file has weights under the name of a stock LSTM or GRU."""
    if path.suffix == ".keras":
        with zipfile.ZipFile(path) as archive, archive.open("model.weights.h5") as weights:
            names = _names_in_hdf5(weights)
    else:
        names = _names_in_hdf5(path)
    return any(re.search(r"/(lstm|gru)(_\d+)?$", name) for name in names)


def _names_in_hdf5(source: Path | IO[bytes]) -> list[str]:
    names: list[str] = []
    with h5py.File(source, "r") as file:
        file.visit(names.append)
    return names
