"""A drop-in LSTM that is fast on CPUs."""

import keras

from keras_seq._backend import fast_path
from keras_seq._core.types import Config, Tensor
from keras_seq.layers._kernels import recurrence


@keras.saving.register_keras_serializable("keras_seq")
class FusedLSTM(keras.layers.LSTM):
    """`keras.layers.LSTM`, with the same arguments, weights and results, and much faster on a CPU.

    On every backend, the recurrence and its gradient run in a native kernel, in float32. The stock code serves GPUs,
    `jit_compile` on TensorFlow, other activations, `unroll=True`, and training with `recurrent_dropout`.

    Example:

    >>> FusedLSTM(8, return_sequences=True)(keras.ops.ones((4, 10, 3))).shape == (4, 10, 8)
    True
    """

    def inner_loop(self, sequences: Tensor, initial_state: Tensor, mask: Tensor, training: bool = False) -> Tensor:
        path = fast_path.choose(self.compute_dtype, sequences, training)
        if path is fast_path.Path.PORTABLE:
            return recurrence.portable(self, sequences, initial_state, mask, training)
        if path is fast_path.Path.NATIVE and recurrence.is_fusable(self, training):
            return recurrence.native(self, sequences, initial_state, mask, training)
        return super().inner_loop(sequences, initial_state, mask, training)

    def get_config(self) -> Config:
        return {**super().get_config(), "use_cudnn": self.use_cudnn}
