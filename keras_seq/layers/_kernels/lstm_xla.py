"""FusedLSTM's path for TensorFlow on a CPU: pads to a few shapes, and gives each core a share of the batch."""

import functools

import tensorflow as tf

from keras_seq._backend import fast_path
from keras_seq._core.types import Tensor
from keras_seq._native import reference
from keras_seq._native.on_tensorflow import differentiable_gradient
from keras_seq._native.recurrence import Options
from keras_seq.layers._kernels.lstm_loops import Layout, kernels_for

# Widths are padded with zero weights to whole vectors, which makes 60 units a fifth faster.
_LANES = 8
_MAX_DEFERRED_VALUES = 1 << 22
_MIN_ROWS_PER_CORE = 8
_MAX_CORES_FOR_UNKNOWN_BATCH = 8
# XLA compiles once for each shape, so sizes are rounded up. Spare steps cost only memory, and spare rows cost time.
_LENGTHS = [base << power for power in range(4, 29) for base in (2, 3)]
_ROWS = sorted({base << power for power in range(26) for base in range(1, 32)})


def lstm(
    x: Tensor,
    mask: Tensor,
    state: list[Tensor],
    weights: list[Tensor],
    usual_length: int | None,
    sequences: bool,
    training: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Runs an LSTM forwards over `(batch, time, features)`, carrying its state across masked steps.

    Args:
        x, mask, state: The inputs, `(batch, time)` booleans or None, and `[h, c]`.
        weights: Kernel, recurrent kernel and, if there is one, bias.
        usual_length: A length that is worth a compilation of its own.
        sequences: Whether `h` is wanted for every step.
        training: Whether a gradient is likely. If not, nothing is kept for one, and asking for it repeats the pass.

    Returns:
        `h` at every step or None, and the final `h` and `c`, in float32 at least.
    """
    dtype = tf.float64 if x.dtype == tf.float64 else tf.float32
    product_dtype = tf.bfloat16 if x.dtype == tf.bfloat16 else dtype
    x, h, c, kernel, recurrent, *bias = (tf.cast(value, dtype) for value in (x, *state, *weights))
    units = recurrent.shape[0]
    spare_units = -units % _LANES
    if spare_units:  # Their weights are 0, and infinity times that would be NaN.
        x = tf.clip_by_value(x, dtype.min, dtype.max)
    spare_inputs = -(kernel.shape[0] + len(bias)) % _LANES
    joined = tf.concat([tf.pad(recurrent, [[0, spare_units], [0, 0]]), kernel, *(b[None] for b in bias)], axis=0)
    joined = tf.pad(tf.reshape(joined, (-1, 4, units)), [[0, spare_inputs], [0, 0], [0, spare_units]])
    joined = tf.reshape(joined, (-1, 4 * (units + spare_units)))
    h, c = (tf.pad(value, [[0, 0], [0, spare_units]]) for value in (h, c))

    small = x.shape[:2].is_fully_defined() and x.shape[:2].num_elements() * joined.shape[1] <= _MAX_DEFERRED_VALUES
    layout = Layout(
        x.shape[2], joined.shape[0], h.shape[1], units * sequences, mask is not None, dtype, product_dtype, small
    )
    h, c, *outputs = _differentiable(layout, x, mask, h, c, joined, usual_length, training)
    return outputs[0] if sequences else None, h[:, :units], c[:, :units]


def _differentiable(
    layout: Layout,
    x: Tensor,
    mask: Tensor,
    h: Tensor,
    c: Tensor,
    weights: Tensor,
    usual_length: int | None,
    training: bool,
) -> list[Tensor]:
    kernels = kernels_for(layout)
    plain, recording, backward = kernels_for(layout._replace(deferred=False)).plain, kernels.recording, kernels.backward
    shares = _Shares(x, usual_length)
    masks = [[] for _ in range(shares.count)] if mask is None else [[m] for m in shares.split(mask[..., None])]

    @tf.custom_gradient
    def run(*inputs: Tensor) -> Tensor:
        # A gradient tape that saw its tensors enter the loops would have them keep every intermediate value.
        x, h, c, weights = map(tf.stop_gradient, inputs)
        calls = list(zip(shares.split(x), masks, shares.split(h), shares.split(c), strict=True))
        results = [(recording if training else plain)(*call, weights, shares.steps) for call in calls]

        def gradient(*tensors: Tensor) -> Tensor:
            upstream = tensors[: -len(inputs)]
            dh, dc, *d_outputs = (shares.split(tf.stop_gradient(each)) for each in upstream)
            taped = results if training else [recording(*call, weights, shares.steps) for call in calls]
            parts = [
                backward(taped[i][3], masks[i], dh[i], dc[i], [d[i] for d in d_outputs], weights, shares.steps)
                for i in range(shares.count)
            ]
            *d_inputs, d_weights = zip(*parts, strict=True)
            return *map(shares.join, d_inputs), tf.add_n(d_weights)

        hs, cs, outputs, _ = zip(*results, strict=True)
        joined = [shares.join(part) for part in (hs, cs, *zip(*outputs, strict=True))]
        in_plain_ops = functools.partial(_in_plain_ops, layout, mask)
        return joined, lambda *upstream: differentiable_gradient(gradient, in_plain_ops, upstream, inputs)

    return run(x, h, c, weights)


def _in_plain_ops(layout: Layout, mask: Tensor, x: Tensor, h: Tensor, c: Tensor, weights: Tensor) -> list[Tensor]:
    """What `_differentiable` returns, for derivatives beyond the first."""
    recurrent, kernel, biases = tf.split(weights, [layout.units, layout.features, -1])
    if mask is None:
        mask = tf.zeros((0, 0), tf.bool)
    options = Options(is_gru=False, reverse=False, sequences=bool(layout.shown), threads=1)
    outputs, h, c = reference.recurrence(options, x, mask, h, c, kernel, recurrent, tf.reduce_sum(biases, 0))
    if layout.shown:
        return [h, c, outputs[..., : layout.shown]]
    return [h, c]


class _Shares:
    """Cuts states and sequences into equal, padded shares, and joins them again."""

    def __init__(self, x: Tensor, usual_length: int | None) -> None:
        self.shape = x.shape[:2]
        self.batch, length = (tf.shape(x)[axis] if size is None else size for axis, size in enumerate(self.shape))
        most = _MAX_CORES_FOR_UNKNOWN_BATCH if self.shape[0] is None else self.batch // _MIN_ROWS_PER_CORE
        self.count = max(1, min(_cores(), most))
        self.rows = _round_up((self.batch + self.count - 1) // self.count, _ROWS)
        self.length = length
        self.spare_steps = _round_up(length, [*_LENGTHS, usual_length or _LENGTHS[0]]) - length
        self.steps = tf.convert_to_tensor(length, tf.int32)

    def split(self, value: Tensor) -> list[Tensor]:
        padding = [[0, self.rows * self.count - self.batch], [0, self.spare_steps], [0, 0]]
        return tf.split(tf.pad(value, padding if value.shape.rank == 3 else padding[::2]), self.count)

    def join(self, shares: Tensor) -> Tensor:
        rank, width = shares[0].shape.rank, shares[0].shape[-1]
        joined = tf.slice(tf.concat(list(shares), axis=0), [0] * rank, [*(self.batch, self.length)[: rank - 1], width])
        return tf.ensure_shape(joined, (*self.shape[: rank - 1], width))


def _round_up(size: Tensor, allowed: list[int]) -> Tensor:
    if isinstance(size, int):
        return min(option for option in allowed if option >= size)
    return tf.reduce_min(tf.where(tf.constant(allowed) >= size, allowed, tf.int32.max))


def _cores() -> int:
    """Each share is an op of its own, so the limit on ops at once counts too."""
    return min(filter(None, [fast_path.threads(), tf.config.threading.get_inter_op_parallelism_threads()]))
