"""`Conv1DLSTM`'s argument `conv`: its default, its check, and its layers."""

import math

import keras

from keras_seq._core import checks
from keras_seq.layers._batch_norm import BatchNorm
from keras_seq.layers._signal.long_conv import LongConv1D
from keras_seq.layers._signal.masked_pooling import MaskedPooling
from keras_seq.layers._signal.pointwise import Activation, LayerNormalization

#: An entry of `conv`: `[kernel_size, filters]` or `[kind, size, stride]`.
Stage = list

_POOLINGS = ("max", "avg")
# An LSTM learns quickly from this many steps, and slowly from hundreds.
_LSTM_STEPS = 40
_RULE = '`conv` must be "auto", or a list of (kernel_size, filters) and ("max" or "avg", size, stride).'


def auto_stack(time: int | None) -> list[Stage]:
    """Pools until the LSTM has few steps left. Short signals, which an unknown length may be, get width instead."""
    if time is None or time <= _LSTM_STEPS:
        return [[3, 128], [3, 128]]
    stack: list[Stage] = []
    has_two_convolutions = False
    while time > _LSTM_STEPS or not has_two_convolutions:
        has_two_convolutions = bool(stack)
        stack.append([5, 64] if stack else [7, 32])
        if time > _LSTM_STEPS:
            stride = 4 if time > 2 * _LSTM_STEPS else 2
            stack.append(["max", stride, stride])
            time = math.ceil(time / stride)
    return stack


def checked_stack(conv: object) -> list[Stage]:
    if not isinstance(conv, list | tuple):
        raise ValueError(f"{_RULE} Received: conv={conv!r}")
    return [_checked_stage(f"conv[{i}]", entry) for i, entry in enumerate(conv)]


def _checked_stage(name: str, entry: object) -> Stage:
    match entry:
        case [kind, size, stride] if kind in _POOLINGS:
            return [kind, checks.integer(f"{name}[1]", size), checks.integer(f"{name}[2]", stride)]
        case [kernel_size, filters] if kernel_size not in _POOLINGS:
            return [checks.integer(f"{name}[0]", kernel_size), checks.integer(f"{name}[1]", filters)]
    raise ValueError(f"{_RULE} Received: {name}={entry!r}")


def make_layers(
    stack: list[Stage],
    activation: str | None,
    normalization: str | None,
    penalty: keras.Regularizer | None,
    policy: keras.DTypePolicy,
) -> list[keras.Layer]:
    """Each layer takes `(x, present)`, and tells by `compute_mask` which steps it leaves."""
    layers: list[keras.Layer] = []
    for i, entry in enumerate(stack):
        if entry[0] in _POOLINGS:
            pooling = MaskedPooling(*entry, name=f"pool{i}", dtype=policy)
            follows_convolution = i > 0 and stack[i - 1][0] not in _POOLINGS
            if entry[0] == "max" and follows_convolution:
                # It goes before the normalisation and the activation, which then have fewer steps to work on.
                layers.insert(_place_of_last_convolution(layers) + 1, pooling)
            else:
                layers.append(pooling)
            continue
        kernel_size, filters = entry
        options = {"use_bias": normalization != "batch", "kernel_regularizer": penalty, "dtype": policy}
        layers.append(LongConv1D(filters, kernel_size, name=f"conv{i}", **options))
        if normalization == "batch":
            layers.append(BatchNorm(f"norm{i}"))
        elif normalization == "layer":
            layers.append(LayerNormalization(name=f"norm{i}", dtype=policy))
        layers.append(Activation(activation, name=f"activation{i}", dtype=policy))
    return layers


def _place_of_last_convolution(layers: list[keras.Layer]) -> int:
    return max(i for i, layer in enumerate(layers) if isinstance(layer, LongConv1D))
