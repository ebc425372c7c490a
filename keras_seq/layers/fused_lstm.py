"""A drop-in LSTM that is fast on CPUs."""

import keras
from keras import ops

from keras_seq._backend import fast_path
from keras_seq._core.types import Config, Shape, Tensor
from keras_seq.layers._kernels import recurrence


@keras.saving.register_keras_serializable("keras_seq")
class FusedLSTM(keras.layers.LSTM):
    """`keras.layers.LSTM`, with the same arguments, weights and results, and much faster on a CPU.

    On every backend, the recurrence and its gradient run in a native kernel, in float32. Where TensorFlow cannot call
    that, as under `jit_compile` or a distribution strategy, they run as XLA loops. The stock code serves GPUs, exports,
    other activations, `unroll=True`, and training with `recurrent_dropout`.

    Example:

    >>> FusedLSTM(8, return_sequences=True)(keras.ops.ones((4, 10, 3))).shape == (4, 10, 8)
    True
    """

    _usual_length: int | None = None

    def build(self, sequences_shape: Shape, initial_state_shape: Shape | None = None) -> None:
        super().build(sequences_shape, initial_state_shape)
        self._usual_length = sequences_shape[1]

    def inner_loop(self, sequences: Tensor, initial_state: Tensor, mask: Tensor, training: bool = False) -> Tensor:
        path = fast_path.choose(self.compute_dtype, sequences, training)
        if path is fast_path.Path.PORTABLE:
            return recurrence.portable(self, sequences, initial_state, mask, training)
        if path is fast_path.Path.STOCK or not recurrence.is_fusable(self, training):
            return super().inner_loop(sequences, initial_state, mask, training)
        run = recurrence.native if path is fast_path.Path.NATIVE else FusedLSTM._in_xla
        return run(self, sequences, initial_state, recurrence.by_step(mask), training)

    def _in_xla(self, sequences: Tensor, state: list[Tensor], mask: Tensor, training: bool) -> Tensor:
        from keras_seq.layers._kernels import lstm_xla

        x, live = recurrence.dropped(self, sequences, training), mask
        if self.go_backwards:
            x, live = ops.flip(x, 1), None if mask is None else ops.flip(mask, 1)
        variables = [self.cell.kernel, self.cell.recurrent_kernel, *([self.cell.bias] if self.use_bias else [])]
        weights = [ops.convert_to_tensor(variable) for variable in variables]
        outputs, *state = lstm_xla.lstm(
            x, live, state, weights, self._usual_length, self.return_sequences, bool(training)
        )
        return recurrence.results(self, outputs, state, mask)

    def get_config(self) -> Config:
        return {**super().get_config(), "use_cudnn": self.use_cudnn}
