"""`Conv1DLSTM`'s prediction on arrays, straight from the native kernel.

It computes what `call` does. A backend's graph would add a third to the time of a batch, and much more to one signal.
"""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
from scipy import special

from keras_seq._backend import fast_path
from keras_seq._backend.weights import read_weights
from keras_seq._native.pooled_convolution import PredictingStage
from keras_seq._native.recurrence import Recurrence
from keras_seq._native.whitening import Whitening
from keras_seq.layers._signal.fused_stage import FusedStage
from keras_seq.layers._signal.standardize import Standardize
from keras_seq.layers._signal.whiten import MAX_RESIDUAL, Whiten


class ModelLayers(NamedTuple):
    """The layers of a `Conv1DLSTM` that computes in float32."""

    scaling: Standardize
    whitening: Whiten | None
    stages: Sequence[FusedStage]
    lstms: Sequence[keras.layers.LSTM]
    head: keras.layers.Dense


def predict(network: ModelLayers, x: np.ndarray) -> np.ndarray:
    """From float32 `(batch, time, channels)` signals to the model's outputs."""
    threads = fast_path.threads()
    x, lengths = _standardize_and_whiten(network, x, threads)
    for stage in network.stages:
        x = _convolve(stage, x, lengths, threads)
        lengths = np.ceil(lengths / stage.pool)
    present = (np.arange(x.shape[1]) < lengths[:, None]).astype("float32")
    for lstm in network.lstms:
        x = _recur(lstm, x, present, threads)
    if x.ndim == 3:
        x = np.matmul(present[:, None, :], x)[:, 0] / lengths[:, None]
    kernel, bias = read_weights([network.head.kernel, network.head.bias])
    scores = x @ kernel + bias
    if network.head.activation is keras.activations.softmax:
        return special.softmax(scores, axis=-1)
    return scores


def _standardize_and_whiten(network: ModelLayers, x: np.ndarray, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """Also returns the signals' lengths."""
    operation = Whitening(MAX_RESIDUAL, threads)
    mean, scale = read_weights([network.scaling.mean, network.scaling.scale])
    if network.whitening is not None:
        outputs, lengths = operation.forward(x, mean, scale, *read_weights([network.whitening.taps]))
        return outputs, lengths
    channels = len(mean)
    outputs, lengths = operation.forward(x, mean, scale, np.zeros((1, channels), "float32"))
    return outputs[..., :channels], lengths


def _convolve(stage: FusedStage, x: np.ndarray, lengths: np.ndarray, threads: int) -> np.ndarray:
    norm = stage.norm
    weights = [stage.conv.kernel, norm.gamma, norm.beta, norm.moving_mean, norm.moving_variance]
    kernel, gamma, beta, mean, variance = read_weights(weights)
    factor = gamma / np.sqrt(variance + norm.epsilon)
    (outputs,) = PredictingStage(stage.pool, threads).forward(x, kernel, lengths, factor, beta - mean * factor)
    return outputs


def _recur(lstm: keras.layers.LSTM, x: np.ndarray, present: np.ndarray, threads: int) -> np.ndarray:
    weights = read_weights([lstm.cell.kernel, lstm.cell.recurrent_kernel, lstm.cell.bias])
    zeros = np.zeros((len(x), lstm.units), "float32")
    operation = Recurrence(is_gru=False, reverse=False, return_sequences=lstm.return_sequences, threads=threads)
    outputs, h, _ = operation.forward(x, present, zeros, zeros, *weights)
    return outputs if lstm.return_sequences else h
