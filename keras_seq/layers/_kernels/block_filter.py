"""Runs a diagonal linear recurrence a block of frames at a time, in real ops that ONNX and LiteRT have too.

Within a block, the outputs are one matrix product with the impulse response. Only the states between blocks need a
scan. Every power of a pole comes from its logarithm, because a pole near 1 would lose its digits in float32.

A vector of complex numbers is held as its real parts followed by its imaginary parts, along the last axis.
"""

from typing import NamedTuple

import numpy as np
from keras import ops

from keras_seq._backend.precision import matmul
from keras_seq._core import compensated
from keras_seq._core.types import Tensor

# Frames in a block. The work for a frame grows with this, and the length of the scan shrinks.
_BLOCK = 32
# Enough for any length that int32 can count. XLA needs a bound to differentiate a loop.
_MAX_DOUBLINGS = 26
# Below this, three terms of the series give `1 - exp(-x)` more exactly than float32's subtraction.
_SERIES_LIMIT = 0.03


class Filter(NamedTuple):
    """`h[t] = exp(-decay + i * angle) * h[t - 1] + x[t] @ input_kernel`, with the output `h[t] @ output_kernel`."""

    decay: Tensor
    angle: Tensor
    input_kernel: Tensor
    output_kernel: Tensor


def run(system: Filter, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the outputs for `(batch, time, features)` inputs, and the state after them.

    A state is `h` followed by the rounding error of `h`. Without that, a slow pole that is fed single frames drifts.
    """
    batch, length, features = ops.shape(x)
    units = system.output_kernel.shape[1]
    count = (length + _BLOCK - 1) // _BLOCK
    padded = ops.pad(x, [[0, 0], [0, count * _BLOCK - length], [0, 0]])
    blocks = ops.reshape(padded, (batch, count, _BLOCK * features))
    first, rounding_error = ops.split(state, 2, axis=1)

    added = matmul(blocks, _inputs_to_state(system, _BLOCK))
    entering = ops.concatenate([first[:, None], added], axis=1)
    starts = _scan(system, entering[:, :-1], count)
    from_inputs = matmul(blocks, _inputs_to_outputs(system))
    from_states = matmul(starts, _state_to_outputs(system))
    outputs = ops.reshape(from_inputs + from_states, (batch, count * _BLOCK, units))

    # The last block may be partly padding, through which the state must not decay.
    remainder = length - (count - 1) * _BLOCK
    change = _multiply(starts[:, -1], *_power_minus_one(system, remainder))
    change = change + matmul(blocks[:, -1], _inputs_to_state(system, remainder))
    last, rounding_error = compensated.add(starts[:, -1], rounding_error, change)
    return outputs[:, :length], ops.concatenate([last, rounding_error], axis=1)


def one_minus_exp(x: Tensor) -> Tensor:
    """Computes `1 - exp(-x)` accurately, also for a small `x`. LiteRT has no `expm1`."""
    small = ops.minimum(x, _SERIES_LIMIT)
    series = small * (1 - small / 2 * (1 - small / 3))
    return ops.where(x < _SERIES_LIMIT, series, 1 - ops.exp(-x))


def _inputs_to_state(system: Filter, frames: int | Tensor) -> Tensor:
    """Returns the matrix from a flattened block to what its first `frames` add to the state. The rest must be 0."""
    lags = ops.maximum(_integer(frames) - 1 - ops.arange(_BLOCK, dtype="int32"), 0)
    states = _multiply(system.input_kernel, *_power(system, lags[:, None, None]))
    return ops.reshape(states, (-1, states.shape[-1]))


def _inputs_to_outputs(system: Filter) -> Tensor:
    """Returns the Toeplitz matrix of the impulse response, from a flattened block to its flattened outputs."""
    frames = np.arange(_BLOCK)
    states = _multiply(system.input_kernel, *_power(system, frames[:, None, None]))
    response = matmul(states, system.output_kernel)
    # Axis 0 is the input's frame, and axis 1 the output's. An output before its input reads an added row of zeros.
    lags = frames - frames[:, None]
    lags[lags < 0] = _BLOCK
    response = ops.pad(response, [[0, 1], [0, 0], [0, 0]])
    toeplitz = ops.take(ops.transpose(response, (1, 0, 2)), _integer(lags), axis=1)
    toeplitz = ops.transpose(toeplitz, (1, 0, 2, 3))
    return ops.reshape(toeplitz, (-1, _BLOCK * response.shape[-1]))


def _state_to_outputs(system: Filter) -> Tensor:
    """Returns the matrix from the state before a block to the block's flattened outputs."""
    real, imaginary = _power(system, np.arange(1, _BLOCK + 1)[:, None, None])
    readouts = _multiply(ops.transpose(system.output_kernel), real, -imaginary)
    return ops.transpose(ops.reshape(readouts, (-1, readouts.shape[-1])))


def _scan(system: Filter, entering: Tensor, count: int | Tensor) -> Tensor:
    """Returns the state before each of `count` blocks, by a prefix scan of what enters the state at each block."""
    positions = ops.arange(count, dtype="int32")

    def doubled(reach: int | Tensor, states: Tensor) -> tuple[int | Tensor, Tensor]:
        """Adds the states from `reach` blocks earlier, which doubles how far back each sum reaches."""
        earlier = ops.take(states, ops.maximum(positions - reach, 0), axis=1)
        exists = ops.cast(positions >= reach, states.dtype)[:, None]
        return 2 * reach, states + exists * _multiply(earlier, *_power(system, reach * _BLOCK))

    if ops.is_tensor(count):
        start = (_integer(1), entering)
        _, states = ops.while_loop(lambda reach, _: reach < count, doubled, start, _MAX_DOUBLINGS)
        return states
    # JAX cannot differentiate a `while_loop`, not even in an export, where `count` is a symbol.
    turns = _MAX_DOUBLINGS
    if isinstance(count, int):
        turns = (count - 1).bit_length()
    states = entering
    for turn in range(turns):
        _, states = doubled(2**turn, states)
    return states


def _power(system: Filter, exponent: int | Tensor) -> tuple[Tensor, Tensor]:
    """Returns the real and the imaginary parts of the poles to the power of `exponent`."""
    exponent = ops.cast(_integer(exponent), system.decay.dtype)
    radius = ops.exp(-exponent * system.decay)
    phase = exponent * system.angle
    return radius * ops.cos(phase), radius * ops.sin(phase)


def _power_minus_one(system: Filter, exponent: int | Tensor) -> tuple[Tensor, Tensor]:
    """Returns the parts of `pole**exponent - 1`, in a form that loses no digits for a pole near 1."""
    exponent = ops.cast(_integer(exponent), system.decay.dtype)
    shrinkage = one_minus_exp(exponent * system.decay)
    phase = exponent * system.angle
    real = -shrinkage * ops.cos(phase) - 2 * ops.square(ops.sin(phase / 2))
    return real, (1 - shrinkage) * ops.sin(phase)


def _multiply(values: Tensor, real: Tensor, imaginary: Tensor) -> Tensor:
    """Multiplies complex `values` by `real + i * imaginary`."""
    own_real, own_imaginary = ops.split(values, 2, axis=-1)
    product_real = own_real * real - own_imaginary * imaginary
    product_imaginary = own_real * imaginary + own_imaginary * real
    return ops.concatenate([product_real, product_imaginary], axis=-1)


def _integer(value: int | Tensor) -> Tensor:
    return ops.convert_to_tensor(value, "int32")
