"""A short filter on each channel."""

import functools

import numpy as np
from keras import ops
from keras.backend import standardize_dtype

from keras_seq._backend import fast_path, precision
from keras_seq._core.types import Tensor

# On a CPU, TensorFlow's depthwise convolution takes as long for one channel as for this many.
_MANY_CHANNELS = 32


def filtered(x: Tensor, taps: Tensor, before: int) -> Tensor:
    """Correlates finite `(batch, time, channels)` with `(taps, channels)`, `before` of which lie in the past.

    Steps beyond either end are zero.
    """
    size, channels = taps.shape
    is_tensorflow_on_a_cpu = fast_path.choose(standardize_dtype(x.dtype)) is fast_path.Path.XLA
    if is_tensorflow_on_a_cpu and channels < _MANY_CHANNELS:
        return _by_banded_matrix(x, taps, before)
    x = ops.pad(x, [[0, 0], [before, size - 1 - before], [0, 0]])
    convolution = functools.partial(ops.depthwise_conv, data_format="channels_last")
    return precision.in_full(convolution, x, taps[..., None])


def _by_banded_matrix(x: Tensor, taps: Tensor, before: int) -> Tensor:
    """Cuts the steps into blocks, and multiplies each, joined with the next, by a matrix that holds the taps."""
    size, channels = taps.shape
    block = size - 1
    batch = ops.shape(x)[0]
    time = ops.shape(x)[1]
    blocks = (time - 1) // block + 1

    x = ops.pad(ops.transpose(x, (2, 0, 1)), [[0, 0], [0, 0], [before, 2 * block]])
    x = ops.reshape(x[..., : (blocks + 1) * block], (channels, batch, blocks + 1, block))
    with_next = ops.concatenate([x[:, :, :-1], x[:, :, 1:]], axis=-1)

    lags = np.arange(2 * block)[:, None] - np.arange(block)
    is_in_band = (lags >= 0) & (lags < size)
    taps_and_zero = ops.pad(ops.transpose(taps), [[0, 0], [0, 1]])
    band = ops.take(taps_and_zero, np.where(is_in_band, lags, size), 1)

    outputs = precision.matmul(ops.reshape(with_next, (channels, -1, 2 * block)), band)
    outputs = ops.reshape(outputs, (channels, batch, blocks * block))[..., :time]
    return ops.transpose(outputs, (1, 2, 0))
