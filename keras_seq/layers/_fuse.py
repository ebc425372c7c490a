"""Makes the recurrent layers of anybody's model ours."""

from typing import TypeVar

import keras

from keras_seq._backend.internals import all_layers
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


def fuse(model: M) -> M:
    """Turns every `LSTM` and `GRU` in `model` into a `FusedLSTM` or `FusedGRU`, and returns the same model.

    It works in place and at any depth, so it suits subclassed models too, and the weights, the optimizer's state and
    the layers' names all stay. Weight files and checkpoints pass between the fused and the stock model, both ways.
    Subclasses of the two layers are left alone.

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
    return model
