"""The LSTM recurrence and its hand-written gradient, each one XLA loop over a share of the batch.

Each step is one matrix product of `[h, x, 1]` with all weights, which the caller has padded to whole vectors, as it has
the state. `steps` is a tensor, so one compiled loop serves every length up to its buffers'.
"""

import functools
from typing import NamedTuple

import tensorflow as tf

from keras_seq._core.types import Tensor


class Layout(NamedTuple):
    """What a set of kernels is traced for."""

    #: The input's features, and the width of `[h, x, 1]` and of `h` with their padding.
    features: int
    joined: int
    units: int
    #: How many units are output at every step. 0 if only the last state is wanted.
    shown: int
    masked: bool
    #: Of the state and the gates, and of the operands of matrix products.
    dtype: tf.DType
    product_dtype: tf.DType
    #: Whether the gradients of the weights and the inputs are each one product after the loop. That is faster while
    #: the buffers fit the cache, and lets TensorFlow drop an unused one, but it takes more memory.
    deferred: bool


def _gates(z: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    # XLA's tanh is a short polynomial, while its sigmoid takes an exponential and a division.
    i, f, g, o = tf.split(z, 4, axis=1)
    return 0.5 * tf.tanh(0.5 * i) + 0.5, 0.5 * tf.tanh(0.5 * f) + 0.5, tf.tanh(g), 0.5 * tf.tanh(0.5 * o) + 0.5


def _swapped(sequence: Tensor, width: int = 0, fill: int = 0) -> Tensor:
    """Batch-major to time-major, or back, with the last axis filled up to `width`."""
    if width > sequence.shape[2]:
        sequence = tf.pad(sequence, [[0, 0], [0, 0], [0, width - sequence.shape[2]]], constant_values=fill)
    return tf.transpose(sequence, (1, 0, 2))


def _forward(
    layout: Layout, record: bool, x: Tensor, masks: list[Tensor], h: Tensor, c: Tensor, weights: Tensor, steps: Tensor
) -> Tensor:
    dtype, short = layout.dtype, layout.product_dtype
    x, masks = tf.cast(_swapped(x, layout.joined - layout.units, fill=1), short), [_swapped(mask) for mask in masks]
    weights = tf.cast(weights, short)

    def step(t: Tensor, h: Tensor, c: Tensor, outputs: list[Tensor], tape: list[Tensor]) -> Tensor:
        joined = tf.concat([tf.cast(h, short), tf.gather(x, t)], axis=1)
        z = tf.matmul(joined, weights)
        i, f, g, o = _gates(tf.cast(z, dtype))
        new_c = f * c + i * g
        new_h = o * tf.tanh(new_c)
        for mask in masks:
            live = tf.gather(mask, t)
            new_h, new_c = tf.where(live, new_h, h), tf.where(live, new_c, c)
        # Recomputing the gates costs less than storing them. XLA's fast matrix product takes no transposed operand.
        recorded = (z, c, joined if layout.deferred else tf.transpose(joined)) if record else ()
        tape = [buffer.write(t, value) for buffer, value in zip(tape, recorded, strict=True)]
        return t + 1, new_h, new_c, [buffer.write(t, new_h) for buffer in outputs], tape

    outputs, tape = (
        [tf.TensorArray(kind, tf.shape(x)[0]) for kind in kinds]
        for kinds in ([dtype] * bool(layout.shown), [short, dtype, short] * record)
    )
    _, h, c, outputs, tape = tf.while_loop(lambda t, *_: t < steps, step, (0, h, c, outputs, tape))
    outputs = [_swapped(buffer.stack()[..., : layout.shown]) for buffer in outputs]
    return h, c, outputs, [buffer.stack() for buffer in tape]


def _backward(
    layout: Layout,
    tape: list[Tensor],
    masks: list[Tensor],
    dh: Tensor,
    dc: Tensor,
    d_outputs: list[Tensor],
    weights: Tensor,
    steps: Tensor,
) -> Tensor:
    dtype, short, units = layout.dtype, layout.product_dtype, layout.units
    transposed = tf.cast(tf.transpose(weights[:units] if layout.deferred else weights), short)
    masks, d_outputs = [_swapped(mask) for mask in masks], [_swapped(each, units) for each in d_outputs]

    def step(t: Tensor, dh: Tensor, dc: Tensor, d_weights: Tensor, written: Tensor) -> Tensor:
        c = tf.gather(tape[1], t)
        for d_output in d_outputs:
            dh += tf.gather(d_output, t)
        i, f, g, o = _gates(tf.cast(tf.gather(tape[0], t), dtype))
        squashed = tf.tanh(f * c + i * g)
        d_new_c = dc + dh * o * (1 - squashed * squashed)
        parts = [
            d_new_c * g * i * (1 - i),
            d_new_c * c * f * (1 - f),
            d_new_c * i * (1 - g * g),
            dh * squashed * o * (1 - o),
        ]
        live = tf.gather(masks[0], t) if masks else None
        parts = parts if live is None else [tf.where(live, part, tf.zeros_like(part)) for part in parts]
        dz = tf.concat([tf.cast(part, short) for part in parts], axis=1)
        d_joined = tf.matmul(dz, transposed)
        earlier_dh, earlier_dc = tf.cast(d_joined[:, :units], dtype), d_new_c * f
        if live is not None:
            earlier_dh, earlier_dc = tf.where(live, earlier_dh, dh), tf.where(live, earlier_dc, dc)
        if not layout.deferred:
            d_weights += tf.cast(tf.matmul(tf.gather(tape[2], t), dz), dtype)
        written = written.write(t, dz if layout.deferred else d_joined[:, units : units + layout.features])
        return t - 1, earlier_dh, earlier_dc, d_weights, written

    start = (steps - 1, dh, dc, tf.zeros_like(weights), tf.TensorArray(short, tf.shape(tape[0])[0]))
    _, dh, dc, d_weights, written = tf.while_loop(lambda t, *_: t >= 0, step, start)
    return written.stack(), dh, dc, d_weights


class Kernels:
    """The loops for one layout, each traced once for all batch sizes and lengths.

    `plain` and `recording` are `(x, masks, h, c, weights, steps) -> (h, c, outputs, tape)`, without and with a tape.
    `masks` and `outputs` are lists of one tensor or none.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        features, joined, units, shown, masked, dtype, short, deferred = layout
        state = tf.TensorSpec((None, units), dtype)
        masks = [tf.TensorSpec((None, None, 1), tf.bool)] * masked
        last = [tf.TensorSpec((joined, 4 * units), dtype), tf.TensorSpec((), tf.int32)]
        tape = [
            tf.TensorSpec((None, None, 4 * units), short),
            tf.TensorSpec((None, None, units), dtype),
            tf.TensorSpec((None, None, joined) if deferred else (None, joined, None), short),
        ]
        forward = [tf.TensorSpec((None, None, features), dtype), masks, state, state, *last]
        backward = [tape, masks, state, state, [tf.TensorSpec((None, None, shown), dtype)] * bool(shown), *last]
        compiled = functools.partial(tf.function, jit_compile=True, autograph=False)
        self.plain = compiled(functools.partial(_forward, layout, False), input_signature=forward)
        self.recording = compiled(functools.partial(_forward, layout, True), input_signature=forward)
        self._backward = compiled(functools.partial(_backward, layout), input_signature=backward)

    def backward(
        self,
        tape: list[Tensor],
        masks: list[Tensor],
        dh: Tensor,
        dc: Tensor,
        d_outputs: list[Tensor],
        weights: Tensor,
        steps: Tensor,
    ) -> Tensor:
        """The gradients of `x`, `h`, `c` and the weights."""
        layout = self._layout
        dx, dh, dc, d_weights = self._backward(tape, masks, dh, dc, d_outputs, weights, steps)
        if layout.deferred:
            # Outside XLA, a bfloat16 product is over 100 times slower on a CPU that lacks the instructions.
            shape, dz = tf.shape(dx), tf.cast(tf.reshape(dx, (-1, 4 * layout.units)), layout.dtype)
            d_weights = tf.matmul(tf.cast(tf.reshape(tape[2], (-1, layout.joined)), layout.dtype), dz, transpose_a=True)
            kernel = weights[layout.units : layout.units + layout.features]
            dx = tf.reshape(tf.matmul(dz, kernel, transpose_b=True), (shape[0], shape[1], layout.features))
        return tf.cast(tf.transpose(dx, (1, 0, 2)), layout.dtype), dh, dc, d_weights


kernels_for = functools.cache(Kernels)
