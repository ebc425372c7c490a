"""A drop-in LSTM that is fast on CPUs."""

import keras
from keras import ops

from keras_seq._backend import fast_path
from keras_seq._core.types import Config, Shape, Tensor


@keras.saving.register_keras_serializable("keras_seq")
class FusedLSTM(keras.layers.LSTM):
    """`keras.layers.LSTM`, with the same arguments, weights and results, and much faster on a CPU.

    On TensorFlow the recurrence and its gradient each run as one compiled loop per core. The stock code serves GPUs,
    the other backends, other activations, `unroll=True`, and training with `recurrent_dropout`.

    The fast path has first derivatives only. Under a 16-bit policy it keeps the state in float32, and with bfloat16 it
    multiplies in bfloat16, which is faster on CPUs that have it.

    Example:

    >>> FusedLSTM(8, return_sequences=True)(keras.ops.ones((4, 10, 3))).shape == (4, 10, 8)
    True
    """

    def build(self, sequences_shape: Shape, initial_state_shape: Shape | None = None) -> None:
        super().build(sequences_shape, initial_state_shape)
        self._usual_length = sequences_shape[1]

    def inner_loop(self, sequences: Tensor, initial_state: Tensor, mask: Tensor, training: bool = False) -> Tensor:
        mask = keras.tree.flatten(mask)[0]
        path = fast_path.choose(self.compute_dtype)
        if path is fast_path.Path.PORTABLE:
            return keras.layers.RNN.inner_loop(self, sequences, initial_state, mask, training)
        if path is fast_path.Path.STOCK or not self._is_fusable(training):
            return super().inner_loop(sequences, initial_state, mask, training)
        from keras_seq.layers._kernels import lstm_xla

        if training and 0 < self.dropout < 1:
            sequences = sequences * ops.expand_dims(self.cell.get_dropout_mask(sequences[:, 0, :]), 1)
        if mask is not None:
            mask = ops.cast(mask if len(mask.shape) == 2 else mask[..., 0], "bool")
        if self.go_backwards:
            sequences, mask = ops.flip(sequences, 1), None if mask is None else ops.flip(mask, 1)
        weights = [self.cell.kernel, self.cell.recurrent_kernel, *([self.cell.bias] if self.use_bias else [])]
        outputs, h, c = lstm_xla.lstm(
            sequences,
            mask,
            initial_state,
            [ops.convert_to_tensor(weight) for weight in weights],
            self._usual_length,
            self.return_sequences,
            bool(training),
        )
        last = h
        if mask is not None:
            # A masked step repeats the previous output, which before any live step is zero, not the initial state.
            shown = mask if self.zero_output_for_mask else ops.cumsum(ops.cast(mask, "int32"), axis=1) > 0
            last = ops.where(shown[:, -1:], h, ops.zeros_like(h))
            if self.return_sequences:
                outputs = ops.where(shown[..., None], outputs, ops.zeros_like(outputs))
        return last, outputs if self.return_sequences else last, [h, c]

    def _is_fusable(self, training: bool) -> bool:
        has_a_mask_per_gate = training and self.cell.implementation == 1 and (self.dropout or self.recurrent_dropout)
        return (
            self.activation is keras.activations.tanh
            and self.recurrent_activation is keras.activations.sigmoid
            and not (self.unroll or has_a_mask_per_gate or self.use_cudnn is True)
        )

    def get_config(self) -> Config:
        return {**super().get_config(), "use_cudnn": self.use_cudnn}
