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
    if not is_tensorflow_on_a_cpu or channels >= _MANY_CHANNELS:
        x = ops.pad(x, [[0, 0], [before, size - 1 - before], [0, 0]])
        convolution = functools.partial(ops.depthwise_conv, data_format="channels_last")
        return precision.in_full(convolution, x, taps[..., None])
    # Each block of steps, with the next, times a banded matrix.
    block, batch, time = size - 1, ops.shape(x)[0], ops.shape(x)[1]
    x = ops.pad(ops.transpose(x, (2, 0, 1)), [[0, 0], [0, 0], [before, 2 * block]])
    blocks = (time - 1) // block + 1
    x = ops.reshape(x[..., : (blocks + 1) * block], (channels, batch, blocks + 1, block))
    pairs = ops.reshape(ops.concatenate([x[:, :, :-1], x[:, :, 1:]], axis=-1), (channels, -1, 2 * block))
    lags = np.arange(2 * block)[:, None] - np.arange(block)
    band = ops.take(
        ops.pad(ops.transpose(taps), [[0, 0], [0, 1]]), np.where((lags >= 0) & (lags < size), lags, size), 1
    )
    return ops.transpose(
        ops.reshape(precision.matmul(pairs, band), (channels, batch, blocks * block))[..., :time], (1, 2, 0)
    )
