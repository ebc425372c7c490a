"""The LSTM recurrence and its hand-written gradient, each one XLA loop over a share of the batch.

Sequences are time-major here. Each step is one matrix product of `[h, x]` with all weights: the caller has appended a
column of ones to `x` for the bias. `steps` is a tensor, so one compiled loop serves every length up to its buffers'.
"""

import functools
from typing import Any

import tensorflow as tf


def _gates(z: Any) -> tuple[Any, Any, Any, Any]:
    # XLA's tanh is a short polynomial, while its sigmoid takes an exponential and a division.
    i, f, g, o = tf.split(z, 4, axis=1)
    return 0.5 * tf.tanh(0.5 * i) + 0.5, 0.5 * tf.tanh(0.5 * f) + 0.5, tf.tanh(g), 0.5 * tf.tanh(0.5 * o) + 0.5


def _buffer(like: Any) -> Any:
    return tf.TensorArray(like.dtype, tf.shape(like)[0])


def _forward(sequences: bool, record: bool, x: Any, masks: Any, h: Any, c: Any, weights: Any, steps: Any) -> Any:
    def step(t: Any, h: Any, c: Any, outputs: list[Any], tape: list[Any]) -> Any:
        joined = tf.concat([h, tf.gather(x, t)], axis=1)
        z = tf.matmul(joined, weights)
        i, f, g, o = _gates(z)
        new_c = f * c + i * g
        new_h = o * tf.tanh(new_c)
        for mask in masks:
            live = tf.gather(mask, t)
            new_h, new_c = tf.where(live, new_h, h), tf.where(live, new_c, c)
        # Recomputing the gates costs less than storing them. `joined` is stored transposed, because XLA's fast
        # matrix product takes no transposed operand.
        recorded = (z, c, tf.transpose(joined)) if record else ()
        tape = [buffer.write(t, value) for buffer, value in zip(tape, recorded, strict=True)]
        return t + 1, new_h, new_c, [buffer.write(t, new_h) for buffer in outputs], tape

    start = (0, h, c, [_buffer(x)] if sequences else [], [_buffer(x) for _ in range(3 if record else 0)])
    _, h, c, outputs, tape = tf.while_loop(lambda t, *_: t < steps, step, start)
    return h, c, [buffer.stack() for buffer in outputs], [buffer.stack() for buffer in tape]


def _backward(tape: list[Any], masks: Any, dh: Any, dc: Any, d_outputs: list[Any], weights: Any, steps: Any) -> Any:
    units = weights.shape[1] // 4
    transposed = tf.transpose(weights)

    def step(t: Any, dh: Any, dc: Any, d_weights: Any, dx: Any) -> Any:
        z, c, joined = (tf.gather(buffer, t) for buffer in tape)
        for d_output in d_outputs:
            dh += tf.gather(d_output, t)
        i, f, g, o = _gates(z)
        squashed = tf.tanh(f * c + i * g)
        d_new_c = dc + dh * o * (1 - squashed * squashed)
        parts = [
            d_new_c * g * i * (1 - i),
            d_new_c * c * f * (1 - f),
            d_new_c * i * (1 - g * g),
            dh * squashed * o * (1 - o),
        ]
        live = tf.gather(masks[0], t) if masks else None
        dz = tf.concat(parts if live is None else [tf.where(live, part, tf.zeros_like(part)) for part in parts], axis=1)
        d_joined = tf.matmul(dz, transposed)
        earlier_dh, earlier_dc = d_joined[:, :units], d_new_c * f
        if live is not None:
            earlier_dh, earlier_dc = tf.where(live, earlier_dh, dh), tf.where(live, earlier_dc, dc)
        return t - 1, earlier_dh, earlier_dc, d_weights + tf.matmul(joined, dz), dx.write(t, d_joined[:, units:])

    start = (steps - 1, dh, dc, tf.zeros_like(weights), _buffer(tape[0]))
    _, dh, dc, d_weights, dx = tf.while_loop(lambda t, *_: t >= 0, step, start)
    return dx.stack(), dh, dc, d_weights


@functools.cache
def kernels(width: int, units: int, dtype: Any, masked: bool, sequences: bool) -> tuple[Any, Any, Any]:
    """The forward loop without and with a tape, and the backward loop. Each is traced once for all shapes.

    Forward: `(x, masks, h, c, weights, steps) -> (h, c, outputs, tape)`.
    Backward: `(tape, masks, dh, dc, d_outputs, weights, steps) -> (dx, dh, dc, d_weights)`.
    `masks` and `outputs` are lists of one tensor or none.
    """

    def spec(*shape: int | None) -> Any:
        return tf.TensorSpec(shape, dtype)

    state = spec(None, units)
    masks = [tf.TensorSpec((None, None, 1), tf.bool)] * masked
    last = [spec(units + width, 4 * units), tf.TensorSpec((), tf.int32)]
    tape = [spec(None, None, 4 * units), spec(None, None, units), spec(None, units + width, None)]
    compiled = functools.partial(tf.function, jit_compile=True, autograph=False)
    forward = [spec(None, None, width), masks, state, state, *last]
    backward = [tape, masks, state, state, [spec(None, None, units)] * sequences, *last]
    return (
        compiled(functools.partial(_forward, sequences, False), input_signature=forward),
        compiled(functools.partial(_forward, sequences, True), input_signature=forward),
        compiled(functools.partial(_backward), input_signature=backward),
    )
